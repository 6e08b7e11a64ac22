//! How a block describes its Huffman code: by each byte's weight. RFC 8878, 4.1.1 and 4.2.1.

use super::bits::BitWriter;
use super::huffman::MOST_BITS;

const ACCURACY: u32 = 6;
const STATES: usize = 1 << ACCURACY;
const WEIGHTS: usize = MOST_BITS + 1;

/// So few take 4 bits each. FSE would save nothing, and Trino's reader (aircompressor) misreads a handful in it.
const MOST_PLAIN: usize = 32;

/// How many states each weight gets. That all get one spares the format's rule for those with none.
fn shares_of(weights: &[u8]) -> [usize; WEIGHTS] {
    let mut counts = [0; WEIGHTS];
    weights.iter().for_each(|weight| counts[usize::from(*weight)] += 1);
    let mut shares = counts.map(|count| 1 + count * (STATES - WEIGHTS) / weights.len());
    let commonest = (0..WEIGHTS).max_by_key(|weight| counts[*weight]).expect("there are some");
    shares[commonest] += STATES - shares.iter().sum::<usize>();
    shares
}

fn put_shares(bytes: &mut Vec<u8>, shares: &[usize; WEIGHTS]) {
    let (mut bits, mut left) = (BitWriter::new(bytes), STATES);
    bits.put(ACCURACY as usize - 5, 4);
    for share in shares {
        // Of the values that are still possible, the smallest take one bit less.
        let (value, width) = (share + 1, (left + 1).ilog2());
        let short = (2 << width) - 1 - (left + 1);
        match value {
            _ if value < short => bits.put(value, width),
            _ if value < 1 << width => bits.put(value, width + 1),
            _ => bits.put(value + short, width + 1),
        }
        left -= share;
    }
    bits.pad();
}

/// Each weight's states, ascending.
fn states_of(shares: &[usize; WEIGHTS]) -> [[u8; STATES]; WEIGHTS] {
    const STEP: usize = STATES / 2 + STATES / 8 + 3;
    let mut owners = [0; STATES];
    let in_turn = shares.iter().enumerate().flat_map(|(weight, share)| std::iter::repeat_n(weight, *share));
    in_turn.enumerate().for_each(|(turn, weight)| owners[turn * STEP % STATES] = weight);
    let (mut states, mut filled) = ([[0; STATES]; WEIGHTS], [0; WEIGHTS]);
    for (state, weight) in (0..).zip(owners) {
        states[weight][filled[weight]] = state;
        filled[weight] += 1;
    }
    states
}

/// Of the bytes from 0 to before the last that has a code. `None` if they take more room than the format has for them.
pub fn put_weights(bytes: &mut Vec<u8>, weights: &[u8]) -> Option<()> {
    const FIRST_PLAIN: u8 = 128;
    if weights.len() <= MOST_PLAIN {
        bytes.push(FIRST_PLAIN + (weights.len() - 1) as u8);
        bytes.extend(weights.chunks(2).map(|two| two[0] << 4 | two.get(1).unwrap_or(&0)));
        return Some(());
    }
    let (start, shares) = (bytes.len(), shares_of(weights));
    bytes.push(0);
    put_shares(bytes, &shares);
    // Two states take turns. The reader stops where one wants bits and finds none, as a weight's first state always does.
    let (table, mut bits, mut states) = (states_of(&shares), BitWriter::new(bytes), [0; 2]);
    for (at, weight) in weights.iter().map(|weight| usize::from(*weight)).enumerate().rev() {
        let (share, mut rank) = (shares[weight], 0);
        if at + 2 < weights.len() {
            let (next, most) = (STATES + states[at % 2], ACCURACY - share.ilog2());
            let width = most - u32::from(next >> most < share);
            bits.put(next & ((1 << width) - 1), width);
            rank = (next >> width) - share;
        }
        states[at % 2] = table[weight][rank].into();
    }
    states.into_iter().rev().for_each(|state| bits.put(state, ACCURACY));
    bits.mark_end();
    bytes[start] = u8::try_from(bytes.len() - start - 1).ok().filter(|length| *length < FIRST_PLAIN)?;
    Some(())
}
