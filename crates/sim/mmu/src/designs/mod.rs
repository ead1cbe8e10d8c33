//! Translation designs. A new one is a file here, and its name in the two lists below;
//! `third_level.rs` is the example to start from.

mod colt;
mod direct_segment;
mod distance;
mod eager;
mod flattened;
mod hashed;
mod history;
mod in_memory;
mod lookup;
mod mosaic;
mod mthp;
mod options;
mod reservation;
mod rmm;
mod sequential;
mod skewed;
mod stride;
mod third_level;
mod thp;
mod tps;
mod victima;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::lookup::Lookup;
use crate::os::{Mapping, Os, Paging};
use crate::pages::{Order, Page, Pages, conventional};
use crate::tlb::Entry;
use crate::walk::Leaf;
use crate::{Error, Machine};

const DESIGNS: &[Listing] = &[
    Listing::of::<mosaic::Mosaic>("mosaic", "fixed page sizes, by address"),
    Listing::of::<thp::Thp>("thp", "Linux's transparent huge pages"),
    Listing::of::<mthp::Mthp>("mthp", "Linux's multi-size transparent huge pages"),
    Listing::of::<reservation::Reservation>("reservation", "FreeBSD's superpage reservations"),
    Listing::of::<eager::Eager>("eager", "frames for the heap as soon as it is mapped"),
    Listing::of::<tps::Tps>("tps", "Tailored Page Sizes"),
    Listing::of::<colt::Colt>("colt", "coalesced large-reach TLBs"),
    Listing::of::<rmm::Rmm>("rmm", "Redundant Memory Mappings"),
    Listing::of::<direct_segment::DirectSegment>("direct-segment", "one range that needs no TLB"),
    Listing::of::<third_level::ThirdLevel>("l3-tlb", "a third TLB level behind the L2"),
    Listing::of::<skewed::Skewed>("skewed", "a skewed-associative L2 TLB"),
    Listing::of::<in_memory::InMemory>("pom-tlb", "a very large TLB in memory"),
    Listing::of::<victima::Victima>("victima", "TLB entries in the data cache"),
    Listing::of::<sequential::Sequential>("sequential", "prefetches the next pages"),
    Listing::of::<stride::Stride>("stride", "prefetches by each instruction's stride"),
    Listing::of::<distance::Distance>("distance", "prefetches by the distances between misses"),
    Listing::of::<hashed::Hashed>("hashed", "a hashed page table"),
    Listing::of::<flattened::Flattened>("flattened", "a page table of two levels"),
];

/// What the hardware makes of a page.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Translation {
    /// The entry for each level. One that a level has no array for is held in pieces of 4K, 2M or 1G.
    pub l1: Entry,
    pub l2: Entry,
    pub leaf: Leaf,
}

impl Translation {
    /// An ordinary page of that order.
    #[inline(always)]
    pub fn page(page: Page, order: Order) -> Self {
        let entry = Entry::page(page, order);
        Self { l1: entry, l2: entry, leaf: Leaf { order, has_aliases: false } }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Needs {
    /// A trace with the addresses of instructions.
    pub addresses: bool,
    /// It has no form for nested paging.
    pub native_walks: bool,
    /// Its unit reads or prefetches.
    pub caches: bool,
}

/// A design is the struct of its options, which users give as `NAME:KEY=VALUE,...`.
pub(crate) trait Design: Send {
    /// How the OS chooses pages.
    fn paging(&self) -> Paging;

    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Checks the options against the machine, and changes its TLB arrays.
    fn adapt(&self, _machine: &mut Machine) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it has a `translate` of its own, and so cannot share the L1 misses of another design.
    fn shapes_entries(&self) -> bool {
        false
    }

    /// The result may depend only on the mappings of the page's `dependents`.
    fn translate(&self, page: Page, mapping: Mapping, _os: &Os) -> Translation {
        Translation::page(page, conventional(mapping.order))
    }

    /// The pages whose translation may change when these are mapped or unmapped.
    fn dependents(&self, pages: Pages) -> Pages {
        pages
    }

    /// Hardware of its own, of which each core gets one.
    fn new_unit(&self) -> Option<Box<dyn Unit>> {
        None
    }
}

/// It sees the L1 misses of loads and stores. A hit saves the walk, and counts as an L2 hit.
pub(crate) trait Unit: Send {
    /// Asked alongside the L2 TLB, which a hit here leaves unfilled.
    fn hits_beside_l2(&mut self, _lookup: &mut dyn Lookup) -> bool {
        false
    }

    /// Asked once the L2 TLB has missed.
    fn hits_after_l2(&mut self, _lookup: &mut dyn Lookup) -> bool {
        false
    }

    /// Returns whether it has walked in place of the CPU's walker. It is asked for fetches too.
    fn walk(&mut self, _lookup: &mut dyn Lookup) -> bool {
        false
    }

    /// The time to prefetch: the miss has been served, by a walk or otherwise.
    fn after_l2_miss(&mut self, _lookup: &mut dyn Lookup) {}

    fn invalidate(&mut self, _pages: &Pages) {}
}

struct Listing {
    name: &'static str,
    summary: &'static str,
    defaults: fn() -> Value,
    build: fn(Value) -> Result<Box<dyn Design>, Error>,
}

impl Listing {
    const fn of<D>(name: &'static str, summary: &'static str) -> Self
    where
        D: Design + Default + Serialize + DeserializeOwned + 'static,
    {
        Self {
            name,
            summary,
            defaults: || serde_json::to_value(D::default()).expect("options are plain values"),
            build: |values| Ok(Box::new(options::read::<D>(values)?)),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Description {
    pub name: &'static str,
    pub summary: &'static str,
    /// With their defaults.
    pub options: Value,
    pub needs: Needs,
    /// Its pages come from the allocator, and so depend on every first touch.
    pub allocates: bool,
    /// Some of them may be larger than 4K.
    pub is_huge: bool,
}

pub fn describe_designs() -> Vec<Description> {
    let describe = |it: &Listing| {
        let design = (it.build)((it.defaults)()).expect("the defaults can be read");
        let (allocates, is_huge) = match design.paging() {
            Paging::Allocated(policy) => (true, policy.orders.largest() > 0),
            Paging::Fixed(_) => (false, false),
        };
        let needs = design.needs();
        Description {
            name: it.name,
            summary: it.summary,
            options: (it.defaults)(),
            needs,
            allocates,
            is_huge,
        }
    };
    DESIGNS.iter().map(describe).collect()
}

pub(crate) fn build(name: &str, options: Value) -> Result<Box<dyn Design>, Error> {
    let listing = DESIGNS.iter().find(|listing| listing.name == name);
    (listing.ok_or_else(|| Error::BadOption(format!("there is no design {name}")))?.build)(options)
}
