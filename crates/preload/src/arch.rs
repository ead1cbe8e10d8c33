//! Everything that depends on the instruction set.

use alloc::vec::Vec;
use core::arch::asm;

pub const JUMP_LEN: usize = 13;
const CALL_OPCODE: u8 = 0xe8;
const CALL_LEN: usize = 5;

/// Makes a system call; a result in -4095..0 is a negated errno.
///
/// # Safety
/// The call must not read, write or unmap memory in a way that breaks the caller's invariants.
pub unsafe fn syscall(number: i64, args: [u64; 6]) -> i64 {
    let result;
    // SAFETY: this is the kernel's calling convention; the caller answers for the call's effects.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// `movabs r11, target; jmp r11`. No function receives an argument in r11.
pub fn jump_to(target: usize) -> [u8; JUMP_LEN] {
    let mut code = [0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3];
    code[2..10].copy_from_slice(&target.to_le_bytes());
    code
}

/// A direct call at `site` to `target`, which must lie within 2 GiB of it.
pub fn call(site: usize, target: usize) -> [u8; CALL_LEN] {
    let [a, b, c, d] = (target.wrapping_sub(site + CALL_LEN) as u32).to_le_bytes();
    [CALL_OPCODE, a, b, c, d]
}

/// The addresses of the direct calls to `target` in `code`.
pub fn find_calls(code: &[u8], target: usize) -> Vec<usize> {
    let sites = code.windows(CALL_LEN).map(|bytes| (bytes.as_ptr() as usize, bytes));
    sites.filter(|(site, bytes)| *bytes == call(*site, target)).map(|(site, _)| site).collect()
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
