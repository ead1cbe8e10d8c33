//! The sanitizers that leave a program only a few ranges of addresses, none of them the pools'.

use pagelab_glibc::Libc;

/// Where the dynamic linker has found a symbol, or 0. Stable Rust has no weak ones.
macro_rules! address_of {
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
        address
    }};
}

pub fn obstacle(libc: &Libc) -> Option<&'static str> {
    let is_replaced = |name, found| libc.function(name).is_some_and(|it| it.address != found);
    // Within an executable, GCC's exports only its stand-ins, and no other tool has both of these.
    let has_stand_ins = is_replaced(c"pthread_once", address_of!("pthread_once"))
        && is_replaced(c"epoll_ctl", address_of!("epoll_ctl"));
    let exports =
        [address_of!("__tsan_init"), address_of!("__msan_init"), address_of!("dfsan_get_label")];
    (has_stand_ins || exports != [0; 3])
        .then_some("its ThreadSanitizer, or a sanitizer like it, takes the pools' addresses")
}
