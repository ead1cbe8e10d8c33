//! When a thread is traced, and how much of its work each burst stands for.
//!
//! A thread starts with a stretch that is traced whole. Its life is then divided into periods, with
//! a burst at a random moment of each, which warms the TLBs up and then measures.
//!
//! A timer is too coarse for a young thread, so its instructions are counted between bursts, and
//! its periods are in instructions. An older one runs natively, and its periods are in CPU time.
//! There a burst first only counts for a moment, to learn the thread's speed.

use libc::{CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID};
use pagelab_pool::Bursts;

use crate::speed::Count;
use crate::timer::{Timer, cpu_time};
use crate::warm_up::WarmUp;

const MILLISECOND: u64 = 1_000_000;
const SHORTEST_COUNT: u64 = MILLISECOND;
/// In instructions.
const MOST_DISPLACEMENT: u64 = 4_000_000;
const SHORTEST_PERIOD: u64 = 6 * MILLISECOND;
/// However few instructions that is.
const LONGEST_YOUTH: u64 = 100 * MILLISECOND;
/// A timer that is later than the slowest tick has expired in a long system call, where the
/// program runs no instructions.
const MOST_LATENESS: u64 = 12 * MILLISECOND;
/// A young thread's period is this share of its age at most, and an old one's that at least.
const FEWEST_BURSTS: u64 = 10;
const MOST_BURSTS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Exact,
    Skipping,
    Native,
    Counting,
    /// A timer strikes most often where a thread is slow, and so where it misses. Going on by some
    /// instructions leads to a place that is like any other.
    Displacing,
    WarmingUp,
    Measuring,
}

pub struct Schedule {
    bursts: Bursts,
    exact: u64,
    /// On CPU time, and on the wall clock.
    timers: Option<[Timer; 2]>,
    /// The latter is set, so the thread must make no system call unseen.
    pub is_on_the_clock: bool,
    /// Other threads take bursts too, so each can do with fewer, and cores may be scarce.
    pub has_company: bool,
    /// A burst has found it there.
    pub runs_generated_code: bool,
    pub phase: Phase,
    /// The timer has expired.
    pub is_due: bool,
    /// How many times each instruction counts in this phase.
    pub weight: u64,
    /// The instructions that are left of the phase.
    pub left: u64,
    pub warm_up: WarmUp,
    /// Those that have run, by estimate, and that no burst has stood for yet.
    owed: i64,
    /// The CPU time at which the phase began, or the part of the burst that records.
    since: u64,
    /// Of the latest phase of counting.
    pub count: Count,
    is_young: bool,
    /// In instructions or in native time: the thread's age, the current period, and its burst.
    age: u64,
    period: (u64, u64),
    moment: u64,
    /// The native time that the burst stands for.
    pub represented: u64,
    /// A running mean of the CPU time that a burst adds, and what this one's counting has added.
    cost: u64,
    counting_cost: u64,
    /// The CPU time that has been accounted for since `take_covered`.
    covered: u64,
    /// The share of the latest counting's time that was taken for our own work.
    pub slowing: f64,
    random: u64,
}

impl Schedule {
    /// For the calling thread, whose first `exact` instructions are traced whole.
    pub fn new(bursts: Bursts, exact: u64, seed: u64) -> Self {
        let timers = || Some([Timer::new(CLOCK_THREAD_CPUTIME_ID)?, Timer::new(CLOCK_MONOTONIC)?]);
        Self {
            bursts,
            timers: (exact < u64::MAX).then(timers).flatten(),
            is_on_the_clock: false,
            has_company: false,
            runs_generated_code: false,
            warm_up: WarmUp::new(bursts),
            counting_cost: 0,
            phase: Phase::Exact,
            is_due: false,
            weight: 1,
            exact,
            left: exact,
            owed: 0,
            since: 0,
            count: Count::default(),
            is_young: true,
            age: 0,
            period: (0, 0),
            moment: 0,
            represented: 0,
            cost: 0,
            covered: 0,
            slowing: 0.0,
            random: seed,
        }
    }

    /// For a thread that is not to be traced again, or not by this process.
    pub fn stop(&mut self) -> Option<[Timer; 2]> {
        (self.phase, self.is_on_the_clock) = (Phase::Native, false);
        self.timers.take()
    }

    pub fn is_recording(&self) -> bool {
        matches!(self.phase, Phase::Exact | Phase::WarmingUp | Phase::Measuring)
    }

    pub fn try_again(&self) {
        self.set_timer(0);
    }

    fn set_timer(&self, nanoseconds: u64) {
        self.timers.iter().for_each(|it| it[usize::from(self.is_on_the_clock)].set(nanoseconds));
    }

    /// Before a system call, or native code. Counting then lasts until a tick.
    pub fn leave_the_clock(&mut self) {
        if core::mem::take(&mut self.is_on_the_clock) {
            self.timers.iter().for_each(|[_, wall]| wall.cancel());
            self.set_timer(0);
        }
    }

    pub fn note_work(&mut self, count: u64, own_work: u64) {
        self.left = self.left.saturating_sub(count);
        if self.is_young {
            self.age += count;
        } else if self.phase == Phase::Counting {
            self.count.instructions += count;
            self.count.added += own_work;
        } else {
            self.owed += count as i64;
        }
        if self.phase == Phase::Measuring {
            self.owed -= (count * self.weight) as i64;
        }
    }

    /// Moves on to the next phase, if it is time.
    pub fn advance(&mut self) {
        let is_due = core::mem::take(&mut self.is_due);
        match self.phase {
            Phase::Skipping if self.left == 0 => {
                self.owed += (self.period.1 - self.period.0) as i64;
                self.warm_up();
            }
            Phase::Native if is_due => self.start_burst(),
            Phase::Counting if is_due => self.end_counting(),
            Phase::Displacing if self.left == 0 => self.warm_up(),
            Phase::WarmingUp if self.left == 0 => {
                (self.phase, self.left) = (Phase::Measuring, self.warm_up.measured());
                self.weight = self.owed.max(0) as u64 / self.left + 1;
                self.warm_up.adapt();
            }
            Phase::Exact | Phase::Measuring if self.left == 0 => self.rest(true),
            _ => {}
        }
    }

    fn lap(&mut self) -> u64 {
        let now = cpu_time();
        now - core::mem::replace(&mut self.since, now)
    }

    fn start_burst(&mut self) {
        self.age += self.lap();
        while self.moment <= self.age {
            let len = self.period.1 - self.period.0;
            match self.age - self.moment {
                ..MOST_LATENESS => self.represented += len,
                _ => self.covered += len,
            }
            self.next_period();
        }
        if self.represented == 0 {
            return self.set_timer(self.moment - self.age);
        }
        (self.phase, self.count, self.is_on_the_clock) = (Phase::Counting, Count::default(), true);
        self.set_timer(SHORTEST_COUNT + SHORTEST_COUNT / 8);
    }

    fn end_counting(&mut self) {
        let Count { instructions, overhead, .. } = self.count;
        let spent = (cpu_time() - self.since).saturating_sub(overhead);
        if spent < SHORTEST_COUNT {
            return self.set_timer(SHORTEST_COUNT - spent + SHORTEST_COUNT / 8);
        }
        self.is_on_the_clock = false;
        self.count.has_slow_blocks |= self.runs_generated_code;
        let slowing = self.count.slowing(spent);
        self.counting_cost = overhead + slowing;
        self.slowing = slowing as f64 / spent as f64;
        let spent = spent - slowing;
        let native = u128::from(instructions) * u128::from(self.represented) / u128::from(spent);
        self.owed += (instructions + native as u64) as i64;
        self.covered += core::mem::take(&mut self.represented);
        self.covered += self.lap();
        let most = 2 * instructions * SHORTEST_COUNT / spent;
        (self.phase, self.left) = (Phase::Displacing, self.below(most.min(MOST_DISPLACEMENT) + 1));
    }

    fn warm_up(&mut self) {
        let spent = self.lap();
        self.covered += spent;
        if self.phase == Phase::Displacing {
            self.counting_cost += spent / 2;
        }
        (self.phase, self.weight, self.left) = (Phase::WarmingUp, 0, self.warm_up.len);
    }

    /// For a thread that must run natively. The next burst stands for this one's period too.
    pub fn give_up(&mut self) {
        self.leave_the_clock();
        self.rest(false);
    }

    fn rest(&mut self, may_count: bool) {
        let spent = self.lap();
        self.covered += spent;
        if self.phase == Phase::Measuring {
            let cost = spent + self.counting_cost;
            self.cost = if self.cost == 0 { cost } else { (7 * self.cost + cost) / 8 };
        }
        let youth = self.bursts.youth;
        let has_grown = self.age >= youth || youth < u64::MAX && self.since > LONGEST_YOUTH;
        if self.is_young && may_count && !has_grown {
            let (warm_up, measured) = (self.warm_up.len, self.warm_up.measured());
            let start = self.period.1.max(self.exact);
            let len = (start / FEWEST_BURSTS).min(self.bursts.period).max(2 * (warm_up + measured));
            self.start_period(start, len);
            // The measured part is to lie around the moment.
            let lead = warm_up + measured / 2;
            (self.phase, self.left) =
                (Phase::Skipping, self.moment.saturating_sub(self.age + lead));
            return;
        }
        if core::mem::take(&mut self.is_young) {
            // The last period may have been stood for beyond what has run of it.
            self.owed -= self.period.1.saturating_sub(self.age) as i64;
            (self.age, self.period) = (0, (0, 0));
            self.next_period();
        }
        self.phase = Phase::Native;
        self.set_timer(self.moment.saturating_sub(self.age));
    }

    fn next_period(&mut self) {
        let cost = self.cost << u32::from(self.has_company);
        let (start, affordable) = (self.period.1, cost * 100 / self.bursts.budget_percent);
        let len = affordable.clamp(start / MOST_BURSTS, start / FEWEST_BURSTS);
        self.start_period(start, len.max(SHORTEST_PERIOD));
    }

    fn start_period(&mut self, start: u64, len: u64) {
        (self.period, self.moment) = ((start, start + len), start + self.below(len));
    }

    /// At random.
    fn below(&mut self, limit: u64) -> u64 {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.random >> 24) % limit
    }

    /// Must be called by the thread itself.
    pub fn take_covered(&mut self) -> u64 {
        if self.phase != Phase::Native {
            self.covered += self.lap();
        }
        core::mem::take(&mut self.covered)
    }
}
