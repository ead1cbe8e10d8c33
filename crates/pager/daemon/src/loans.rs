//! Answers the calls that the library's seccomp filter holds back: those after which the kernel
//! may have pages of the program.
//!
//! With `UFFDIO_MOVE`, such a call goes ahead once no process has a huge frame. A frame that the
//! kernel still reads must not be used again, and some kernels, asked to move part of one, try to
//! split it for ever. A call is refused where the kernel could write to a page that the pager
//! cannot know to be in use: one that is only referenced, or any without `UFFDIO_MOVE`.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pagelab_pager_protocol::{Handling, Notice, Transfer};
use pagelab_pool::Span;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, CWD, StatxFlags, statfs, statx};
use rustix::io::retry_on_intr;

use crate::run::Run;
use crate::stop::{Context, Result};
use crate::{host, mounts, relatives};

const GO_AHEAD: u32 = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

enum Verdict {
    Harmless,
    /// It is safe without huge frames.
    Loan,
    /// The errors are those of a kernel or a file that lacks the feature.
    Refused(Notice, i32),
}

/// Returns when the filter has no process left.
pub fn serve(run: &'static Run, listener: &Arc<OwnedFd>) -> Result {
    loop {
        let mut ready = [PollFd::new(listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut ready, None)).context("wait")?;
        if !ready[0].revents().contains(PollFlags::IN) {
            return Ok(());
        }
        // SAFETY: the structure is plain integers, and the kernel wants zeros.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one such structure. It fails if a signal has ended the call.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }
            < 0
        {
            continue;
        }
        let task = PathBuf::from(format!("/proc/{}", call.pid));
        if Transfer::of(call.data.nr.into()).is_some() && relatives::is_unpaged(&task) {
            answer(listener, call.id, 0);
            continue;
        }
        // Judging may wait for an agent or a FUSE server, whose own calls come here.
        let listener = listener.clone();
        run.spawn(move || {
            let errno = match judge(run, &task, &call.data) {
                Verdict::Harmless => 0,
                Verdict::Loan => end_frames(run),
                Verdict::Refused(notice, errno) => {
                    run.clock.notices().give(notice);
                    errno
                }
            };
            answer(&listener, call.id, errno);
            Ok(())
        });
    }
}

fn answer(listener: &OwnedFd, id: u64, errno: i32) {
    let flags = if errno == 0 { GO_AHEAD } else { 0 };
    let answer = libc::seccomp_notif_resp { id, val: 0, error: -errno, flags };
    // SAFETY: the request reads one such structure. It fails if a signal has ended the call.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
}

fn judge(run: &Run, task: &Path, call: &libc::seccomp_data) -> Verdict {
    let pinning = |notice, errno| {
        if run.features.has_move { Verdict::Loan } else { Verdict::Refused(notice, errno) }
    };
    // Which files it will read cannot be seen.
    let queue = |notice| {
        if mounts::has_referencing(task) {
            return Verdict::Refused(Notice::RefusedQueue, libc::ENOSYS);
        }
        if run.features.has_move {
            run.clock.notices().give(Notice::Queue);
        }
        pinning(notice, libc::ENOSYS)
    };
    let is_ring = |file: u64| {
        let link = fs::read_link(task.join(format!("fd/{}", file as i32)));
        link.is_ok_and(|it| it.as_os_str() == "anon_inode:[io_uring]")
    };
    match call.nr.into() {
        libc::SYS_seccomp | libc::SYS_prctl => {
            if !relatives::is_unpaged(task) {
                run.clock.notices().give(Notice::Sandbox);
            }
            Verdict::Harmless
        }
        libc::SYS_mlock | libc::SYS_mlock2 | libc::SYS_mlockall => judge_lock(run, task, call),
        libc::SYS_mmap if !is_ring(call.args[4]) => Verdict::Harmless,
        libc::SYS_mmap | libc::SYS_io_uring_setup | libc::SYS_io_uring_register => {
            queue(Notice::RefusedIoUring)
        }
        libc::SYS_io_setup => queue(Notice::RefusedAio),
        libc::SYS_process_vm_writev => pinning(Notice::RefusedRemoteWrite, libc::ENOSYS),
        libc::SYS_ioctl => pinning(Notice::RefusedDevice, libc::ENOTTY),
        libc::SYS_socket => pinning(Notice::RefusedDevice, libc::EAFNOSUPPORT),
        number => match Transfer::of(number) {
            Some(transfer) => judge_transfer(run, task, transfer, call.args),
            None => Verdict::Loan,
        },
    }
}

/// The library has the agent lock paged memory, and passes no `mlockall` on.
fn judge_lock(run: &Run, task: &Path, call: &libc::seccomp_data) -> Verdict {
    let span = Span::new(call.args[0], call.args[0].saturating_add(call.args[1]));
    let is_paged = || i64::from(call.nr) == libc::SYS_mlockall || may_be_paged(task, span);
    if host::is_agent(task) || relatives::is_unpaged(task) || !is_paged() {
        return Verdict::Harmless;
    }
    if host::has_swap() {
        return Verdict::Refused(Notice::RefusedLock, libc::ENOMEM);
    }
    run.clock.notices().give(Notice::BareLock);
    Verdict::Harmless
}

/// One that was made behind libc's back.
fn judge_transfer(run: &Run, task: &Path, transfer: Transfer, args: [u64; 6]) -> Verdict {
    let handling = match handling(task, args[0] as i32) {
        Handling::Unknown { is_direct } if !mounts::has_referencing(task) => {
            if is_direct {
                Handling::Pins
            } else {
                Handling::Copies
            }
        }
        other => other,
    };
    let buffer = Span::new(args[1], args[1].saturating_add(args[2]));
    let may_be_paged = || transfer.is_vectored || may_be_paged(task, buffer);
    match (handling, transfer.is_read) {
        (Handling::Copies, _) => Verdict::Harmless,
        (Handling::Drives, false) if !run.features.has_move => {
            Verdict::Refused(Notice::RefusedDevice, libc::EINVAL)
        }
        (_, false) => Verdict::Loan,
        (Handling::Pins | Handling::Drives, true) if run.features.has_move => Verdict::Loan,
        _ if !may_be_paged() => Verdict::Harmless,
        (Handling::Pins, _) => Verdict::Refused(Notice::RefusedDirectIo, libc::EINVAL),
        (Handling::Drives, _) => Verdict::Refused(Notice::RefusedDevice, libc::EINVAL),
        (Handling::Unknown { .. }, _) => Verdict::Refused(Notice::RefusedBareRead, libc::EINVAL),
    }
}

fn handling(task: &Path, number: i32) -> Handling {
    let file = task.join(format!("fd/{number}"));
    let is_direct = || {
        let text = fs::read_to_string(task.join(format!("fdinfo/{number}"))).unwrap_or_default();
        let flags = text.lines().find_map(|line| line.strip_prefix("flags:\t"));
        flags.and_then(|it| i32::from_str_radix(it, 8).ok()).unwrap_or(0) & libc::O_DIRECT != 0
    };
    match statx(CWD, &file, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE) {
        Ok(status) => Handling::of(&status, is_direct, || Some(statfs(&file).ok()?.f_type)),
        Err(rustix::io::Errno::NOENT) => Handling::Copies,
        Err(_) => Handling::Unknown { is_direct: false },
    }
}

/// The kernel flags a mapping whose missing pages go to a userfaultfd with `um`.
fn may_be_paged(task: &Path, buffer: Span) -> bool {
    let Ok(mappings) = fs::read(task.join("smaps")) else { return true };
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let mut overlaps = false;
    String::from_utf8_lossy(&mappings).lines().any(|line| {
        let range = line.split(' ').next().and_then(|it| it.split_once('-'));
        if let Some((start, end)) = range.and_then(|it| hexadecimal(it.0).zip(hexadecimal(it.1))) {
            overlaps = Span::new(start, end).overlaps(buffer);
        }
        overlaps && line.starts_with("VmFlags:") && line.contains(" um")
    })
}

/// A process that joins later, or is stopped now, gives up its frames before its next answer.
fn end_frames(run: &Run) -> i32 {
    run.clock.notices().give(Notice::Loan);
    loop {
        let mut holders = run.members();
        holders.retain(|it| it.may_have_frames.load(SeqCst));
        holders.iter().for_each(|it| it.ring());
        if holders.iter().all(|it| it.process.is_stopped()) {
            run.clock.notices().give(Notice::NoFrames);
            return 0;
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
}
