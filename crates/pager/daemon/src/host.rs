//! What the kernel says of a process, and of the machine.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use pagelab_pool::Span;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::stop::{Context, Result, Stop, describe_size};

/// The run stops when the machine has less than this available.
const LAST_RESERVE: u64 = 128 << 20;

/// In bytes.
#[derive(Default)]
pub struct Footprint {
    /// Resident memory and page tables.
    pub now: u64,
    pub peak: u64,
    /// The resident memory that no file backs.
    pub anonymous: u64,
}

fn figure(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// `task` is a folder in /proc.
pub fn footprint(task: &Path) -> Footprint {
    let status = fs::read(task.join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let [resident, peak, tables, private, shared] =
        ["VmRSS:", "VmHWM:", "VmPTE:", "RssAnon:", "RssShmem:"]
            .map(|name| figure(&status, name).unwrap_or(0));
    Footprint { now: resident + tables, peak: peak + tables, anonymous: private + shared }
}

pub fn require_free_memory() -> Result {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    match figure(&meminfo, "MemAvailable:") {
        Some(left @ ..LAST_RESERVE) => Err(Stop::Failed(format!(
            "the machine has only {} of memory left; lower --cap or --store-limit, and note that \
             shared mappings, stacks and static arrays are not paged",
            describe_size(left)
        ))),
        _ => Ok(()),
    }
}

pub fn is_agent(task: &Path) -> bool {
    fs::read(task.join("comm")).is_ok_and(|name| name == b"pagelab-agent\n")
}

pub fn has_swap() -> bool {
    figure(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), "SwapTotal:") != Some(0)
}

pub fn process_ids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Whether this thread is in `process_vm_writev`.
pub fn writes_to_another(thread: u32) -> bool {
    let wanted = format!("{} ", libc::SYS_process_vm_writev);
    let look = || fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    // It announces its fault before it sleeps.
    let looks = (0..100).map(|_| look()).inspect(|_| std::thread::yield_now());
    looks.into_iter().find(|it| it != "running\n").is_some_and(|it| it.starts_with(&wanted))
}

pub struct Process {
    pub id: Pid,
    handle: OwnedFd,
    pagemap: OnceLock<Option<File>>,
    agent: Mutex<Option<PathBuf>>,
}

impl Process {
    pub fn open(id: Pid) -> Result<Self> {
        let handle = pidfd_open(id, PidfdFlags::empty()).context("follow a process")?;
        Ok(Self { id, handle, pagemap: OnceLock::new(), agent: Mutex::default() })
    }

    /// The agent's folder in /proc, once it has started: the main thread may end before the rest.
    pub fn task(&self) -> PathBuf {
        let main = PathBuf::from(format!("/proc/{}", self.id));
        let find = || {
            let mut tasks = fs::read_dir(main.join("task")).ok()?.flatten().map(|it| it.path());
            tasks.find(|task| is_agent(task))
        };
        let mut agent = self.agent.lock().unwrap();
        *agent = agent.take().filter(|task| task.exists()).or_else(find);
        agent.clone().unwrap_or(main)
    }

    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.handle, signal);
    }

    /// For a fork that is under way: the kernel reports it before the child has an ID.
    pub fn kill_new_child(&self) {
        std::thread::sleep(Duration::from_millis(200));
        let parent = format!("\nPPid:\t{}\n", self.id);
        for id in process_ids() {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
            if status.contains(&parent)
                && let Ok(child) = Self::open(id)
            {
                child.signal(Signal::KILL);
            }
        }
    }

    pub fn wait_for_end(&self) {
        let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
        let _ = poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&patience));
    }

    /// The kernel takes a limit of one byte to forbid a pipe to a crash handler too.
    pub fn forbid_core_dumps(&self) {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        let id = self.id.as_raw_pid();
        // SAFETY: the first call writes one limit, and the second reads it.
        unsafe {
            if libc::prlimit(id, libc::RLIMIT_CORE, std::ptr::null(), &mut limit) == 0 {
                limit.rlim_cur = limit.rlim_cur.min(1);
                libc::prlimit(id, libc::RLIMIT_CORE, &limit, std::ptr::null_mut());
            }
        }
    }

    /// The folder has a link for each, and two more.
    pub fn threads(&self) -> i64 {
        fs::metadata(format!("/proc/{}/task", self.id)).map_or(0, |it| it.nlink() as i64 - 2)
    }

    pub fn name(&self) -> String {
        fs::read_to_string(format!("/proc/{}/comm", self.id)).unwrap_or_default().trim().into()
    }

    /// By a signal or a debugger.
    pub fn is_stopped(&self) -> bool {
        let stat = fs::read(self.task().join("stat")).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        matches!(after_name, [_, b'T' | b't', ..])
    }

    /// Whether huge pages map all of `span`. Every kernel with `UFFDIO_MOVE` can tell.
    pub fn is_huge(&self, span: Span) -> bool {
        const PAGEMAP_SCAN: u64 = 0xc060_6610;
        const PRESENT_AND_HUGE: u64 = 1 << 3 | 1 << 6;
        let open = || File::open(self.task().join("pagemap")).ok();
        let Some(pagemap) = self.pagemap.get_or_init(open) else { return false };
        let mut region = [0u64; 3];
        let (found, wanted) = (&raw mut region as u64, PRESENT_AND_HUGE);
        let mut request = [96, 0, span.start, span.end, 0, found, 1, 0, 0, wanted, 0, wanted];
        // SAFETY: the request is a `pm_scan_arg`, which points at room for one region.
        let count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &mut request) };
        count == 1 && region[..2] == [span.start, span.end]
    }
}
