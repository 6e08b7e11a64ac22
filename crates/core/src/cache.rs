//! Helps the processor's cache where it cannot foresee what is needed.

/// An empty vector whose room has just been written. A record may go to any of a hundred such, which is more than the
/// processor fetches ahead for, so each would wait for memory at every new line.
pub fn vec_with_capacity<T: Clone + Default>(capacity: usize) -> Vec<T> {
    let mut items = Vec::with_capacity(capacity);
    items.resize(capacity, std::hint::black_box(T::default()));
    std::hint::black_box(&mut items).clear();
    items
}
