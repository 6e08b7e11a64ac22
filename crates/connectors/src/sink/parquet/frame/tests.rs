use fastrand::Rng;

use super::*;

/// The frame, once the library has read it back.
fn checked(page: &[u8], records: &[Records]) -> Option<Vec<u8>> {
    compress(page, records).inspect(|frame| {
        assert!(zstd::bulk::decompress(frame, page.len()).unwrap() == page);
        // Unlike the other, this reader holds blocks to the window's size.
        assert!(zstd::stream::decode_all(&frame[..]).unwrap() == page);
    })
}

/// Of any alphabet, from even to so skewed that the rare bytes' codes must be cut short.
fn bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    let mut alphabet = Vec::from_iter(0..=u8::MAX >> (rng.u8(..8) * rng.u8(..2)));
    let kept = rng.usize(..2);
    rng.shuffle(&mut alphabet[kept..]);
    let (size, power, is_geometric) = (rng.usize(2..=alphabet.len()), rng.i32(1..12), rng.bool());
    let rank = |rng: &mut Rng| match is_geometric {
        true => (-rng.f64().log2() * f64::from(power)) as usize % size,
        false => (rng.f64().powi(power) * size as f64) as usize,
    };
    (0..count).map(|_| alphabet[rank(rng)]).collect()
}

fn any_size(rng: &mut Rng, most: usize) -> usize {
    rng.usize(..=most) >> rng.u8(..12)
}

#[test]
fn the_library_reads_back_any_bytes() {
    let edges = [MOST_RAW_LITERALS + 1, MOST_BLOCK_BYTES, MOST_BLOCK_BYTES + 1, 2 * MOST_BLOCK_BYTES];
    let is_written = |seed: &usize| {
        let rng = &mut Rng::with_seed(*seed as u64);
        let size = if *seed < 40 { edges[seed % 4] } else { MOST_RAW_LITERALS + any_size(rng, 100_000) };
        checked(&bytes(rng, size), &[]).is_some()
    };
    assert!((0..2000).filter(is_written).count() > 1900);
}

#[test]
fn the_library_reads_back_any_records() {
    let is_written = |seed: &u64| {
        let (rng, mut page, mut all) = (&mut Rng::with_seed(*seed), Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..4) {
            let (before, size) = (any_size(rng, 3000), any_size(rng, 400_000));
            page.extend(bytes(rng, before));
            let width = [2, 4, 8, 16, rng.usize(1..80)][rng.usize(..5)];
            let (mut own, from, constant) = (bytes(rng, size), rng.usize(..width), rng.usize(..=width));
            (width..size).filter(|at| (at + from) % width < constant).for_each(|at| own[at] = own[at - width]);
            if size > 0 && rng.u8(..4) == 0 {
                own[size - 1 - any_size(rng, size - 1)] ^= 1;
            }
            all.push(Records { bytes: page.len()..page.len() + size, width });
            page.extend(own);
        }
        checked(&page, &all).is_some()
    };
    assert!((0..500).filter(is_written).count() > 400);
}

#[test]
fn the_bytes_that_records_share_take_no_room() {
    let mut rng = Rng::with_seed(1);
    let numbers = Vec::from_iter((0..8192).map(|_| rng.u64(..1 << 24)));
    let small = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let wide = Vec::from_iter(numbers.iter().flat_map(|number| u128::from(*number).to_be_bytes()));
    for (page, width, each) in [(small, 8, 3), (wide, 16, 3), ([2, 0, 58, 1].repeat(100_000), 4, 0)] {
        let frame = checked(&page, &[Records { bytes: 0..page.len(), width }]).unwrap();
        assert!(frame.len() < each * numbers.len() + 100, "{} bytes at a width of {width}", frame.len());
    }
}

#[test]
fn codes_are_about_as_short_as_the_librarys_and_long_repeats_are_left_to_it() {
    let mut rng = Rng::with_seed(1);
    let mut page = Vec::from_iter((0..60_000).map(|_| (rng.f64().powi(4) * 256.0) as u8));
    assert!(checked(&page, &[]).unwrap().len() <= zstd::bulk::compress(&page, 1).unwrap().len() * 101 / 100);
    page[20_000..].fill(0);
    assert!(checked(&page, &[]).is_none());
}

#[test]
fn a_few_weights_are_described_plainly() {
    for (weights, expected) in
        [(&[1][..], &[128, 0x10][..]), (&[2, 1], &[129, 0x21]), (&[3, 0, 2, 1, 1], &[132, 0x30, 0x21, 0x10])]
    {
        let mut bytes = Vec::new();
        weights::put_weights(&mut bytes, weights).unwrap();
        assert_eq!(bytes, expected);
    }
}
