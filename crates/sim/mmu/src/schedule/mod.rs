//! Turns one trace, or two that share a core, into the steps that every variant replays.

mod cursor;
mod trace;

use std::collections::VecDeque;
use std::sync::Arc;

use pagelab_trace::{Block, Notice, Totals};
use serde::Deserialize;

use self::cursor::Cursor;
pub use self::trace::{Blocks, Region, Trace};
use crate::Error;

/// SMT siblings take turns after this many codes.
const TURN_CODES: usize = 16;
pub(crate) const MAIN: usize = 0;
pub(crate) const SIBLING: usize = 1;

/// The part of the main trace to count, in instructions.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Interval {
    pub skip: u64,
    pub warmup: u64,
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Phase {
    /// Only the OS model runs.
    Skip,
    WarmUp,
    Count,
    Done,
}

pub(crate) enum Step {
    /// What follows for this trace belongs to the block.
    Enter(usize, Arc<Block>),
    /// The block's codes up to this position.
    Codes(usize, usize),
    Notice(usize, Notice),
    /// The block's address space is gone.
    Exit(usize),
    Begin(Phase),
}

pub(crate) struct Schedule {
    main: Cursor,
    /// With its time when it last started over.
    sibling: Option<(Cursor, u64)>,
    /// The phases to come, each with its length.
    phases: VecDeque<(Phase, u64)>,
    phase: Phase,
    phase_end: u64,
    pub counted: Totals,
    pub reached_limit: bool,
}

impl Schedule {
    pub fn new(main: Trace, sibling: Option<Trace>, interval: Interval) -> Result<Self, Error> {
        let phases = [
            (Phase::Skip, interval.skip),
            (Phase::WarmUp, interval.warmup),
            (Phase::Count, interval.limit.unwrap_or(u64::MAX)),
            (Phase::Done, u64::MAX),
        ];
        Ok(Self {
            main: Cursor::new(MAIN, main)?,
            sibling: sibling.map(|trace| Ok((Cursor::new(SIBLING, trace)?, 0))).transpose()?,
            phases: phases.into(),
            phase: Phase::Skip,
            phase_end: 0,
            counted: Totals::default(),
            reached_limit: false,
        })
    }

    /// The steps of about that many blocks; none once all is done.
    pub fn next_steps(&mut self, blocks: usize) -> Result<Vec<Step>, Error> {
        let (mut steps, mut entered) = (Vec::new(), 0);
        while self.phase != Phase::Done && entered < blocks {
            let before = steps.len();
            if self.main.time >= self.phase_end {
                let (phase, len) = self.phases.pop_front().expect("the last phase never ends");
                // From where the last phase really ended, so that a short one is not passed over.
                (self.phase, self.phase_end) = (phase, self.main.time.saturating_add(len));
                self.reached_limit = phase == Phase::Done;
                steps.push(Step::Begin(phase));
            } else if !self.advance_sibling(&mut steps)? {
                let most = if self.sibling.is_some() { TURN_CODES } else { usize::MAX };
                match self.main.advance(most, &mut steps)? {
                    Some(done) if self.phase == Phase::Count => self.counted += done,
                    Some(_) => {}
                    None => {
                        // What came before the interval must not pass for its counts.
                        if self.phase < Phase::Count {
                            steps.push(Step::Begin(Phase::Count));
                        }
                        self.phase = Phase::Done;
                    }
                }
            }
            entered += usize::from(matches!(steps.get(before), Some(Step::Enter(..))));
        }
        Ok(steps)
    }

    /// Both run at the same rate of instructions, so it is the turn of the one that is behind.
    fn advance_sibling(&mut self, steps: &mut Vec<Step>) -> Result<bool, Error> {
        let Some((sibling, started)) = &mut self.sibling else { return Ok(false) };
        if sibling.estimated_time() >= self.main.estimated_time() {
            return Ok(false);
        }
        if sibling.advance(TURN_CODES, steps)?.is_none() {
            if std::mem::replace(started, sibling.time) == sibling.time {
                return Err(Error::BadOption("the sibling's trace is empty".into()));
            }
            sibling.start_over()?;
        }
        Ok(true)
    }
}
