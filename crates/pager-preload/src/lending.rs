//! Notices the calls after which a pipe or a socket may still read the program's frames.
//!
//! `UFFDIO_MOVE` takes such a frame like any other. It may be freed, but never used again.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use pagelab_pager_protocol::Notice;
use pagelab_resident::Call;

use crate::link;
use crate::originals::original;

const SO_ZEROCOPY: i32 = 60;

static HAS_LENT: AtomicBool = AtomicBool::new(false);

pub fn is_possible() -> bool {
    HAS_LENT.load(SeqCst) || link::notices().has(Notice::ZeroCopySocket)
}

/// Must come before the call.
pub fn note(call: &Call) {
    let [_, level, option, ..] = call.args.map(|it| it as i32);
    match call.number {
        libc::SYS_vmsplice => HAS_LENT.store(true, SeqCst),
        // An emulator's ring never sees the guest's memory, which alone is paged.
        libc::SYS_io_uring_setup if link::smallest_mapping() == 0 => HAS_LENT.store(true, SeqCst),
        libc::SYS_setsockopt if (level, option) == (libc::SOL_SOCKET, SO_ZEROCOPY) => {
            link::give_notice(Notice::ZeroCopySocket);
        }
        _ => {}
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vmsplice(pipe: u64, parts: u64, count: u64, flags: u64) -> isize {
    note(&Call::new(libc::SYS_vmsplice, []));
    // SAFETY: the program vouches for its arguments. One call moves less than 2 GiB.
    unsafe { original!(vmsplice(pipe => u64, parts => u64, count => u64, flags => u64)) as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(socket: u64, level: u64, option: u64, value: u64, len: u64) -> i32 {
    note(&Call::new(libc::SYS_setsockopt, [socket, level, option]));
    // SAFETY: the program vouches for its arguments.
    unsafe {
        original!(setsockopt(socket => u64, level => u64, option => u64, value => u64, len => u64))
    }
}
