//! Everything that depends on the instruction set.

use alloc::vec::Vec;

pub const JUMP_LEN: usize = 13;
const CALL_OPCODE: u8 = 0xe8;
const CALL_LEN: usize = 5;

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

/// Calls `task(argument)` on `stack`, and then `exit` with its result.
///
/// # Safety
/// `task` must be such a C function, and `stack` the end of writable memory that nothing else uses.
pub unsafe fn run_and_exit(
    task: usize,
    argument: *mut core::ffi::c_void,
    stack: u64,
    exit: extern "C" fn(i32) -> !,
) -> ! {
    // SAFETY: the caller answers for both, and nothing returns here.
    unsafe {
        core::arch::asm!(
            "mov rsp, rsi",
            "xor ebp, ebp",
            "call rax",
            "mov edi, eax",
            "call r12",
            in("rax") task, in("rdi") argument, in("rsi") stack & !15, in("r12") exit,
            options(noreturn),
        )
    }
}
