//! Fork, and copy on write.

use super::{Allocated, Pte, mapping_of};
use crate::Error;
use crate::frames::Frames;
use crate::os::{Books, Change, Mapping, moved};
use crate::pages::{Space, block, bytes, common, len};

fn frames(mapping: Mapping) -> Frames {
    mapping.frame.block(mapping.order)
}

impl Allocated {
    pub fn share(&mut self, parent: Space, offset: u64, _touched: &[u64], books: &mut Books) {
        if let Some(vectors) = &mut self.vectors {
            vectors.copy(&parent.all(), offset);
        }
        for (first, pte) in self.entries(&parent.all()) {
            let is_shared = books.areas.at(first).is_some_and(|(_, area)| area.is_shared());
            let pte = pte.protected(!is_shared);
            self.table.insert(first, pte);
            self.insert(first.wrapping_add(offset), pte, books);
            let frames = frames(mapping_of(first, pte));
            let mut counts = self.sharers_of(&frames);
            counts.extend(self.sharers.gaps(&frames).map(|gap| (gap, 0)));
            self.sharers.extend(counts.into_iter().map(|(part, count)| (part, count + 1)));
        }
        if let Some(segment) = self.segments.get(&parent).map(|own| moved(own, offset)) {
            // A segment cannot be write-protected, so the child gets a copy at once.
            books.replace_unpaged(0, len(&segment));
            self.segments.insert(Space::of(segment.start), segment);
        }
    }

    fn sharers_of(&self, frames: &Frames) -> Vec<(Frames, u32)> {
        let parts = self.sharers.overlapping(frames.clone());
        parts.map(|(own, count)| (common(own, frames), *count)).collect()
    }

    /// Frees those frames of a page that no other process maps.
    pub(super) fn drop_frames(&mut self, mapping: Mapping) {
        let frames = frames(mapping);
        if !self.sharers.overlaps(&frames) {
            return self.buddy.free(frames);
        }
        self.sharers.gaps(&frames).for_each(|gap| self.buddy.free(gap));
        for (part, count) in self.sharers_of(&frames) {
            match count {
                1 => self.sharers.remove(part),
                _ => self.sharers.insert(part, count - 1),
            }
        }
    }

    /// For a store to a protected page.
    pub(super) fn copy_on_write(&mut self, page: u64, books: &mut Books) -> Result<Mapping, Error> {
        books.count("write_faults", 1);
        let mut old = self.mapping(page).expect("a protected page is mapped");
        books.changes.push(Change::Revoked(old.pages()));
        if !self.sharers.overlaps(&frames(old)) {
            self.table.insert(old.first, Pte::new(old.frame, old.order));
            return Ok(old);
        }
        let whole =
            self.policy.copies_whole_pages.then(|| self.buddy.allocate_or_compact(old.order));
        let frame = match whole.flatten() {
            Some(frame) => frame,
            None => {
                let pending = books.changes.len();
                self.split_around(&block(page, 0), books);
                // One shootdown serves the split too.
                books.changes.truncate(pending);
                old = self.mapping(page).expect("a split keeps every page mapped");
                self.last_resort_frame(books)?
            }
        };
        books.count("copied_bytes", bytes(1 << old.order));
        self.take(&old.pages(), books);
        self.drop_frames(old);
        self.ranges.remove(old.pages());
        Ok(self.insert(old.first, Pte::new(frame, old.order), books))
    }
}
