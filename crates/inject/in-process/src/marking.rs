//! The calls that lock memory, bind it to nodes, or hand its faults to the program.

use pagelab_pool::{Errno, Locking, MapCall, Mark, NodePolicy, PAGE, READ_WRITE, Span, System};

use crate::kernel::{Kernel, call, outcome};
use crate::{Call, process};

type Answer = Option<Result<u64, Errno>>;

/// `mlock`, `mlock2` or `munlock`. Like the others here, it leaves bad arguments to the kernel.
pub fn lock(request: &Call) -> Answer {
    let [address, len, flags, ..] = request.args;
    let locking = match (request.number, flags as u32) {
        (libc::SYS_munlock, _) => Locking::Unlocked,
        (libc::SYS_mlock, _) | (_, 0) => Locking::Locked,
        (_, libc::MLOCK_ONFAULT) => Locking::OnFault,
        _ => return None,
    };
    let span = in_a_pool(address & !(PAGE - 1), len.checked_add(address % PAGE)?)?;
    Some(mark(span, Mark::Lock(locking)))
}

/// `mlockall` or `munlockall`.
pub fn lock_all(request: &Call) -> Result<u64, Errno> {
    let flags = if request.number == libc::SYS_mlockall { request.args[0] as i32 } else { 0 };
    process::serve(0, |engine| {
        outcome(request.pass_on()).inspect(|_| engine.note_all_locked(flags))
    })
}

/// `mbind`. The kernel first tries it on a page of ours, and so checks and simplifies the policy.
pub fn bind(request: &Call) -> Answer {
    const MPOL_F_ADDR: u64 = 2;
    let [address, len, mode, nodes, most_nodes, flags] = request.args;
    let span = in_a_pool(address, len)?;
    let page = Span::at(Kernel.mmap(MapCall::anonymous(PAGE, READ_WRITE)).ok()?, PAGE);
    let (mut found, mut mask) = (0i32, [0u64; 16]);
    let answers = [&raw mut found as u64, &raw mut mask as u64, 1024, page.start, MPOL_F_ADDR];
    // SAFETY: the first call only reads the program's mask; the second writes an int and 1024 bits.
    let tried = unsafe {
        call(libc::SYS_mbind, [page.start, PAGE, mode, nodes, most_nodes, flags])
            .and_then(|_| call(libc::SYS_get_mempolicy, answers))
    };
    let _ = Kernel.munmap(page);
    tried.ok()?;
    Some(match mask {
        [nodes, higher @ ..] if higher == [0; 15] => {
            mark(span, Mark::Policy(NodePolicy { mode: found, nodes }, flags as u32))
        }
        _ => process::surrender(address, len, request),
    })
}

/// `UFFDIO_REGISTER`. A huge page brings in pages that the program has yet to touch.
pub fn register_faults(request: &Call) -> Answer {
    const ON_ABSENT_PAGES: u64 = 1;
    let argument = request.args[2];
    // The kernel reads a set of signals there, or answers EFAULT, before it rejects the operation.
    // SAFETY: so this call changes nothing.
    let readable = |at| unsafe { call(libc::SYS_rt_sigprocmask, [u64::MAX, at, 0, 8]) };
    if [argument, argument.wrapping_add(16)].map(readable) != [Err(Errno(libc::EINVAL)); 2] {
        return None;
    }
    // SAFETY: both ends of the structure have just been read.
    let [address, len, mode] = unsafe { (argument as *const [u64; 3]).read_unaligned() };
    in_a_pool(address, len)?;
    Some(process::serve(0, |engine| {
        if mode & ON_ABSENT_PAGES != 0 {
            engine.drop_untouched(address, len)?;
        }
        engine.surrender(address, len)?;
        outcome(request.pass_on())
    }))
}

fn in_a_pool(address: u64, len: u64) -> Option<Span> {
    let span = Span::of_call(address, len)?;
    process::serve(0, |engine| engine.ranges().any(|pool| pool.overlaps(span))).then_some(span)
}

fn mark(span: Span, mark: Mark) -> Result<u64, Errno> {
    process::serve(0, |engine| engine.mark(span.start, span.len(), mark)).map(|()| 0)
}
