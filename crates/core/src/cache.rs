//! Helps the processor's cache where it cannot foresee what is needed.

const LINE_BYTES: usize = 64;

/// How many of the cache's lines so many bytes fill.
pub fn lines_in(bytes: usize) -> usize {
    bytes.div_ceil(LINE_BYTES)
}

/// An empty vector whose room has just been written. A record may go to any of a hundred such, which is more than the
/// processor fetches ahead for, so each would wait for memory at every new line.
pub(crate) fn vec_with_capacity<T: Clone + Default>(capacity: usize) -> Vec<T> {
    let mut items = Vec::with_capacity(capacity);
    items.resize(capacity, std::hint::black_box(T::default()));
    std::hint::black_box(&mut items).clear();
    items
}

/// Starts to fetch the line that has this item, and does not wait for it.
#[inline(always)]
pub fn prefetch<T>(item: &T) {
    let address = std::ptr::from_ref(item).cast::<i8>();
    // SAFETY: it is only a hint, which every such processor has.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    // SAFETY: the same.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], for the first `lines` lines of some bytes.
#[inline(always)]
pub fn prefetch_start(bytes: &[u8], lines: usize) {
    bytes.iter().step_by(LINE_BYTES).take(lines).for_each(prefetch);
}
