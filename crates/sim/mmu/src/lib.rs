//! Replays a trace through an OS model, TLBs, page-walk caches and data caches.
//!
//! `docs/simulator.md` states the model and its limits, and `docs/designs.md` the designs.

mod arch;
mod cache;
mod designs;
mod engine;
mod error;
mod frames;
mod hash;
mod judge;
mod live;
mod lru;
mod machine;
mod os;
mod outcome;
mod pages;
mod replay;
mod row;
mod schedule;
mod tlb;
mod translator;
mod variant;
mod walk;

pub use designs::{Description, Needs, describe_designs};
pub use error::Error;
pub use judge::{Action, Judge, MissBatch, Verdicts};
pub use live::Live;
pub use machine::{
    CacheSpec, Geometry, Host, Index, Machine, Perfect, Replacement, Serves, TlbSpec,
};
pub use os::PhysicalMemory;
pub use outcome::{
    Blamed, Burst, Counts, Kind, MemoryUse, Outcome, Owner, Place, RegionMisses, Simulation,
};
pub use replay::Replay;
pub use schedule::{Blocks, Interval, Region, Trace};
pub use variant::{CurvePoint, Variant};
