//! Stands in for the kernel, and brings to the pager the calls that may change paged memory.

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE};
use pagelab_glibc::{LibcFork, Server};
use pagelab_in_process::Call;
use pagelab_in_process::kernel::{Kernel, outcome};
use pagelab_pager_protocol::{Answer, Request};
use pagelab_pool::{PAGE, Span, System};

use crate::link::{self, Turn, with_turn};
use crate::{clocks, exec, fork, heap, keep, own_faults, protection, threads, transfers};

pub struct Pager;

impl Server for Pager {
    fn serve(call: &Call) -> i64 {
        if !link::is_attached() {
            return call.pass_on();
        }
        let [first, _, third, ..] = call.args;
        match call.number {
            libc::SYS_mmap => map(call),
            libc::SYS_munmap | libc::SYS_mremap => with_turn(|turn| delegate(call, turn)),
            libc::SYS_madvise if !is_mere_hint(third as i32) => with_turn(|it| delegate(call, it)),
            libc::SYS_brk if link::smallest_mapping() == 0 => heap::move_break(first) as i64,
            libc::SYS_mprotect | libc::SYS_pkey_mprotect => protection::change(call),
            libc::SYS_mlock
            | libc::SYS_mlock2
            | libc::SYS_mlockall
            | libc::SYS_munlock
            | libc::SYS_munlockall => with_turn(|turn| delegate(call, turn)),
            libc::SYS_fork | libc::SYS_clone | libc::SYS_clone3 => fork::by_system_call(call),
            libc::SYS_execve | libc::SYS_execveat => {
                measure();
                exec::report_if_unfollowed(call);
                exec::with_library(call)
            }
            // The agent must not keep the process alive.
            libc::SYS_exit if !threads::is_last() => call.pass_on(),
            libc::SYS_exit | libc::SYS_exit_group => {
                measure();
                Call::new(libc::SYS_exit_group, [first]).pass_on()
            }
            libc::SYS_unshare | libc::SYS_setns => threads::change_namespace(call),
            libc::SYS_ioctl => own_faults::serve(call),
            libc::SYS_futex => {
                keep::futex(call);
                clocks::serve(call)
            }
            libc::SYS_clock_gettime => clocks::serve(call),
            _ => transfers::serve(call),
        }
    }

    fn fork(libc_fork: LibcFork) -> i64 {
        if !link::is_attached() {
            return libc_fork();
        }
        fork::fork([0; 2], &|| libc_fork()).unwrap_or_else(|errno| {
            // SAFETY: libc returns this thread's own errno.
            unsafe { *libc::__errno_location() = errno };
            -1
        })
    }
}

fn measure() {
    if link::is_owner() {
        with_turn(|turn| turn.ask(Request::MEASURE, []));
    }
}

/// The caller must make these itself, since they may fault.
fn is_mere_hint(advice: i32) -> bool {
    matches!(
        advice,
        libc::MADV_NORMAL
            ..=libc::MADV_WILLNEED
                | libc::MADV_DONTDUMP
                | libc::MADV_DODUMP
                | libc::MADV_POPULATE_READ
                | libc::MADV_POPULATE_WRITE
    )
}

fn delegate(call: &Call, turn: &Turn) -> i64 {
    match turn.ask(call.number, call.args) {
        Answer::Done(result) => result,
        Answer::Unconcerned => call.pass_on(),
        Answer::MapElsewhere => map_and_move(call, turn),
    }
}

fn map_and_move(map: &Call, turn: &Turn) -> i64 {
    let [target, len, prot, flags, fd, offset] = map.args;
    let anywhere = [0, len, prot, flags & !(MAP_FIXED as u64), fd, offset];
    let mapped = Call::new(libc::SYS_mmap, anywhere).pass_on();
    let Ok(address) = outcome(mapped) else { return mapped };
    let fixed = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
    let moved = delegate(&Call::new(libc::SYS_mremap, [address, len, len, fixed, target]), turn);
    if outcome(moved).is_err() {
        let _ = Kernel.munmap(Span::at(address, len));
    }
    moved
}

fn map(call: &Call) -> i64 {
    let (mut call, [_, len, prot, flags, ..]) = (*call, call.args);
    let flags = flags as i32;
    // The kernel cannot wait for the pager when it tells others that a thread has ended, which it
    // does by writing beside that thread's stack.
    let special = libc::MAP_STACK | libc::MAP_GROWSDOWN | libc::MAP_HUGETLB;
    let is_paged = flags & (libc::MAP_TYPE | MAP_ANONYMOUS | special)
        == libc::MAP_PRIVATE | MAP_ANONYMOUS
        && prot as i32 & libc::PROT_EXEC == 0
        && len >= link::smallest_mapping();
    let is_locked = flags & libc::MAP_LOCKED != 0;
    let replaces = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED;
    if is_paged {
        call.args[3] =
            (flags & !(libc::MAP_POPULATE | libc::MAP_LOCKED) | libc::MAP_NORESERVE) as _;
    } else if !replaces {
        return call.pass_on();
    }
    with_turn(|turn| {
        let result = if replaces { delegate(&call, turn) } else { call.pass_on() };
        let Some(address) = outcome(result).ok().filter(|_| is_paged) else { return result };
        let span = Span::at(address, len.next_multiple_of(PAGE));
        // Or each fault would clear a huge page, only to drop it and ask the pager.
        let _ = Kernel.madvise(span, libc::MADV_NOHUGEPAGE);
        match turn.ask(Request::ADOPT, [span.start, span.len(), is_locked.into()]) {
            Answer::Done(refusal) if refusal < 0 => {
                delegate(&Call::new(libc::SYS_munmap, [span.start, span.len()]), turn);
                refusal
            }
            _ => result,
        }
    })
}
