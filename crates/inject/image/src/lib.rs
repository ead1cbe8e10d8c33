//! The code that the launcher, or the tracer, puts into a program that makes its own system calls.
//!
//! The program's `syscall` instructions lead to a handler in `arch`, which serves the few calls
//! that matter and sends the rest back to the instruction that they came from.

// Only the `freestanding` profile makes a usable image; the others link std for the lints.
#![cfg_attr(panic = "abort", no_std)]

mod arch;

use core::ffi::c_char;

use pagelab_in_process::exec::Attempt;
use pagelab_in_process::{Call, Strings};
use pagelab_pool::Span;

#[cfg(panic = "abort")]
#[global_allocator]
static ALLOCATOR: pagelab_in_process::PageAllocator = pagelab_in_process::PageAllocator;

/// What the handler keeps on the program's stack, which in Go has little room to spare.
#[repr(C)]
struct Frame {
    /// The result replaces the call's number.
    call: Call,
    /// Where the handler returns to, with `mark` in r11. At first it is the `syscall` instruction.
    site: u64,
    mark: u64,
    stack_pointer: u64,
    signal_mask: u64,
    /// Nonzero while the handler is to make the attempt's call and come back if that fails. An
    /// exec needs the program's signal mask, and in a vfork child would never give our stack back.
    is_in_exec: u64,
    attempt: core::mem::MaybeUninit<Attempt>,
}

/// `stack` is the stack pointer that the kernel started the process with.
unsafe extern "C" fn start(stack: *const *const c_char) {
    // SAFETY: the stack holds the count of arguments, the arguments, a null and the environment.
    unsafe {
        let arguments = stack.add(1);
        let environment = arguments.add(*stack as usize + 1);
        pagelab_in_process::start(Strings::new(arguments), Strings::new(environment), None);
    }
    pagelab_in_process::tracing::begin();
}

extern "C" fn handle(frame: &mut Frame) {
    let [address, len, ..] = frame.call.args;
    let own_stack = Span::of_call(address, len).filter(|span| {
        frame.call.number == libc::SYS_munmap
            && span.overlaps(Span::at(&raw const *frame as u64, 1))
    });
    if frame.is_in_exec != 0 {
        // SAFETY: the branch below has written the attempt.
        let attempt = unsafe { frame.attempt.assume_init_mut() };
        let failure = attempt.call.number;
        if attempt.retry(&frame.call) {
            return;
        }
        (frame.call.number, frame.is_in_exec) = (failure, 0);
    } else if frame.call.is_exec() {
        frame.attempt.write(Attempt::default()).prepare(&frame.call);
        frame.is_in_exec = 1;
        return;
    } else if !pagelab_in_process::has_pools() {
        frame.mark = arch::PASSED_ON.into();
        return;
    } else if let Some(stack) = own_stack {
        pagelab_in_process::unmap_after_exit(stack);
        frame.call.number = 0;
    } else if frame.call.number == libc::SYS_clone && len != 0 {
        // The child takes its new stack only as it leaves the handler.
        let mut as_fork = frame.call;
        as_fork.args[1] = 0;
        frame.call.number = pagelab_in_process::serve(&as_fork);
        if frame.call.number == 0 {
            frame.stack_pointer = len;
        }
    } else {
        frame.call.number = pagelab_in_process::serve(&frame.call);
    }
    (frame.site, frame.mark) = (frame.site + arch::SYSCALL_LEN, 0);
}

extern "C" fn fork(libc_fork: extern "C" fn() -> i64) -> i64 {
    pagelab_in_process::fork(&mut || libc_fork())
}
