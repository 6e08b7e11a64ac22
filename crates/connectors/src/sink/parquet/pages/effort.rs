//! How a page is compressed.

use std::cell::RefCell;
use std::io;

use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter::{LiteralCompressionMode, MinMatch, TargetLength};
use zstd::zstd_safe::ParamSwitch;

use super::super::ZSTD_LEVEL;
use super::super::frame::{self, Records};

/// How many bytes the library passes over between looks for a long match.
const MATCH_STEP: u32 = 256;

#[derive(Clone, Copy)]
pub enum Effort {
    /// Codes and measures repeat little beyond what their records share.
    Quick,
    /// The library looks everywhere for matches. Sorted keys and a dictionary's values are much like their neighbours.
    Search,
    /// The smaller of the two, for a page that many files have.
    Both,
}

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = new_compressor().expect("the settings are valid").into();
}

fn new_compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(ZSTD_LEVEL)?;
    // Short matches in packed counts are chance, and cost more than they save.
    compressor.set_parameter(MinMatch(7))?;
    compressor.set_parameter(LiteralCompressionMode(ParamSwitch::Enable)).map(|()| compressor)
}

fn search(page: &[u8], step: u32) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_parameter(TargetLength(step)).and_then(|()| compressor.compress(page))
    })
}

impl Effort {
    pub fn compress(self, page: &[u8], records: &[Records]) -> io::Result<Vec<u8>> {
        let quick = || frame::compress(page, records);
        match self {
            Self::Quick => quick().map_or_else(|| search(page, MATCH_STEP), Ok),
            Self::Search => search(page, 0),
            Self::Both => search(page, 0).map(|found| quick().filter(|own| own.len() < found.len()).unwrap_or(found)),
        }
    }
}
