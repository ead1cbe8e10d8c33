//! One core's translation hardware, as each design changes it.

use pagelab_mmu::{Host, Perfect, TlbSpec};
use pagelab_trace::AccessKind;

use super::miss::Round;
use super::process::{Page, Process, stretch};
use super::rules::{number, order_of};
use super::tlb::{Array, Entry, Level, Shape, conventional};
use super::units::Unit;
use super::walk::{Walker, host_order};
use super::{Events, Pages, block, common, len};
use crate::script::{K4, M2};
use crate::setup::{Setup, array};

pub struct Core {
    pub l1: Level,
    pub l1_code: Level,
    l2: Level,
    l2_code: Level,
    pub unit: Unit,
    /// The oldest first.
    pub prefetched: Vec<Entry>,
    pub round: Round,
    /// The page that was walked last, if no data of it has been seen since, and the latency of the
    /// latest data that followed its walk.
    pub walked: Option<u64>,
    pub data_latency: u64,
    /// The most recently used first.
    ranges: Vec<Pages>,
    pub walker: Walker,
}

/// The entries for the L1 and the L2.
pub fn entries(setup: &Setup, process: &Process, page: u64, mapped: Page) -> [Entry; 2] {
    let mut both = of_design(setup, process, page, mapped);
    let is_contiguous =
        mapped.order >= 2 || block(page, 2).all(|it| process.in_order.contains(&it));
    if setup.machine.contiguity.is_some() && both[0] == Entry::page(page, 0) && is_contiguous {
        both = [Entry::page(page, 2), Entry::page(page, 2)];
    }
    let joins = |host: Host| setup.machine.contiguity.is_some() && host.contiguity == 1.0;
    let largest = setup.machine.host.map(|it| host_order(it).max(if joins(it) { 2 } else { 0 }));
    both.map(|entry| match largest {
        Some(0) => Entry::page(page, 0),
        Some(host) if entry.shape == Shape::Page => {
            Entry::page(page, len(&entry.pages).ilog2().min(host))
        }
        _ => entry,
    })
}

fn of_design(setup: &Setup, process: &Process, page: u64, mapped: Page) -> [Entry; 2] {
    let options = &setup.options;
    let both = |order| [Entry::page(page, order), Entry::page(page, order)];
    match setup.design {
        "tps" => both(mapped.order),
        "mthp" if (order_of(&options["contiguous"])..9).contains(&mapped.order) => {
            both(order_of(&options["contiguous"]))
        }
        "colt" if mapped.order == 0 => {
            let run = stretch(&process.table, page, |other, it| {
                other / 8 == page / 8
                    && (it.order, it.is_protected) == (0, mapped.is_protected)
                    && it.frame + page == mapped.frame + other
                    && process
                        .areas
                        .get(&other)
                        .is_some_and(|it| process.areas.get(&page) == Some(it))
            });
            let group = number(&options["group"]);
            let short = Entry::run(common(&run, &block(page, group.ilog2())), Shape::ShortRun);
            if options["variant"] == "fa" {
                [Entry::run(run, Shape::LongRun), Entry::page(page, 0)]
            } else if options["variant"] == "all" && len(&run) > group {
                [Entry::run(run, Shape::LongRun), short]
            } else {
                [short.clone(), short]
            }
        }
        _ => both(conventional(mapped.order)),
    }
}

fn base_arrays<const N: usize>(levels: [&mut Level; N]) -> impl Iterator<Item = &mut Array> {
    levels.into_iter().flat_map(|level| &mut level.0).filter(|it| it.spec.sizes.contains(&K4))
}

impl Core {
    pub fn new(setup: &Setup) -> Self {
        let Setup { machine, options, .. } = setup;
        let [mut l1, mut l1_code, mut l2, mut l2_code] =
            [&machine.l1_tlb, &machine.l1_itlb, &machine.l2_tlb, &machine.l2_itlb]
                .map(|specs| Level::new(specs));
        let count = |name: &str| number(&options[name]) as usize;
        let added = |sizes: &[u64]| array(count("entries"), count("entries"), sizes);
        match setup.design {
            "mthp" => base_arrays([&mut l1, &mut l1_code, &mut l2, &mut l2_code])
                .for_each(|array| array.spec.sizes.push(number(&options["contiguous"]))),
            "colt" => {
                if options["variant"] != "fa" {
                    base_arrays([&mut l1, &mut l2]).for_each(|it| it.group = count("group") as u64);
                }
                l1.0.push(Array::new(&TlbSpec { holds_long_runs: true, ..added(&[]) }));
            }
            "tps" => {
                let tailored: Vec<_> = (1..=34).map(|order| K4 << order).collect();
                l1.0.iter_mut().for_each(|array| array.spec.sizes.retain(|size| *size == K4));
                l1.0.push(Array::new(&added(&tailored)));
                let is_held = |size: &u64| machine.l2_tlb.iter().any(|it| it.sizes.contains(size));
                let host = base_arrays([&mut l2]).min_by_key(|it| !it.spec.sizes.contains(&M2));
                if let Some(host) = host.filter(|_| options["tailored_l2"] == true) {
                    host.spec.sizes.extend(tailored.into_iter().filter(|size| !is_held(size)));
                }
            }
            "skewed" if l2_code.0.is_empty() => std::mem::swap(&mut l2, &mut l2_code),
            "skewed" => l2.0.clear(),
            _ => {}
        }
        for level in [&mut l1, &mut l1_code, &mut l2, &mut l2_code] {
            if machine.contiguity.is_some()
                && level.0.iter().all(|it| !it.spec.sizes.contains(&(4 * K4)))
            {
                base_arrays([level]).for_each(|array| array.spec.sizes.push(4 * K4));
            }
        }
        let (unit, walker) = (Unit::new(setup.design, options), Walker::new(machine));
        let (ranges, prefetched, round, walked, data_latency) = Default::default();
        Self {
            l1,
            l1_code,
            l2,
            l2_code,
            unit,
            prefetched,
            round,
            walked,
            data_latency,
            ranges,
            walker,
        }
    }

    /// Or the range TLB beside it, whose ranges are those of `process`.
    pub fn hits_l2(
        &mut self,
        setup: &Setup,
        process: &Process,
        (entry, page, kind, faulted): (&Entry, u64, AccessKind, bool),
        events: &mut Events,
    ) -> bool {
        let mut count = |event| *events.entry(event).or_default() += 1;
        if setup.machine.perfect == Some(Perfect::L2) {
            return true;
        } else if kind == AccessKind::Fetch {
            let level = if self.l2_code.0.is_empty() { &mut self.l2 } else { &mut self.l2_code };
            return level.look_up(entry, page, kind);
        }
        let range_hit = self.ranges.iter().position(|range| !faulted && range.contains(&page));
        let is_asked = range_hit.is_none() || self.l2.holds(entry, page, kind);
        let l2_hit = is_asked && self.l2.look_up(entry, page, kind);
        if let Some(position) = range_hit {
            let range = self.ranges.remove(position);
            self.ranges.insert(0, range);
            count("range_hits");
            return true;
        } else if l2_hit {
            return true;
        }
        if let Some(frame) = process.eager_frames.get(&page).filter(|_| setup.design == "rmm") {
            let range =
                stretch(&process.eager_frames, page, |other, it| it + page == frame + other);
            let range = common(&range, &process.area_around(page));
            if len(&range) >= number(&setup.options["least_pages"]) {
                self.ranges.retain(|old| common(old, &range).is_empty());
                self.ranges.insert(0, range);
                self.ranges.truncate(number(&setup.options["entries"]) as usize);
                count("range_fetches");
            }
        }
        false
    }

    pub fn invalidate(&mut self, pages: &Pages) {
        for level in [&mut self.l1, &mut self.l1_code, &mut self.l2, &mut self.l2_code] {
            level.invalidate(pages);
        }
        self.unit.invalidate(pages);
        self.prefetched.retain(|it| common(&it.pages, pages).is_empty());
        self.invalidate_ranges(pages);
    }

    pub fn invalidate_ranges(&mut self, pages: &Pages) {
        self.ranges.retain(|range| common(range, pages).is_empty());
    }
}
