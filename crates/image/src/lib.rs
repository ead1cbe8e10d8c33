//! The code that the launcher, or the tracer, puts into a program that makes its own system calls.
//!
//! The program's `syscall` instructions lead to a door in `arch`, which serves the few calls that
//! matter and sends the rest back to the instruction that they came from.

// Only the `resident` profile makes a usable image; the others link std so that lints can run.
#![cfg_attr(panic = "abort", no_std)]

mod arch;

use core::ffi::c_char;

use pagelab_resident::exec::Attempt;
use pagelab_resident::{Call, Strings};

/// What the door keeps on the program's stack, which in Go has little room to spare.
#[repr(C)]
struct Frame {
    /// The result replaces the call's number.
    call: Call,
    /// The address of the `syscall` instruction.
    site: u64,
    signal_mask: u64,
    /// Nonzero while the door is to make the attempt's call and come back if that fails. An exec
    /// needs the program's signal mask, and in a vfork child it would never give our stack back.
    is_in_exec: u64,
    attempt: core::mem::MaybeUninit<Attempt>,
}

/// `stack` is the stack pointer that the kernel started the process with.
unsafe extern "C" fn start(stack: *const *const c_char) {
    // SAFETY: the stack holds the count of arguments, the arguments, a null and the environment.
    unsafe {
        let arguments = stack.add(1);
        let environment = arguments.add(*stack as usize + 1);
        pagelab_resident::start(Strings::new(arguments), Strings::new(environment));
    }
}

extern "C" fn handle(frame: &mut Frame) {
    if frame.is_in_exec != 0 {
        // SAFETY: the branch below has written the attempt.
        unsafe { frame.attempt.assume_init_mut() }.failed();
        frame.is_in_exec = 0;
    } else if frame.call.is_exec() {
        frame.attempt.write(Attempt::default()).prepare(&frame.call);
        frame.is_in_exec = 1;
    } else {
        frame.call.number = pagelab_resident::serve(&frame.call);
    }
}

extern "C" fn fork(libc_fork: extern "C" fn() -> i64) -> i64 {
    pagelab_resident::fork(&mut || libc_fork())
}
