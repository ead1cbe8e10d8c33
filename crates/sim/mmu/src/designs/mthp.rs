//! Linux's multi-size THP: a fault takes the largest folio that fits.
//!
//! A folio below 2M is mapped by 4K entries, so it saves faults, and misses only where the hardware
//! can be told that its entries are contiguous.

use serde::{Deserialize, Serialize};

use super::options::{Size, require};
use super::{Design, Translation};
use crate::os::{Mapping, Os, Paging, Policy, Timing};
use crate::pages::{ORDER_2M, Orders, Page, conventional};
use crate::tlb::Entry;
use crate::{Error, Machine};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mthp {
    smallest: Size,
    largest: Size,
    /// What one entry of a 4K array can cover: 64K with Arm's contiguous bit.
    contiguous: Size,
    collapse: bool,
}

impl Default for Mthp {
    fn default() -> Self {
        Self { smallest: Size(2), largest: Size(ORDER_2M), contiguous: Size(0), collapse: false }
    }
}

impl Design for Mthp {
    fn paging(&self) -> Paging {
        Paging::Allocated(Policy {
            orders: Orders::of(self.smallest.0..=self.largest.0),
            timing: Timing::Demand { collapse: self.collapse },
            ..Policy::base_pages()
        })
    }

    fn adapt(&self, machine: &mut Machine) -> Result<(), Error> {
        require(self.smallest <= self.largest, "smallest must not exceed largest")?;
        require(self.largest.0 <= ORDER_2M, "largest must be at most 2M")?;
        require(self.contiguous.0 < ORDER_2M, "contiguous must be less than 2M")?;
        machine.hold_with_base_pages(self.contiguous.into());
        Ok(())
    }

    fn shapes_entries(&self) -> bool {
        true
    }

    fn translate(&self, page: Page, mapping: Mapping, _os: &Os) -> Translation {
        let plain = Translation::page(page, conventional(mapping.order));
        if !(self.contiguous.0..ORDER_2M).contains(&mapping.order) {
            return plain;
        }
        let entry = Entry::page(page, self.contiguous.0);
        Translation { l1: entry, l2: entry, ..plain }
    }
}
