//! The OS model: mappings from the trace's calls, and the pages that back them.

mod allocated;
mod areas;
mod books;
mod buddy;
mod contents;
mod fixed;
mod touched;

use std::collections::VecDeque;

use allocated::Allocated;
pub(crate) use allocated::{Merging, Policy, Timing, WriteTracking};
use areas::Area;
pub(crate) use areas::flags;
use books::Books;
pub(crate) use books::Change;
pub use buddy::PhysicalMemory;
use contents::{Content, Object};
use fixed::Fixed;
pub(crate) use fixed::{Sizes, SizesByProgram};
use pagelab_trace::Notice;
use rustc_hash::FxHashMap;

use crate::frames::Frame;
use crate::pages::{Order, PAGE_BITS, Page, Pages, SPACES_IN_TRACE, Space, block, common, len};
use crate::{Error, Kind, MemoryUse};

/// How a design's OS chooses pages.
#[derive(Debug)]
pub(crate) enum Paging {
    /// By address alone, from memory that was set aside.
    Fixed(SizesByProgram),
    /// From the buddy allocator.
    Allocated(Policy),
}

impl Paging {
    /// Everything on 4K pages that were set aside.
    pub fn base_pages() -> Self {
        Self::Fixed(Sizes::new(&[]).into())
    }
}

/// One page, or one folio that the page table maps with smaller entries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mapping {
    pub first: u64,
    pub order: Order,
    pub frame: Frame,
}

impl Mapping {
    pub fn pages(self) -> Pages {
        block(self.first, self.order)
    }

    pub fn frame_of(self, page: u64) -> Frame {
        self.frame + (page - self.first)
    }
}

/// It is filled in place: copying it out of a `Result` stalls the processor.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Found {
    /// `None` inside a direct segment.
    pub mapping: Option<Mapping>,
    pub faulted: bool,
    pub is_first_touch: bool,
}

/// Whether an access is the first to its 4K page, or the first store since that was mapped or shared.
#[derive(Clone, Copy)]
struct Novelty {
    first_touch: bool,
    first_store: bool,
}

enum Backing {
    Fixed(Fixed),
    Allocated(Box<Allocated>),
}

/// Both kinds of backing have the same methods, which an enum lets the compiler inline.
macro_rules! either {
    ($backing:expr, $it:ident => $action:expr) => {
        match $backing {
            Backing::Fixed($it) => $action,
            Backing::Allocated($it) => $action,
        }
    };
}

#[derive(Clone, Copy, Default)]
struct Process {
    pid: u64,
    /// The trace's address space in which its program started.
    program: u32,
    /// An address rather than a page, so that it holds in a forked child too.
    program_break: Option<u64>,
}

pub(crate) struct Os {
    pub books: Books,
    /// Bursts miss most first touches. Those of most programs are in order.
    pub is_sampled: bool,
    backing: Backing,
    processes: FxHashMap<Space, Process>,
    /// Copies that wait for their child to start, by the parent's ID and the fork's number.
    unborn: FxHashMap<(u64, u64), Space>,
    unused_spaces: VecDeque<Space>,
    unnamed_objects: u64,
    /// It sees the same calls and no access, and so tells what ranges eager paging makes.
    eager: Option<Box<Os>>,
}

impl Os {
    /// Each trace of a simulation has address spaces and frames of its own.
    pub fn new(paging: Paging, memory: &PhysicalMemory, trace: usize) -> Self {
        let eager = matches!(&paging, Paging::Allocated(it) if it.has_ranges).then(|| {
            let policy = Policy { timing: Timing::Eager, ..Policy::base_pages() };
            Box::new(Self::new(Paging::Allocated(policy), memory, trace))
        });
        let (backing, largest) = match paging {
            Paging::Fixed(sizes) => (Backing::Fixed(Fixed::new(sizes)), 0),
            Paging::Allocated(policy) => {
                let largest = policy.orders.largest();
                (Backing::Allocated(Box::new(Allocated::new(policy, memory, trace))), largest)
            }
        };
        let first_space = trace as u64 * SPACES_IN_TRACE;
        Self {
            books: Books::new(largest),
            is_sampled: false,
            backing,
            processes: FxHashMap::default(),
            unborn: FxHashMap::default(),
            unused_spaces: (first_space..first_space + SPACES_IN_TRACE).map(Space).collect(),
            unnamed_objects: 0,
            eager,
        }
    }

    /// The space for the trace's address space `number`, whose first notice this is.
    pub fn start(&mut self, number: u32, first_notice: Option<Notice>) -> Result<Space, Error> {
        self.eager.iter_mut().try_for_each(|it| it.start(number, first_notice).map(drop))?;
        let new_program = Process { program: number, ..Process::default() };
        let Some(Notice::Start { pid, parent, fork }) = first_notice else {
            return self.new_space(new_program);
        };
        let space = match self.unborn.remove(&(parent, fork)) {
            Some(space) => space,
            None => self.new_space(new_program)?,
        };
        self.processes.entry(space).or_default().pid = pid;
        Ok(space)
    }

    fn new_space(&mut self, process: Process) -> Result<Space, Error> {
        let space = self.unused_spaces.pop_front().ok_or(Error::TooManyProcesses)?;
        self.processes.insert(space, process);
        if let Backing::Fixed(fixed) = &mut self.backing {
            fixed.open(space, process.program);
        }
        Ok(space)
    }

    pub fn program_of(&self, space: Space) -> u32 {
        self.processes[&space].program
    }

    /// Of the memory that a load or a store names.
    pub fn kind_at(&self, Page(page): Page) -> Kind {
        match self.books.areas.at(page) {
            Some((_, area)) if area.is_stack() => Kind::Stack,
            _ => self.books.contents.kind_at(page),
        }
    }

    pub fn exit(&mut self, space: Space) {
        self.eager.iter_mut().for_each(|it| it.exit(space));
        self.unmap(space.all());
        self.reconsider(space.all());
        self.books.changes.clear();
        self.books.contents.tidy();
        self.processes.remove(&space);
        self.unused_spaces.push_back(space);
    }

    /// Takes the fault, if there is one. It must see the first load and the first store of each page.
    #[inline(always)]
    pub fn access(
        &mut self,
        Page(page): Page,
        is_store: bool,
        found: &mut Found,
    ) -> Result<(), Error> {
        let novelty = self.books.touch(page, is_store);
        either!(&mut self.backing, it => it.access(page, novelty, &mut self.books, found)?);
        found.is_first_touch = novelty.first_touch;
        self.books.faults += u64::from(found.faulted);
        if novelty.first_touch {
            self.books.note_order(page);
        }
        Ok(())
    }

    /// Touches every page, as if that had happened before the trace began.
    pub fn populate(&mut self, pages: Pages) -> Result<(), Error> {
        let counts = self.books.start_counting();
        for page in pages.clone() {
            self.access(Page(page), true, &mut Found::default())?;
            self.books.changes.clear();
        }
        self.books.resume_counting(counts);
        self.books.changes.push(Change::Extended(pages));
        Ok(())
    }

    /// `None` if an access would fault.
    pub fn mapping(&self, Page(page): Page) -> Option<Mapping> {
        match &self.backing {
            Backing::Fixed(it) => it.mapping(page).filter(|_| it.is_mapped(page, &self.books)),
            Backing::Allocated(it) => it.mapping(page),
        }
    }

    /// Of a page that is mapped.
    pub fn frame(&self, page: Page) -> Frame {
        let mapping = either!(&self.backing, it => it.mapping(page.0));
        mapping.map_or(Frame(0), |mapping| mapping.frame_of(page.0))
    }

    /// Whether its aligned group of four was first touched in a row, and so may have frames in a row.
    #[inline(always)]
    pub fn was_faulted_in_order(&self, Page(page): Page) -> bool {
        self.is_sampled || self.books.touched.is_in_order(page)
    }

    /// The longest range of a page's area around it that eager paging has made contiguous in memory.
    pub fn contiguous_range(&self, Page(page): Page) -> Option<Pages> {
        if let Some(eager) = &self.eager {
            return eager.contiguous_range(Page(page));
        }
        match &self.backing {
            Backing::Fixed(_) => None,
            Backing::Allocated(allocated) => {
                Some(common(&allocated.contiguous_range(page)?, &self.books.areas.at(page)?.0))
            }
        }
    }

    /// The pages within `limits` that continue this one in memory and share its attributes.
    pub fn run_around(&self, Page(page): Page, limits: &Pages) -> Pages {
        match &self.backing {
            Backing::Fixed(_) => block(page, 0),
            Backing::Allocated(allocated) => allocated.run_around(page, limits, &self.books),
        }
    }

    pub fn is_only_touched_page(&self, pages: &Pages) -> bool {
        self.books.touched.count(pages) == 1
    }

    /// Valgrind grows the main stack without a mapping call.
    pub fn declare_stack(&mut self, space: Space, start: u64, end: u64) {
        let pages = space.pages(start, end.saturating_sub(start));
        if !pages.is_empty() && self.books.areas.at(pages.start).is_none() {
            self.books.areas.set(pages, Area::STACK);
        }
    }

    pub fn observe(&mut self, space: Space, notice: Notice) -> Result<(), Error> {
        if let Some(eager) = &mut self.eager {
            eager.observe(space, notice)?;
            for change in eager.books.changes.drain(..) {
                if let Change::Revoked(pages) = change {
                    self.books.changes.push(Change::RangesRevoked(pages));
                }
            }
        }
        match notice {
            Notice::Map { address, len, prot, flags } => {
                let pages = space.pages(address, len);
                let kind = self.books.contents.kind_of(&pages, flags);
                self.map_and_reconsider(pages.clone(), Area::new(prot, flags));
                self.show(pages, (kind != Kind::Heap).then_some(Content { kind, object: None }));
            }
            Notice::Object { address, len, id, offset } => {
                let pages = space.pages(address, len);
                self.note_peak();
                self.unnamed_objects += 1;
                let object =
                    if id == 0 { Object::Unnamed(self.unnamed_objects) } else { Object::Named(id) };
                let object = Some((object, (offset >> PAGE_BITS).wrapping_sub(pages.start)));
                let kind = self.books.contents.kind_at(pages.start);
                self.show(pages, Some(Content { kind, object }));
            }
            Notice::Unmap { address, len } => self.unmap_and_reconsider(space.pages(address, len)),
            Notice::Remap { address, len, new_address, new_len } => {
                self.remap(space.pages(address, len), space.pages(new_address, new_len))
            }
            Notice::Protect { address, len, prot } => self.protect(space.pages(address, len), prot),
            Notice::Advise { address, len, advice: flags::MADV_DONTNEED } => {
                self.release(space.pages(address, len))
            }
            Notice::Break { address } => self.move_break(space, address),
            Notice::Fork { number, borrows } => self.fork(space, number, borrows)?,
            _ => {}
        }
        Ok(())
    }

    fn show(&mut self, pages: Pages, content: Option<Content>) {
        if !pages.is_empty() {
            let mapped = either!(&self.backing, it => it.pages_in(&pages, &self.books));
            self.books.show(pages, content, &mapped);
        }
    }

    fn map(&mut self, pages: Pages, area: Area) {
        // Growth keeps a page that was rounded up beyond the old end.
        if !self.books.areas.is_extended_by(&pages, area) || self.books.touched.count(&pages) > 0 {
            self.release(pages.clone());
        }
        self.books.areas.set(pages, area);
    }

    fn map_and_reconsider(&mut self, pages: Pages, area: Area) {
        self.map(pages.clone(), area);
        self.reconsider(pages);
    }

    fn unmap(&mut self, pages: Pages) {
        self.release(pages.clone());
        self.show(pages.clone(), None);
        self.books.areas.remove(pages);
    }

    fn unmap_and_reconsider(&mut self, pages: Pages) {
        self.unmap(pages.clone());
        self.reconsider(pages);
    }

    fn protect(&mut self, pages: Pages, prot: u64) {
        let changed = self.books.areas.protect(pages.clone(), prot);
        for (part, area) in &changed {
            // The loader reprotects a few pages of each library once. Their entries stay, so
            // that a short run has the counts of a simulator that sees no calls.
            if !area.is_private_file() {
                either!(&mut self.backing, it => it.reprotect(part, &mut self.books));
            } else if let Backing::Allocated(allocated) = &mut self.backing {
                allocated.split_around(part, &mut self.books);
            }
            self.books.changes.push(Change::Extended(part.clone()));
        }
        if !changed.is_empty() {
            self.reconsider(pages);
        }
    }

    fn release(&mut self, pages: Pages) {
        if !pages.is_empty() {
            self.note_peak();
            either!(&mut self.backing, it => it.release(&pages, &mut self.books));
            self.books.untouch(&pages);
        }
    }

    /// The areas here have changed, and the call has made all its changes.
    fn reconsider(&mut self, pages: Pages) {
        if matches!(self.backing, Backing::Allocated(_)) && !pages.is_empty() {
            self.note_peak();
            if let Backing::Allocated(allocated) = &mut self.backing {
                allocated.reconsider(&pages, &mut self.books);
            }
        }
    }

    fn remap(&mut self, old: Pages, new: Pages) {
        let area = self.books.areas.at(old.start).map_or(Area::HEAP, |(_, area)| area);
        let kept = old.start..old.start + len(&old).min(len(&new));
        let offset = new.start.wrapping_sub(old.start);
        let content = self.books.contents.moved_from(old.start, offset);
        self.unmap(kept.end..old.end);
        if new.start != old.start && !kept.is_empty() {
            self.release(new.start..new.start + len(&kept));
            self.show(moved(&kept, offset), content);
            let touched = self.books.touched.pages(&kept);
            either!(&mut self.backing, it => it.relocate(&kept, offset, &touched, &mut self.books));
            self.books.untouch(&kept);
            for page in touched {
                self.books.touch(page.wrapping_add(offset), false);
            }
            self.show(kept.clone(), None);
            self.books.areas.remove(kept.clone());
            self.books.areas.set(new.start..new.start + len(&kept), area);
        }
        self.map(new.start + len(&kept)..new.end, area);
        self.show(new.start + len(&kept)..new.end, content);
        self.reconsider(if new.start == old.start { kept.end..old.end } else { old });
        self.reconsider(new);
    }

    fn move_break(&mut self, space: Space, address: u64) {
        let end_of = |address| space.pages(0, address).end;
        let old = self.processes.entry(space).or_default().program_break.replace(address);
        let end = end_of(address);
        match old.map(end_of) {
            Some(old) if old < end => {
                self.map_and_reconsider(old..end, Area::HEAP);
                self.show(old..end, None);
            }
            Some(old) => self.unmap_and_reconsider(end..old),
            None => {}
        }
    }

    fn fork(&mut self, parent: Space, number: u64, borrows: bool) -> Result<(), Error> {
        let process = self.processes[&parent];
        let child = self.new_space(process)?;
        self.unborn.insert((process.pid, number), child);
        let offset = child.page(0).wrapping_sub(parent.page(0));
        self.books.areas.copy(&parent.all(), offset);
        self.books.contents.copy(&parent.all(), offset);
        if !borrows {
            let touched = self.books.touched.pages(&parent.all());
            either!(&mut self.backing, it => it.share(parent, offset, &touched, &mut self.books));
            self.books.touched.forget_stores(&parent.all());
            for page in touched {
                self.books.touch(page.wrapping_add(offset), false);
            }
            self.books.changes.push(Change::Revoked(parent.all()));
        }
        Ok(())
    }

    fn note_peak(&mut self) {
        if self.books.note_peak()
            && let Backing::Allocated(allocated) = &mut self.backing
        {
            allocated.note_peak();
        }
    }

    pub fn finish(mut self) -> MemoryUse {
        self.note_peak();
        let mut memory = self.books.report();
        if let Backing::Allocated(allocated) = &self.backing {
            allocated.complete(&mut memory);
        }
        memory.events.retain(|_, count| *count > 0);
        memory
    }
}

fn moved(pages: &Pages, offset: u64) -> Pages {
    pages.start.wrapping_add(offset)..pages.end.wrapping_add(offset)
}
