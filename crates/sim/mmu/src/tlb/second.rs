//! The L2 TLB.

use pagelab_trace::AccessKind;

use super::Entry;
use super::routes::Routes;
use super::table::Table;
use crate::pages::{Page, Pages};
use crate::{Serves, TlbSpec};

pub(crate) struct SecondLevel {
    routes: Routes,
    /// Each with the shifts that choose its sets.
    arrays: Vec<(Table, Vec<u8>)>,
    /// There are arrays for data, and an entry has the same place for a load as for a store.
    serves_both: bool,
}

impl SecondLevel {
    pub fn new(data: &[TlbSpec], code: &[TlbSpec]) -> Self {
        let routes = Routes::new(data, code);
        let specs = routes.specs.iter().enumerate();
        let arrays = specs.map(|(array, spec)| (Table::new(spec), routes.shifts(array)));
        let serves_both = !data.is_empty() && data.iter().all(|it| it.serves == Serves::Both);
        Self { arrays: arrays.collect(), routes, serves_both }
    }

    /// Looks an entry up, and fills it if that misses.
    #[inline(always)]
    pub fn hits(&mut self, entry: Entry, page: Page, kind: AccessKind) -> bool {
        let Some(place) = self.routes.place(entry, page, kind) else { return false };
        self.arrays[place.array].0.touch(place.set, place.entry.0)
    }

    /// Makes most hits of loads and stores without a search. The others need `hits`.
    #[inline(always)]
    pub fn guessing(&mut self) -> Option<impl FnMut(Entry) -> bool> {
        self.arrays.first_mut().filter(|_| self.serves_both)?.0.guessing()
    }

    pub fn holds(&self, entry: Entry, page: Page, kind: AccessKind) -> bool {
        let place = self.routes.place(entry, page, kind);
        place.is_some_and(|place| self.arrays[place.array].0.contains(place.set, place.entry.0))
    }

    pub fn invalidate(&mut self, pages: &Pages) {
        for (array, (table, shifts)) in self.arrays.iter_mut().enumerate() {
            for set in shifts.iter().flat_map(|shift| self.routes.sets_of(array, pages, *shift)) {
                table.remove(set, |tag| Entry(tag).overlaps(pages));
            }
        }
    }
}
