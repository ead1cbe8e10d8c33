//! A map from disjoint address ranges to values, with first fit in logarithmic time.
//!
//! It is a treap whose nodes also know the widest gap below them; ordered-map libraries offer no
//! such augmentation. Nodes live in one vector, because the allocator here is the bare kernel.

use alloc::vec::Vec;

use crate::Span;

type Link = Option<u32>;

struct Node<V> {
    span: Span,
    value: V,
    left: Link,
    right: Link,
    /// From the first start to the last end in this subtree.
    extent: Span,
    widest_gap: u64,
}

pub(crate) struct RangeMap<V> {
    nodes: Vec<Node<V>>,
    root: Link,
    /// Unused nodes, chained through `left`.
    unused: Link,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { nodes: Vec::new(), root: None, unused: None }
    }
}

impl<V: Copy + PartialEq> RangeMap<V> {
    /// The lowest entry that overlaps `span`, unclipped.
    pub fn first_overlap(&self, span: Span) -> Option<(Span, V)> {
        let (mut link, mut lowest) = (self.root, None);
        while let Some(node) = self.node(link) {
            if node.span.end > span.start {
                (lowest, link) = (Some(node), node.left);
            } else {
                link = node.right;
            }
        }
        lowest.filter(|node| node.span.overlaps(span)).map(|node| (node.span, node.value))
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

    /// Overwrites `span`, joining it with equal neighbours.
    pub fn insert(&mut self, mut span: Span, value: V) {
        if span.is_empty() {
            return;
        }
        let beside = [Span::new(span.start.saturating_sub(1), span.start), Span::at(span.end, 1)];
        for probe in beside {
            if let Some((neighbour, _)) = self.first_overlap(probe).filter(|entry| entry.1 == value)
            {
                span = Span::new(span.start.min(neighbour.start), span.end.max(neighbour.end));
            }
        }
        self.remove(span);
        self.link_node(span, value);
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
        (self.root, self.unused) = (None, None);
    }

    pub fn remove(&mut self, span: Span) {
        while let Some((entry, value)) = self.first_overlap(span) {
            self.root = self.unlink_node(self.root, entry.start);
            for rest in [Span::new(entry.start, span.start), Span::new(span.end, entry.end)] {
                if !rest.is_empty() {
                    self.link_node(rest, value);
                }
            }
        }
    }

    /// The lowest free range of `len` bytes in `within`, which must contain every entry.
    pub fn first_fit(&self, within: Span, len: u64) -> Option<Span> {
        let (mut link, mut start) = (self.root, within.start);
        while let Some(node) = self.node(link) {
            let left = self.node(node.left);
            if left.is_some_and(|left| left.extent.start - start >= len || left.widest_gap >= len) {
                link = node.left;
                continue;
            }
            start = left.map_or(start, |left| left.extent.end);
            if node.span.start - start >= len {
                break;
            }
            (start, link) = (node.span.end, node.right);
        }
        (within.end - start >= len).then(|| Span::at(start, len))
    }

    fn node(&self, link: Link) -> Option<&Node<V>> {
        link.map(|index| &self.nodes[index as usize])
    }

    fn link_node(&mut self, span: Span, value: V) {
        let node = Node { span, value, left: None, right: None, extent: span, widest_gap: 0 };
        let index = match self.unused {
            Some(index) => {
                self.unused = core::mem::replace(&mut self.nodes[index as usize], node).left;
                index
            }
            None => {
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            }
        };
        let (below, above) = self.split(self.root, span.start);
        let below = self.join(below, Some(index));
        self.root = self.join(below, above);
    }

    fn unlink_node(&mut self, link: Link, start: u64) -> Link {
        let index = link?;
        let Node { span, left, right, .. } = self.nodes[index as usize];
        if start < span.start {
            let left = self.unlink_node(left, start);
            self.adopt(index, left, right)
        } else if start > span.start {
            let right = self.unlink_node(right, start);
            self.adopt(index, left, right)
        } else {
            self.nodes[index as usize].left = self.unused.replace(index);
            self.join(left, right)
        }
    }

    fn split(&mut self, link: Link, start: u64) -> (Link, Link) {
        let Some(index) = link else { return (None, None) };
        let Node { span, left, right, .. } = self.nodes[index as usize];
        if span.start < start {
            let (below, above) = self.split(right, start);
            (self.adopt(index, left, below), above)
        } else {
            let (below, above) = self.split(left, start);
            (below, self.adopt(index, above, right))
        }
    }

    fn join(&mut self, below: Link, above: Link) -> Link {
        let (Some(low), Some(high)) = (below, above) else { return below.or(above) };
        if priority(low) > priority(high) {
            let Node { left, right, .. } = self.nodes[low as usize];
            let right = self.join(right, above);
            self.adopt(low, left, right)
        } else {
            let Node { left, right, .. } = self.nodes[high as usize];
            let left = self.join(below, left);
            self.adopt(high, left, right)
        }
    }

    /// Gives a node new children and refreshes what it knows of its subtree.
    fn adopt(&mut self, index: u32, left: Link, right: Link) -> Link {
        let span = self.nodes[index as usize].span;
        let (mut extent, mut widest_gap) = (span, 0);
        if let Some(child) = self.node(left) {
            extent.start = child.extent.start;
            widest_gap = child.widest_gap.max(span.start - child.extent.end);
        }
        if let Some(child) = self.node(right) {
            extent.end = child.extent.end;
            widest_gap = widest_gap.max(child.widest_gap).max(child.extent.start - span.end);
        }
        let node = &mut self.nodes[index as usize];
        (node.left, node.right, node.extent, node.widest_gap) = (left, right, extent, widest_gap);
        Some(index)
    }
}

/// A fixed scramble of the node's index stands in for a random priority.
fn priority(index: u32) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (u64::from(index) + 1).wrapping_mul(ODD);
    (mixed ^ (mixed >> 31)).wrapping_mul(ODD)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CELLS: u64 = 96;

    proptest! {
        #[test]
        fn agrees_with_an_array_of_cells(
            edits in prop::collection::vec((0..CELLS, 1..12u64, prop::option::of(0..3u8), 1..16u64), 1..200)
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
