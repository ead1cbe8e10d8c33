//! Turns direct I/O into ordinary I/O where the kernel lacks `UFFDIO_MOVE`.
//!
//! Only that call can tell that a device is writing to a page. Were such a page evicted, the data
//! would be lost.

use crate::link;
use crate::originals::original;

fn buffered(flags: u64) -> u64 {
    let is_unsafe = link::is_attached() && !link::uses_move();
    if is_unsafe { flags & !(libc::O_DIRECT as u64) } else { flags }
}

/// Overrides functions that take up to four integers, with the flags at `$position`.
macro_rules! without_direct_io {
    ($position:literal if $applies:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: u64, b: u64, c: u64, d: u64) -> i32 {
            let mut args = [a, b, c, d];
            if $applies(b as i32) {
                args[$position] = buffered(args[$position]);
            }
            // SAFETY: the program vouches for its arguments, and spare registers do no harm.
            unsafe { original!($name(args[0] => u64, args[1] => u64, args[2] => u64, d => u64)) }
        }
    )*};
}

without_direct_io!(1 if |_| true; open open64 __open_2 __open64_2);
without_direct_io!(2 if |_| true; openat openat64 __openat_2 __openat64_2);
without_direct_io!(2 if |command| command == libc::F_SETFL; fcntl fcntl64);
