//! Leads to the gate the calls that glibc makes past the front end's hooks: those that start
//! threads and processes or close many descriptors, the dynamic linker's own mapping calls, and in
//! Go its `rt_sigaction`.

use alloc::vec::Vec;

use pagelab_in_process::kernel::Kernel;
use pagelab_pool::{MapCall, Span, System};

use super::assembler::{Assembler, JUMP_LEN, Operand, R11, RAX, RCX};
use super::entries::gate;

const CALLS: [i64; 7] = [
    libc::SYS_close_range,
    libc::SYS_rt_sigaction,
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mprotect,
];
const ANY_ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
const TRAMPOLINE_LEN: u64 = 19;
const LONGEST_INSTRUCTION: u64 = 15;

/// Returns the numbers of the calls that it has found.
///
/// # Safety
/// `code` must be glibc's, and the process have one thread.
pub unsafe fn divert_calls(code: Span) -> Option<Vec<i64>> {
    // SAFETY: the caller vouches for the code.
    let bytes =
        unsafe { core::slice::from_raw_parts(code.start as *const u8, code.len() as usize) };
    // `mov eax, NUMBER` and `syscall`.
    let ends = memchr::memmem::find_iter(bytes, &[0, 0, 0x0f, 0x05]).filter(|at| *at >= 3);
    let sites = Vec::from_iter(ends.filter_map(|at| {
        let number = i64::from(u16::from_le_bytes([bytes[at - 2], bytes[at - 1]]));
        (bytes[at - 3] == 0xb8 && CALLS.contains(&number))
            .then_some((code.start + at as u64 - 3, number))
    }));
    let len = (sites.len() as u64 + 1) * TRAMPOLINE_LEN;
    // The zeros that fill the code's last page, or else a page that happens to lie near.
    let padding = bytes.iter().rev().take_while(|byte| **byte == 0).count() as u64;
    let room = match padding > len + LONGEST_INSTRUCTION {
        true => code.end - len,
        false => Kernel.mmap(MapCall::anonymous(len, ANY_ACCESS)).ok()?,
    };
    (room.abs_diff(code.start) < 1 << 30).then_some(())?;
    Kernel.mprotect(code, ANY_ACCESS).ok()?;
    // SAFETY: nothing else uses the room, which is writable now and long enough for them all.
    let mut trampolines = unsafe { Assembler::new(room) };
    trampolines.set(R11, gate());
    trampolines.jump_by(Operand::Register(R11));
    for (site, number) in &sites {
        // SAFETY: the jump is as long as the instruction that it replaces, which is writable too.
        unsafe { Assembler::new(*site) }.jump(trampolines.at);
        trampolines.set(RAX, *number as u64);
        trampolines.address(RCX, Operand::At(site + JUMP_LEN));
        trampolines.jump(room);
    }
    Kernel.mprotect(code, libc::PROT_READ | libc::PROT_EXEC).ok()?;
    Some(sites.iter().map(|it| it.1).collect())
}
