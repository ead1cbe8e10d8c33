//! Makes the program's mapping calls, and keeps the records in step.

use pagelab_pager_protocol::{Answer, Mode, Request};
use pagelab_pool::{PAGE, Span};

use super::{Area, Lock, Space};
use crate::clock;
use crate::stop::{Context, Result};
use crate::table::{BLOCK, State, round_down};

const IDENTITY_CALLS: [i64; 6] = [
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
];
const LOCKING_CALLS: [i64; 5] = [
    libc::SYS_mlock,
    libc::SYS_mlock2,
    libc::SYS_mlockall,
    libc::SYS_munlock,
    libc::SYS_munlockall,
];

impl Space {
    pub(super) fn answer(&mut self, request: &Request) -> Result {
        match request.number {
            Request::FORK => return self.fork(request.args),
            Request::RELIEVE => return self.relieve_agent(request.args),
            _ => {}
        }
        let hold = self.run.clock.hold();
        let answer = self.make_call(request)?;
        self.memory.queue.prune(&self.memory.table);
        self.settle();
        drop(hold);
        self.agent.mailbox().answer(answer);
        Ok(())
    }

    fn make_call(&mut self, request: &Request) -> Result<Answer> {
        let [start, len, third, fourth, ..] = request.args;
        let span = Span::of_call(start, len);
        match (request.number, span) {
            (Request::MEASURE, _) => {
                self.run.sampler.sample(self.run, Some(&self.agent.member));
                return Ok(Answer::Done(0));
            }
            (Request::THREADS, _) => return Ok(Answer::Done(self.agent.member.process.threads())),
            (Request::TIME, _) => {
                return Ok(Answer::Done(clock::read(start as i32).unwrap_or(0) as i64));
            }
            (Request::KEEP, _) => {
                self.keep(Span::new(start, start.saturating_add(len)))?;
                return Ok(Answer::Done(0));
            }
            (number, _) if IDENTITY_CALLS.contains(&number) => {
                // The agent needs no groups, and a list of them might lie in evicted memory.
                self.agent.call(libc::SYS_setgroups, &[], &[])?;
                return self.agent.call(number, &request.args, &[]).map(Answer::Done);
            }
            (Request::ADOPT, Some(span)) => return self.adopt(span, third != 0).map(Answer::Done),
            (number, _) if LOCKING_CALLS.contains(&number) => {
                return self.serve_lock(number, request.args);
            }
            (libc::SYS_mremap, _) => return self.remap(request.args),
            _ => {}
        }
        let Some(span) = span.filter(|span| self.memory.is_any_paged(*span)) else {
            return Ok(Answer::Unconcerned);
        };
        match request.number {
            Request::DISOWN => self.disown(span, third).map(|()| Answer::Done(0)),
            libc::SYS_madvise => self.advise(span, third as i32).map(Answer::Done),
            libc::SYS_mmap if fourth as i32 & libc::MAP_ANONYMOUS == 0 => Ok(Answer::MapElsewhere),
            libc::SYS_mmap | libc::SYS_munmap => {
                let result = self.agent.call(request.number, &request.args, &[span])?;
                if result >= 0 { self.forget(span) } else { self.forget_removals() }?;
                Ok(Answer::Done(result))
            }
            _ => Ok(Answer::Unconcerned),
        }
    }

    fn adopt(&mut self, span: Span, is_locked: bool) -> Result<i64> {
        self.forget(span)?;
        if let Err(error) = self.agent.faults.register(span, Mode::Missing) {
            return Ok((-error.raw_os_error()).into());
        }
        let lock = if self.memory.locks_future { Lock::Unspilled } else { Lock::None };
        self.memory.areas.insert(span.start..span.end, Area { lock, ..Area::default() });
        self.guard_against_unseen_forks(span, libc::MADV_DONTFORK)?;
        // This is how `mmap` says that it may not lock so much.
        Ok(if is_locked && self.lock(span)? < 0 { (-libc::EAGAIN).into() } else { 0 })
    }

    /// A program that is to serve missing pages itself finds those of zeros missing, since the
    /// pager cannot tell them from the ones that it brought in unasked.
    fn disown(&mut self, span: Span, mode: u64) -> Result {
        let keeps_zeros = mode & Mode::Missing as u64 == 0;
        self.evict_span(span)?;
        for part in self.memory.paged_parts(span) {
            let mut rest =
                Span::new(round_down(part.start, BLOCK), part.end.next_multiple_of(BLOCK));
            while let Some(block) = self.memory.table.first_touched(rest) {
                rest.start = block + BLOCK;
                let State::Evicted(blob) = self.memory.table.get(block) else { continue };
                self.packer.unpack(blob.as_ref(), &mut self.block)?;
                for (page, at) in
                    self.block.chunks_exact(PAGE as usize).zip((block..).step_by(PAGE as usize))
                {
                    let is_wanted = keeps_zeros || page.iter().any(|byte| *byte != 0);
                    if is_wanted && part.contains(Span::at(at, PAGE)) {
                        self.agent.copy_in(page, at)?;
                    }
                }
            }
            self.guard_against_unseen_forks(part, libc::MADV_DOFORK)?;
            self.agent.faults.unregister(part).context("give memory up")?;
            self.forget(part)?;
        }
        Ok(())
    }

    fn advise(&mut self, span: Span, advice: i32) -> Result<i64> {
        let change: fn(&mut Area) = match advice {
            libc::MADV_DONTFORK => |area| area.is_left_out = true,
            libc::MADV_DOFORK => |area| area.is_left_out = false,
            libc::MADV_WIPEONFORK => |area| area.is_wiped = true,
            libc::MADV_KEEPONFORK => |area| area.is_wiped = false,
            libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | libc::MADV_FREE => |_| {},
            // The pager chooses the page size, and what stays.
            libc::MADV_HUGEPAGE | libc::MADV_NOHUGEPAGE | libc::MADV_COLLAPSE => return Ok(0),
            libc::MADV_MERGEABLE | libc::MADV_UNMERGEABLE => return Ok(0),
            libc::MADV_COLD | libc::MADV_PAGEOUT => return Ok(0),
            // As on a kernel that lacks them, `MADV_GUARD_INSTALL` among them.
            _ => return Ok((-libc::EINVAL).into()),
        };
        // Piece by piece, to know how far a call that fails has come. A hole fails it at the end.
        let (mut at, mut result) = (span.start, 0);
        let last = (Span::at(span.end, 0), Area::default());
        for (part, mut area) in self.memory.areas_in(span).into_iter().chain([last]) {
            if at < part.start {
                match self.give_advice(Span::new(at, part.start), advice)? {
                    0 => {}
                    hole if hole == -i64::from(libc::ENOMEM) => result = hole,
                    failure => return Ok(failure),
                }
            }
            at = part.end;
            if part.is_empty() {
                break;
            }
            if area.lock >= Lock::Unspilled
                && matches!(advice, libc::MADV_DONTNEED | libc::MADV_FREE)
            {
                return Ok((-libc::EINVAL).into());
            }
            let advice = match advice {
                // The kernel could otherwise drop the pages later, unseen.
                libc::MADV_FREE => libc::MADV_DONTNEED,
                // See `guard_against_unseen_forks`.
                libc::MADV_DOFORK if !self.run.features.reports_forks => libc::MADV_DONTFORK,
                other => other,
            };
            if let failure @ ..0 = self.give_advice(part, advice)? {
                return Ok(failure);
            }
            change(&mut area);
            self.memory.areas.insert(part.start..part.end, area);
            if matches!(advice, libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED) {
                self.discard(part)?;
            }
        }
        Ok(result)
    }

    pub(super) fn give_advice(&mut self, span: Span, advice: i32) -> Result<i64> {
        self.agent.call(libc::SYS_madvise, &[span.start, span.len(), advice as u64], &[span])
    }

    /// After a call that failed. The kernel also reports removals that it has then undone.
    pub(super) fn forget_removals(&mut self) -> Result {
        for span in std::mem::take(&mut self.agent.removals) {
            for part in self.memory.paged_parts(span) {
                // This does nothing, and fails only where nothing is mapped.
                let probe = [part.start, part.len(), libc::MS_ASYNC as u64];
                if self.agent.call(libc::SYS_msync, &probe, &[])? < 0 {
                    self.forget(part)?;
                }
            }
        }
        Ok(())
    }

    /// The span is no longer paged.
    pub(super) fn forget(&mut self, span: Span) -> Result {
        if !self.memory.is_any_paged(span) {
            return Ok(());
        }
        self.memory.stop_keeping(span);
        self.memory.areas.remove(span.start..span.end);
        self.discard(span)
    }

    /// The kernel has dropped the span's pages, so it reads as zeros from now on.
    pub(super) fn discard(&mut self, span: Span) -> Result {
        let (whole, edges) = split_at_blocks(span);
        self.memory.table.drain(whole, |_, _, _| {});
        for edge in edges {
            let block = Span::at(round_down(edge.start, BLOCK), BLOCK);
            let others = [Span::new(block.start, edge.start), Span::new(edge.end, block.end)];
            if !others.iter().any(|other| self.memory.is_any_paged(*other)) {
                self.memory.table.drain(block, |_, _, _| {});
            } else if let State::Evicted(Some(_)) = self.memory.table.get(block.start) {
                self.overwrite(edge.start, &vec![0; edge.len() as usize])?;
            }
        }
        Ok(())
    }

    /// Changes part of a block that is not resident.
    pub(super) fn overwrite(&mut self, start: u64, bytes: &[u8]) -> Result {
        let block = round_down(start, BLOCK);
        self.packer.unpack(self.memory.table.get(block).blob(), &mut self.block)?;
        self.block[(start - block) as usize..][..bytes.len()].copy_from_slice(bytes);
        let blob = self.packer.pack(&self.block, self.may_spill(block))?;
        self.memory.table.set(block, State::Evicted(blob));
        Ok(())
    }
}

/// The blocks that `span` covers whole, and the pieces left at its ends.
pub(super) fn split_at_blocks(span: Span) -> (Span, Vec<Span>) {
    let start = span.start.next_multiple_of(BLOCK).min(span.end);
    let end = round_down(span.end, BLOCK).max(start);
    let edges = [Span::new(span.start, start), Span::new(end, span.end)];
    (Span::new(start, end), edges.into_iter().filter(|edge| !edge.is_empty()).collect())
}
