//! What is known of each block of one address space.
//!
//! A *block* is the unit of residence and of compression. A resident block's contents are in the
//! process, where a missing page is zeros. Any other block has no page in the process: its
//! contents are its blob, or zeros if it has none.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use pagelab_pager_protocol::CHUNK;
use pagelab_pool::Span;

use crate::store::Blob;

pub const BLOCK: u64 = 64 << 10;
const GROUP: u64 = 1 << 30;

type Group = [Chunk; (GROUP / CHUNK) as usize];

pub fn round_down(address: u64, unit: u64) -> u64 {
    address - address % unit
}

/// The starts of the blocks that `span` touches.
pub fn blocks(span: Span) -> impl DoubleEndedIterator<Item = u64> {
    (span.start / BLOCK..span.end.div_ceil(BLOCK)).map(|index| index * BLOCK)
}

/// The parts of `span` in each chunk.
pub fn by_chunk(span: Span) -> impl Iterator<Item = Span> {
    let chunks = span.start / CHUNK..span.end.div_ceil(CHUNK);
    chunks.map(move |index| Span::at(index * CHUNK, CHUNK).clip(span))
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub touched: u64,
    pub resident: u64,
    /// Evicted pages that are not zeros.
    pub nonzero: u64,
    /// Evicted blocks of zeros, without those that a parent counts.
    pub own_zeros: u64,
    /// The table's own memory.
    pub index: u64,
}

impl Usage {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            touched: operation(self.touched, other.touched),
            resident: operation(self.resident, other.resident),
            nonzero: operation(self.nonzero, other.nonzero),
            own_zeros: operation(self.own_zeros, other.own_zeros),
            index: operation(self.index, other.index),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::sub)
    }
}

#[derive(Clone, Default)]
pub enum State {
    #[default]
    Untouched,
    /// With the blob that it was loaded from, which serves again if the block has not changed.
    Resident(Option<Blob>),
    Evicted(Option<Blob>),
}

impl State {
    pub fn blob(&self) -> Option<&Blob> {
        match self {
            Self::Untouched => None,
            Self::Resident(blob) | Self::Evicted(blob) => blob.as_ref(),
        }
    }

    fn usage(&self, is_inherited: bool) -> Usage {
        let (touched, resident, nonzero) = match self {
            Self::Untouched => (0, 0, 0),
            Self::Resident(_) => (BLOCK, BLOCK, 0),
            Self::Evicted(blob) => (BLOCK, 0, blob.as_ref().map_or(0, Blob::original_len)),
        };
        let own_zeros =
            if matches!(self, Self::Evicted(None)) && !is_inherited { BLOCK } else { 0 };
        Usage {
            touched,
            resident,
            nonzero,
            own_zeros,
            index: self.blob().map_or(0, size_of_val) as u64,
        }
    }
}

/// The masks have a bit for each block, so 2 MiB of zeros cost less than a bit a page.
#[derive(Clone, Default)]
struct Chunk {
    touched: u32,
    resident: u32,
    stored: u32,
    /// From a parent, and not brought in since.
    inherited: u32,
    /// The space's count of evicted blocks when this chunk last lost one.
    evicted_at: u32,
    /// One for each bit of `stored`.
    blobs: Box<[Blob]>,
}

fn bit(block: u64) -> u32 {
    1 << (block % CHUNK / BLOCK)
}

impl Chunk {
    fn rank(&self, bit: u32) -> usize {
        (self.stored & (bit - 1)).count_ones() as usize
    }

    fn get(&self, bit: u32) -> State {
        let blob = (self.stored & bit != 0).then(|| self.blobs[self.rank(bit)].clone());
        match (self.touched & bit, self.resident & bit) {
            (0, _) => State::Untouched,
            (_, 0) => State::Evicted(blob),
            _ => State::Resident(blob),
        }
    }

    fn set(&mut self, bit: u32, state: &State) {
        let rank = self.rank(bit);
        match (self.stored & bit != 0, state.blob()) {
            (false, None) => {}
            (true, Some(blob)) => self.blobs[rank] = blob.clone(),
            (had_one, blob) => {
                let (before, after) = self.blobs.split_at(rank);
                let blobs = before.iter().chain(blob).chain(&after[usize::from(had_one)..]);
                self.blobs = blobs.cloned().collect();
            }
        }
        let assign =
            |mask: &mut u32, is_set| *mask = if is_set { *mask | bit } else { *mask & !bit };
        assign(&mut self.touched, !matches!(state, State::Untouched));
        assign(&mut self.resident, matches!(state, State::Resident(_)));
        assign(&mut self.stored, state.blob().is_some());
        if !matches!(state, State::Evicted(_)) {
            self.inherited &= !bit;
        }
    }
}

#[derive(Clone, Default)]
pub struct Table {
    groups: BTreeMap<u64, Box<Group>>,
    usage: Usage,
    evictions: u32,
}

impl Table {
    pub fn usage(&self) -> Usage {
        let index = (self.groups.len() * size_of::<Group>()) as u64;
        self.usage + Usage { index, ..Usage::default() }
    }

    /// Makes this copy a child's.
    pub fn mark_inherited(&mut self) {
        let chunks = self.groups.values_mut().flat_map(|group| group.iter_mut());
        chunks.for_each(|chunk| chunk.inherited = chunk.touched);
        self.usage.own_zeros = 0;
    }

    fn chunk(&self, address: u64) -> Option<&Chunk> {
        Some(&self.groups.get(&(address / GROUP))?[(address % GROUP / CHUNK) as usize])
    }

    pub fn get(&self, block: u64) -> State {
        self.chunk(block).map_or(State::Untouched, |chunk| chunk.get(bit(block)))
    }

    pub fn is_resident(&self, block: u64) -> bool {
        self.chunk(block).is_some_and(|chunk| chunk.resident & bit(block) != 0)
    }

    /// How many blocks of the chunk around `address` are.
    pub fn resident_in_chunk(&self, address: u64) -> u32 {
        self.chunk(address).map_or(0, |chunk| chunk.resident.count_ones())
    }

    /// The bytes evicted since the chunk around an evicted block last lost one.
    pub fn evicted_since(&self, block: u64) -> Option<u64> {
        let chunk = self.chunk(block).filter(|it| it.touched & !it.resident & bit(block) != 0)?;
        Some(u64::from(self.evictions.wrapping_sub(chunk.evicted_at)) * BLOCK)
    }

    /// Returns the state that it had.
    pub fn set(&mut self, block: u64, state: State) -> State {
        let new_group = || Box::new(std::array::from_fn(|_| Chunk::default()));
        let group = self.groups.entry(block / GROUP).or_insert_with(new_group);
        let chunk = &mut group[(block % GROUP / CHUNK) as usize];
        let (before, is_inherited) = (chunk.get(bit(block)), chunk.inherited & bit(block) != 0);
        chunk.set(bit(block), &state);
        self.usage = self.usage + state.usage(is_inherited) - before.usage(is_inherited);
        if matches!(state, State::Evicted(_)) {
            self.evictions = self.evictions.wrapping_add(1);
            chunk.evicted_at = self.evictions;
        }
        before
    }

    /// The first block in `span` that is not untouched. The span is whole blocks.
    pub fn first_touched(&self, span: Span) -> Option<u64> {
        let groups = self.groups.range(span.start / GROUP..);
        let groups = groups.map(|(index, _)| Span::at(index * GROUP, GROUP).clip(span));
        groups.take_while(|part| !part.is_empty()).flat_map(by_chunk).find_map(|part| {
            let touched = self.chunk(part.start)?.touched;
            blocks(part).take_while(|_| touched != 0).find(|block| touched & bit(*block) != 0)
        })
    }

    /// Makes a span of whole blocks untouched, and hands each one's state to `taken`.
    pub fn drain(&mut self, span: Span, mut taken: impl FnMut(&mut Self, u64, State)) {
        let mut rest = span;
        while let Some(block) = self.first_touched(rest) {
            let state = self.set(block, State::Untouched);
            taken(self, block, state);
            rest.start = block + BLOCK;
        }
        let is_empty = |group: &Group| group.iter().all(|chunk| chunk.touched == 0);
        let groups =
            self.groups.range(span.start / GROUP..span.end.div_ceil(GROUP).max(span.start / GROUP));
        let unused: Vec<_> =
            groups.filter(|(_, it)| is_empty(it)).map(|(index, _)| *index).collect();
        unused.iter().for_each(|index| drop(self.groups.remove(index)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Whether it is resident, if it is touched.
    fn kind(state: &State) -> Option<bool> {
        (!matches!(state, State::Untouched)).then_some(matches!(state, State::Resident(_)))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn it_agrees_with_a_plain_map_across_chunks_and_groups(
            steps in prop::collection::vec((0..200u64, 0..80u64, 0..5usize), 1..60),
        ) {
            let (mut table, mut model) = (Table::default(), BTreeMap::new());
            let all = Span::at(GROUP - 100 * BLOCK, 300 * BLOCK);
            for (first, count, action) in steps {
                let span = Span::at(all.start + first * BLOCK, count * BLOCK);
                let touched = Vec::from_iter(blocks(span).filter(|it| model.contains_key(it)));
                prop_assert_eq!(table.first_touched(span), touched.first().copied());
                if action == 0 {
                    let mut drained = Vec::new();
                    table.drain(span, |_, block, state| drained.push((block, kind(&state))));
                    let expected = touched.iter().map(|block| (*block, model.remove(block)));
                    prop_assert_eq!(drained, Vec::from_iter(expected));
                    continue;
                }
                let state = if action % 2 == 0 { State::Resident(None) } else { State::Evicted(None) };
                for block in blocks(span).step_by(action) {
                    let before = table.set(block, state.clone());
                    prop_assert_eq!(kind(&before), model.insert(block, action % 2 == 0));
                }
            }
            let resident = model.values().filter(|it| **it).count() as u64;
            prop_assert_eq!(table.usage().touched, model.len() as u64 * BLOCK);
            prop_assert_eq!(table.usage().resident, resident * BLOCK);
            table.drain(all, |_, _, _| {});
            prop_assert_eq!(table.usage(), Usage::default());
        }
    }

    #[test]
    fn a_page_of_zeros_costs_less_than_a_bit() {
        let mut table = Table::default();
        blocks(Span::at(0, GROUP)).for_each(|it| drop(table.set(it, State::Evicted(None))));
        assert!(table.usage().index * 8 <= GROUP / pagelab_pool::PAGE);
    }
}
