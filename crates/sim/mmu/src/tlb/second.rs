//! The L2 TLB.

use pagelab_trace::AccessKind;

use super::Entry;
use super::routes::Routes;
use crate::TlbSpec;
use crate::lru::Lru;
use crate::pages::{Pages, local};

pub(crate) struct SecondLevel {
    routes: Routes,
    /// Each with the shifts that choose its sets.
    arrays: Vec<(Lru, Vec<u8>)>,
}

impl SecondLevel {
    pub fn new(data: &[TlbSpec], code: &[TlbSpec]) -> Self {
        let routes = Routes::new(data, code);
        let specs = routes.specs.iter().enumerate();
        let arrays = specs.map(|(array, spec)| (Lru::new(spec.geometry), routes.shifts(array)));
        Self { arrays: arrays.collect(), routes }
    }

    /// Looks an entry up, and fills it if that misses.
    #[inline(always)]
    pub fn hits(&mut self, entry: Entry, page: u64, kind: AccessKind) -> bool {
        let place = self.routes.place(entry, page, kind);
        place.is_some_and(|place| self.arrays[place.array].0.touch(place.number, place.entry.0))
    }

    /// The same without the fill, for a miss that something else serves.
    pub fn refresh(&mut self, entry: Entry, page: u64, kind: AccessKind) {
        if let Some(place) = self.routes.place(entry, page, kind) {
            let array = &mut self.arrays[place.array].0;
            if array.contains(place.number, place.entry.0) {
                array.touch(place.number, place.entry.0);
            }
        }
    }

    pub fn invalidate(&mut self, pages: &Pages) {
        for (array, shifts) in &mut self.arrays {
            for shift in shifts {
                let numbers = local(pages.start) >> *shift..=local(pages.end - 1) >> *shift;
                for number in numbers.take(array.sets() as usize) {
                    array.remove(number, |tag| Entry(tag).overlaps(pages));
                }
            }
        }
    }
}
