//! A slow, obvious model of what `docs/simulator.md` and `docs/designs.md` describe.
//!
//! It reads a script, not a trace, and takes each access to the page table and through every TLB.

mod caches;
mod calls;
mod core;
mod faults;
mod frames;
mod miss;
mod os;
mod process;
mod rules;
mod tlb;
mod units;
mod walk;
mod ways;

use std::collections::BTreeMap;
use std::ops::Range;

use pagelab_mmu::{Outcome, Perfect};
use pagelab_trace::{AccessKind, Detail, Notice, slot_of};

use self::caches::{Caches, Line};
use self::core::Core;
use self::miss::Miss;
pub use self::os::EVENTS;
use self::os::Os;
use crate::script::{K4, Script, Step};
use crate::setup::Setup;

type Pages = Range<u64>;
type Events = BTreeMap<&'static str, u64>;

/// Five levels resolve 57 bits.
const ALL: Pages = 0..1 << 45;

fn page_of(address: u64) -> u64 {
    address / K4 % ALL.end
}

fn block(page: u64, order: u32) -> Pages {
    let first = page - page % (1 << order);
    first..first + (1 << order)
}

fn len(pages: &Pages) -> u64 {
    pages.end.saturating_sub(pages.start)
}

fn common(a: &Pages, b: &Pages) -> Pages {
    a.start.max(b.start)..a.end.min(b.end)
}

fn covers(outer: &Pages, inner: &Pages) -> bool {
    common(outer, inner) == *inner
}

/// What one process runs on.
struct Hardware {
    cores: Vec<Core>,
    caches: Caches,
    /// The core of each live thread.
    seats: BTreeMap<u64, usize>,
    running: usize,
    last_fetch: Option<u64>,
    last_probe: Option<u64>,
    instruction: u64,
}

impl Hardware {
    fn new(setup: &Setup) -> Self {
        let (cores, caches) = (vec![Core::new(setup)], Caches::new(&setup.machine));
        let (seats, last_fetch, last_probe) = Default::default();
        Self { cores, caches, seats, running: 0, last_fetch, last_probe, instruction: 0 }
    }

    fn threads_on(&self, core: usize) -> usize {
        self.seats.values().filter(|seat| **seat == core).count()
    }

    fn run_thread(&mut self, thread: u64, setup: &Setup) {
        if !self.seats.contains_key(&thread) {
            let cores = setup.machine.cores.map_or(self.cores.len() + 1, |it| it as usize);
            let core = (0..cores).min_by_key(|core| self.threads_on(*core)).unwrap();
            self.cores.resize_with(self.cores.len().max(core + 1), || Core::new(setup));
            self.seats.insert(thread, core);
        }
        self.running = self.seats[&thread];
    }
}

struct Model<'a> {
    setup: &'a Setup,
    os: Os,
    /// For RMM on the pages of another design.
    eager: Option<Os>,
    hardware: Vec<Hardware>,
    outcome: Outcome,
}

/// `None` if memory runs out. Forks must make address spaces 1, 2 and so on.
pub fn run(setup: &Setup, script: &Script) -> Option<Outcome> {
    let walk_refs_by_level = vec![0; setup.machine.caches.len() + 1];
    let data_refs_by_level = walk_refs_by_level.clone();
    let outcome = Outcome { walk_refs_by_level, data_refs_by_level, ..Outcome::default() };
    let eager = (setup.design == "rmm" && setup.options["huge"] == true)
        .then(|| Os::new(&Setup { options: serde_json::json!({}), ..setup.clone() }));
    let mut model = Model { setup, os: Os::new(setup), eager, hardware: Vec::new(), outcome };
    for step in &script.0 {
        model.hardware.resize_with(model.os.processes.len(), || Hardware::new(setup));
        match *step {
            Step::Touch(kind, address) => model.touch(kind, address)?,
            Step::Call(notice) => model.call(notice),
            Step::Switch(space) => model.systems().for_each(|it| it.running = space as usize),
            Step::Exit => model.systems().for_each(Os::exit),
            Step::LoadIndependently(_) | Step::Run(_) => panic!("the model lacks {step:?}"),
        }
    }
    Some(Outcome { memory: model.os.finish(), ..model.outcome })
}

impl Model<'_> {
    fn systems(&mut self) -> impl Iterator<Item = &mut Os> {
        [&mut self.os].into_iter().chain(&mut self.eager)
    }

    fn call(&mut self, notice: Notice) {
        let hardware = &mut self.hardware[self.os.running];
        hardware.last_fetch = None;
        match notice {
            Notice::Thread { id, .. } => hardware.run_thread(id, self.setup),
            Notice::ThreadEnd { id } => _ = hardware.seats.remove(&id),
            _ => self.systems().for_each(|it| it.call(notice)),
        }
        self.shoot_down();
    }

    fn shoot_down(&mut self) {
        let hardware = &mut self.hardware[self.os.running];
        for pages in self.eager.iter_mut().flat_map(|it| it.revoked.drain(..)) {
            hardware.cores.iter_mut().for_each(|core| core.invalidate_ranges(&pages));
        }
        let revoked = std::mem::take(&mut self.os.revoked);
        for run in revoked.chunk_by(|a, b| a.end == b.start) {
            let pages = run[0].start..run[run.len() - 1].end;
            hardware.cores.iter_mut().for_each(|core| core.invalidate(&pages));
        }
        let others = (0..hardware.cores.len()).filter(|core| *core != hardware.running);
        let busy = others.filter(|core| hardware.threads_on(*core) > 0).count() as u64;
        self.outcome.shootdowns += if revoked.is_empty() { 0 } else { busy };
    }

    fn touch(&mut self, kind: AccessKind, address: u64) -> Option<()> {
        let page = page_of(address);
        let Hardware { last_fetch, instruction, .. } = &mut self.hardware[self.os.running];
        if kind == AccessKind::Fetch {
            *instruction = address;
        }
        if kind == AccessKind::Fetch && last_fetch.replace(page) == Some(page) {
            return Some(());
        }
        let is_first_touch = !self.os.own().touched.contains(&page);
        let faulted = self.os.access(page, kind == AccessKind::Store)?;
        self.shoot_down();
        self.translate(kind, page, faulted, is_first_touch);
        if kind != AccessKind::Fetch {
            self.read_data(address);
        }
        Some(())
    }

    /// A page-level trace shows one line of each page, and not twice in a row.
    fn read_data(&mut self, address: u64) {
        let (hardware, machine) = (&mut self.hardware[self.os.running], &self.setup.machine);
        let (page, place) = (page_of(address), address / 64 % 64);
        let has_lines = self.setup.detail == Detail::Lines;
        if has_lines
            || place == slot_of(address / K4) as u64 % 64
                && hardware.last_probe.replace(address / K4) != Some(address / K4)
        {
            let level = hardware.caches.read(Line::Data(page * 64 + place));
            self.outcome.data_refs_by_level[level] += u64::from(has_lines);
            let core = &mut hardware.cores[hardware.running];
            if core.walked == Some(page) {
                let latency =
                    machine.caches.get(level).map_or(machine.memory_latency, |it| it.latency);
                (core.walked, core.data_latency) = (None, latency);
            }
        }
    }

    fn translate(&mut self, kind: AccessKind, page: u64, faulted: bool, is_first_touch: bool) {
        let (setup, process, is_data) = (self.setup, self.os.own(), kind != AccessKind::Fetch);
        let Hardware { cores, caches, running, instruction, .. } =
            &mut self.hardware[self.os.running];
        let (core, machine, outcome) = (&mut cores[*running], &setup.machine, &mut self.outcome);
        let l1 = if is_data { &mut core.l1 } else { &mut core.l1_code };
        if process.segment.contains(&page)
            || machine.perfect == Some(Perfect::L1)
            || l1.0.is_empty()
        {
            return;
        }
        let mapped = process.page_at(page).expect("the OS has mapped it");
        let [first, second] = core::entries(setup, process, page, mapped);
        if l1.look_up(&first, page, kind) {
            return;
        }
        let is_cold = faulted || is_first_touch && process.touched.range(first.pages).count() == 1;
        let (eager, space) = (self.eager.as_ref().map_or(process, Os::own), self.os.running);
        let instruction = *instruction;
        Miss {
            setup,
            process,
            eager,
            space,
            core,
            caches,
            outcome,
            page,
            kind,
            instruction,
            faulted,
            is_cold,
        }
        .serve(&second, mapped);
    }
}
