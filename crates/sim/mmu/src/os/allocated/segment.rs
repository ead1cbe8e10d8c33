//! The direct segment. Its memory was set aside at boot, so it takes nothing from the allocator.

use super::Allocated;
use crate::os::{Books, Change};
use crate::pages::{Pages, Space, common, len};

impl Allocated {
    /// Keeps the segment on the largest writable heap area, after a change to the areas in `pages`.
    pub(super) fn choose_segment(&mut self, pages: &Pages, books: &mut Books) {
        let space = Space::of(pages.start);
        let old = self.segments.remove(&space).unwrap_or_default();
        let is_untouched = !old.is_empty() && common(&old, pages).is_empty();
        let searched = if is_untouched { pages.clone() } else { space.all() };
        let areas = books.areas.overlapping(&searched);
        let candidates =
            areas.filter(|(_, it)| it.is_heap() && it.is_writable()).map(|(own, _)| own);
        // Among equals, the segment stays where it is.
        let rank = |area: &Pages| (len(area), !common(area, &old).is_empty());
        let new = candidates.chain(is_untouched.then(|| old.clone())).max_by_key(rank);
        let new = new.unwrap_or_default();
        if new != old {
            books.replace_unpaged(len(&old), len(&new));
            if !new.is_empty() {
                self.discard(&new, books);
            }
            let changed = [old, new.clone()].into_iter().filter(|part| !part.is_empty());
            books.changes.extend(changed.map(Change::Extended));
        } else if !common(&new, pages).is_empty() {
            // Pages may have been moved here.
            self.discard(&common(&new, pages), books);
        }
        if !new.is_empty() {
            self.segments.insert(space, new);
        }
    }
}
