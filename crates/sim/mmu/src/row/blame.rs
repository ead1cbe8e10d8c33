//! Counts walks by the instruction that made them, and by the owner of the memory.

use std::hash::Hash;
use std::ops::Range;

use pagelab_trace::cells::{END, KIND_BITS, SiteKind};
use pagelab_trace::{AccessKind, Addresses, Notice};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::Place;
use crate::outcome::{Blamed, Frame, Owner};
use crate::pages::{PAGE_BITS, Page, Space, bytes, local};

/// A trace may be damaged, and its lists then be circular.
const LONGEST_LIST: usize = 1024;
/// Allocators align their blocks to this, and a trace has offsets to it.
const GRAIN: u64 = 16;

#[derive(Clone, Default)]
struct Memory {
    pid: u64,
    /// The cell of each one's path, and its bias.
    modules: RangeMap<u64, (u64, u64)>,
    sites: RangeMap<u64, u64>,
}

impl Memory {
    fn linked(&self, address: u64) -> Option<Frame> {
        self.modules.get(&address).map(|(path, bias)| (*path, address.wrapping_sub(*bias)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Holder {
    Site(u64),
    Static(Frame),
    Code(Frame),
    Unknown,
}

#[derive(Default)]
pub(super) struct Blame {
    cells: FxHashMap<u64, [u64; 3]>,
    spaces: FxHashMap<Space, Memory>,
    /// By the parent's ID and the number of its fork.
    unborn: FxHashMap<(u64, u64), Memory>,
    instructions: FxHashMap<Option<Frame>, u64>,
    holders: FxHashMap<(Holder, Place), u64>,
}

fn span(address: u64, len: u64) -> Option<Range<u64>> {
    Some(address..address.checked_add(len)?.checked_next_multiple_of(GRAIN)?).filter(|_| len > 0)
}

impl Blame {
    pub fn observe(&mut self, space: Space, notice: Notice) -> Option<()> {
        let memory = self.spaces.entry(space).or_default();
        match notice {
            Notice::Start { pid, parent, fork } => {
                *memory = Memory { pid, ..self.unborn.remove(&(parent, fork)).unwrap_or_default() };
            }
            Notice::Fork { number, .. } => {
                _ = self.unborn.insert((memory.pid, number), memory.clone())
            }
            Notice::Cell { id, words } => _ = self.cells.insert(id, words),
            Notice::Module { address, len, path, bias } => {
                memory.modules.insert(span(address, len)?, (path, bias));
            }
            Notice::Owner { address, len, site } => memory.sites.insert(span(address, len)?, site),
            Notice::Unmap { address, len } => {
                memory.modules.remove(span(address, len)?);
                memory.sites.remove(span(address, len)?);
            }
            Notice::Remap { address, new_address, new_len, .. } => {
                let site = *memory.sites.get(&address)?;
                memory.sites.insert(span(new_address, new_len)?, site);
            }
            _ => {}
        }
        Some(())
    }

    pub fn exit(&mut self, space: Space) {
        self.spaces.remove(&space);
    }

    pub fn start_counting(&mut self) {
        self.instructions.clear();
        self.holders.clear();
    }

    pub fn count(
        &mut self,
        Page(page): Page,
        at: Addresses,
        kind: AccessKind,
        place: Place,
        walks: u64,
    ) {
        let memory = self.spaces.entry(Space::of(page)).or_default();
        let (start, instruction) = (bytes(local(page)), memory.linked(at.instruction()));
        let holder = if kind == AccessKind::Fetch {
            instruction.map(Holder::Code)
        } else {
            *self.instructions.entry(instruction).or_default() += walks;
            // A variable that matters fills whole pages, so one address can stand for each.
            let variable = memory.linked(start + (1 << PAGE_BITS) / 2).map(Holder::Static);
            variable.or_else(|| memory.sites.get(&(start + at.offset())).copied().map(Holder::Site))
        };
        *self.holders.entry((holder.unwrap_or(Holder::Unknown), place)).or_default() += walks;
    }

    pub fn finish(self) -> Blamed {
        let instructions = sorted(&self.instructions).into_iter();
        let holders = sorted(&self.holders);
        let owners = holders.chunk_by(|a, b| a.0.0 == b.0.0).map(|own| {
            let walks = own.iter().map(|((_, place), walks)| (*place, *walks)).collect();
            Owner { walks, ..self.describe(own[0].0.0) }
        });
        let mut paths = Vec::from_iter(self.instructions.keys().flatten().map(|it| it.0));
        let owners = Vec::from_iter(owners);
        paths.extend(owners.iter().flat_map(|it| &it.stack).map(|it| it.0));
        paths.extend(owners.iter().map(|it| it.mapped));
        paths.sort_unstable();
        paths.dedup();
        let texts = paths.into_iter().map(|id| (id, self.text(id))).collect();
        Blamed { instructions: instructions.collect(), owners, texts }
    }

    fn describe(&self, holder: Holder) -> Owner {
        let plain = |kind, stack| Owner { kind, mapped: END, size: 0, stack, walks: Vec::new() };
        match holder {
            Holder::Static(at) => plain("static", vec![at]),
            Holder::Code(at) => plain("code", vec![at]),
            Holder::Unknown => plain("unknown", Vec::new()),
            Holder::Site(id) => {
                let [stack, mapped, rest] = self.cells.get(&id).copied().unwrap_or_default();
                let kind = SiteKind::NAMES.get(rest as usize % (1 << KIND_BITS));
                let stack = self.list(stack).map(Into::into).collect();
                Owner {
                    mapped,
                    size: rest >> KIND_BITS,
                    ..plain(kind.unwrap_or(&"unknown"), stack)
                }
            }
        }
    }

    fn list(&self, first: u64) -> impl Iterator<Item = [u64; 2]> {
        let cells = std::iter::successors(self.cells.get(&first), |it| self.cells.get(&it[0]));
        cells.take(LONGEST_LIST).map(|[_, rest @ ..]| *rest)
    }

    fn text(&self, first: u64) -> Vec<u8> {
        self.list(first).flatten().flat_map(u64::to_le_bytes).take_while(|it| *it != 0).collect()
    }
}

fn sorted<K: Copy + Ord + Hash>(counts: &FxHashMap<K, u64>) -> Vec<(K, u64)> {
    let mut all = Vec::from_iter(counts.iter().map(|(key, count)| (*key, *count)));
    all.sort_unstable();
    all
}
