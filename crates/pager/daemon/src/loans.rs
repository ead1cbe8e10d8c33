//! Answers the calls that the library's seccomp filter holds back: those after which the kernel
//! may have pages of the program.
//!
//! With `UFFDIO_MOVE`, such a call goes ahead once no process has a huge frame. A frame that the
//! kernel still reads must not be used again, and some kernels, asked to move part of one, try to
//! split it for ever. Without `UFFDIO_MOVE`, a page cannot be known to be in use, so the call is
//! refused.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pagelab_pager_protocol::Notice;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::run::Run;
use crate::stop::{Context, Result};

const GO_AHEAD: u32 = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

/// Returns when the filter has no process left.
pub fn serve(run: &Run, listener: &OwnedFd) -> Result {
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
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        if is_about_a_pipe(&call) {
            answer.flags = GO_AHEAD;
        } else if run.features.has_move {
            end_frames(run);
            answer.flags = GO_AHEAD;
        } else {
            let (notice, errno) = refusal(call.data.nr.into());
            run.clock.notices().give(notice);
            answer.error = -errno;
        }
        // SAFETY: the request reads one such structure, and may fail for the same reason.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}

/// There `O_DIRECT` lends nothing.
fn is_about_a_pipe(call: &libc::seccomp_notif) -> bool {
    let file = || std::fs::metadata(format!("/proc/{}/fd/{}", call.pid, call.data.args[0] as i32));
    i64::from(call.data.nr) == libc::SYS_fcntl && file().is_ok_and(|it| it.file_type().is_fifo())
}

/// The errors are those of a kernel or a file that lacks the feature.
fn refusal(number: i64) -> (Notice, i32) {
    match number {
        libc::SYS_io_uring_setup | libc::SYS_io_uring_register => {
            (Notice::RefusedIoUring, libc::ENOSYS)
        }
        libc::SYS_process_vm_writev => (Notice::RefusedRemoteWrite, libc::ENOSYS),
        libc::SYS_ioctl => (Notice::RefusedDevice, libc::ENOTTY),
        libc::SYS_socket => (Notice::RefusedDevice, libc::EAFNOSUPPORT),
        _ => (Notice::RefusedDirectIo, libc::EINVAL),
    }
}

/// A process that joins later, or is stopped now, gives up its frames before its next answer.
fn end_frames(run: &Run) {
    run.clock.notices().give(Notice::Loan);
    loop {
        let mut holders = run.members();
        holders.retain(|it| it.may_have_frames.load(SeqCst));
        holders.iter().for_each(|it| it.ring());
        if holders.iter().all(|it| it.process.is_stopped()) {
            return;
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
}
