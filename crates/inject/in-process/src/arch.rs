//! Everything that depends on the instruction set.

use core::arch::{asm, naked_asm};
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::TRACED_CALLS;

use crate::tracing::GATE;

/// Makes a system call; a result in -4095..0 is a negated errno.
///
/// # Safety
/// The call must not read, write or unmap memory in a way that breaks the caller's invariants.
pub unsafe fn syscall(number: i64, args: [u64; 6]) -> i64 {
    let gate = Some(GATE.load(Relaxed)).filter(|it| *it != 0 && TRACED_CALLS.contains(&number));
    let result;
    // SAFETY: this is the kernel's calling convention, which the gate keeps; the caller answers for
    // the call's effects.
    unsafe {
        asm!(
            "test r11, r11",
            "jz 2f",
            "lea rcx, [rip + 2f]",
            "jmp r11",
            "2: syscall",
            inlateout("rax") number => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            out("rcx") _, inout("r11") gate.unwrap_or(0) => _,
            options(nostack),
        );
    }
    result
}

// The precompiled `alloc` names the unwinder, though nothing here unwinds. These stand-ins are
// hidden, so the program still gets the real one.
#[cfg(panic = "abort")]
core::arch::global_asm!(
    ".globl rust_eh_personality, _Unwind_Resume",
    ".hidden rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality:",
    "_Unwind_Resume:",
    "ud2",
);

/// A number for this thread, whose low bits are zero. It needs the thread pointer that glibc sets.
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI has the first word of a thread's control block point at itself.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// The handler that the kernel calls. It jumps to whatever `signals::route` answers, so the
/// program's handler finds its arguments and its frame as the kernel made them.
#[unsafe(naked)]
pub unsafe extern "C" fn on_signal() {
    naked_asm!(
        ".cfi_startproc",
        "push rdi",
        "push rsi",
        "push rdx",
        ".cfi_adjust_cfa_offset 24",
        "call {route}",
        "pop rdx",
        "pop rsi",
        "pop rdi",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
        ".cfi_endproc",
        route = sym crate::signals::route,
    )
}

/// Asks with Valgrind's client request, whose instructions do nothing on a real processor.
pub fn is_under_valgrind() -> bool {
    let (request, mut depth) = ([0x1001u64, 0, 0, 0, 0, 0], 0u64);
    // SAFETY: the rotations add up to two whole turns, and Valgrind only reads the request.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") depth,
            options(nostack, readonly),
        );
    }
    depth != 0
}

/// The functions that compiled code takes for granted, for a module without libc.
#[macro_export]
macro_rules! freestanding_functions {
    () => {
        #[cfg(panic = "abort")]
        core::arch::global_asm!(
            ".globl memcpy, memmove, memset, memcmp, bcmp, strlen",
            ".hidden memcpy, memmove, memset, memcmp, bcmp, strlen",
            "memmove:",
            "    mov rax, rdi",
            "    sub rax, rsi",
            "    cmp rax, rdx",
            "    jae memcpy",
            "2:  mov al, [rsi + rdx - 1]",
            "    mov [rdi + rdx - 1], al",
            "    dec rdx",
            "    jnz 2b",
            "memcpy:",
            "    mov rax, rdi",
            "    mov rcx, rdx",
            "    rep movsb",
            "    ret",
            "memset:",
            "    mov r8, rdi",
            "    mov eax, esi",
            "    mov rcx, rdx",
            "    rep stosb",
            "    mov rax, r8",
            "    ret",
            "memcmp:",
            "bcmp:",
            "    xor eax, eax",
            "    mov rcx, rdx",
            "    repe cmpsb",
            "    je 2f",
            "    sbb eax, eax",
            "    or eax, 1",
            "    neg eax",
            "2:  ret",
            "strlen:",
            "    mov rax, -1",
            "2:  inc rax",
            "    cmp byte ptr [rdi + rax], 0",
            "    jne 2b",
            "    ret",
        );
    };
}
