//! Replays a trace through TLBs, page-walk caches and data caches.
//!
//! `docs/simulator.md` states the model and its limits.

mod cache;
mod condense;
mod designs;
mod lru;
mod machine;
mod outcome;
mod replay;
mod tlb;
mod walk;

pub use designs::{DesignSpec, MosaicSpec};
pub use machine::{CacheSpec, Geometry, Machine, Serves, TlbSpec};
pub use outcome::{Counts, Outcome, RegionMisses, Simulation};
pub use replay::simulate;
