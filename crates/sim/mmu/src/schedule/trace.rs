//! A trace that is to be replayed.

use std::path::PathBuf;

use pagelab_trace::{Block, Notice, Reader};
use serde::Deserialize;

use crate::Error;

pub type Blocks = Box<dyn Iterator<Item = Result<Block, Error>> + Send>;

/// Memory that counts as mapped from the start, in a trace without mapping calls.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Region {
    pub address_space: u32,
    pub start: u64,
    pub end: u64,
    pub is_code: bool,
}

pub struct Trace {
    /// Called again for a sibling that ends first.
    pub open: Box<dyn FnMut() -> Result<Blocks, Error> + Send>,
    pub regions: Vec<Region>,
    /// It counts no instructions, so each access stands for one.
    pub lacks_instructions: bool,
}

impl Trace {
    pub fn from_file(path: PathBuf, regions: Vec<Region>, lacks_instructions: bool) -> Self {
        let open = move || {
            let blocks = Reader::open(&path);
            let path = path.clone();
            let unreadable = move |cause| Error::Unreadable { path: path.clone(), cause };
            let blocks = blocks.map_err(&unreadable)?;
            Ok(Box::new(blocks.map(move |block| block.map_err(&unreadable))) as Blocks)
        };
        Self { open: Box::new(open), regions, lacks_instructions }
    }
}

impl Region {
    pub(super) fn as_call(&self) -> Notice {
        use crate::os::flags::*;
        let (prot, flags) = match self.is_code {
            true => (PROT_READ | PROT_EXEC, 0),
            false => (PROT_READ | PROT_WRITE, MAP_ANONYMOUS),
        };
        Notice::Map { address: self.start, len: self.end.saturating_sub(self.start), prot, flags }
    }
}
