//! The sanitizers that leave a program only a few ranges of addresses, none of them the pools'.

use pagelab_frontend::IMAGE_BASE;
use pagelab_pool::PAGE;

use crate::server::is_mapped;

/// Whether the dynamic linker has found this symbol. Stable Rust has no weak ones.
macro_rules! is_linked {
    ($symbol:literal) => {{
        let address: usize;
        // SAFETY: this reads one entry of our own offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $symbol),
                concat!("mov {}, [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, readonly, preserves_flags),
            );
        }
        address != 0
    }};
}

pub fn obstacle() -> Option<&'static str> {
    // One that is part of the executable may export nothing, but it has already fenced off all else.
    let is_fenced = is_mapped(IMAGE_BASE - PAGE);
    let is_confined = is_fenced || is_linked!("__tsan_init") || is_linked!("__msan_init");
    is_confined.then_some("its ThreadSanitizer or MemorySanitizer takes the pools' addresses")
}
