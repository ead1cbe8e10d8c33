//! The OS and the L1 TLBs, which all the rows that have the same ones share. It places threads on
//! cores, and keeps their TLBs in step with the OS.

mod access;
mod clock;
mod dictionary;
mod level;
mod rows;
mod seats;

use std::sync::Arc;

use pagelab_trace::{Block, Detail, Notice};
use rustc_hash::FxHashMap;

use self::clock::Clock;
use self::dictionary::Dictionary;
use self::level::Level;
use self::rows::Wants;
use self::seats::{Core, Package};
use crate::os::{Change, Os};
use crate::pages::{Pages, len};
use crate::row::{Context, Process, Row, Work};
use crate::schedule::{MAIN, Phase, Step};
use crate::tlb::{Bindings, MOST_SIZES};
use crate::translator::Translator;
use crate::{Burst, Counts, CurvePoint, Error, Machine, Outcome, Variant};

/// Up to this many pages, forgetting their slots one by one beats forgetting all.
const MOST_PAGES_FORGOTTEN_SINGLY: u64 = 64;

const ALIVE: &str = "a process keeps its package, and its running thread a core";

/// One trace, with its own OS and memory.
struct Stream {
    os: Os,
    dictionary: Dictionary,
    block: Arc<Block>,
    position: usize,
    fresh_position: usize,
    clock: Clock,
    running: Process,
    /// The others, by the number of their address space.
    waiting: FxHashMap<u32, Process>,
    is_running: bool,
    shootdowns: u64,
    /// The weight of each burst, and its place there by its address space and its number.
    weights: Vec<u64>,
    bursts: FxHashMap<(u32, u64), usize>,
}

pub(crate) struct Engine {
    /// That of the first row.
    pub label: String,
    translator: Translator,
    machine: Machine,
    detail: Detail,
    premapped: bool,
    streams: Vec<Stream>,
    /// One for each process; siblings all share the first.
    packages: Vec<Option<Package>>,
    cores_made: u32,
    /// For the core that runs.
    bindings: Bindings,
    phase: Phase,
    rows: Vec<Row>,
    /// An engine for an L1 curve has these instead, and the main trace's misses in each.
    sizes: Vec<Machine>,
    curve: [u64; MOST_SIZES],
    wants: Wants,
    queued: Vec<Work>,
    announced: Option<Context>,
}

impl Engine {
    /// For a variant that has been adapted. It has no rows yet.
    pub fn new(variant: &Variant, detail: Detail) -> Result<Self, Error> {
        let translator = variant.translator()?;
        let stream = |number| Stream {
            os: Os::new(translator.design.paging(), &variant.memory, number),
            dictionary: Dictionary::new(number),
            block: Arc::default(),
            position: 0,
            fresh_position: 0,
            clock: Clock::default(),
            running: Process::default(),
            waiting: FxHashMap::default(),
            is_running: false,
            shootdowns: 0,
            weights: Vec::new(),
            bursts: FxHashMap::default(),
        };
        let streams: Vec<_> = (0..=usize::from(variant.has_sibling)).map(stream).collect();
        Ok(Self {
            label: variant.label.clone(),
            translator,
            machine: variant.machine.clone(),
            detail,
            premapped: variant.premapped,
            streams,
            packages: Vec::new(),
            cores_made: 0,
            bindings: Bindings::new(0, 0),
            phase: Phase::Skip,
            rows: Vec::new(),
            sizes: Vec::new(),
            curve: [0; MOST_SIZES],
            wants: Wants::of(&[]),
            queued: Vec::new(),
            announced: None,
        })
    }

    pub fn add(&mut self, variant: Variant) -> Result<(), Error> {
        match variant.curve {
            Some(CurvePoint::L1(_)) if self.sizes.len() == MOST_SIZES => {
                return Err(Error::BadOption(format!("a curve has at most {MOST_SIZES} sizes")));
            }
            Some(CurvePoint::L1(_)) => self.sizes.push(variant.machine),
            _ => self.rows.push(Row::new(variant, self.detail)?),
        }
        self.wants = Wants::of(&self.rows);
        // Also, a machine that cannot be built is refused before any program runs.
        let targets = Level::new(&self.machine, &self.sizes)?.targets();
        self.bindings = Bindings::new(self.streams.len(), targets);
        Ok(())
    }

    pub fn take(&mut self, step: &Step) -> Result<(), Error> {
        match *step {
            Step::Codes(stream, _)
            | Step::Enter(stream, _)
            | Step::Notice(stream, _)
            | Step::Exit(stream)
                if stream >= self.streams.len() =>
            {
                Ok(())
            }
            Step::Codes(stream, end) => {
                self.replay(stream, end)?;
                self.count_curve(stream);
                Ok(())
            }
            Step::Enter(stream, ref block) => self.enter(stream, block),
            Step::Notice(stream, Notice::Thread { id, stack_start, stack_end }) => {
                let own = &mut self.streams[stream];
                own.os.declare_stack(own.running.space, stack_start, stack_end);
                let package = self.packages[own.running.package].as_mut().expect(ALIVE);
                let core = package.seat(id, self.machine.cores);
                self.run_on(stream, core)
            }
            Step::Notice(stream, Notice::ThreadEnd { id }) => {
                let package = self.streams[stream].running.package;
                self.packages[package].as_mut().expect(ALIVE).unseat(id);
                Ok(())
            }
            Step::Notice(stream, Notice::Burst { number, weight }) => {
                let Stream { weights, bursts, block, running, os, .. } = &mut self.streams[stream];
                os.is_sampled |= weight != 1;
                running.weight = weight;
                running.burst = (number > 0).then(|| {
                    *bursts.entry((block.address_space, number)).or_insert_with(|| {
                        weights.push(weight);
                        weights.len() - 1
                    })
                });
                Ok(())
            }
            Step::Notice(stream, notice) => self.observe(stream, notice),
            Step::Exit(stream) => self.exit(stream),
            Step::Begin(phase) => self.begin(phase),
        }
    }

    /// In the order in which the rows were added.
    pub fn finish(mut self) -> Result<Vec<Outcome>, Error> {
        self.settle()?;
        let main = self.streams.swap_remove(MAIN);
        let (memory, shootdowns) = (main.os.finish(), main.shootdowns);
        let complete = |mut own: Outcome| {
            own.bursts.resize(main.weights.len(), Burst::default());
            own.bursts.iter_mut().zip(&main.weights).for_each(|(it, weight)| it.weight = *weight);
            Outcome { memory: memory.clone(), shootdowns, ..own }
        };
        let points = self.sizes.iter().zip(self.curve).map(|(machine, l2_hits)| Outcome {
            data: Counts { l2_hits, ..Counts::default() },
            base_entries: machine.base_entries(),
            ..Outcome::default()
        });
        Ok(self.rows.into_iter().map(Row::finish).map(complete).chain(points).collect())
    }

    fn count_curve(&mut self, stream: usize) {
        let process = self.streams[stream].running;
        let misses = core_of(&mut self.packages, process).l1.take_curve_misses();
        if let Some(misses) = misses.filter(|_| stream == MAIN) {
            self.curve.iter_mut().zip(misses).for_each(|(all, it)| *all += it * process.weight);
        }
    }

    fn observe(&mut self, number: usize, notice: Notice) -> Result<(), Error> {
        // Allocations are many, and only blame has to keep in step with them.
        if !matches!(notice, Notice::Owner { .. } | Notice::Cell { .. })
            || self.rows.iter().any(Row::has_blame)
        {
            self.settle()?;
        }
        let Stream { os, running, .. } = &mut self.streams[number];
        self.rows.iter_mut().for_each(|row| row.observe(number, running.space, notice));
        os.observe(running.space, notice)?;
        if let Notice::Map { address, len, .. } = notice
            && self.premapped
        {
            os.populate(running.space.pages(address, len))?;
        }
        self.apply_changes(number)
    }

    fn begin(&mut self, phase: Phase) -> Result<(), Error> {
        self.settle()?;
        self.phase = phase;
        (0..self.streams.len()).for_each(|number| self.forget_all(number));
        if phase == Phase::Count {
            self.rows.iter_mut().for_each(Row::start_counting);
            self.curve.fill(0);
            for stream in &mut self.streams {
                stream.shootdowns = 0;
                stream.os.books.start_counting();
            }
        }
        Ok(())
    }

    fn enter(&mut self, number: usize, block: &Arc<Block>) -> Result<(), Error> {
        let has_sibling = self.streams.len() > 1;
        let stream = &mut self.streams[number];
        stream.clock.enter_block(&stream.block);
        let previous = std::mem::replace(&mut stream.block, Arc::clone(block)).address_space;
        (stream.position, stream.fresh_position) = (0, 0);
        if std::mem::replace(&mut stream.is_running, true) {
            if previous == block.address_space {
                return Ok(());
            }
            stream.waiting.insert(previous, stream.running);
        }
        stream.running = match stream.waiting.remove(&block.address_space) {
            Some(process) => process,
            None => {
                let first_notice = block.notices.first().map(|(_, notice)| *notice);
                let space = stream.os.start(block.address_space, first_notice)?;
                let unused = self.packages.iter().position(Option::is_none);
                let package = if has_sibling { 0 } else { unused.unwrap_or(self.packages.len()) };
                self.packages.resize_with(self.packages.len().max(package + 1), || None);
                self.packages[package].get_or_insert_default();
                let program = stream.os.program_of(space);
                Process { space, program, package, core: 0, weight: 1, burst: None }
            }
        };
        let core = stream.running.core;
        self.run_on(number, core)
    }

    fn run_on(&mut self, stream: usize, core: usize) -> Result<(), Error> {
        let running = &mut self.streams[stream].running;
        running.core = core;
        let cores = &mut self.packages[running.package].as_mut().expect(ALIVE).cores;
        cores.resize_with(cores.len().max(core + 1), || None);
        if cores[core].is_none() {
            let l1 = Level::new(&self.machine, &self.sizes)?;
            cores[core] = Some(Core { id: self.cores_made, l1 });
            self.cores_made += 1;
        }
        self.forget_all(stream);
        Ok(())
    }

    fn exit(&mut self, number: usize) -> Result<(), Error> {
        let process @ Process { space, package, .. } = self.streams[number].running;
        self.invalidate(number, &space.all())?;
        let is_alone = self.streams.len() == 1;
        if is_alone {
            self.packages[package] = None;
        }
        self.rows.iter_mut().for_each(|row| row.exit(number, process, is_alone));
        self.streams[number].os.exit(space);
        self.streams[number].is_running = false;
        Ok(())
    }

    /// Acts on what the OS has just done to the running process.
    fn apply_changes(&mut self, number: usize) -> Result<(), Error> {
        let mut is_announced = false;
        while let Some(change) = self.streams[number].os.books.changes.pop() {
            let pages = match &change {
                Change::Extended(pages) | Change::Revoked(pages) => pages,
                Change::RangesRevoked(pages) => {
                    self.settle()?;
                    let package = self.streams[number].running.package;
                    self.rows.iter_mut().for_each(|row| row.invalidate_units(package, pages));
                    continue;
                }
            };
            if let Change::Revoked(_) = change {
                self.invalidate(number, pages)?;
                let stream = &mut self.streams[number];
                let package = self.packages[stream.running.package].as_ref().expect(ALIVE);
                if !std::mem::replace(&mut is_announced, true) {
                    stream.shootdowns += package.cores_besides(stream.running.core);
                }
            }
            let pages = self.translator.dependents(pages.clone());
            if self.detail == Detail::Pages && len(&pages) <= MOST_PAGES_FORGOTTEN_SINGLY {
                pages.for_each(|page| {
                    self.streams[number].dictionary.forget(page, &mut self.bindings)
                });
            } else {
                self.forget_all(number);
            }
        }
        Ok(())
    }

    fn invalidate(&mut self, stream: usize, pages: &Pages) -> Result<(), Error> {
        self.settle()?;
        let package = self.streams[stream].running.package;
        let cores = self.packages[package].as_mut().expect(ALIVE).cores.iter_mut().flatten();
        cores.for_each(|core| core.l1.invalidate(pages, &mut self.bindings));
        self.rows.iter_mut().try_for_each(|row| row.invalidate(package, pages))
    }

    /// Every code of the stream must be resolved anew.
    fn forget_all(&mut self, number: usize) {
        self.streams[number].dictionary.forget_all();
        self.bindings.release_all();
    }
}

#[inline(always)]
fn core_of(packages: &mut [Option<Package>], process: Process) -> &mut Core {
    packages[process.package].as_mut().expect(ALIVE).cores[process.core].as_mut().expect(ALIVE)
}
