//! Everything that depends on the instruction set.

/// Runs a chain of dependent one-cycle additions and returns the cycles that it took.
pub fn spin(rounds: u64) -> u64 {
    // SAFETY: the loop changes only the registers that it declares.
    unsafe {
        std::arch::asm!(
            "2:",
            // A register added to itself: recent cores fold additions of constants away.
            ".rept 32",
            "add {sum}, {sum}",
            ".endr",
            "dec {rounds}",
            "jnz 2b",
            sum = inout(reg) 1u64 => _,
            rounds = inout(reg) rounds => _,
            options(nomem, nostack),
        );
    }
    32 * rounds
}

/// Runs instructions that wait for nothing and returns how many they were.
pub fn idle(rounds: u64) -> u64 {
    // SAFETY: the loop changes only the register that it declares.
    unsafe {
        std::arch::asm!(
            ".p2align 6",
            "2:",
            ".rept 190",
            "nop",
            ".endr",
            "dec {rounds}",
            "jnz 2b",
            rounds = inout(reg) rounds => _,
            options(nomem, nostack),
        );
    }
    192 * rounds
}

/// The instructions from one load of `load_spaced` to the next.
pub const SPACING: usize = 65;

/// Loads the word at each offset, none of which waits for another. Of the instructions between
/// them, two in three need a register renamed, as in compiled code.
///
/// # Safety
/// There must be offsets, and the words must be readable.
pub unsafe fn load_spaced(base: *const usize, offsets: &[u32]) {
    let std::ops::Range { start, end } = offsets.as_ptr_range();
    // SAFETY: the caller vouches for the loads, and only the declared registers change.
    unsafe {
        std::arch::asm!(
            "2:",
            "mov {word:e}, [{next}]",
            "mov {word}, [{base} + {word}]",
            ".rept {triples}",
            "add {sum}, {end}",
            "lea {word}, [{base} + {end}]",
            "nop",
            ".endr",
            "add {next}, 4",
            "cmp {next}, {end}",
            "jne 2b",
            triples = const (SPACING - 5) / 3,
            base = in(reg) base,
            end = in(reg) end,
            next = inout(reg) start => _,
            word = out(reg) _,
            sum = inout(reg) 0u64 => _,
            options(readonly, nostack),
        );
    }
}

/// Takes these lines out of all caches.
///
/// # Safety
/// Each must be mapped.
pub unsafe fn flush(lines: impl Iterator<Item = *mut usize>) {
    use std::arch::x86_64::{_mm_clflush, _mm_mfence};
    // SAFETY: the caller vouches for the lines, whose contents stay as they are.
    unsafe {
        lines.for_each(|line| _mm_clflush(line.cast()));
        _mm_mfence();
    }
}
