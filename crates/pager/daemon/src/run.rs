//! What all the processes of a run have in common.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use pagelab_pager_protocol::{Access, Notice};
use serde::Deserialize;

use crate::budget::{Budget, Member};
use crate::clock::Clock;
use crate::events::Features;
use crate::host::{self, Process};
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

impl Settings {
    /// No other run has it.
    pub fn name(&self) -> &OsStr {
        self.directory.file_name().unwrap_or_default()
    }
}

const PINNED: &str = "the program pinned memory for a device, whose writes the pager \
    would lose without UFFDIO_MOVE; use Linux 6.8 or later, without --no-move";
const REFUSALS: [(Notice, &str); 7] = [
    (Notice::RefusedDevice, "device"),
    (Notice::RefusedDirectIo, "direct_io"),
    (Notice::RefusedFork, "fork"),
    (Notice::RefusedIoUring, "io_uring"),
    (Notice::RefusedListener, "listener"),
    (Notice::RefusedRemoteWrite, "remote_write"),
    (Notice::RefusedUserNamespace, "user_namespace"),
];

pub struct Run {
    pub settings: Settings,
    pub access: Access,
    pub features: Features,
    pub budget: Budget,
    pub clock: Clock,
    pub store: &'static Store,
    /// What children will find, by ticket.
    pub nursery: Mutex<HashMap<u64, Inheritance>>,
    pub has_filter: AtomicBool,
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
            clock: Clock::new(settings.name(), settings.drift)?,
            store: store::open(&settings)?,
            nursery: Mutex::default(),
            has_filter: false.into(),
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

    /// Whether huge frames are safe; see [`crate::loans`].
    pub fn allows_frames(&self) -> bool {
        let notices = self.clock.notices();
        self.features.has_move
            && !notices.has(Notice::Loan)
            && !notices.has(Notice::RefusedListener)
    }

    pub fn members(&self) -> Vec<Arc<Member>> {
        self.budget.books().members.clone()
    }

    /// Returns the members, and the others that share their memory.
    fn kill_all(&self) -> (Vec<Arc<Member>>, Vec<Process>) {
        self.is_ending.store(true, SeqCst);
        let members = self.members();
        members.iter().for_each(|member| member.process.kill());
        let others = host::processes_of_run(self.settings.name());
        others.iter().for_each(Process::kill);
        (members, others)
    }

    pub fn end(&self) {
        let (members, others) = self.kill_all();
        members.iter().map(|member| &member.process).chain(&others).for_each(Process::wait_for_end);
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
        let (own, resident_before) = (host::footprint("/proc/self".as_ref()), resident());
        let each = self.members().into_iter().map(|member| host::footprint(&member.process.task()));
        let each: Vec<_> = each.collect();
        let is_pinning_unsafe = self.settings.system_calls && !self.features.has_move;
        // The filter cannot stop a driver that is given its buffers by `write`.
        if is_pinning_unsafe && each.iter().any(|it| it.pinned > 0) {
            self.note(Err(Stop::Failed(PINNED.into())));
        }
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
        let notices = self.clock.notices();
        let name = notices.unfollowed();
        let name = String::from_utf8_lossy(bytemuck::bytes_of(&name));
        let name = name.trim_end_matches('\0');
        statistics.unfollowed = (!name.is_empty()).then(|| name.into());
        statistics.refused =
            REFUSALS.into_iter().filter(|it| notices.has(it.0)).map(|it| it.1).collect();
        statistics
    }
}
