//! The TLBs. A lookup asks for the entry that the page table would supply now, so an entry that a
//! larger one has superseded never hits again and ages out.

mod bindings;
mod curve;
mod entry;
mod first;
mod prefetched;
mod replacement;
mod routes;
mod second;
mod table;

pub(crate) use bindings::Bindings;
pub(crate) use curve::{Curve, MOST_SIZES};
pub(crate) use entry::Entry;
pub(crate) use first::FirstLevel;
pub(crate) use prefetched::Prefetched;
pub(crate) use second::SecondLevel;
