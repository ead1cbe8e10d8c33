//! L1 data TLBs of many sizes at once, each exactly as it would be alone.
//!
//! Under most policies a larger TLB need not hold what a smaller one does, so no stack of recency
//! gives all sizes. But each policy is a function of when the entries were last used, and that is
//! the same for all. So an access notes one time, and only the sizes that lack its entry do more.

use pagelab_trace::{AccessKind, Code};
use rustc_hash::FxHashMap;

use super::bindings::UNBOUND;
use super::first::require_first_level;
use super::routes::{Place, Routes};
use super::{Bindings, Entry};
use crate::pages::{Page, Pages};
use crate::{Error, Machine, Replacement};

pub(crate) const MOST_SIZES: usize = u8::BITS as usize;
/// It holds each vacant way, and stands for needing no entry.
const NOBODY: u16 = 0;
/// Wider sets under LRU find many victims at a time.
const MOST_SCANNED_WAYS: usize = 16;

/// An entry that some size holds, or has held. Codes are bound to its number.
#[derive(Clone, Copy, Default)]
struct Resident {
    last_use: u64,
    /// A bit for each size.
    lacking: u8,
    /// The one that it belongs in, for each size.
    sets: [u16; MOST_SIZES],
}

struct Set {
    first_way: usize,
    ways: usize,
    policy: Replacement,
    /// Numbered through all sizes.
    array: usize,
    vacancies: usize,
    /// Ways with the last use that they had then, the oldest last.
    victims: Vec<(u64, usize)>,
}

struct Size {
    routes: Routes,
    /// The first set of each array.
    first_sets: Vec<usize>,
}

pub(crate) struct Curve {
    sizes: Vec<Size>,
    sets: Vec<Set>,
    /// For each way, its resident and when that came.
    holders: Vec<u16>,
    fills: Vec<u64>,
    /// For each array.
    draws: Vec<u64>,
    residents: Vec<Resident>,
    /// Of each resident: its entry, and its array in the first size.
    keys: Vec<(u64, usize)>,
    numbers: FxHashMap<(u64, usize), u16>,
    last_admitted: usize,
    now: u64,
    times: Vec<u64>,
    /// For each size, since they were last taken.
    pub misses: [u64; MOST_SIZES],
}

impl Curve {
    /// The machines differ only in the entries and the ways of their arrays.
    pub fn new(machines: &[Machine]) -> Result<Self, Error> {
        let (mut sizes, mut sets, mut total, mut array) = (Vec::new(), Vec::new(), 0, 0);
        for machine in machines {
            let mut first_sets = Vec::new();
            for spec in &machine.l1_tlb {
                let (ways, policy) = (spec.geometry.ways, spec.replacement);
                first_sets.push(sets.len());
                sets.extend((total..total + spec.geometry.entries).step_by(ways).map(
                    |first_way| Set {
                        first_way,
                        ways,
                        policy,
                        array,
                        vacancies: ways,
                        victims: Vec::new(),
                    },
                ));
                (total, array) = (total + spec.geometry.entries, array + 1);
            }
            sizes.push(Size { routes: Routes::new(&machine.l1_tlb, &[]), first_sets });
        }
        // There must be a spare resident, and with many the search for one is short.
        require_first_level(machines.iter().flat_map(|it| &it.l1_tlb), 1)?;
        let residents = (2 * total + 1).min(UNBOUND.into());
        let mut curve = Self {
            sizes,
            sets,
            holders: vec![NOBODY; total],
            fills: vec![0; total],
            draws: vec![0; array],
            residents: vec![Resident::default(); residents],
            keys: vec![(u64::MAX, 0); residents],
            numbers: FxHashMap::default(),
            last_admitted: 0,
            now: 0,
            times: Vec::new(),
            misses: [0; MOST_SIZES],
        };
        let lacking = curve.all_sizes();
        curve.residents[1..].iter_mut().for_each(|it| it.lacking = lacking);
        Ok(curve)
    }

    pub fn residents(&self) -> usize {
        self.residents.len()
    }

    fn all_sizes(&self) -> u8 {
        u8::MAX >> (MOST_SIZES - self.sizes.len())
    }

    /// Replays codes for as long as they are bound, and returns how many were.
    #[inline(never)]
    pub fn replay_bound(&mut self, codes: &[Code], bound: &[u16; 1 << 16]) -> usize {
        let mut now = self.now;
        let mut done = codes.len();
        for (position, code) in codes.iter().enumerate() {
            let number = bound[usize::from(code.0)];
            let Some(resident) = self.residents.get_mut(usize::from(number)) else {
                done = position;
                break;
            };
            now += 1;
            resident.last_use = now;
            if resident.lacking != 0 {
                self.fill(number);
            }
        }
        self.now = now;
        done
    }

    /// Returns the entry's resident, if any array holds such entries.
    #[inline(never)]
    pub fn look_up(
        &mut self,
        entry: Entry,
        page: Page,
        kind: AccessKind,
        bindings: &mut Bindings,
    ) -> Option<usize> {
        let Some(Place { array, entry: held, .. }) = self.sizes[0].routes.place(entry, page, kind)
        else {
            self.misses.iter_mut().for_each(|it| *it += 1);
            return None;
        };
        let number = self.numbers.get(&(held.0, array)).copied().unwrap_or_else(|| {
            let number = self.admit((held.0, array), bindings);
            for (size, set) in self.sizes.iter().zip(&mut self.residents[number].sets) {
                let place = size.routes.place(entry, page, kind).expect("all hold the same sizes");
                *set = (size.first_sets[place.array] + place.set) as u16;
            }
            number as u16
        });
        self.now += 1;
        self.residents[usize::from(number)].last_use = self.now;
        self.fill(number);
        Some(number.into())
    }

    /// In the place of a resident that no size holds any more.
    fn admit(&mut self, key: (u64, usize), bindings: &mut Bindings) -> usize {
        let is_gone = |number: &usize| self.residents[*number].lacking == self.all_sizes();
        let mut round = (self.last_admitted + 1..self.residents.len()).chain(1..);
        let number = round.find(is_gone).expect("they outnumber the ways");
        self.numbers.remove(&std::mem::replace(&mut self.keys[number], key));
        self.numbers.insert(key, number as u16);
        bindings.release(number);
        self.last_admitted = number;
        number
    }

    /// Puts a resident that has just been used into each size that lacks it.
    #[inline(always)]
    fn fill(&mut self, number: u16) {
        let resident = &mut self.residents[usize::from(number)];
        let Resident { last_use, mut lacking, sets } = *resident;
        resident.lacking = 0;
        while lacking != 0 {
            let size = lacking.trailing_zeros() as usize;
            lacking &= lacking - 1;
            self.misses[size] += 1;
            let way = self.victim(sets[size].into());
            self.fills[way] = last_use;
            let evicted = std::mem::replace(&mut self.holders[way], number);
            self.residents[usize::from(evicted)].lacking |= u8::from(evicted != NOBODY) << size;
        }
    }

    #[inline(always)]
    fn victim(&mut self, number: usize) -> usize {
        let set = &self.sets[number];
        // The usual sets get code without loops.
        match (set.ways, set.vacancies, set.policy) {
            (4, 0, Replacement::Plru) => self.narrow_victim::<4>(set.first_way, Replacement::Plru),
            (4, 0, Replacement::Lru) => self.narrow_victim::<4>(set.first_way, Replacement::Lru),
            _ => self.any_victim(number),
        }
    }

    #[inline(always)]
    fn narrow_victim<const WAYS: usize>(&self, first_way: usize, policy: Replacement) -> usize {
        let holders: &[u16; WAYS] = self.holders[first_way..].first_chunk().expect("its own");
        let times = holders.map(|it| self.residents[usize::from(it)].last_use);
        first_way + policy.victim(&times, &mut 0)
    }

    fn any_victim(&mut self, number: usize) -> usize {
        let set = &mut self.sets[number];
        let mut ways = set.first_way..set.first_way + set.ways;
        if set.vacancies > 0 {
            set.vacancies -= 1;
            return ways.find(|way| self.holders[*way] == NOBODY).expect("it has a vacancy");
        }
        let last_use = |way: usize| self.residents[usize::from(self.holders[way])].last_use;
        if set.policy == Replacement::Lru && set.ways > MOST_SCANNED_WAYS {
            loop {
                match set.victims.pop() {
                    // Any way that has been used since is newer than those that have not.
                    Some((then, way)) if then == last_use(way) => return way,
                    Some(_) => {}
                    None => {
                        set.victims.extend(ways.clone().map(|way| (last_use(way), way)));
                        set.victims.sort_unstable_by_key(|it| std::cmp::Reverse(it.0));
                    }
                }
            }
        }
        self.times.clear();
        match set.policy.notes_hits() {
            true => self.times.extend(ways.map(last_use)),
            false => self.times.extend(&self.fills[ways]),
        }
        set.first_way + set.policy.victim(&self.times, &mut self.draws[set.array])
    }

    /// A code may stay bound to a resident that is gone, since it then misses in every size.
    pub fn invalidate(&mut self, pages: &Pages) {
        let all_sizes = self.all_sizes();
        for set in &mut self.sets {
            for holder in &mut self.holders[set.first_way..][..set.ways] {
                let number = usize::from(*holder);
                if *holder != NOBODY && Entry(self.keys[number].0).overlaps(pages) {
                    (*holder, self.residents[number].lacking) = (NOBODY, all_sizes);
                    set.vacancies += 1;
                }
            }
        }
    }
}
