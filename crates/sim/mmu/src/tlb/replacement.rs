//! Which entry of a full set makes room. Each policy is a function of when the ways were used,
//! which is all that a hit in the L1 records.

use crate::Replacement;

/// The ways of one tree in [`Replacement::GroupedPlru`].
const GROUP: usize = 4;

impl Replacement {
    /// [`Self::Bimodal`] takes one in so many new entries for used. That suits Zen 5.
    pub const FAVOURED_ONE_IN: usize = 4;

    /// Otherwise its times are those at which the ways were filled.
    pub(super) fn notes_hits(self) -> bool {
        self != Self::Fifo
    }

    /// Otherwise a new entry keeps the time of its victim.
    #[inline(always)]
    pub(super) fn notes_fill(self, draws: &mut u64) -> bool {
        self != Self::Bimodal || draw(draws, Self::FAVOURED_ONE_IN) == 0
    }

    /// `draws` is the state of the array's random numbers.
    #[inline(always)]
    pub(super) fn victim(self, times: &[u64], draws: &mut u64) -> usize {
        match self {
            Self::Lru | Self::Fifo | Self::Bimodal => {
                (0..times.len()).min_by_key(|way| times[*way]).unwrap_or(0)
            }
            Self::Plru => follow_tree(times),
            Self::GroupedPlru => {
                let groups = times.chunks(GROUP).map(latest).zip((GROUP..).step_by(GROUP));
                let next = groups.max_by_key(|it| it.0).map_or(0, |it| it.1);
                let first = if next < times.len() { next } else { 0 };
                first + follow_tree(&times[first..times.len().min(first + GROUP)])
            }
            Self::Random => draw(draws, times.len()),
        }
    }
}

#[inline(always)]
fn draw(state: &mut u64, below: usize) -> usize {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*state >> 33) as usize % below
}

#[inline(always)]
fn latest(times: &[u64]) -> u64 {
    times.iter().copied().fold(0, u64::max)
}

#[inline(always)]
fn follow_tree(mut times: &[u64]) -> usize {
    let mut way = 0;
    while times.len() > GROUP || times.len() == 3 {
        let (left, right) = times.split_at(times.len() / 2);
        let goes_right = latest(left) > latest(right);
        way += usize::from(goes_right) * left.len();
        times = std::hint::select_unpredictable(goes_right, right, left);
    }
    way + match *times {
        [a, b, c, d] => {
            let (left, right) = (usize::from(a > b), 2 + usize::from(c > d));
            std::hint::select_unpredictable(a.max(b) > c.max(d), right, left)
        }
        [a, b] => usize::from(a > b),
        _ => 0,
    }
}
