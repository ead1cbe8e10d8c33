//! One row of the results: what lies behind the L1 TLBs, and its counts.

mod blame;
mod docket;
mod pace;
mod passage;
mod tally;
mod work;

use pagelab_trace::{AccessKind, Detail, Notice};

use self::docket::Docket;
use self::passage::{Mmu, Passage, Rules};
use self::tally::{Cost, Tally};
pub(crate) use self::work::{Context, Miss, Process, Work};
use crate::cache::{Caches, Line};
use crate::designs::Unit;
use crate::os::Os;
use crate::pages::{Pages, Space};
use crate::schedule::{MAIN, SIBLING};
use crate::{Error, Outcome, Perfect, Variant};

/// The OS of each trace.
pub(crate) type Systems<'a> = [&'a Os; 2];

struct Core {
    mmu: Mmu,
    unit: Option<Box<dyn Unit>>,
}

/// Cores that share data caches. Both are numbered as the engine has them.
struct Package {
    cores: Vec<Option<Core>>,
    caches: Caches,
}

pub(crate) struct Row {
    label: String,
    rules: Rules,
    detail: Detail,
    has_unit: bool,
    packages: Vec<Option<Package>>,
    /// For each trace.
    tallies: Vec<Tally>,
    context: Context,
    docket: Option<Docket>,
}

#[derive(Clone, Copy, Default)]
struct Hits {
    all: u64,
    awaited: u64,
}

impl Hits {
    #[inline(always)]
    fn with(self, miss: &Miss) -> Self {
        Self { all: self.all + 1, awaited: self.awaited + u64::from(miss.is_awaited) }
    }
}

/// What the thread that runs has of a row.
struct Seat<'a> {
    os: &'a Os,
    process: &'a Process,
    rules: &'a Rules,
    core: &'a mut Core,
    caches: &'a mut Caches,
    tally: &'a mut Tally,
}

impl Row {
    /// For a variant that has been adapted.
    pub fn new(variant: Variant, detail: Detail) -> Result<Self, Error> {
        let (translator, machine) = (variant.translator()?, variant.machine);
        if variant.judge.is_some() && translator.design.needs().caches {
            let cause = format!("{} reads memory itself, so it cannot be a base", variant.design);
            return Err(Error::BadOption(cause));
        }
        let latencies = machine.caches.iter().map(|cache| cache.latency);
        let latencies = latencies.chain([machine.memory_latency]).collect();
        let tally = |_| Tally::new(machine.caches.len(), variant.profile, variant.blame);
        let tallies = (0..=usize::from(variant.has_sibling)).map(tally).collect();
        let counts_only = variant.curve.is_some() && !translator.design.needs().caches;
        Ok(Self {
            label: variant.label,
            has_unit: translator.design.new_unit().is_some(),
            rules: Rules { translator, machine, latencies, counts_only },
            detail,
            packages: Vec::new(),
            tallies,
            context: Context::default(),
            docket: variant.judge.map(Docket::new),
        })
    }

    pub fn has_caches(&self) -> bool {
        !self.rules.counts_only
    }

    pub fn has_places(&self) -> bool {
        self.tallies[MAIN].has_places()
    }

    pub fn has_blame(&self) -> bool {
        self.tallies[MAIN].blame.is_some()
    }

    pub fn has_unit(&self) -> bool {
        self.has_unit
    }

    pub fn take(&mut self, mut work: &[Work], systems: Systems) -> Result<(), Error> {
        if self.docket.is_some() {
            return self.defer(work, systems);
        }
        while let Some(first) = work.first() {
            if let Work::Switch(context) = first {
                (self.context, work) = (**context, &work[1..]);
            }
            let (has_unit, mut seat) = (self.has_unit, self.seat(systems));
            let machine = &seat.rules.machine;
            let is_plain = !seat.tally.has_places() && machine.perfect != Some(Perfect::L2);
            let takes_runs = is_plain && !has_unit && machine.last_cache_lifetime.is_none();
            let mut hits = Hits::default();
            loop {
                if takes_runs && let Some(mut hits_l2) = seat.core.mmu.l2.guessing() {
                    while let [Work::Miss(miss), rest @ ..] = work
                        && miss.is_plain()
                        && hits_l2(miss.entry)
                    {
                        (work, hits) = (rest, hits.with(miss));
                    }
                }
                match work.first() {
                    // Apart, so that the usual case needs no memory for the miss's state.
                    Some(Work::Miss(miss)) if has_unit => seat.serve::<true>(miss),
                    Some(Work::Miss(miss)) if is_plain && miss.is_plain() => {
                        seat.serve_plainly(miss, &mut hits)
                    }
                    Some(Work::Miss(miss)) => seat.serve::<false>(miss),
                    Some(Work::Data(line)) => seat.touch_data(*line),
                    _ => break,
                }
                work = &work[1..];
            }
            seat.count(hits);
        }
        Ok(())
    }

    #[inline(always)]
    fn seat<'a>(&'a mut self, systems: Systems<'a>) -> Seat<'a> {
        let (Context { stream, process, .. }, rules) = (&self.context, &self.rules);
        let package = slot(&mut self.packages, process.package).get_or_insert_with(|| Package {
            cores: Vec::new(),
            caches: Caches::new(&rules.machine, self.detail),
        });
        let core = slot(&mut package.cores, process.core).get_or_insert_with(|| Core {
            mmu: Mmu::new(&rules.machine),
            unit: rules.translator.design.new_unit(),
        });
        let (caches, tally) = (&mut package.caches, &mut self.tallies[*stream]);
        Seat { os: systems[*stream], process, rules, core, caches, tally }
    }

    pub fn observe(&mut self, stream: usize, space: Space, notice: Notice) {
        self.tallies[stream].blame.as_mut().and_then(|it| it.observe(space, notice));
    }

    pub fn invalidate(&mut self, package: usize, pages: &Pages) -> Result<(), Error> {
        let cores = slot(&mut self.packages, package).iter_mut().flat_map(|it| &mut it.cores);
        cores.flatten().for_each(|core| core.mmu.invalidate(pages));
        self.invalidate_units(package, pages);
        self.docket.as_mut().map_or(Ok(()), |it| it.invalidate(pages))
    }

    pub fn invalidate_units(&mut self, package: usize, pages: &Pages) {
        let cores = slot(&mut self.packages, package).iter_mut().flat_map(|it| &mut it.cores);
        cores.flatten().flat_map(|core| &mut core.unit).for_each(|it| it.invalidate(pages));
    }

    pub fn exit(&mut self, stream: usize, process: Process, frees_package: bool) {
        self.tallies[stream].blame.iter_mut().for_each(|it| it.exit(process.space));
        if frees_package {
            *slot(&mut self.packages, process.package) = None;
        }
    }

    pub fn start_counting(&mut self) {
        self.tallies.iter_mut().for_each(Tally::start_counting);
    }

    pub fn finish(mut self) -> Outcome {
        let sibling = self.tallies.get(SIBLING).map(|it| it.outcome.data);
        let base_entries = self.rules.machine.base_entries();
        Outcome { sibling, base_entries, ..self.tallies.swap_remove(MAIN).finish() }
    }
}

impl Seat<'_> {
    #[inline(always)]
    fn look_up<'a>(
        &'a mut self,
        miss: &'a Miss,
    ) -> (Passage<'a>, Option<&'a mut (dyn Unit + 'static)>) {
        let Self { os, process, rules, core, caches, tally } = self;
        let (mmu, mapped_later, cost) = (&mut core.mmu, None, Cost::default());
        let lookup =
            Passage { os, miss, process, rules, mmu, caches, tally, mapped_later, spent: 0, cost };
        (lookup, core.unit.as_deref_mut())
    }

    #[inline(always)]
    fn serve<const HAS_UNIT: bool>(&mut self, miss: &Miss) {
        let (mut lookup, unit) = self.look_up(miss);
        let mut unit = unit.filter(|_| HAS_UNIT);
        if lookup.hits_l2(unit.as_deref_mut()) {
            return lookup.finish(true);
        }
        Self::serve_l2_miss(lookup, unit);
    }

    /// Most misses only hit the L2, so those are added up, and counted together.
    #[inline(always)]
    fn serve_plainly(&mut self, miss: &Miss, hits: &mut Hits) {
        if self.core.mmu.l2.hits(miss.entry, miss.page, miss.kind) {
            *hits = hits.with(miss);
            if self.rules.machine.last_cache_lifetime.is_some() {
                let waiting = self.rules.exposed_by_lookups(1, miss.is_awaited.into());
                self.caches.pass(self.tally.pace.reach(miss) + waiting);
            }
        } else {
            Self::serve_l2_miss(self.look_up(miss).0, None);
        }
    }

    fn count(&mut self, hits: Hits) {
        let exposed = self.rules.exposed_by_lookups(hits.all, hits.awaited);
        self.tally.count_hits(self.process, hits.all, exposed);
    }

    #[inline(always)]
    fn serve_l2_miss(mut lookup: Passage, mut unit: Option<&mut (dyn Unit + 'static)>) {
        let kind = lookup.miss.kind;
        let is_served = lookup.was_prefetched() || lookup.hits_after_l2(unit.as_deref_mut());
        if !is_served {
            lookup.walk_for_miss(|lookup| unit.as_deref_mut().is_some_and(|it| it.walk(lookup)));
        }
        if let Some(unit) = unit.filter(|_| kind != AccessKind::Fetch) {
            lookup.wait();
            unit.after_l2_miss(&mut lookup);
        }
        lookup.finish(is_served);
    }

    #[inline(always)]
    fn touch_data(&mut self, line: Line) {
        if self.rules.counts_only {
            return;
        }
        let (level, accesses) = self.caches.touch_data(line);
        self.core.mmu.overlap.note_data(line.page(), self.rules.latencies[level]);
        if accesses == 1 {
            self.tally.outcome.data_refs_by_level[level] += self.process.weight;
        }
        if level > 0 && self.rules.machine.last_cache_lifetime.is_some() {
            self.caches.pass(self.tally.pace.waiting(accesses * self.rules.latencies[level]));
        }
    }
}

#[inline(always)]
fn slot<T>(all: &mut Vec<Option<T>>, number: usize) -> &mut Option<T> {
    if number >= all.len() {
        all.resize_with(number + 1, || None);
    }
    &mut all[number]
}
