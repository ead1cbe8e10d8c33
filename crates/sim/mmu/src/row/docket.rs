//! The misses that wait for a judge.
//!
//! The TLBs are filled whatever the verdict, so only the walks have to wait for it, and with them
//! the data that they share the caches with.

use std::collections::BTreeSet;

use pagelab_trace::AccessKind;
use rustc_hash::FxHashSet;

use super::{Context, Miss, Passage, Row, Systems, Work};
use crate::cache::{LINE_BYTES, Line};
use crate::designs::Lookup as _;
use crate::pages::{PAGE_BITS, Page, Pages, Space, bytes, len, local};
use crate::schedule::MAIN;
use crate::{Action, Error, Judge, MissBatch, Verdicts};

const MOST_DEFERRED: usize = 1 << 16;

/// The work that waits for the judge.
pub(super) struct Docket {
    judge: Box<dyn Judge>,
    /// Each miss with whether the machine has served it.
    deferred: Vec<(Work, bool)>,
    batch: MissBatch,
    /// That at the start of the deferred work.
    context: Context,
    /// Of the judge's counts. They are few, and are never freed.
    names: BTreeSet<&'static str>,
}

impl Docket {
    pub fn new(judge: Box<dyn Judge>) -> Self {
        let (batch, context) = (MissBatch::default(), Context::default());
        Self { judge, deferred: Vec::new(), batch, context, names: BTreeSet::new() }
    }

    pub fn invalidate(&mut self, pages: &Pages) -> Result<(), Error> {
        let start = bytes(local(pages.start));
        self.judge.invalidate(Space::of(pages.start).0 as u32, start, start + bytes(len(pages)))
    }

    fn verdicts(&mut self) -> Result<Verdicts, Error> {
        let (count, batch) = (self.batch.address.len(), std::mem::take(&mut self.batch));
        let verdicts = if count == 0 { Verdicts::default() } else { self.judge.judge(batch)? };
        match verdicts.served.len() {
            given if given == count => Ok(verdicts),
            given => Err(Error::BadOption(format!("it gave {given} answers for {count} misses"))),
        }
    }

    fn intern(&mut self, name: String) -> &'static str {
        let name = self.names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
        self.names.insert(name);
        name
    }
}

impl MissBatch {
    fn push(&mut self, lookup: &Passage, core: u32, l2_hit: bool) {
        let miss = lookup.miss;
        self.address.push(bytes(local(miss.page.0)));
        self.page_size.push(bytes(len(&miss.entry.pages())));
        self.is_store.push(miss.kind == AccessKind::Store);
        self.process.push(lookup.process.space.0 as u32);
        self.core.push(core);
        self.l2_hit.push(l2_hit);
        self.instruction.push(lookup.instruction());
        self.frame.push(lookup.frame().0 << PAGE_BITS);
        self.is_fault.push(miss.faulted);
    }
}

impl Row {
    pub(super) fn defer(&mut self, work: &[Work], systems: Systems) -> Result<(), Error> {
        let mut docket = self.docket.take().expect("only a judged row defers");
        for work in work {
            let mut is_served = false;
            match work {
                Work::Switch(context) => self.context = **context,
                Work::Miss(miss) => {
                    let (core, mut seat) = (self.context.core_id, self.seat(systems));
                    let (mut lookup, mut unit) = seat.look_up(miss);
                    is_served = lookup.hits_l2(unit.as_deref_mut()) || lookup.hits_after_l2(unit);
                    if miss.kind != AccessKind::Fetch {
                        docket.batch.push(&lookup, core, is_served);
                    }
                }
                Work::Data(_) => {}
            }
            docket.deferred.push((work.clone(), is_served));
        }
        let is_full = docket.deferred.len() >= MOST_DEFERRED;
        self.docket = Some(docket);
        if is_full { self.ask_judge(systems) } else { Ok(()) }
    }

    /// Asks about the deferred misses, then does the deferred work in its order.
    pub fn ask_judge(&mut self, systems: Systems) -> Result<(), Error> {
        let Some(docket) = &mut self.docket else { return Ok(()) };
        let mut verdicts = docket.verdicts().map_err(|cause| cause.of(&self.label))?;
        for (name, count) in verdicts.counts.drain(..) {
            *self.tallies[MAIN].outcome.events.entry(docket.intern(name)).or_default() += count;
        }
        let deferred = std::mem::take(&mut docket.deferred);
        self.context = std::mem::replace(&mut docket.context, self.context);
        let mapped_by = |miss: &Miss| miss.faulted.then(|| miss.page.block(miss.leaf.order).start);
        let mut mapped_later: FxHashSet<_> = (deferred.iter())
            .filter_map(|(work, _)| if let Work::Miss(it) = work { mapped_by(it) } else { None })
            .collect();
        let (mut index, mut actions) = (0, &verdicts.actions[..]);
        for (work, l2_hit) in &deferred {
            match work {
                Work::Switch(context) => self.context = **context,
                Work::Data(line) => self.seat(systems).touch_data(*line),
                Work::Miss(miss) => {
                    mapped_by(miss).map(|first| mapped_later.remove(&first));
                    let mut seat = self.seat(systems);
                    let lookup =
                        Passage { mapped_later: Some(&mapped_later), ..seat.look_up(miss).0 };
                    if miss.kind == AccessKind::Fetch {
                        carry_out(lookup, *l2_hit, &[], false);
                        continue;
                    }
                    let own;
                    (own, actions) =
                        actions.split_at(actions.iter().take_while(|it| it.0 == index).count());
                    // Only a perfect TLB has the entry of a page that has just been mapped.
                    let is_served = verdicts.served[index] && (*l2_hit || !miss.faulted);
                    carry_out(lookup, is_served, own, verdicts.replaces_walker);
                    index += 1;
                }
            }
        }
        Ok(())
    }
}

fn carry_out(mut lookup: Passage, is_served: bool, actions: &[(usize, Action)], has_walked: bool) {
    let is_served = is_served || lookup.was_prefetched();
    for (_, action) in actions {
        match *action {
            Action::Read(address) => lookup.read(Line::own(address / LINE_BYTES as u64)),
            Action::Charge(cycles) => lookup.charge(cycles),
            _ => {}
        }
    }
    if !is_served {
        lookup.walk_for_miss(|_| has_walked);
    }
    lookup.wait();
    let space = lookup.process.space;
    for (_, action) in actions {
        match *action {
            Action::Fill(address) => lookup.fill(Page(space.page(address >> PAGE_BITS))),
            Action::Prefetch(address) => lookup.prefetch(Page(space.page(address >> PAGE_BITS))),
            _ => {}
        }
    }
    lookup.finish(is_served);
}
