//! A map from disjoint address ranges to values, with first fit in logarithmic time.
//!
//! It is a B+ tree whose branches also know the widest gap below them; ordered-map libraries offer
//! no such augmentation. Nodes live in one vector, because the allocator here is the bare kernel.
//! A node goes when it is empty, and is never merged.

use alloc::vec::Vec;
use core::cell::Cell;
use core::hint::select_unpredictable;

use crate::Span;

/// A node is split before a change could overfill it. One change adds at most two items.
const CAPACITY: usize = if cfg!(test) { 8 } else { 16 };
const STRIDE: usize = 4;

#[derive(Clone, Copy)]
enum Content<V> {
    Value(V),
    Child(u32),
}

#[derive(Clone, Copy)]
struct Item<V> {
    /// For a child, from its first start to its last end.
    span: Span,
    widest_gap: u64,
    content: Content<V>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Node<V> {
    len: usize,
    items: [Item<V>; CAPACITY],
}

impl<V: Copy> Node<V> {
    const EMPTY: Self = Self {
        len: 0,
        items: [Item { span: Span::new(0, 0), widest_gap: 0, content: Content::Child(0) };
            CAPACITY],
    };

    fn items(&self) -> &[Item<V>] {
        &self.items[..self.len]
    }

    /// How many items end at or before `address`.
    fn before(&self, address: u64) -> usize {
        // Two rounds of independent loads, where a binary search would wait for four in turn.
        let is_before = |at: &usize| (*at < self.len) & (self.items[*at].span.end <= address);
        let group = STRIDE * (STRIDE - 1..CAPACITY - 1).step_by(STRIDE).filter(is_before).count();
        group + (group..group + STRIDE).filter(is_before).count()
    }

    fn replace(&mut self, old: core::ops::Range<usize>, new: &[Item<V>]) {
        if old.len() != new.len() {
            self.items.copy_within(old.end..self.len, old.start + new.len());
            self.len = self.len - old.len() + new.len();
        }
        self.items[old.start..].iter_mut().zip(new).for_each(|(slot, item)| *slot = *item);
    }

    /// The item that stands for this node, which is not empty, in its parent.
    fn summary(&self, index: u32) -> Item<V> {
        let start = self.items[0].span.start;
        let end = self.items[self.len - 1].span.end;
        // Over every slot: just after a system call, a loop of varying length is mispredicted.
        let widest_gap = (1..CAPACITY).fold(self.items[0].widest_gap, |widest, at| {
            let (left, item) = (&self.items[at - 1], &self.items[at]);
            let gap = item.span.start.wrapping_sub(left.span.end).max(item.widest_gap);
            widest.max(select_unpredictable(at < self.len, gap, 0))
        });
        Item { span: Span::new(start, end), widest_gap, content: Content::Child(index) }
    }
}

pub(crate) struct RangeMap<V> {
    /// The root is the first, if there is any.
    nodes: Vec<Node<V>>,
    unused: Vec<u32>,
    /// Where the last search ended. One call searches the same place several times.
    recent: Cell<u32>,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { nodes: Vec::new(), unused: Vec::new(), recent: Cell::new(0) }
    }
}

impl<V: Copy + PartialEq> RangeMap<V> {
    /// The lowest entry that overlaps `span`, unclipped.
    pub fn first_overlap(&self, span: Span) -> Option<(Span, V)> {
        let recent = self.nodes.get(self.recent.get() as usize)?;
        let is_near = |it: &Node<V>| {
            let ends = it.items().first().zip(it.items().last());
            ends.is_some_and(|(first, last)| {
                (first.span.start..last.span.end).contains(&span.start)
            })
        };
        let mut node = if is_near(recent) { recent } else { &self.nodes[0] };
        loop {
            let item = node.items().get(node.before(span.start))?;
            match item.content {
                _ if !item.span.overlaps(span) => return None,
                Content::Value(value) => return Some((item.span, value)),
                Content::Child(child) => {
                    self.recent.set(child);
                    node = &self.nodes[child as usize];
                }
            }
        }
    }

    /// Takes the next entry or gap off the front of `rest`. The map may change between calls.
    pub fn next_piece(&self, rest: &mut Span) -> Option<(Span, Option<V>)> {
        if rest.is_empty() {
            return None;
        }
        let (end, value) = match self.first_overlap(*rest) {
            Some((span, value)) if span.start <= rest.start => {
                (span.end.min(rest.end), Some(value))
            }
            Some((span, _)) => (span.start, None),
            None => (rest.end, None),
        };
        let start = core::mem::replace(&mut rest.start, end);
        Some((Span::new(start, end), value))
    }

    /// The entries and gaps that make up `span`, in order.
    pub fn pieces(&self, mut span: Span) -> impl Iterator<Item = (Span, Option<V>)> {
        core::iter::from_fn(move || self.next_piece(&mut span))
    }

    /// The entries within `span`, clipped to it.
    pub fn entries(&self, span: Span) -> impl Iterator<Item = (Span, V)> {
        self.pieces(span).filter_map(|(piece, value)| Some((piece, value?)))
    }

    pub fn is_free(&self, span: Span) -> bool {
        self.first_overlap(span).is_none()
    }

    /// Whether one entry holds all of `span`.
    pub fn covers(&self, span: Span) -> bool {
        self.first_overlap(span).is_some_and(|(entry, _)| entry.contains(span))
    }

    /// Overwrites `span`, joining it with equal neighbours.
    pub fn insert(&mut self, mut span: Span, value: V) {
        if span.is_empty() {
            return;
        }
        // Most often nothing is near, and one search shows it.
        let mut around = Span::new(span.start.saturating_sub(1), span.end + 1);
        let last = Span::at(span.end, 1);
        while let Some((neighbour, old)) = self.first_overlap(around) {
            if old == value {
                span = Span::new(span.start.min(neighbour.start), span.end.max(neighbour.end));
            }
            if neighbour.end >= last.end || around == last {
                break;
            }
            around = last;
        }
        // A change of value alone, as by mprotect, leaves the branches as they are.
        let leaf = self.nodes.get_mut(self.recent.get() as usize);
        let item = leaf.and_then(|leaf| {
            let at = leaf.before(span.start);
            leaf.items[..leaf.len].get_mut(at).filter(|item| item.span == span)
        });
        match item {
            Some(Item { content: Content::Value(old), .. }) => *old = value,
            _ => self.assign(span, Some(value)),
        }
    }

    pub fn clear(&mut self) {
        self.recent.set(0);
        self.nodes.clear();
        self.unused.clear();
    }

    pub fn remove(&mut self, span: Span) {
        if !self.is_free(span) {
            self.assign(span, None);
        }
    }

    /// The lowest free range of `len` bytes in `within`, which must contain every entry.
    pub fn first_fit(&self, within: Span, len: u64) -> Option<Span> {
        let mut items = self.nodes.first().map_or(&[][..], Node::items).iter();
        let mut start = within.start;
        while let Some(item) = items.next().filter(|item| item.span.start - start < len) {
            start = item.span.end;
            if let (Content::Child(child), true) = (item.content, item.widest_gap >= len) {
                (items, start) = (self.nodes[child as usize].items().iter(), item.span.start);
            }
        }
        (within.end - start >= len).then(|| Span::at(start, len))
    }

    fn assign(&mut self, span: Span, value: Option<V>) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::EMPTY);
        }
        self.assign_in(0, span, value);
        if let Some(upper) = self.split_if_full(0) {
            let lower = self.allocate(self.nodes[0]);
            let halves = [lower, upper].map(|half| self.nodes[half as usize].summary(half));
            self.nodes[0].len = 0;
            self.nodes[0].replace(0..0, &halves);
        }
        while let [Item { content: Content::Child(only), .. }] = *self.nodes[0].items() {
            self.nodes[0] = self.nodes[only as usize];
            self.nodes[only as usize].len = 0;
            self.unused.push(only);
        }
    }

    /// Returns whether the node's items have changed.
    fn assign_in(&mut self, index: u32, span: Span, value: Option<V>) -> bool {
        let node = &mut self.nodes[index as usize];
        let first = node.before(span.start);
        let count = node.items()[first..].iter().take_while(|it| it.span.start < span.end).count();
        if let Some(Item { content: Content::Child(_), .. }) = node.items().first() {
            // The value goes to the first child that it overlaps, or else to a neighbour.
            let first = first.min(node.len - 1);
            (first..first + count.max(1)).rev().fold(false, |has_changed, at| {
                has_changed | self.assign_in_child(index, at, span, value.filter(|_| at == first))
            })
        } else {
            let overlapped = &node.items()[first..first + count];
            let part = |it: &Item<V>, start, end| Item { span: Span::new(start, end), ..*it };
            let parts = [
                overlapped.first().map(|it| part(it, it.span.start, span.start)),
                value.map(|value| Item { span, widest_gap: 0, content: Content::Value(value) }),
                overlapped.last().map(|it| part(it, span.end, it.span.end)),
            ];
            let (mut new, mut len) = ([node.items[0]; 3], 0);
            for part in parts.into_iter().flatten().filter(|part| !part.span.is_empty()) {
                (new[len], len) = (part, len + 1);
            }
            node.replace(first..first + count, &new[..len]);
            true
        }
    }

    fn assign_in_child(&mut self, parent: u32, at: usize, span: Span, value: Option<V>) -> bool {
        let old = self.nodes[parent as usize].items[at];
        let Content::Child(child) = old.content else { return false };
        if !self.assign_in(child, span, value) {
            return false;
        }
        let upper = self.split_if_full(child);
        let summary = |index: u32| self.nodes[index as usize].summary(index);
        let new: &[_] = match upper {
            Some(upper) => &[summary(child), summary(upper)],
            None if self.nodes[child as usize].len > 0 => &[summary(child)],
            None => &[],
        };
        self.nodes[parent as usize].replace(at..at + 1, new);
        if new.is_empty() {
            self.unused.push(child);
        }
        !matches!(new, [same] if (same.span, same.widest_gap) == (old.span, old.widest_gap))
    }

    /// Returns the node that has taken the upper items.
    fn split_if_full(&mut self, index: u32) -> Option<u32> {
        (self.nodes[index as usize].len > CAPACITY - 2).then(|| self.split(index))
    }

    #[cold]
    fn split(&mut self, index: u32) -> u32 {
        let (node, mut upper) = (&mut self.nodes[index as usize], Node::EMPTY);
        // Mappings mostly come in rising order, so the lower half is left the fuller.
        let kept = node.len * 3 / 4;
        upper.replace(0..0, &node.items()[kept..]);
        node.len = kept;
        self.allocate(upper)
    }

    fn allocate(&mut self, node: Node<V>) -> u32 {
        let index = self.unused.pop().unwrap_or(self.nodes.len() as u32);
        match self.nodes.get_mut(index as usize) {
            Some(slot) => *slot = node,
            None => self.nodes.push(node),
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CELLS: u64 = 600;

    proptest! {
        #[test]
        fn agrees_with_an_array_of_cells(
            edits in prop::collection::vec((0..CELLS, prop_oneof![50 => 1..5u64, 1 => 1..300u64], prop::option::of(0..3u8), 1..16u64), 1..600)
        ) {
            let all = Span::new(0, CELLS);
            let (mut map, mut cells) = (RangeMap::default(), [None; CELLS as usize]);
            for (start, len, value, wanted) in edits {
                let span = Span::at(start, len).clip(all);
                match value {
                    Some(value) => map.insert(span, value),
                    None => map.remove(span),
                }
                cells[span.start as usize..span.end as usize].fill(value);

                let pieces: Vec<_> = map.pieces(all).map(|(piece, value)| (piece.len(), value)).collect();
                let runs: Vec<_> = cells.chunk_by(|a, b| a == b).map(|run| (run.len() as u64, run[0])).collect();
                prop_assert_eq!(pieces, runs);

                let lowest = cells.windows(wanted as usize).position(|run| run.iter().all(Option::is_none));
                prop_assert_eq!(map.first_fit(all, wanted).map(|fit| fit.start as usize), lowest);
            }
        }
    }
}
