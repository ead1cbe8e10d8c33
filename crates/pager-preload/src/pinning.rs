//! Turns direct I/O into ordinary I/O, and refuses io_uring, where the kernel lacks `UFFDIO_MOVE`.
//!
//! Only that call can tell that a device is writing to a page. Were such a page evicted, the data
//! would be lost.

use core::mem::MaybeUninit;

use pagelab_pager_protocol::Notice;
use pagelab_resident::Call;
use rustix::fd::BorrowedFd;
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};

use crate::link;
use crate::originals::original;

fn is_unsafe() -> bool {
    link::is_attached() && !link::uses_move()
}

fn buffered(flags: u64) -> u64 {
    if is_unsafe() { flags & !(libc::O_DIRECT as u64) } else { flags }
}

fn buffer_file(number: i32) {
    // SAFETY: the callers have just seen that the descriptor is open.
    let file = unsafe { BorrowedFd::borrow_raw(number) };
    // On a pipe the flag means something else.
    if let Ok(flags) = fs::fcntl_getfl(file)
        && flags.contains(OFlags::DIRECT)
        && fs::fstat(file).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) != FileType::Fifo)
    {
        let _ = fs::fcntl_setfl(file, flags - OFlags::DIRECT);
    }
}

pub fn buffer_inherited_files() {
    let open = || fs::open(c"/proc/self/fd", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let Some(Ok(folder)) = is_unsafe().then(open) else { return };
    let mut room = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(folder, &mut room);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|it| it.parse().ok()) {
            buffer_file(number);
        }
    }
}

/// Serves a call made through libc's `syscall`.
pub fn serve(call: &Call) -> i64 {
    if !is_unsafe() {
        return call.pass_on();
    }
    if call.number == libc::SYS_io_uring_setup {
        link::give_notice(Notice::RefusedIoUring);
        return (-libc::ENOSYS).into();
    }
    let (result, [file, command, ..]) = (call.pass_on(), call.args.map(|it| it as i32));
    match call.number {
        _ if result < 0 => {}
        libc::SYS_open | libc::SYS_openat | libc::SYS_openat2 | libc::SYS_open_by_handle_at => {
            buffer_file(result as i32);
        }
        libc::SYS_fcntl if command == libc::F_SETFL => buffer_file(file),
        _ => {}
    }
    result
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
