//! `approx_distinct`: the values' hashes while they are few, and then a HyperLogLog with a standard error of 1.6%.
//!
//! The registers are filled here, so that what is stored does not depend on the library, which estimates from them.

use hyperloglockless::HyperLogLog;

use super::{Aggregate, Call, Input, State};
use crate::table::row;
use crate::value::{Type, Value};

const PRECISION: u32 = 12;
const REGISTERS: usize = 1 << PRECISION;
/// As many hashes take the room of the registers.
const MOST_HASHES: usize = REGISTERS / size_of::<Hash>();

/// The state's number, where its bytes are ascending hashes.
const HASHES: i64 = 0;
/// The state's number, where its bytes are the registers.
const DENSE: i64 = 1;

/// Big-endian.
type Hash = [u8; 8];

#[derive(Debug)]
pub struct ApproxDistinct;

fn hashes(bytes: &[u8]) -> &[Hash] {
    bytes.as_chunks().0
}

fn raise(registers: &mut [u8], hashes: &[Hash]) {
    for hash in hashes.iter().copied().map(u64::from_be_bytes) {
        let register = &mut registers[(hash >> (64 - PRECISION)) as usize];
        *register = (*register).max(1 + hash.trailing_zeros().min(64 - PRECISION) as u8);
    }
}

impl Aggregate for ApproxDistinct {
    fn code(&self) -> u8 {
        14
    }

    fn result_type(&self, _: Type) -> Result<Type, &'static str> {
        Ok(Type::Int)
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        let start = bytes.len();
        row::put(bytes, input.value);
        let hash = xxhash_rust::xxh3::xxh3_64(&bytes[start..]);
        bytes.truncate(start);
        bytes.extend(hash.to_be_bytes());
        HASHES
    }

    fn merge(&self, number: &mut i64, bytes: &mut Vec<u8>, (other_number, other): State<'_>) {
        if *number == HASHES && other_number == HASHES {
            match (hashes(bytes), hashes(other)) {
                (ours, [hash]) => {
                    if let Err(at) = ours.binary_search(hash) {
                        bytes.splice(at * hash.len()..at * hash.len(), *hash);
                    }
                }
                (ours, theirs) => {
                    let mut all = Vec::with_capacity(ours.len() + theirs.len());
                    all.extend(itertools::merge(ours, theirs));
                    all.dedup();
                    *bytes = all.into_flattened();
                }
            }
            if hashes(bytes).len() <= MOST_HASHES {
                return;
            }
        }
        if std::mem::replace(number, DENSE) == HASHES {
            let few = std::mem::replace(bytes, vec![0; REGISTERS]);
            raise(bytes, hashes(&few));
        }
        bytes.resize(REGISTERS, 0);
        match other_number {
            HASHES => raise(bytes, hashes(other)),
            _ => bytes.iter_mut().zip(other).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs)),
        }
    }

    fn finish<'a>(&self, (number, bytes): State<'a>, _: &Call) -> Option<Value<'a>> {
        if number == HASHES {
            return Some(Value::Int(hashes(bytes).len() as i64));
        }
        let registers: [u8; REGISTERS] = bytes.try_into().ok()?;
        let mut by_rank = [0_u16; 256];
        registers.iter().for_each(|rank| by_rank[usize::from(*rank)] += 1);
        let sum = by_rank[..64].iter().rev().fold(0.0, |sum, count| sum / 2.0 + f64::from(*count));
        let hasher = foldhash::fast::FixedState::default();
        let estimate = HyperLogLog::from_parts(registers.into(), hasher, by_rank[0].into(), sum).raw_count();
        Some(Value::Int((estimate.round() as i64).max(MOST_HASHES as i64 + 1)))
    }

    fn weight(&self, (_, bytes): State<'_>) -> usize {
        hashes(bytes).len()
    }
}
