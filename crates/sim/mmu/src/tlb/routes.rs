//! Which array and set of a TLB level an entry belongs in.

use std::array::from_fn;

use pagelab_trace::AccessKind;

use super::Entry;
use crate::hash::set_of;
use crate::pages::{MAX_ORDER, Order, Page, Pages, bytes, conventional, local, order_of};
use crate::{Index, TlbSpec};

const KINDS: [AccessKind; 3] = [AccessKind::Load, AccessKind::Store, AccessKind::Fetch];

#[derive(Clone, Default)]
struct Route {
    /// Several that share a size divide its pages among them.
    arrays: Vec<usize>,
    /// The entry is too large for them, and they hold a piece of this order.
    piece: Option<Order>,
    /// From a page's number to the number that chooses the set.
    shift: u8,
}

pub(super) struct Place {
    pub array: usize,
    pub set: usize,
    pub entry: Entry,
}

#[derive(Clone, Copy)]
struct Sets {
    count: u64,
    /// The bits that are folded onto the lowest, and how far they lie above those.
    folded: u64,
    bits: u32,
}

impl Sets {
    fn new(spec: &TlbSpec) -> Self {
        let count = (spec.geometry.entries / spec.geometry.ways) as u64;
        let bits = count.ilog2();
        Self { count, folded: if spec.index == Index::Xor { (1 << bits) - 1 } else { 0 }, bits }
    }

    #[inline(always)]
    fn of(self, number: u64) -> usize {
        set_of(number ^ (number >> self.bits & self.folded), self.count)
    }

    /// The bits of a number that lie above its set's.
    #[inline(always)]
    fn row(self, number: u64) -> u64 {
        if self.count.is_power_of_two() { number >> self.bits } else { number / self.count }
    }
}

pub(super) struct Routes {
    /// The data arrays, then those for fetches.
    pub specs: Vec<TlbSpec>,
    sets: Vec<Sets>,
    /// By the entry's shape, then by the kind of access.
    routes: Vec<[Route; 3]>,
    /// The same, for those with one array that holds the entry whole.
    direct: Box<[[Option<Direct>; 4]; Entry::SHAPES]>,
}

#[derive(Clone, Copy)]
struct Direct {
    array: u16,
    shift: u8,
    sets: Sets,
}

impl Routes {
    /// Without arrays of their own, fetches use those for data.
    pub fn new(data: &[TlbSpec], code: &[TlbSpec]) -> Self {
        let specs = [data, code].concat();
        let routes = (0..Entry::SHAPES as u64).map(|shape| {
            KINDS.map(|kind| {
                let own = kind == AccessKind::Fetch && !code.is_empty();
                let arrays = if own { data.len()..specs.len() } else { 0..data.len() };
                let arrays: Vec<_> = arrays.filter(|at| specs[*at].serves.includes(kind)).collect();
                route(&specs, &arrays, Entry(shape))
            })
        });
        let (routes, sets): (Vec<_>, Vec<_>) =
            (routes.collect(), specs.iter().map(Sets::new).collect());
        let direct = |route: &Route| match (&route.arrays[..], route.piece) {
            (&[array], None) => Some(Direct {
                array: array.try_into().ok()?,
                shift: route.shift,
                sets: sets[array],
            }),
            _ => None,
        };
        let direct = Box::new(from_fn(|shape| from_fn(|kind| direct(&routes[shape][kind.min(2)]))));
        Self { specs, sets, routes, direct }
    }

    /// `None` if no array holds the entry, nor the piece of it around `page`.
    #[inline(always)]
    pub fn place(&self, entry: Entry, page: Page, kind: AccessKind) -> Option<Place> {
        if let Some(Direct { array, shift, sets }) = &self.direct[entry.shape()][kind as usize] {
            let set = sets.of(local(entry.first()) >> shift);
            return Some(Place { array: usize::from(*array), set, entry });
        }
        let route = &self.routes[entry.shape()][(kind as usize).min(2)];
        let entry = route.piece.map_or(entry, |order| Entry::page(page, order));
        let number = local(entry.first()) >> route.shift;
        let array = match route.arrays[..] {
            [] => return None,
            [only] => only,
            // The page-number bits above the set index choose among them.
            ref several => several[set_of(self.sets[several[0]].row(number), several.len() as u64)],
        };
        Some(Place { array, set: self.sets[array].of(number), entry })
    }

    /// Those in which an array may have entries of these pages that were placed with that shift.
    pub fn sets_of(&self, array: usize, pages: &Pages, shift: u8) -> impl Iterator<Item = usize> {
        let (sets, first, last) = (self.sets[array], local(pages.start), local(pages.end - 1));
        let (first, count) = (first >> shift, (last >> shift) - (first >> shift) + 1);
        let set = move |at| if count < sets.count { sets.of(first + at) } else { at as usize };
        (0..count.min(sets.count)).map(set)
    }

    /// The shifts with which an array chooses its sets.
    pub fn shifts(&self, array: usize) -> Vec<u8> {
        let routes = self.routes.iter().flatten().filter(|route| route.arrays.contains(&array));
        let mut shifts: Vec<_> = routes.map(|route| route.shift).collect();
        shifts.sort_unstable();
        shifts.dedup();
        shifts
    }
}

fn route(specs: &[TlbSpec], arrays: &[usize], entry: Entry) -> Route {
    let those = |holds: &dyn Fn(&TlbSpec) -> bool| -> Vec<usize> {
        arrays.iter().copied().filter(|array| holds(&specs[*array])).collect()
    };
    let in_pieces = |order: Order| {
        let route = route(specs, arrays, Entry::page(Page(0), order));
        Route { piece: route.piece.or(Some(order)), ..route }
    };
    let Some(order) = entry.order() else {
        let base = route(specs, arrays, Entry::page(Page(0), 0));
        let long = those(&|spec| spec.holds_long_runs);
        return match entry.is_long_run() {
            true if !long.is_empty() => Route { arrays: long, ..Route::default() },
            // Only an array whose index leaves a run in one set can hold it.
            false if base.shift > 0 => base,
            _ => in_pieces(0),
        };
    };
    if order > MAX_ORDER {
        return Route::default();
    }
    let size = bytes(1 << order);
    let (whole, split) =
        (those(&|spec| spec.sizes.contains(&size)), those(&|spec| spec.splits.contains(&size)));
    if let Some(&first) = whole.first() {
        let shift = if order == 0 { specs[first].index_shift } else { order };
        Route { arrays: whole, piece: None, shift }
    } else if let Some(&first) = split.first() {
        let piece = specs[first].sizes.iter().filter(|own| **own < size).max();
        piece.copied().and_then(order_of).map_or_else(Route::default, in_pieces)
    } else if order != conventional(order) {
        in_pieces(conventional(order))
    } else {
        Route::default()
    }
}
