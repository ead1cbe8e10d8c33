//! The L1 TLBs, built so that a hit costs a few instructions and no lookup.
//!
//! A code of the trace is *bound* to the way that it last hit. While that way keeps its entry, the
//! code hits again, and only the time of the way's last use changes. A victim is worked out from
//! those times when a set needs one.

use std::hint::select_unpredictable;
use std::ops::Range;

use pagelab_trace::{AccessKind, Code};

use super::bindings::UNBOUND;
use super::routes::{Place, Routes};
use super::table::way_of;
use super::{Bindings, Entry};
use crate::hash::bucket_of;
use crate::pages::{Page, Pages};
use crate::{Error, Geometry, Machine, Replacement, TlbSpec};

const WAY_BITS: u32 = 16;
const TICK: u64 = 1 << WAY_BITS;
/// From here on, times order like the floats with their bits, which any CPU compares in vectors.
const NEVER: u64 = 1 << 52;
const EMPTY: u64 = u64::MAX;
/// Wider sets get hints, so that neither a hit nor a miss usually scans them.
const MOST_SCANNED_WAYS: usize = 8;
const HINT_BITS: u32 = 11;

#[derive(Clone, Copy, Default)]
struct Hint {
    /// How many entries hash here, and the way of the latest.
    count: u16,
    way: u16,
}

#[derive(Clone, Copy)]
struct Array {
    first_way: usize,
    ways: usize,
    policy: Replacement,
    vacancies: usize,
    draws: u64,
}

/// Ways are numbered through all arrays. Way 0 belongs to none; it stands for needing no entry.
pub(crate) struct FirstLevel {
    routes: Routes,
    arrays: Vec<Array>,
    tags: Vec<u64>,
    /// With the way's number in the low bits, so that the least names the victim. It is padded to a
    /// power of two, so that one comparison can check several ways.
    last_uses: Vec<u64>,
    fills: Vec<u64>,
    now: u64,
    hints: Box<[Hint; 1 << HINT_BITS]>,
}

impl FirstLevel {
    /// For accesses that need no entry.
    pub const BYPASS: usize = 0;

    pub fn new(machine: &Machine) -> Result<Self, Error> {
        let routes = Routes::new(&machine.l1_tlb, &machine.l1_itlb);
        require_first_level(&routes.specs, 0)?;
        let (mut arrays, mut total) = (Vec::new(), 1);
        for spec in &routes.specs {
            let (Geometry { entries, ways }, policy) = (spec.geometry, spec.replacement);
            arrays.push(Array { first_way: total, ways, policy, vacancies: entries, draws: 0 });
            total += entries;
        }
        Ok(Self {
            routes,
            arrays,
            tags: vec![EMPTY; total],
            last_uses: (0..total.next_power_of_two().min(UNBOUND.into()) as u64)
                .map(|way| NEVER | way)
                .collect(),
            fills: vec![0; total],
            now: NEVER,
            hints: Box::new([Hint::default(); 1 << HINT_BITS]),
        })
    }

    pub fn ways(&self) -> usize {
        self.tags.len()
    }

    /// Replays codes for as long as they are bound, and returns how many were.
    #[inline(always)]
    pub fn hit_bound(&mut self, codes: &[Code], bound: &[u16; 1 << 16]) -> usize {
        let (last_uses, mut now) = (&mut self.last_uses[..], self.now);
        let way_of = |code: Code| usize::from(bound[usize::from(code.0)]);
        let mut rest = codes;
        // All loads of a group come before its stores. Where speculative store bypass is off, as
        // on many cloud machines, a load waits for the address of every store before it.
        while let Some((group, after)) = rest.split_first_chunk::<8>() {
            let ways = group.map(way_of);
            if ways.iter().fold(0, |all, way| all | way) >= last_uses.len() {
                // No branch could predict where in the group the hits end.
                let (mut is_bound, mut hits) = (true, 0);
                for (ticks, way) in (1..).zip(ways) {
                    is_bound &= way < last_uses.len();
                    let way = select_unpredictable(is_bound, way, Self::BYPASS);
                    last_uses[way] = now + ticks * TICK + way as u64;
                    hits += usize::from(is_bound);
                }
                self.now = now + 8 * TICK;
                return codes.len() - rest.len() + hits;
            }
            for (ticks, way) in (1..).zip(ways) {
                // SAFETY: no way is above the union of their bits, which has been checked.
                *unsafe { last_uses.get_unchecked_mut(way) } = now + ticks * TICK + way as u64;
            }
            (now, rest) = (now + 8 * TICK, after);
        }
        while let Some(way) = rest.first().copied().map(way_of).filter(|it| *it < last_uses.len()) {
            (now, rest) = (now + TICK, &rest[1..]);
            last_uses[way] = now + way as u64;
        }
        self.now = now;
        codes.len() - rest.len()
    }

    /// Looks an entry up, and fills it if that misses. Returns whether it hit, and its way if any
    /// array holds such entries.
    #[inline(always)]
    pub fn look_up(
        &mut self,
        entry: Entry,
        page: Page,
        kind: AccessKind,
        bindings: &mut Bindings,
    ) -> (bool, Option<usize>) {
        let Some(place) = self.routes.place(entry, page, kind) else {
            return (false, None);
        };
        // The usual widths get code without loops.
        match self.arrays[place.array].ways {
            4 => self.look_up_in(place, 4, bindings),
            6 => self.look_up_in(place, 6, bindings),
            ways => self.look_up_in(place, ways, bindings),
        }
    }

    #[inline(always)]
    fn look_up_in(
        &mut self,
        place: Place,
        ways: usize,
        bindings: &mut Bindings,
    ) -> (bool, Option<usize>) {
        let (first_way, tag) = (self.arrays[place.array].first_way, place.entry.0);
        let start = first_way + place.set * ways;
        let set = start..start + ways;
        let (is_wide, hint) = (ways > MOST_SCANNED_WAYS, self.hints[hint_of(tag)]);
        let found = if is_wide && hint.count == 0 {
            None
        } else if is_wide && self.tags[hint.way as usize] == tag && set.contains(&hint.way.into()) {
            Some(hint.way.into())
        } else {
            way_of(&self.tags[set.clone()], tag).map(|way| set.start + way)
        };
        let way = found.unwrap_or_else(|| self.victim(place.array, set));
        self.now += TICK;
        self.last_uses[way] = self.now | way as u64;
        if found.is_none() {
            self.fills[way] = self.now;
            if is_wide {
                self.replace(way, tag)
            } else {
                self.tags[way] = tag
            }
            bindings.release(way);
        }
        (found.is_some(), Some(way))
    }

    #[inline(always)]
    fn victim(&mut self, array: usize, set: Range<usize>) -> usize {
        let Array { policy, vacancies, draws, .. } = &mut self.arrays[array];
        if *policy == Replacement::Lru {
            return usize::from(least(&self.last_uses[set]) as u16);
        }
        if *vacancies > 0
            && let Some(way) = way_of(&self.tags[set.clone()], EMPTY)
        {
            *vacancies -= 1;
            return set.start + way;
        }
        let times = if policy.notes_hits() { &self.last_uses } else { &self.fills };
        set.start + policy.victim(&times[set], draws)
    }

    /// In a wide set.
    #[inline(always)]
    fn replace(&mut self, way: usize, tag: u64) {
        let old = std::mem::replace(&mut self.tags[way], tag);
        if old != EMPTY {
            self.hints[hint_of(old)].count -= 1;
        }
        if tag != EMPTY {
            let hint = &mut self.hints[hint_of(tag)];
            *hint = Hint { count: hint.count + 1, way: way as u16 };
        }
    }

    pub fn invalidate(&mut self, pages: &Pages, bindings: &mut Bindings) {
        for way in 1..self.tags.len() {
            if self.tags[way] != EMPTY && Entry(self.tags[way]).overlaps(pages) {
                let array =
                    self.arrays.iter_mut().rfind(|it| it.first_way <= way).expect("its own");
                match array.policy {
                    Replacement::Lru => self.last_uses[way] = NEVER | way as u64,
                    _ => array.vacancies += 1,
                }
                if array.ways > MOST_SCANNED_WAYS {
                    self.replace(way, EMPTY)
                } else {
                    self.tags[way] = EMPTY
                }
                bindings.release(way);
            }
        }
    }
}

/// Bindings must be able to name each of the entries, and so many spare ones.
pub(super) fn require_first_level<'a>(
    arrays: impl IntoIterator<Item = &'a TlbSpec>,
    spares: usize,
) -> Result<(), Error> {
    let (mut total, most) = (0, usize::from(UNBOUND) - 1 - spares);
    for array in arrays {
        total += array.geometry.entries;
        if array.replacement == Replacement::Bimodal {
            let why = "bimodal is for the L2 TLB: a trace omits the repeats that hit the L1";
            return Err(Error::BadOption(why.into()));
        }
    }
    match total <= most {
        true => Ok(()),
        false => Err(Error::BadOption(format!("the L1 TLBs have more than {most} entries in all"))),
    }
}

#[inline(always)]
fn hint_of(tag: u64) -> usize {
    bucket_of(tag, 64 - HINT_BITS)
}

#[inline(always)]
fn least(times: &[u64]) -> u64 {
    let (rows, rest) = times.as_chunks::<8>();
    let mut lanes = [f64::MAX; 8];
    for row in rows {
        for (lane, time) in lanes.iter_mut().zip(row.map(f64::from_bits)) {
            *lane = if *lane < time { *lane } else { time };
        }
    }
    let lanes = lanes.map(f64::to_bits);
    let lanes = if rows.is_empty() { &[] } else { &lanes[..] };
    lanes.iter().chain(rest).fold(u64::MAX, |least, time| least.min(*time))
}
