//! What the kernel says of a process, and of the machine.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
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

/// `process` is a name in /proc.
pub fn footprint(process: impl std::fmt::Display) -> Footprint {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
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

pub struct Process {
    pub id: Pid,
    handle: OwnedFd,
    pagemap: Option<File>,
}

impl Process {
    pub fn open(id: Pid) -> Result<Self> {
        let handle = pidfd_open(id, PidfdFlags::empty()).context("follow a process")?;
        Ok(Self { id, handle, pagemap: File::open(format!("/proc/{id}/pagemap")).ok() })
    }

    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
    }

    /// For a fork that is under way: the kernel reports it before the child has an ID.
    pub fn kill_new_child(&self) {
        std::thread::sleep(Duration::from_millis(200));
        let parent = format!("\nPPid:\t{}\n", self.id);
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
            let id = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            if let Some(Ok(child)) = id.filter(|_| status.contains(&parent)).map(Self::open) {
                child.kill();
            }
        }
    }

    pub fn wait_for_end(&self) {
        let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
        let _ = poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&patience));
    }

    pub fn name(&self) -> String {
        fs::read_to_string(format!("/proc/{}/comm", self.id)).unwrap_or_default().trim().into()
    }

    /// By a signal or a debugger.
    pub fn is_stopped(&self) -> bool {
        let stat = fs::read(format!("/proc/{}/stat", self.id)).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        matches!(after_name, [_, b'T' | b't', ..])
    }

    /// Whether huge pages map all of `span`. Every kernel with `UFFDIO_MOVE` can tell.
    pub fn is_huge(&self, span: Span) -> bool {
        const PAGEMAP_SCAN: u64 = 0xc060_6610;
        const PRESENT_AND_HUGE: u64 = 1 << 3 | 1 << 6;
        let Some(pagemap) = &self.pagemap else { return false };
        let mut region = [0u64; 3];
        let (found, wanted) = (&raw mut region as u64, PRESENT_AND_HUGE);
        let mut request = [96, 0, span.start, span.end, 0, found, 1, 0, 0, wanted, 0, wanted];
        // SAFETY: the request is a `pm_scan_arg`, which points at room for one region.
        let count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &mut request) };
        count == 1 && region[..2] == [span.start, span.end]
    }
}
