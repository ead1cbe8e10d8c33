//! The thread that carries out the pager's steps.
//!
//! It has descriptors of its own, so the program cannot close them. It holds the userfaultfd until
//! the process ends: were that closed, evicted pages would read as zeros.

use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_in_process::Call;
use pagelab_in_process::kernel::{call, limit, process_id};
use pagelab_pager_protocol::channel::Channel;
use pagelab_pager_protocol::{Access, Faults, MOST_STEPS, Outcome, Step};
use pagelab_pool::{PAGE, Span};
use rustix::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::frames::Frames;
use crate::take::{Buffer, Taker};
use crate::{arch, link};

#[repr(align(16))]
struct Stack([u8; 16 * PAGE as usize]);

static mut STACK: Stack = Stack([0; _]);
/// The channel and the process's userfaultfd, for the new thread.
static FILES: [AtomicI32; 2] = [const { AtomicI32::new(0) }; 2];
static THREAD: AtomicI32 = AtomicI32::new(0);

pub fn is_running() -> bool {
    Call::new(libc::SYS_tgkill, [process_id(), THREAD.load(Relaxed) as u64, 0]).pass_on() == 0
}

/// Returns the thread's ID. It inherits the caller's signal mask, which must block them all.
pub fn start(channel: Channel, faults: Faults) -> link::Outcome<u64> {
    FILES[0].store(channel.0.as_raw_fd(), Relaxed);
    FILES[1].store(faults.0.as_raw_fd(), Relaxed);
    let flags = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
    // SAFETY: a process has one agent, which alone uses this stack and never uses errno.
    let thread = unsafe {
        let stack = (&raw mut STACK.0).add(1) as u64;
        arch::start_thread(flags, stack, run)
    };
    THREAD.store(thread as i32, Relaxed);
    u64::try_from(thread).map_err(|_| match -thread as i32 {
        libc::EINVAL => "it cannot start a thread between `unshare --pid` and a fork; add --fork",
        _ => "it cannot start one more thread; raise `ulimit -u`",
    })
}

extern "C" fn run() -> ! {
    let numbers = FILES.each_ref().map(|number| number.load(Relaxed));
    close_all_but(numbers);
    // SAFETY: this thread has its own copies of the descriptors, and the name is a C string.
    let [channel, faults] = unsafe {
        let _ = call(libc::SYS_prctl, [libc::PR_SET_NAME as u64, c"pagelab-agent".as_ptr() as u64]);
        numbers.map(|number| OwnedFd::from_raw_fd(number))
    };
    let (channel, faults) = (Channel(channel), Faults(faults));
    let is_relieved = serve(&channel, &faults).is_ok();
    loop {
        // SAFETY: the thread ends here, and with it the process if its memory is lost.
        unsafe {
            if is_relieved {
                let _ = call(libc::SYS_exit, [0]);
            }
            let _ = call(libc::SYS_kill, [process_id(), libc::SIGKILL as u64]);
            // The first process of a PID namespace ignores its own signal.
            let _ = call(libc::SYS_exit_group, [128 + libc::SIGKILL as u64]);
        }
    }
}

/// A copy of the program's descriptors would keep its pipes open.
fn close_all_but(mut kept: [i32; 2]) {
    kept.sort_unstable();
    let [low, high] = kept.map(|number| number as u64);
    for range in [0..low, low + 1..high, high + 1..u32::MAX.into()] {
        // SAFETY: this thread's table is its own, and nothing here uses these descriptors.
        unsafe {
            if !range.is_empty()
                && call(libc::SYS_close_range, [range.start, range.end - 1]).is_err()
            {
                for number in range.start..range.end.min(limit(libc::RLIMIT_NOFILE)) {
                    let _ = call(libc::SYS_close, [number]);
                }
            }
        }
    }
}

/// Returns without an error if it is told to leave.
fn serve(channel: &Channel, faults: &Faults) -> rustix::io::Result<()> {
    // A second userfaultfd, since the pager need not hear of changes to the agent's own memory.
    let own = link::uses_move().then(|| Faults::open(Access::UserModeAtLeast)).transpose()?;
    let own = own.map(|own| own.enable(0).map(|_| own)).transpose()?;
    let taker = Taker::new(faults, own.as_ref())?;
    let mut frames = own.as_ref().map(|own| Frames::new(faults, own)).transpose()?;
    let (mut steps, mut outcomes) =
        ([Step::ResetFrames; MOST_STEPS], [Outcome::default(); MOST_STEPS]);
    loop {
        // SAFETY: the pager sends nothing but steps from now on.
        let (count, _) = unsafe { channel.receive(&mut steps) }?;
        let mut buffer = Buffer::default();
        for (step, outcome) in steps[..count].iter().zip(&mut outcomes) {
            *outcome = Outcome::default();
            let done = match (*step, &mut frames) {
                (Step::Call { number, args }, _) => {
                    outcome.result = Call { number, args }.pass_on();
                    continue;
                }
                (Step::Leave, _) => return channel.send(&[Outcome::default()], &[]),
                (Step::Take { start, end }, _) => {
                    taker.take(Span::new(start, end), &mut buffer, outcome)
                }
                (Step::FreeTable { chunk }, _) => taker.free_table(chunk),
                (Step::TakeFrame { chunk }, Some(frames)) => {
                    frames.take(chunk, &taker, &mut buffer, outcome)
                }
                (Step::PutFrame { chunk, nonzero }, Some(frames)) => {
                    frames.put(chunk, &nonzero, &mut buffer)
                }
                (Step::ResetFrames, Some(frames)) => frames.reset(),
                (_, None) => Err(rustix::io::Errno::NOSYS),
            };
            outcome.result = done.err().map_or(0, |error| (-error.raw_os_error()).into());
        }
        channel.send(&outcomes[..count], &[])?;
    }
}
