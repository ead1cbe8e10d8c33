//! One process's resident memory, by kind.

use alloc::vec::Vec;

use pagelab_mappings::{Kind, Mapping, Object};

use crate::kernel::resident_in;
use crate::survey::Residency;

/// Smaller objects are summed, to keep the log small.
const LEAST_OBJECT: u64 = 512 << 10;
/// Asking about every page of more than this would take too long.
const LARGEST_ASKED: u64 = 64 << 30;

#[derive(Clone, Copy)]
pub struct Entry {
    pub kind: Kind,
    /// Other processes may map the same pages. `None` is for this process's own.
    pub object: Option<Object>,
    pub found: Residency,
}

#[derive(Default)]
pub struct Account(Vec<Entry>);

impl Account {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn resident(&self) -> u64 {
        self.0.iter().map(|entry| entry.found.resident).sum()
    }

    pub fn add(&mut self, kind: Kind, object: Option<Object>, found: Residency) {
        // An object's mappings lie together, so only the latest entries can match.
        let recent = if object.is_some() { 16 } else { usize::MAX };
        let mut entries = self.0.iter_mut().rev().take(recent);
        match entries.find(|it| (it.kind, it.object) == (kind, object)) {
            Some(entry) => entry.found.add(found),
            None if found.resident > 0 => self.0.push(Entry { kind, object, found }),
            None => {}
        }
    }

    /// Takes in the shared memory that only the process's children have touched.
    pub fn add_unmapped(&mut self, mappings: &[Mapping]) {
        let is_large = |it: &&Mapping| (LEAST_OBJECT..=LARGEST_ASKED).contains(&it.span.len());
        let mut whole = Self::default();
        for mapping in mappings.iter().filter(|it| it.kind == Kind::Shared).filter(is_large) {
            // The kernel tells only those who may write to it.
            let resident = if mapping.is_writable() { resident_in(mapping.span) } else { 0 };
            whole.add(Kind::Shared, Some(mapping.object), Residency { resident, huge: 0 });
        }
        for Entry { kind, object, found } in whole.0 {
            match self.0.iter_mut().find(|it| (it.kind, it.object) == (kind, object)) {
                Some(seen) => seen.found.resident = seen.found.resident.max(found.resident),
                None => self.0.push(Entry { kind, object, found }),
            }
        }
    }

    pub fn sum_small_objects(&mut self) {
        let is_small = |it: &mut Entry| it.object.is_some() && it.found.resident < LEAST_OBJECT;
        let small: Vec<_> = self.0.extract_if(.., is_small).collect();
        small.into_iter().for_each(|it| self.add(it.kind, Some((0, 0)), it.found));
    }
}
