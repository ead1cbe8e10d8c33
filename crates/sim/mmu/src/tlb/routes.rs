//! Which array and set of a TLB level an entry belongs in.

use pagelab_trace::AccessKind;

use super::Entry;
use crate::TlbSpec;
use crate::pages::{MAX_ORDER, Order, bytes, conventional, local, order_of};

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
    /// The set is this modulo the array's number of sets.
    pub number: u64,
    pub entry: Entry,
}

pub(super) struct Routes {
    /// The data arrays, then those for fetches.
    pub specs: Vec<TlbSpec>,
    /// By the entry's shape, then by the kind of access.
    routes: Vec<[Route; 3]>,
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
        Self { routes: routes.collect(), specs }
    }

    /// `None` if no array holds the entry, nor the piece of it around `page`.
    #[inline(always)]
    pub fn place(&self, entry: Entry, page: u64, kind: AccessKind) -> Option<Place> {
        let route = &self.routes[entry.shape()][(kind as usize).min(2)];
        let entry = route.piece.map_or(entry, |order| Entry::page(page, order));
        let number = local(entry.first()) >> route.shift;
        let array = match route.arrays[..] {
            [] => return None,
            [only] => only,
            // The page-number bits above the set index choose among them.
            ref several => {
                let geometry = self.specs[several[0]].geometry;
                let row = number / (geometry.entries / geometry.ways) as u64;
                several[row as usize % several.len()]
            }
        };
        Some(Place { array, number, entry })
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
        let route = route(specs, arrays, Entry::page(0, order));
        Route { piece: route.piece.or(Some(order)), ..route }
    };
    let Some(order) = entry.order() else {
        let base = route(specs, arrays, Entry::page(0, 0));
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
