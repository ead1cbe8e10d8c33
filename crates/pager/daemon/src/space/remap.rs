//! `mremap`. The kernel moves the resident pages, and the records follow.

use libc::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use pagelab_pager_protocol::{Answer, CHUNK};
use pagelab_pool::{PAGE, Span};

use super::Space;
use super::calls::split_at_blocks;
use crate::queue::Class;
use crate::stop::Result;
use crate::table::{BLOCK, State, blocks, by_chunk, round_down};

const NO_MEMORY: i64 = -libc::ENOMEM as i64;
/// No mapping is this long, and sums of such lengths do not overflow.
const TOO_LONG: u64 = 1 << 57;

impl Space {
    pub(super) fn remap(&mut self, args: [u64; 6]) -> Result<Answer> {
        let [start, old_len, new_len, flags, target, _] = args;
        let flags = flags as i32;
        let target = (flags & MREMAP_FIXED != 0).then_some(target);
        let is_sane = |address: u64| address < TOO_LONG && address.is_multiple_of(PAGE);
        let is_valid = is_sane(start)
            && target.is_none_or(is_sane)
            && old_len < TOO_LONG
            && (1..TOO_LONG).contains(&new_len);
        if !is_valid {
            return Ok(Answer::Unconcerned);
        }
        let old = Span::at(start, old_len.next_multiple_of(PAGE));
        let new_len = new_len.next_multiple_of(PAGE);
        let replaced = target.map_or(Span::default(), |target| Span::at(target, new_len));
        if !self.memory.is_any_paged(old) && !self.memory.is_any_paged(replaced) {
            return Ok(Answer::Unconcerned);
        }
        if let Some(target) = target {
            return self.move_to(old, Span::at(target, new_len), flags).map(Answer::Done);
        }
        if flags & MREMAP_DONTUNMAP == 0 {
            let result = self.resize(old, new_len, flags & !MREMAP_MAYMOVE)?;
            if result != NO_MEMORY || flags & MREMAP_MAYMOVE == 0 {
                return Ok(Answer::Done(result));
            }
        }
        self.move_anywhere(old, new_len, flags).map(Answer::Done)
    }

    fn resize(&mut self, old: Span, new_len: u64, flags: i32) -> Result<i64> {
        let args = [old.start, old.len(), new_len, flags as u64];
        let (result, end) =
            (self.agent.call(libc::SYS_mremap, &args, &[old])?, old.start + new_len);
        if result >= 0 && end < old.end {
            self.forget(Span::new(end, old.end))?;
        } else if result >= 0 {
            self.extend(Span::new(old.end, end));
        }
        Ok(result)
    }

    /// The mapping that ends where `growth` starts has grown.
    fn extend(&mut self, growth: Span) {
        if let Some(&area) = self.memory.areas.get(&(growth.start - 1))
            && !growth.is_empty()
        {
            self.memory.areas.insert(growth.start..growth.end, area);
        }
    }

    /// Chooses a place where blocks and huge pages stay whole.
    fn move_anywhere(&mut self, old: Span, new_len: u64, flags: i32) -> Result<i64> {
        let unit = if old.len() >= CHUNK { CHUNK } else { BLOCK };
        let private = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        let reserve = [0, new_len + unit, libc::PROT_NONE as u64, private, u64::MAX];
        let room = match self.agent.call(libc::SYS_mmap, &reserve, &[])? {
            failure @ ..0 => return Ok(failure),
            start => Span::at(start as u64, new_len + unit),
        };
        let new = Span::at(room.start + old.start.wrapping_sub(room.start) % unit, new_len);
        let result = self.move_to(old, new, flags | MREMAP_FIXED)?;
        let kept = if result < 0 { Span::at(new.start, 0) } else { new };
        for unused in [Span::new(room.start, kept.start), Span::new(kept.end, room.end)] {
            if !unused.is_empty() {
                self.agent.call(libc::SYS_munmap, &[unused.start, unused.len()], &[])?;
            }
        }
        Ok(result)
    }

    fn move_to(&mut self, old: Span, new: Span, flags: i32) -> Result<i64> {
        let moved = Span::at(old.start, old.len().min(new.len()));
        let shift = |address: u64| address - old.start + new.start;
        // What does not stay a whole block is evicted, and stored afresh in its new blocks.
        let (whole, loose) = match old.start % BLOCK == new.start % BLOCK {
            true => split_at_blocks(moved),
            false => (Span::default(), vec![moved]),
        };
        let landing = split_at_blocks(Span::at(new.start, moved.len())).1;
        for span in loose.iter().chain(&landing) {
            self.evict_span(*span)?;
        }
        let args = [old.start, old.len(), new.len(), flags as u64, new.start];
        let result = self.agent.call(libc::SYS_mremap, &args, &[old, new])?;
        if result < 0 {
            // The kernel may have unmapped the target, or the old end, before it failed.
            return self.forget_removals().map(|()| result);
        }

        self.forget(new)?;
        for (part, area) in self.memory.areas_in(moved) {
            self.memory.areas.insert(shift(part.start)..shift(part.end), area);
        }
        self.extend(Span::new(shift(moved.end), new.end));
        let mut resident: Vec<Span> = Vec::new();
        self.memory.table.drain(whole, |table, block, state| {
            match (&state, resident.last_mut()) {
                (State::Resident(_), Some(last)) if last.end == shift(block) => last.end += BLOCK,
                (State::Resident(_), _) => resident.push(Span::at(shift(block), BLOCK)),
                _ => {}
            }
            table.set(shift(block), state);
        });
        for span in resident.into_iter().flat_map(by_chunk) {
            self.memory.queue.push(span, Class::Passing);
        }
        let mut arrived = Vec::new();
        for span in Vec::from_iter(loose.iter().flat_map(|span| self.memory.paged_parts(*span))) {
            arrived.extend(self.store_afresh(span, shift(span.start))?);
        }
        // At once, and beyond the cap if need be: an eviction would not know of those pages.
        self.bring_in(arrived.into_iter().flat_map(blocks))?;
        if flags & MREMAP_DONTUNMAP == 0 { self.forget(old) } else { self.discard(old) }?;
        Ok(result)
    }

    /// Copies evicted contents to their new place. Returns where pages have arrived that could not
    /// be evicted.
    fn store_afresh(&mut self, from: Span, to: u64) -> Result<Vec<Span>> {
        let mut rest = Span::new(round_down(from.start, BLOCK), from.end.next_multiple_of(BLOCK));
        let (mut contents, mut arrived) = (vec![0; BLOCK as usize], Vec::new());
        while let Some(block) = self.memory.table.first_touched(rest) {
            rest.start = block + BLOCK;
            let part = Span::at(block, BLOCK).clip(from);
            let target = Span::at(part.start - from.start + to, part.len());
            if self.memory.table.is_resident(block) {
                arrived.push(target);
                continue;
            }
            self.packer.unpack(self.memory.table.get(block).blob(), &mut contents)?;
            for new in blocks(target) {
                let piece = Span::at(new, BLOCK).clip(target);
                let offset = part.start - block + (piece.start - target.start);
                let bytes = &contents[offset as usize..][..piece.len() as usize];
                match self.memory.table.is_resident(new) {
                    true => self.agent.copy_in(bytes, piece.start),
                    false => self.overwrite(piece.start, bytes),
                }?;
            }
        }
        Ok(arrived)
    }
}
