//! What translated code costs on this processor.

use core::arch::asm;

use crate::timer::cpu_time;

/// Beyond the original's, for an indirect branch with its share of the counting. It was fitted to
/// the programs of `benchmarks/bursts.py`.
const BRANCH_CYCLES: u64 = 7;

/// In picoseconds. It times a chain of multiplications, of three cycles each.
pub fn cost_of_indirect_branch() -> u64 {
    const STEPS: u64 = 20_000;
    let chain = |_| {
        let started = cpu_time();
        // SAFETY: the loop touches only its own registers.
        unsafe {
            asm!(
                "2: imul {0}, {0}", "dec {1}", "jnz 2b",
                inout(reg) 3u64 => _, inout(reg) STEPS => _,
                options(nomem, nostack),
            );
        }
        cpu_time() - started
    };
    (0..3).map(chain).min().unwrap_or(0) * 1000 * BRANCH_CYCLES / (3 * STEPS)
}
