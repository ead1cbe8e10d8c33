//! What a userfaultfd reports.
//!
//! The pager makes or knows of every change to paged memory. It listens for changes all the same,
//! since one that it missed would make it return wrong data.

use std::os::fd::{FromRawFd, OwnedFd};

use pagelab_pager_protocol::{Access, Faults};
use pagelab_pool::{PAGE, Span};
use rustix::io::Errno;

use crate::stop::{Context, Result, Stop};

const FORKS: u64 = 1 << 1;
const REMAPS_REMOVALS_AND_UNMAPS: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const THREAD_IDS: u64 = 1 << 8;
const MOVE: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fault {
    pub page: u64,
    /// Its ID in its own namespace.
    pub thread: u32,
    pub is_write: bool,
}

pub enum Event {
    Fault(Fault),
    /// With the child's userfaultfd.
    Fork(OwnedFd),
    Remap {
        from: Span,
        to: u64,
    },
    /// An unmap, or advice that drops pages.
    Removal(Span),
}

/// What this kernel offers this user.
#[derive(Clone, Copy)]
pub struct Features {
    pub has_move: bool,
    /// It needs `CAP_SYS_PTRACE`.
    pub reports_forks: bool,
}

impl Features {
    pub fn probe(access: Access) -> Result<Self> {
        let open = || Faults::open(access).map_err(|error| refusal(error, access));
        require_remap_without_unmap()?;
        let all = open()?.enable(REMAPS_REMOVALS_AND_UNMAPS).context("use userfaultfd")?;
        Ok(Self { has_move: all & MOVE != 0, reports_forks: open()?.enable(FORKS).is_ok() })
    }

    pub fn enable(self, faults: &Faults) -> Result {
        let forks = if self.reports_forks { FORKS } else { 0 };
        faults
            .enable(REMAPS_REMOVALS_AND_UNMAPS | THREAD_IDS | forks)
            .map(drop)
            .context("use userfaultfd")
    }
}

/// Eviction needs it, on every path.
fn require_remap_without_unmap() -> Result {
    let (len, flags) = (PAGE as usize, libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP);
    let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel chooses both addresses, and nothing uses the pages.
    let moved = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ, private, -1, 0);
        libc::mremap(page, len, len, flags, 0usize)
    };
    if moved == libc::MAP_FAILED {
        return Err(Stop::Failed(
            "the pager needs MREMAP_DONTUNMAP; use Linux 5.7 or later".into(),
        ));
    }
    Ok(())
}

pub fn refusal(error: Errno, access: Access) -> Stop {
    let is_only_privilege = access == Access::Full && Faults::open(Access::UserModeAtLeast).is_ok();
    Stop::Failed(match error {
        Errno::PERM if is_only_privilege => {
            "paging needs privilege, or a system call on an evicted page would fail; run as root, \
             or have root run `sysctl vm.unprivileged_userfaultfd=1` or give you access to \
             /dev/userfaultfd"
                .into()
        }
        Errno::PERM | Errno::INVAL => {
            "userfaultfd is forbidden here; in a container, allow it in the seccomp profile and \
             add CAP_SYS_PTRACE, and otherwise run `sysctl vm.unprivileged_userfaultfd=1`"
                .into()
        }
        Errno::NOSYS => "this kernel has no userfaultfd; use one with CONFIG_USERFAULTFD".into(),
        other => format!("a process could not open a userfaultfd: {other}"),
    })
}

/// Some of those that wait, or none.
pub fn read(faults: &Faults) -> Result<Vec<Event>> {
    let mut messages = [[0u64; 4]; 32];
    let len = match rustix::io::read(&faults.0, bytemuck::bytes_of_mut(&mut messages)) {
        Err(Errno::AGAIN | Errno::INTR) => 0,
        other => other.context("read page faults")?,
    };
    let event = |&[kind, first, second, third]: &[u64; 4]| match kind as u8 {
        0x12 => Event::Fault(Fault {
            page: second - second % PAGE,
            thread: third as u32,
            is_write: first & 1 != 0,
        }),
        // SAFETY: the read has just opened this descriptor.
        0x13 => Event::Fork(unsafe { OwnedFd::from_raw_fd(first as i32) }),
        0x14 => Event::Remap { from: Span::at(first, third), to: second },
        _ => Event::Removal(Span::new(first, second)),
    };
    Ok(messages[..len / size_of::<[u64; 4]>()].iter().map(event).collect())
}
