//! The way of an access through the OS and the L1 TLB.

use std::sync::Arc;

use pagelab_trace::{AccessKind, Code, Detail};

use super::{Engine, core_of};
use crate::cache::{LINES_IN_PAGE, Line};
use crate::os::Found;
use crate::pages::Page;
use crate::row::{Miss, Work};
use crate::schedule::Phase;
use crate::tlb::FirstLevel;
use crate::{Error, Kind, Perfect};

impl Engine {
    /// Replays the running block's codes up to `end`.
    pub(super) fn replay(&mut self, number: usize, end: usize) -> Result<(), Error> {
        self.announce(number);
        let stream = &mut self.streams[number];
        let (block, process) = (Arc::clone(&stream.block), stream.running);
        let mut codes = &block.codes[std::mem::replace(&mut stream.position, end)..end];
        let has_caches = self.phase != Phase::Skip && self.wants.data;
        // The caches of a line-level trace must see every access, bound or not.
        let sees_all = self.detail == Detail::Lines && has_caches;
        loop {
            let stream = &mut self.streams[number];
            let l1 = &mut core_of(&mut self.packages, process).l1;
            if !sees_all {
                codes = &codes[l1.replay_bound(codes, self.bindings.of(number))..];
            }
            let Some(&code) = codes.split_off_first() else { return Ok(()) };
            let slot = code.slot().unwrap_or_else(|| {
                stream.fresh_position += 1;
                let granule = block.fresh[stream.fresh_position - 1];
                stream.dictionary.admit(granule, code.is_independent(), &mut self.bindings)
            });
            let (kind, granule) = (code.kind(), stream.dictionary.slots[slot].granule);
            if kind == AccessKind::Probe {
                if has_caches && code != Code::REENTRY {
                    self.queue(Work::Data(Line::of(Page(process.space.page(granule)), 0)))?;
                }
                continue;
            }
            let page = Page(process.space.page(match self.detail {
                Detail::Pages => granule,
                Detail::Lines => granule / LINES_IN_PAGE,
            }));
            let code = Code::new(slot, kind);
            if !sees_all || l1.replay_bound(&[code], self.bindings.of(number)) == 0 {
                self.translate(number, slot, page, kind, end - codes.len() - 1)?;
            }
            if sees_all && kind != AccessKind::Fetch {
                self.queue(Work::Data(Line::of(page, granule)))?;
            }
        }
    }

    #[inline(always)]
    fn translate(
        &mut self,
        number: usize,
        slot: usize,
        page: Page,
        kind: AccessKind,
        position: usize,
    ) -> Result<(), Error> {
        let mut found = Found::default();
        if !self.streams[number].dictionary.is_known(slot, kind) {
            self.streams[number].os.access(page, kind == AccessKind::Store, &mut found)?;
            if !self.streams[number].os.books.changes.is_empty() {
                self.apply_changes(number)?;
            }
            let stream = &mut self.streams[number];
            let translation =
                found.mapping.map(|it| self.translator.translate(page, it, &stream.os));
            stream.dictionary.learn(slot, kind, translation);
        }
        let stream = &mut self.streams[number];
        let core = core_of(&mut self.packages, stream.running);
        let is_simulated = self.phase != Phase::Skip
            && self.machine.perfect != Some(Perfect::L1)
            && (kind != AccessKind::Fetch || !self.machine.l1_itlb.is_empty());
        let known = &stream.dictionary.slots[slot];
        let Some(translation) = known.translation.filter(|_| is_simulated) else {
            self.bindings.bind(number, slot, kind, FirstLevel::BYPASS);
            return Ok(());
        };
        let (hit, way) = core.l1.look_up(translation.l1, page, kind, &mut self.bindings);
        if let Some(way) = way {
            self.bindings.bind(number, slot, kind, way);
        }
        if hit {
            return Ok(());
        }
        let miss = Miss {
            page,
            kind,
            entry: translation.l2,
            leaf: translation.leaf,
            faulted: found.faulted,
            is_cold: found.faulted
                || found.is_first_touch && stream.os.is_only_touched_page(&translation.l1.pages()),
            is_awaited: match kind {
                AccessKind::Load => !known.is_independent,
                _ => kind == AccessKind::Fetch,
            },
            time: stream.clock.at(&stream.block, position, stream.running.weight),
            memory: match kind {
                AccessKind::Load | AccessKind::Store if self.wants.places => {
                    stream.os.kind_at(page)
                }
                _ => Kind::Code,
            },
            addresses: stream.block.addresses.get(position).copied().unwrap_or_default(),
        };
        self.queue(Work::Miss(miss))
    }
}
