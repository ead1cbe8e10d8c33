//! The timestamp counter. In a timed guest, a cycle is an instruction and lasts a nanosecond.

pub fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}
