//! "Tailored Page Sizes": pages of every power-of-two size, in an L1 array whose entries have masks.

use serde::{Deserialize, Serialize};

use super::options::{Size, geometry, require};
use super::reservation::require_threshold;
use super::{Design, Translation};
use crate::os::{Mapping, Merging, Os, Paging, Policy, Timing, WriteTracking};
use crate::pages::{MAX_ORDER, ORDER_2M, Orders, Page};
use crate::walk::Leaf;
use crate::{Error, Machine, TlbSpec};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Allocation {
    Reservation,
    Eager,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Sizing {
    ExactFit,
    RoundUp,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Aliases {
    /// An alias only gives the size, and the walker reads the true entry next.
    Pointer,
    FullCopy,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum CopyOnWrite {
    Part,
    Whole,
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tps {
    /// Of the masked TLB.
    entries: usize,
    largest: Size,
    paging: Allocation,
    threshold: f64,
    sizing: Sizing,
    merging: Merging,
    aliases: Aliases,
    vector_bits: u64,
    cow: CopyOnWrite,
    /// The paper leaves the L2 TLB as it is, so that holds a tailored page in conventional pieces.
    tailored_l2: bool,
}

impl Default for Tps {
    fn default() -> Self {
        Self {
            entries: 32,
            largest: Size(MAX_ORDER),
            paging: Allocation::Reservation,
            threshold: 1.0,
            sizing: Sizing::ExactFit,
            merging: Merging::Adjacent,
            aliases: Aliases::Pointer,
            vector_bits: 16,
            cow: CopyOnWrite::Part,
            tailored_l2: false,
        }
    }
}

impl Design for Tps {
    fn paging(&self) -> Paging {
        let rounds_up = self.sizing == Sizing::RoundUp;
        Paging::Allocated(Policy {
            orders: Orders::of(0..=self.largest.0),
            timing: match self.paging {
                Allocation::Eager => Timing::Eager,
                Allocation::Reservation => Timing::Reserve { threshold: self.threshold, rounds_up },
            },
            merging: self.merging,
            copies_whole_pages: self.cow == CopyOnWrite::Whole,
            tracking: Some(match self.aliases {
                Aliases::Pointer => WriteTracking::Vectors(self.vector_bits.ilog2() as u8),
                Aliases::FullCopy => WriteTracking::FullCopies,
            }),
            ..Policy::base_pages()
        })
    }

    fn adapt(&self, machine: &mut Machine) -> Result<(), Error> {
        require_threshold(self.threshold)?;
        require(self.vector_bits.is_power_of_two(), "vector_bits must be a power of two")?;
        require(
            self.paging == Allocation::Reservation
                || self.sizing == Sizing::ExactFit && self.threshold == 1.0,
            "sizing and threshold belong to paging=reservation",
        )?;
        let base: u64 = Size(0).into();
        let tailored = || (1..=MAX_ORDER).map(|order| u64::from(Size(order)));
        // The masked array takes the place of those for huge pages.
        machine.l1_tlb.retain(|array| array.sizes.contains(&base));
        for array in &mut machine.l1_tlb {
            (array.sizes, array.splits) = (vec![base], Vec::new());
        }
        let (geometry, sizes) = (geometry(self.entries, None)?, tailored().collect());
        machine.l1_tlb.push(TlbSpec { geometry, sizes, ..TlbSpec::default() });
        if self.tailored_l2 {
            let holds = |array: &TlbSpec, order| array.sizes.contains(&Size(order).into());
            let shared = machine.l2_tlb.iter().position(|it| holds(it, 0) && holds(it, ORDER_2M));
            let chosen = shared.or(machine.l2_tlb.iter().position(|it| holds(it, 0)));
            let held: Vec<_> = machine.l2_tlb.iter().flat_map(|it| it.sizes.clone()).collect();
            if let Some(chosen) = chosen {
                machine.l2_tlb[chosen].sizes.extend(tailored().filter(|size| !held.contains(size)));
            }
        }
        Ok(())
    }

    fn shapes_entries(&self) -> bool {
        true
    }

    fn translate(&self, page: Page, mapping: Mapping, _os: &Os) -> Translation {
        let leaf = Leaf { order: mapping.order, has_aliases: self.aliases == Aliases::Pointer };
        Translation { leaf, ..Translation::page(page, mapping.order) }
    }
}
