//! "CoLT: Coalesced Large-Reach TLBs": one entry holds a run of 4K pages that are consecutive in
//! memory too, as far as the line of page-table entries that the walk has read shows them.

use serde::{Deserialize, Serialize};

use super::options::{Size, geometry, require};
use super::reservation::Reservation;
use super::{Design, Translation};
use crate::os::{Mapping, Os, Paging, Policy};
use crate::pages::{ENTRIES_IN_LINE as LINE, Order, Page, Pages, block, common, len};
use crate::tlb::Entry;
use crate::{Error, Machine, TlbSpec};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    /// In the set-associative arrays, whose index moves up.
    Sa,
    /// In a small fully associative array beside the L1.
    Fa,
    /// Short runs in the former, and longer ones in the latter.
    All,
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Colt {
    variant: Form,
    /// The most pages in an entry of a set-associative array.
    group: u64,
    /// Of the fully associative array.
    entries: usize,
    /// On top of 2M reservations, rather than of 4K pages alone.
    huge: bool,
}

impl Default for Colt {
    fn default() -> Self {
        Self { variant: Form::Sa, group: 4, entries: 8, huge: false }
    }
}

impl Design for Colt {
    fn paging(&self) -> Paging {
        match self.huge {
            true => Reservation::default().paging(),
            false => Paging::Allocated(Policy::base_pages()),
        }
    }

    fn adapt(&self, machine: &mut Machine) -> Result<(), Error> {
        require([2, 4, 8].contains(&self.group), "group must be 2, 4 or 8")?;
        if self.variant != Form::Fa {
            let arrays = machine.l1_tlb.iter_mut().chain(&mut machine.l2_tlb);
            for array in arrays.filter(|array| array.sizes.contains(&Size(0).into())) {
                array.index_shift = self.group.ilog2() as u8;
            }
        }
        if self.variant != Form::Sa {
            let geometry = geometry(self.entries, None)?;
            machine.l1_tlb.push(TlbSpec { geometry, holds_long_runs: true, ..TlbSpec::default() });
        }
        Ok(())
    }

    fn shapes_entries(&self) -> bool {
        true
    }

    fn translate(&self, page: Page, mapping: Mapping, os: &Os) -> Translation {
        let plain = Translation::page(page, mapping.order);
        if mapping.order > 0 {
            return plain;
        }
        let run = os.run_around(page, &page.block(LINE));
        let short = Entry::short_run(&common(&run, &page.block(self.group.ilog2() as Order)));
        let (l1, l2) = match self.variant {
            Form::Fa => (Entry::long_run(&run), plain.l2),
            Form::All if len(&run) > self.group => (Entry::long_run(&run), short),
            Form::Sa | Form::All => (short, short),
        };
        Translation { l1, l2, ..plain }
    }

    fn dependents(&self, pages: Pages) -> Pages {
        block(pages.start, LINE).start..pages.end.next_multiple_of(1 << LINE)
    }
}
