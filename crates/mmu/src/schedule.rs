//! Turns one trace, or two that share a core, into the steps that every variant replays.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use pagelab_trace::{Block, Notice, Reader, Totals};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::Error;

/// SMT siblings take turns after this many codes.
const TURN_CODES: usize = 16;
pub(crate) const MAIN: usize = 0;
pub(crate) const SIBLING: usize = 1;

pub type Blocks = Box<dyn Iterator<Item = Result<Block, Error>> + Send>;

/// Memory that counts as mapped from the start, in a trace without mapping calls.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Region {
    pub address_space: u32,
    pub start: u64,
    pub end: u64,
    pub is_code: bool,
}

pub struct Trace {
    /// Called again for a sibling that ends first.
    pub open: Box<dyn FnMut() -> Result<Blocks, Error> + Send>,
    pub regions: Vec<Region>,
    /// It counts no instructions, so each access stands for one.
    pub lacks_instructions: bool,
}

/// The part of the main trace to count, in instructions.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Window {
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

/// A trace being read: at any time within one *stretch* of codes that ends at a notice.
struct Cursor {
    number: usize,
    trace: Trace,
    blocks: Blocks,
    block: Arc<Block>,
    position: usize,
    next_notice: usize,
    unannounced: FxHashMap<u32, Vec<Region>>,
    /// Instructions up to the last progress notice.
    time: u64,
    /// Where the codes since that notice began.
    stretch_start: usize,
    has_exited: bool,
}

impl Cursor {
    fn new(number: usize, mut trace: Trace) -> Result<Self, Error> {
        let mut cursor = Self {
            number,
            blocks: (trace.open)()?,
            trace,
            block: Arc::default(),
            position: 0,
            next_notice: 0,
            unannounced: FxHashMap::default(),
            time: 0,
            stretch_start: 0,
            has_exited: true,
        };
        cursor.list_regions();
        Ok(cursor)
    }

    fn list_regions(&mut self) {
        for region in &self.trace.regions {
            self.unannounced.entry(region.address_space).or_default().push(*region);
        }
    }

    fn duration(&self, done: Totals) -> u64 {
        if self.trace.lacks_instructions {
            done.loads.saturating_add(done.stores)
        } else {
            done.instructions
        }
    }

    fn stretch_end(&self) -> usize {
        self.block.notices.get(self.next_notice).map_or(self.block.codes.len(), |(at, _)| *at)
    }

    /// The instructions so far, taking those of a stretch as evenly spread over its codes.
    fn estimated_time(&self) -> u64 {
        let Some(&(end, Notice::Progress(done))) = self.block.notices.get(self.next_notice) else {
            return self.time;
        };
        let (passed, all) = (self.position - self.stretch_start, end - self.stretch_start);
        let elapsed = self.duration(done).saturating_mul(passed as u64) / all.max(1) as u64;
        self.time.saturating_add(elapsed)
    }

    /// Moves on by some codes, a notice or a block. `None` at the end of the trace.
    fn advance(&mut self, most: usize, steps: &mut Vec<Step>) -> Result<Option<Totals>, Error> {
        if self.position < self.stretch_end() {
            self.position = self.stretch_end().min(self.position.saturating_add(most));
            match steps.last_mut() {
                Some(Step::Codes(number, end)) if *number == self.number => *end = self.position,
                _ => steps.push(Step::Codes(self.number, self.position)),
            }
        } else if let Some(&(_, notice)) = self.block.notices.get(self.next_notice) {
            (self.next_notice, self.stretch_start) = (self.next_notice + 1, self.position);
            if let Notice::Progress(done) = notice {
                self.time = self.time.saturating_add(self.duration(done));
                return Ok(Some(done));
            }
            steps.push(Step::Notice(self.number, notice));
        } else if self.block.is_last && !std::mem::replace(&mut self.has_exited, true) {
            steps.push(Step::Exit(self.number));
        } else if let Some(block) = self.blocks.next() {
            self.enter(block?, steps);
        } else {
            return Ok(None);
        }
        Ok(Some(Totals::default()))
    }

    fn enter(&mut self, block: Block, steps: &mut Vec<Step>) {
        self.block = Arc::new(block);
        (self.position, self.next_notice, self.stretch_start, self.has_exited) = (0, 0, 0, false);
        steps.push(Step::Enter(self.number, Arc::clone(&self.block)));
        let regions = self.unannounced.remove(&self.block.address_space).unwrap_or_default();
        steps.extend(regions.iter().map(|region| Step::Notice(self.number, region.as_call())));
    }
}

impl Trace {
    pub fn from_file(path: PathBuf, regions: Vec<Region>, lacks_instructions: bool) -> Self {
        let open = move || {
            let blocks = Reader::open(&path);
            let path = path.clone();
            let unreadable = move |cause| Error::Unreadable { path: path.clone(), cause };
            let blocks = blocks.map_err(&unreadable)?;
            Ok(Box::new(blocks.map(move |block| block.map_err(&unreadable))) as Blocks)
        };
        Self { open: Box::new(open), regions, lacks_instructions }
    }
}

impl Region {
    fn as_call(&self) -> Notice {
        use crate::os::flags::*;
        let (prot, flags) = match self.is_code {
            true => (PROT_READ | PROT_EXEC, 0),
            false => (PROT_READ | PROT_WRITE, MAP_ANONYMOUS),
        };
        Notice::Map { address: self.start, len: self.end.saturating_sub(self.start), prot, flags }
    }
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
    pub stacks: BTreeSet<(u64, u64)>,
}

impl Schedule {
    pub fn new(main: Trace, sibling: Option<Trace>, window: Window) -> Result<Self, Error> {
        let phases = [
            (Phase::Skip, window.skip),
            (Phase::WarmUp, window.warmup),
            (Phase::Count, window.limit.unwrap_or(u64::MAX)),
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
            stacks: BTreeSet::new(),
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
                        // What came before the window must not pass for its counts.
                        if self.phase < Phase::Count {
                            steps.push(Step::Begin(Phase::Count));
                        }
                        self.phase = Phase::Done;
                    }
                }
            }
            match steps.get(before) {
                Some(Step::Enter(..)) => entered += 1,
                Some(&Step::Notice(MAIN, Notice::Thread { stack_start, stack_end, .. })) => {
                    self.stacks.insert((stack_start, stack_end));
                }
                _ => {}
            }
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
            sibling.blocks = (sibling.trace.open)()?;
            sibling.list_regions();
        }
        Ok(true)
    }
}
