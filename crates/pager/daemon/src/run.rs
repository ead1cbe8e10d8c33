//! What all the processes of a run have in common.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use pagelab_pager_protocol::{Access, Notice};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use serde::Deserialize;

use crate::budget::{Budget, Member};
use crate::clock::Clock;
use crate::events::Features;
use crate::host::Process;
use crate::sampling::Sampler;
use crate::session::Expected;
use crate::statistics::Statistics;
use crate::stop::{Context, Result, Stop};
use crate::store::{self, Store};
use crate::table::Usage;
use crate::{mounts, relatives};

/// `python/pagelab/big/settings.py` explains them.
#[derive(Deserialize)]
pub struct Settings {
    /// The run's scratch directory.
    #[serde(skip)]
    pub directory: PathBuf,
    /// The ticket of a process that has made an exec. Only the run's processes know it.
    #[serde(skip)]
    pub key: u64,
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

/// An exec leaves a moment in which a process cannot be recognised.
const BETWEEN_SEARCHES: Duration = Duration::from_millis(20);
/// Each process has two threads here.
const STACK: usize = 256 << 10;
const REFUSALS: [(Notice, &str); 11] = [
    (Notice::RefusedAio, "aio"),
    (Notice::RefusedBareRead, "bare_read"),
    (Notice::RefusedDevice, "device"),
    (Notice::RefusedDirectIo, "direct_io"),
    (Notice::RefusedFork, "fork"),
    (Notice::RefusedIoUring, "io_uring"),
    (Notice::RefusedListener, "listener"),
    (Notice::RefusedLock, "lock"),
    (Notice::RefusedQueue, "queue"),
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
    /// By ticket.
    pub expected: Mutex<HashMap<u64, Expected>>,
    /// Of the seccomp filters.
    pub listeners: Mutex<Vec<Arc<OwnedFd>>>,
    pub sampler: Sampler,
    pub has_filter: AtomicBool,
    pub has_referencing_mount: bool,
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
            expected: Mutex::default(),
            listeners: Mutex::default(),
            sampler: Sampler::default(),
            has_filter: false.into(),
            has_referencing_mount: mounts::has_referencing("/proc/self".as_ref()),
            statistics: Mutex::default(),
            failure: OnceLock::new(),
            is_ending: false.into(),
            started: Instant::now(),
            settings,
        })
    }

    /// Starts a thread whose failure is the run's.
    pub fn spawn(&'static self, task: impl FnOnce() -> Result + Send + 'static) {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn(move || self.note(task()));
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

    fn relatives(&self) -> Vec<Process> {
        let library = self.settings.directory.join(self.settings.key.to_string());
        relatives::of_run(self.settings.name(), &library)
    }

    /// The names of the run's live processes, where they can be found. None if there is none.
    pub fn leftovers(&self) -> Option<Vec<String>> {
        let listeners = self.listeners.lock().unwrap().clone();
        let mut files = Vec::from_iter(listeners.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        let _ = poll(&mut files, Some(&Timespec::default()));
        if !files.is_empty() && files.iter().all(|it| it.revents().contains(PollFlags::HUP)) {
            return None;
        }
        // Before Linux 6.11 a zombie still has the filter, and a container's init may never reap it.
        let search = || {
            let names = Vec::from_iter(self.relatives().iter().map(Process::name));
            let is_any = !names.is_empty() || !self.members().is_empty();
            (is_any || !files.is_empty() && relatives::is_any_filtered()).then_some(names)
        };
        search().or_else(|| {
            std::thread::sleep(BETWEEN_SEARCHES);
            search()
        })
    }

    /// Returns the members, and the run's other processes.
    pub fn signal_all(&self, signal: Signal) -> (Vec<Arc<Member>>, Vec<Process>) {
        let members = self.members();
        members.iter().for_each(|member| member.process.signal(signal));
        let mut others = self.relatives();
        others.retain(|other| members.iter().all(|member| member.process.id != other.id));
        others.iter().for_each(|other| other.signal(signal));
        (members, others)
    }

    fn kill_all(&self) -> (Vec<Arc<Member>>, Vec<Process>) {
        self.is_ending.store(true, SeqCst);
        self.signal_all(Signal::KILL)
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

    pub fn statistics(&self) -> Statistics {
        self.sampler.sample(self, None);
        let mut statistics = self.tally().clone();
        statistics.pager_time = self.clock.seconds_held();
        statistics.elapsed = self.started.elapsed().as_secs_f64();
        statistics.uses_move = self.features.has_move;
        let notices = self.clock.notices();
        let name = notices.unfollowed();
        let name = String::from_utf8_lossy(bytemuck::bytes_of(&name));
        let name = name.trim_end_matches('\0');
        statistics.unfollowed = (!name.is_empty()).then(|| name.into());
        statistics.has_sandbox = notices.has(Notice::Sandbox);
        statistics.refused =
            REFUSALS.into_iter().filter(|it| notices.has(it.0)).map(|it| it.1).collect();
        statistics
    }
}
