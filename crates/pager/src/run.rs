//! What all the processes of a run have in common.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use pagelab_pager_protocol::Access;
use serde::Deserialize;

use crate::budget::{Budget, Member};
use crate::clock::Clock;
use crate::events::Features;
use crate::host;
use crate::space::Inheritance;
use crate::statistics::Statistics;
use crate::stop::{Context, Result, Stop};
use crate::store::{self, Store};
use crate::table::Usage;

/// `python/pagelab/big/settings.py` explains them.
#[derive(Deserialize)]
pub struct Settings {
    /// The run's scratch directory.
    #[serde(skip)]
    pub directory: PathBuf,
    pub cap: u64,
    pub store_limit: u64,
    #[serde(skip)]
    pub spill_directory: Option<PathBuf>,
    pub spill_limit: u64,
    pub clocks: bool,
    pub drift: f64,
    #[serde(rename = "move")]
    pub may_move: bool,
    pub system_calls: bool,
    pub smallest_mapping: u64,
}

pub struct Run {
    pub settings: Settings,
    pub access: Access,
    pub features: Features,
    pub budget: Budget,
    pub clock: Clock,
    pub store: &'static Store,
    /// What children will find, by ticket.
    pub nursery: Mutex<HashMap<u64, Inheritance>>,
    statistics: Mutex<Statistics>,
    failure: OnceLock<String>,
    is_ending: AtomicBool,
    started: Instant,
}

impl Run {
    pub fn new(settings: Settings) -> Result<Self> {
        let access = if settings.system_calls { Access::Full } else { Access::UserModeAtLeast };
        let mut features = Features::probe(access)?;
        features.has_move &= settings.may_move;
        Ok(Self {
            access,
            features,
            budget: Budget::new(settings.cap),
            clock: Clock::new(settings.drift)?,
            store: store::open(&settings)?,
            nursery: Mutex::default(),
            statistics: Mutex::default(),
            failure: OnceLock::new(),
            is_ending: false.into(),
            started: Instant::now(),
            settings,
        })
    }

    /// Starts a thread whose failure is the run's.
    pub fn spawn(&'static self, task: impl FnOnce() -> Result + Send + 'static) {
        let thread = std::thread::Builder::new().spawn(move || self.note(task()));
        self.note(thread.map(drop).context("start a thread"));
    }

    pub fn note(&self, outcome: Result) {
        if let Err(Stop::Failed(message)) = outcome {
            let _ = self.failure.set(message);
            self.kill_all();
        }
    }

    pub fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.budget.books().members.clone()
    }

    fn kill_all(&self) -> Vec<Arc<Member>> {
        self.is_ending.store(true, SeqCst);
        let members = self.members();
        members.iter().for_each(|member| member.process.kill());
        members
    }

    pub fn end(&self) {
        self.kill_all().iter().for_each(|member| member.process.wait_for_end());
    }

    pub fn tally(&self) -> MutexGuard<'_, Statistics> {
        self.statistics.lock().unwrap()
    }

    /// See [`Budget::settle`].
    pub fn settle(&self, member: Option<&Member>, before: Usage, after: Usage) {
        let mut statistics = self.tally();
        statistics.record(self.budget.settle(member, before, after), self.store.holdings());
    }

    /// Samples the host memory in use.
    pub fn measure(&self) {
        let resident = || self.budget.books().usage.resident;
        let (own, resident_before) = (host::footprint("self"), resident());
        let each = self.members().into_iter().map(|member| host::footprint(member.process.id));
        let each: Vec<_> = each.collect();
        let now = own.now + each.iter().map(|it| it.now).sum::<u64>();
        // The kernel remembers each one's own peak, which may fall between two samples.
        let peak = each.iter().map(|it| it.peak).fold(own.peak.max(now), u64::max);
        let anonymous: u64 = each.iter().map(|it| it.anonymous).sum();
        let unpaged = anonymous.saturating_sub(resident().max(resident_before));
        let mut statistics = self.tally();
        statistics.host_memory = now;
        statistics.peak_host_memory = statistics.peak_host_memory.max(peak);
        statistics.peak_unpaged = statistics.peak_unpaged.max(unpaged);
        statistics.processes = each.iter().filter(|it| it.now > 0).count();
        statistics.peak_processes = statistics.peak_processes.max(statistics.processes);
    }

    pub fn statistics(&self) -> Statistics {
        self.measure();
        let mut statistics = self.tally().clone();
        statistics.pager_time = self.clock.seconds_held();
        statistics.elapsed = self.started.elapsed().as_secs_f64();
        statistics.uses_move = self.features.has_move;
        statistics
    }
}
