//! Everything that depends on the instruction set.

use core::arch::{asm, global_asm};

/// What seccomp calls this instruction set.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const THREAD_WORDS: usize = 8;

// Stable Rust has no thread-local variables without std.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl pagelab_thread_words",
    ".hidden pagelab_thread_words",
    "pagelab_thread_words:",
    ".zero {len}",
    ".popsection",
    len = const THREAD_WORDS * 8,
);

/// This thread's own words, which start as zeros.
pub fn thread_words() -> *const u64 {
    let address;
    // SAFETY: this is the ABI's initial-exec sequence, which holds for a preloaded library.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + pagelab_thread_words@GOTTPOFF]",
            "add {0}, qword ptr fs:0",
            out(reg) address,
            options(nostack, readonly),
        );
    }
    address
}

/// Or the program's next bare system call might pass on what is left there.
pub fn clear_fifth_argument() {
    // SAFETY: it changes only the register that it names.
    unsafe { asm!("xor r8d, r8d", out("r8") _, options(nomem, nostack)) };
}

/// Starts a thread that libc does not know of. Returns its ID, or a negated errno.
///
/// # Safety
/// `stack` must be the aligned end of memory that nothing else uses, and `task` must use nothing
/// thread-local.
pub unsafe fn start_thread(flags: i32, stack: u64, task: extern "C" fn() -> !) -> i64 {
    let result;
    // SAFETY: the new thread leaves by the call, on the caller's stack; this one sees a plain
    // system call.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "call r9",
            "2:",
            inlateout("rax") libc::SYS_clone => result,
            in("rdi") flags as u64, in("rsi") stack, in("r9") task,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
