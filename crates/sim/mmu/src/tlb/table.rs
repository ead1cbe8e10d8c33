//! One array of the L2 TLB, with any policy of replacement.

use std::hint::select_unpredictable;

use super::Entry;
use crate::hash::bucket_of;
use crate::lru::Lru;
use crate::pages::LEVEL;
use crate::{Replacement, TlbSpec, arch};

const EMPTY: u64 = u64::MAX;
const MOST_MARKED_WAYS: usize = 16;
const GUESSES_AN_ENTRY: usize = 4;

pub(super) enum Table {
    /// For wide sets, in which it finds an entry by a hash.
    Lru(Lru),
    Timed(Timed),
}

pub(super) struct Timed {
    policy: Replacement,
    ways: usize,
    tags: Vec<u64>,
    times: Vec<u64>,
    /// For each set, 16 bits of a hash of its first tags, which are compared all at once.
    marks: Vec<[u16; MOST_MARKED_WAYS]>,
    vacancies: Vec<u32>,
    /// Where each tag was last seen, unless another has come since that has the same guess.
    guesses: Vec<u32>,
    now: u64,
    draws: u64,
}

impl Table {
    pub fn new(spec: &TlbSpec) -> Self {
        let (entries, ways) = (spec.geometry.entries, spec.geometry.ways);
        match spec.replacement {
            Replacement::Lru if ways > MOST_MARKED_WAYS => Self::Lru(Lru::new(spec.geometry)),
            policy => Self::Timed(Timed {
                policy,
                ways,
                tags: vec![EMPTY; entries],
                times: vec![0; entries],
                marks: vec![[0; MOST_MARKED_WAYS]; entries / ways],
                vacancies: vec![ways as u32; entries / ways],
                guesses: vec![0; (GUESSES_AN_ENTRY * entries).next_power_of_two()],
                now: 0,
                draws: 0,
            }),
        }
    }

    /// Looks a tag up, and fills it if that misses.
    #[inline(always)]
    pub fn touch(&mut self, set: usize, tag: u64) -> bool {
        match self {
            Self::Lru(it) => it.touch_in(set, tag),
            // The usual widths get code without loops.
            Self::Timed(it) => match it.ways {
                8 => it.touch(8, set, tag),
                12 => it.touch(12, set, tag),
                16 => it.touch(16, set, tag),
                ways => it.touch(ways, set, tag),
            },
        }
    }

    /// A `touch` that only succeeds, and only for a tag that is where it was last seen.
    #[inline(always)]
    pub fn guessing(&mut self) -> Option<impl FnMut(Entry) -> bool> {
        let Self::Timed(Timed { policy, tags, times, guesses, now, .. }) = self else {
            return None;
        };
        let (tags, times, guesses) = (&tags[..], &mut times[..tags.len()], &guesses[..]);
        policy.notes_hits().then_some(move |Entry(tag)| {
            let way = guesses[guess_of(tag, guesses.len())] as usize;
            let is_there = tags.get(way) == Some(&tag);
            if is_there {
                *now += 1;
                times[way] = *now;
            }
            is_there
        })
    }

    pub fn contains(&self, set: usize, tag: u64) -> bool {
        match self {
            Self::Lru(it) => it.contains(set as u64, tag),
            Self::Timed(it) => it.tags[set * it.ways..][..it.ways].contains(&tag),
        }
    }

    pub fn remove(&mut self, set: usize, doomed: impl Fn(u64) -> bool) {
        match self {
            Self::Lru(it) => it.remove(set as u64, doomed),
            Self::Timed(it) => {
                let tags = it.tags[set * it.ways..][..it.ways].iter_mut();
                for tag in tags.filter(|tag| **tag != EMPTY && doomed(**tag)) {
                    *tag = EMPTY;
                    it.vacancies[set] += 1;
                }
            }
        }
    }
}

impl Timed {
    #[inline(always)]
    fn touch(&mut self, ways: usize, set: usize, tag: u64) -> bool {
        let (tags, times) =
            (&mut self.tags[set * ways..][..ways], &mut self.times[set * ways..][..ways]);
        self.now += 1;
        let (marks, mark) = (&mut self.marks[set], bucket_of(tag, 48) as u16 | 1);
        let found = match arch::matches(marks, mark) {
            0 if tags.len() <= MOST_MARKED_WAYS => None,
            first => Some(first.trailing_zeros() as usize)
                .filter(|way| *way < MOST_MARKED_WAYS && tags[*way] == tag)
                .or_else(|| way_of(tags, tag)),
        };
        let guess = guess_of(tag, self.guesses.len());
        if let Some(way) = found {
            self.guesses[guess] = (set * ways + way) as u32;
            if self.policy.notes_hits() {
                times[way] = self.now;
            }
            return true;
        }
        let (way, is_noted) = if self.vacancies[set] == 0 {
            (self.policy.victim(times, &mut self.draws), self.policy.notes_fill(&mut self.draws))
        } else {
            self.vacancies[set] -= 1;
            (way_of(tags, EMPTY).expect("it has a vacancy"), true)
        };
        (tags[way], times[way]) = (tag, select_unpredictable(is_noted, self.now, times[way]));
        self.guesses[guess] = (set * ways + way) as u32;
        marks.get_mut(way).into_iter().for_each(|own| *own = mark);
        false
    }
}

/// Among a power of two. Neighbouring pages, of 4K or of 2M, have different ones.
#[inline(always)]
fn guess_of(tag: u64, guesses: usize) -> usize {
    let page = Entry(tag).first();
    (page ^ page >> LEVEL) as usize & (guesses - 1)
}

/// The first. No branch could predict which it is.
#[inline(always)]
pub(super) fn way_of(tags: &[u64], tag: u64) -> Option<usize> {
    let pick = |found, (way, own): (usize, &u64)| select_unpredictable(*own == tag, way, found);
    Some(tags.iter().enumerate().rev().fold(usize::MAX, pick)).filter(|it| *it != usize::MAX)
}
