//! How hard zstd tries on a page.

use std::cell::RefCell;

use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter::{LiteralCompressionMode, MinMatch, TargetLength};
use zstd::zstd_safe::ParamSwitch;

use super::super::ZSTD_LEVEL;

/// How many bytes zstd passes over between looks for a match, unless it searches.
const MATCH_STEP: u32 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// It looks everywhere for matches. Shared keys and a dictionary's values are much like their neighbours.
    Search,
    /// Codes and measures have few long matches, and Huffman coding alone makes them as small in half the time.
    Huffman,
}

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(ZSTD_LEVEL).expect("the level is valid").into();
}

impl Effort {
    pub fn compress(self, page: &[u8]) -> std::io::Result<Vec<u8>> {
        let step = if self == Self::Search { 0 } else { MATCH_STEP };
        COMPRESSOR.with_borrow_mut(|compressor| {
            // Short matches in packed counts are chance, and cost more than they save.
            for setting in [MinMatch(7), TargetLength(step), LiteralCompressionMode(ParamSwitch::Enable)] {
                compressor.set_parameter(setting)?;
            }
            compressor.compress(page)
        })
    }
}
