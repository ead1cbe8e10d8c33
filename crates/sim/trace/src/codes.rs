//! The codes of a block, in memory that is used again.
//!
//! malloc would return each block's half a megabyte to the kernel, and faulting it back in costs a
//! quarter as much as replaying it.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use crate::Code;

/// Enough for the two batches that a parallel replay holds.
const MOST_SPARES: usize = 32;
static SPARES: Mutex<Vec<Vec<Code>>> = Mutex::new(Vec::new());

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Codes(Vec<Code>);

impl Codes {
    /// That many, with any values.
    pub(crate) fn recycled(len: usize) -> Self {
        let spare = SPARES.lock().ok().and_then(|mut spares| spares.pop());
        let mut codes = spare.unwrap_or_default();
        codes.resize(len, Code(0));
        Self(codes)
    }
}

impl Drop for Codes {
    fn drop(&mut self) {
        if let Ok(mut spares) = SPARES.lock()
            && spares.len() < MOST_SPARES
            && !self.0.is_empty()
        {
            spares.push(std::mem::take(&mut self.0));
        }
    }
}

impl Deref for Codes {
    type Target = Vec<Code>;

    fn deref(&self) -> &Vec<Code> {
        &self.0
    }
}

impl DerefMut for Codes {
    fn deref_mut(&mut self) -> &mut Vec<Code> {
        &mut self.0
    }
}
