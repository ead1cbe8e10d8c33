//! Pages whose size the address alone decides. They need no frames, so a study can replay dozens
//! of layouts at a few bits a page.

use std::collections::BTreeSet;
use std::sync::Arc;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::{Books, Change, Found, Mapping, Novelty, moved};
use crate::Error;
use crate::frames::Frame;
use crate::pages::{Order, Pages, Space, block, local};

/// `orders[i]` holds below `bounds[i]`, and the last order above the last bound.
#[derive(Clone, Debug)]
pub(crate) struct Sizes {
    bounds: Vec<u64>,
    orders: Vec<Order>,
}

impl Sizes {
    /// The windows are in order, disjoint and aligned. The rest is 4K.
    pub fn new(windows: &[(Pages, Order)]) -> Self {
        Self {
            bounds: windows.iter().flat_map(|(pages, _)| [pages.start, pages.end]).collect(),
            orders: windows.iter().flat_map(|(_, order)| [0, *order]).chain([0]).collect(),
        }
    }

    #[inline(always)]
    fn index(&self, page: u64) -> usize {
        self.bounds.partition_point(|bound| *bound <= local(page))
    }

    #[inline(always)]
    fn order_at(&self, page: u64) -> Order {
        self.orders[self.index(page)]
    }

    /// Cuts a range where the page size changes.
    fn parts(&self, mut pages: Pages) -> impl Iterator<Item = (Pages, Order)> {
        std::iter::from_fn(move || {
            let start = pages.clone().next()?;
            let (index, base) = (self.index(start), Space::of(start).page(0));
            pages.start = self.bounds.get(index).map_or(pages.end, |it| pages.end.min(base + it));
            Some((start..pages.start, self.orders[index]))
        })
    }
}

/// Code and static data lie where each program has them, so a layout means other addresses in each.
#[derive(Debug)]
pub(crate) struct SizesByProgram {
    /// By the address space in which the program started.
    pub own: FxHashMap<u32, Arc<Sizes>>,
    pub others: Arc<Sizes>,
}

impl From<Sizes> for SizesByProgram {
    fn from(sizes: Sizes) -> Self {
        Self { own: FxHashMap::default(), others: Arc::new(sizes) }
    }
}

pub(super) struct Fixed {
    programs: SizesByProgram,
    /// By `Space`.
    sizes: Vec<Arc<Sizes>>,
    /// The first page of each huge page. A 4K page is mapped if it has been touched.
    huge_pages: BTreeSet<u64>,
    /// The last of those that was asked for, which spares most searches.
    recent_huge_page: Option<u64>,
    /// Where a fork has made the mapped pages read-only, but for those of shared areas.
    protected: RangeSet<u64>,
}

impl Fixed {
    pub fn new(programs: SizesByProgram) -> Self {
        let (huge_pages, protected) = (BTreeSet::new(), RangeSet::new());
        Self { programs, sizes: Vec::new(), huge_pages, recent_huge_page: None, protected }
    }

    pub fn open(&mut self, space: Space, program: u32) {
        let (at, SizesByProgram { own, others }) = (space.0 as usize, &self.programs);
        self.sizes.resize(self.sizes.len().max(at + 1), Arc::clone(others));
        self.sizes[at] = Arc::clone(own.get(&program).unwrap_or(others));
    }

    #[inline(always)]
    fn sizes(&self, page: u64) -> &Arc<Sizes> {
        &self.sizes[Space::of(page).0 as usize]
    }

    #[inline(always)]
    fn order_at(&self, page: u64) -> Order {
        self.sizes(page).order_at(page)
    }

    /// Those that overlap a range.
    pub fn pages_in(&self, pages: &Pages, books: &Books) -> Vec<(u64, Order)> {
        let small = books.touched.pages(pages).into_iter().filter(|it| self.order_at(*it) == 0);
        let start = block(pages.start, self.order_at(pages.start)).start;
        let firsts = small.chain(self.huge_pages.range(start..pages.end).copied());
        firsts.map(|first| (first, self.order_at(first))).collect()
    }

    #[inline(always)]
    pub fn mapping(&self, page: u64) -> Option<Mapping> {
        let order = self.order_at(page);
        let first = block(page, order).start;
        Some(Mapping { first, order, frame: Frame::identical_to(first) })
    }

    pub fn is_mapped(&self, page: u64, books: &Books) -> bool {
        match self.order_at(page) {
            0 => books.touched.contains(page),
            order => self.huge_pages.contains(&block(page, order).start),
        }
    }

    /// For a page that was not touched before; returns whether it took a new page.
    fn map(&mut self, page: u64, books: &mut Books) -> bool {
        let order = self.order_at(page);
        let first = block(page, order).start;
        let is_new = order == 0
            || self.recent_huge_page.replace(first) != Some(first) && self.huge_pages.insert(first);
        if is_new {
            books.add_page(first, order);
            if !self.protected.is_empty() {
                self.protected.remove(block(page, order));
            }
        }
        is_new
    }

    #[inline(always)]
    pub fn access(
        &mut self,
        page: u64,
        novelty: Novelty,
        books: &mut Books,
        found: &mut Found,
    ) -> Result<(), Error> {
        found.faulted = novelty.first_touch && self.map(page, books)
            || novelty.first_store && self.unprotect(page, books);
        found.mapping = self.mapping(page);
        Ok(())
    }

    fn unprotect(&mut self, page: u64, books: &mut Books) -> bool {
        let is_protected = self.protected.contains(&page)
            && !books.areas.at(page).is_some_and(|(_, area)| area.is_shared());
        if is_protected {
            let pages = block(page, self.order_at(page));
            self.protected.remove(pages.clone());
            books.count("write_faults", 1);
            books.changes.push(Change::Revoked(pages));
        }
        is_protected
    }

    /// Revokes the mapped pages that lie wholly in a range, and with `unmap` frees them.
    /// A huge page that a call names in part stays as it is.
    fn revoke(&mut self, pages: &Pages, books: &mut Books, unmap: bool) {
        let mut hull: Option<Pages> = None;
        for (part, order) in Arc::clone(self.sizes(pages.start)).parts(pages.clone()) {
            let whole = part.start.next_multiple_of(1 << order)..block(part.end, order).start;
            let count = if whole.is_empty() {
                0
            } else if order == 0 {
                if unmap {
                    books.remove_touched_pages(&whole);
                }
                books.touched.count(&whole)
            } else {
                let firsts: Vec<_> = self.huge_pages.range(whole.clone()).copied().collect();
                for first in firsts.iter().filter(|_| unmap) {
                    self.huge_pages.remove(first);
                    books.remove_page(*first, order);
                }
                firsts.len() as u64
            };
            if count > 0 {
                hull = Some(hull.map_or(whole.start, |hull| hull.start)..whole.end);
            }
        }
        self.recent_huge_page = None;
        // The rest of the range is no longer touched, and the OS must see its next access.
        books
            .changes
            .extend(hull.map(Change::Revoked).into_iter().chain([Change::Extended(pages.clone())]));
    }

    pub fn release(&mut self, pages: &Pages, books: &mut Books) {
        self.revoke(pages, books, true);
    }

    pub fn reprotect(&mut self, pages: &Pages, books: &mut Books) {
        self.revoke(pages, books, false);
    }

    pub fn relocate(&mut self, pages: &Pages, offset: u64, touched: &[u64], books: &mut Books) {
        self.release(pages, books);
        let protected: Vec<_> = touched.iter().map(|page| self.protected.contains(page)).collect();
        for (page, is_protected) in touched.iter().zip(protected) {
            let page = page.wrapping_add(offset);
            if self.map(page, books) && is_protected {
                self.protected.insert(block(page, self.order_at(page)));
            }
        }
    }

    pub fn share(&mut self, parent: Space, offset: u64, touched: &[u64], books: &mut Books) {
        touched.iter().for_each(|page| _ = self.map(page.wrapping_add(offset), books));
        self.protected.extend([moved(&parent.all(), offset), parent.all()]);
    }
}
