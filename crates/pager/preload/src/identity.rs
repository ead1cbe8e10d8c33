//! The agent gives up privileges with the program: libc changes only the threads that it knows.

use crate::link::{self, with_turn};
use crate::originals::original;

const UNCHANGED: u64 = u32::MAX as u64;

/// Overrides functions that take up to three IDs, and has the agent make the same change.
macro_rules! with_agent {
    ($($name:ident($($id:ident),*) => $number:ident $args:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($id: u64),*) -> i32 {
            // SAFETY: the function takes these integers.
            let result = unsafe { original!($name($($id => u64),*)) };
            if result == 0 && link::is_owner() {
                with_turn(|turn| turn.ask(libc::$number, $args));
            }
            result
        }
    )*};
}

with_agent! {
    setuid(id) => SYS_setuid [id];
    setgid(id) => SYS_setgid [id];
    seteuid(id) => SYS_setresuid [UNCHANGED, id, UNCHANGED];
    setegid(id) => SYS_setresgid [UNCHANGED, id, UNCHANGED];
    setreuid(real, effective) => SYS_setreuid [real, effective];
    setregid(real, effective) => SYS_setregid [real, effective];
    setresuid(real, effective, saved) => SYS_setresuid [real, effective, saved];
    setresgid(real, effective, saved) => SYS_setresgid [real, effective, saved];
}
