//! Serves `read`, `write` and their kin. Where the kernel might take hold of the program's pages,
//! it is given an unpaged buffer in their place.

use core::ffi::{CStr, c_long};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use libc::iovec;
use pagelab_glibc::with_errno;
use pagelab_in_process::Call;
use pagelab_in_process::kernel::Kernel;
use pagelab_pager_protocol::{CHUNK, Handling, Notice, Transfer, VETTED};
use pagelab_pool::{MapCall, PAGE, READ_WRITE, Span, System};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, AtFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use crate::link;
use crate::originals::original;

/// The most that the kernel moves in one call.
const LONGEST_TRANSFER: u64 = 0x7fff_f000;
const PTHREAD_CANCEL_ASYNCHRONOUS: i32 = 1;

/// The address of a buffer of a chunk and a page that nobody is using, or zero.
static SPARE: AtomicU64 = AtomicU64::new(0);
/// The latest device number whose file system is not a local one, where asking is a round trip.
static REMOTE: AtomicU64 = AtomicU64::new(0);

/// libc's functions, which stdio calls where interposition does not reach.
pub fn hooks() -> [(&'static CStr, *const ()); 13] {
    [
        (c"read", hook::<{ libc::SYS_read }, true> as _),
        (c"write", hook::<{ libc::SYS_write }, true> as _),
        (c"pread64", hook::<{ libc::SYS_pread64 }, true> as _),
        (c"pwrite64", hook::<{ libc::SYS_pwrite64 }, true> as _),
        (c"readv", hook::<{ libc::SYS_readv }, true> as _),
        (c"writev", hook::<{ libc::SYS_writev }, true> as _),
        (c"preadv64", hook::<{ libc::SYS_preadv }, true> as _),
        (c"pwritev64", hook::<{ libc::SYS_pwritev }, true> as _),
        (c"preadv64v2", hook::<{ libc::SYS_preadv2 }, true> as _),
        (c"pwritev64v2", hook::<{ libc::SYS_pwritev2 }, true> as _),
        (c"__read_nocancel", hook::<{ libc::SYS_read }, false> as _),
        (c"__write_nocancel", hook::<{ libc::SYS_write }, false> as _),
        (c"__pread64_nocancel", hook::<{ libc::SYS_pread64 }, false> as _),
    ]
}

/// The kernel takes the flags after an offset of two words, of which it ignores the second.
extern "C" fn hook<const NUMBER: i64, const IS_CANCELLABLE: bool>(
    file: u64,
    data: u64,
    len: u64,
    offset: u64,
    flags: u64,
) -> c_long {
    let make = if IS_CANCELLABLE { make_cancellable } else { make };
    with_errno(serve_with(&Call::new(NUMBER, [file, data, len, offset, 0, flags]), make))
}

/// Passes on any call that is no transfer.
pub fn serve(call: &Call) -> i64 {
    serve_with(call, make)
}

fn serve_with(call: &Call, make: fn(Call) -> i64) -> i64 {
    let Some(transfer) = Transfer::of(call.number).filter(|_| link::pages_system_calls()) else {
        return call.pass_on();
    };
    match handling(call.args[0] as i32) {
        Some(Handling::Copies) => make(*call),
        Some(Handling::Pins | Handling::Unknown { .. }) => bounce(call, transfer, CHUNK, make),
        Some(Handling::Drives) if !transfer.is_read && !link::uses_move() => {
            link::give_notice(Notice::RefusedDevice);
            (-libc::EINVAL).into()
        }
        Some(Handling::Drives) if !transfer.is_read => {
            // It does nothing, but the filter holds it back until no huge frame is left.
            Call::new(libc::SYS_vmsplice, [u64::MAX]).pass_on();
            make(*call)
        }
        // It may be a stream of messages, which must stay whole.
        Some(Handling::Drives) | None => bounce(call, transfer, LONGEST_TRANSFER, make),
    }
}

fn make(mut call: Call) -> i64 {
    call.args[0] = u64::from(VETTED) << 32 | u64::from(call.args[0] as u32);
    call.pass_on()
}

fn make_cancellable(call: Call) -> i64 {
    let set = |kind: i32| {
        let mut before = 0;
        // SAFETY: this is how libc makes a cancellation point, and no caller here has a destructor
        // for the unwinder to miss.
        unsafe { original!(pthread_setcanceltype(kind => i32, &mut before => *mut i32)) };
        before
    };
    let before = set(PTHREAD_CANCEL_ASYNCHRONOUS);
    let result = make(call);
    set(before);
    result
}

/// `most` is the longest piece to give the kernel at once.
fn bounce(call: &Call, transfer: Transfer, most: u64, make: fn(Call) -> i64) -> i64 {
    let [_, data, len, offset, ..] = call.args;
    let lone = [iovec { iov_base: data as _, iov_len: len as usize }];
    let parts = match (transfer.is_vectored, len as i32) {
        (false, _) if data != 0 => &lone,
        // SAFETY: the program vouches for its array.
        (true, count @ 1..=libc::UIO_MAXIOV) if data != 0 => unsafe {
            core::slice::from_raw_parts(data as *const iovec, count as usize)
        },
        _ => return make(*call),
    };
    let total = parts.iter().fold(0u64, |sum, it| sum.saturating_add(it.iov_len as u64));
    if total as i64 <= 0 {
        return make(*call);
    }
    let total = total.min(LONGEST_TRANSFER);
    let Some(room) = take_buffer(total.min(most)) else { return (-libc::ENOMEM).into() };
    // Direct I/O must refuse just the alignments that it would have.
    let buffer = room.start + parts[0].iov_base as u64 % PAGE;
    let mut done = 0;
    let last = loop {
        let piece = iovec { iov_base: buffer as _, iov_len: (total - done).min(most) as usize };
        let (mut call, len) = (*call, piece.iov_len as u64);
        (call.args[1], call.args[2]) =
            if transfer.is_vectored { (&raw const piece as u64, 1) } else { (buffer, len) };
        if transfer.has_offset && offset as i64 >= 0 {
            call.args[3] += done;
        }
        if !transfer.is_read {
            // SAFETY: the program vouches for its buffers, and ours has room.
            unsafe { exchange(parts, Span::at(done, len), buffer, false) };
        }
        let result = make(call);
        let moved = result.clamp(0, len as i64) as u64;
        if transfer.is_read {
            // SAFETY: as above.
            unsafe { exchange(parts, Span::at(done, moved), buffer, true) };
        }
        done += moved;
        if moved < len || done == total {
            break result;
        }
    };
    return_buffer(room);
    if done > 0 { done as i64 } else { last }
}

/// None if the program's sandbox forbids asking.
fn handling(number: i32) -> Option<Handling> {
    if number < 0 {
        return Some(Handling::Copies);
    }
    // SAFETY: the descriptor is only looked at, which fails if it is not open.
    let file = unsafe { BorrowedFd::borrow_raw(number) };
    // `fstat` would ask a server, and have NFS write the file back.
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let status = match fs::statx(file, c"", flags, StatxFlags::TYPE) {
        Err(Errno::BADF) => return Some(Handling::Copies),
        other => other.ok()?,
    };
    let device = u64::from(status.stx_dev_major) << 32 | u64::from(status.stx_dev_minor);
    let handling = Handling::of(
        &status,
        || fs::fcntl_getfl(file).map_or(true, |it| it.contains(OFlags::DIRECT)),
        || Some((REMOTE.load(Relaxed) != device).then(|| fs::fstatfs(file))?.ok()?.f_type),
    );
    if matches!(handling, Handling::Unknown { .. }) {
        REMOTE.store(device, Relaxed);
    }
    Some(handling)
}

/// Copies between `buffer` and the `range` of bytes of the joined `parts`.
///
/// # Safety
/// Both sides must be accessible.
unsafe fn exchange(parts: &[iovec], range: Span, buffer: u64, to_parts: bool) {
    let mut start = 0;
    for part in parts {
        let shared = Span::at(start, part.iov_len as u64).clip(range);
        if !shared.is_empty() {
            let theirs = part.iov_base as u64 + (shared.start - start);
            let ours = buffer + (shared.start - range.start);
            let (from, to) = if to_parts { (ours, theirs) } else { (theirs, ours) };
            // SAFETY: the caller answers for both, and they are different mappings.
            unsafe { (to as *mut u8).copy_from_nonoverlapping(from as _, shared.len() as usize) };
        }
        start += part.iov_len as u64;
    }
}

/// It has a page more than `len`.
fn take_buffer(len: u64) -> Option<Span> {
    let len = len.max(CHUNK).next_multiple_of(PAGE) + PAGE;
    let spare = if len == CHUNK + PAGE { SPARE.swap(0, AcqRel) } else { 0 };
    let start = if spare != 0 { spare } else { Kernel.mmap(unreserved(len)).ok()? };
    Some(Span::at(start, len))
}

fn unreserved(len: u64) -> MapCall {
    let map = MapCall::anonymous(len, READ_WRITE);
    MapCall { flags: map.flags | libc::MAP_NORESERVE, ..map }
}

fn return_buffer(room: Span) {
    let is_usual = room.len() == CHUNK + PAGE;
    if !is_usual || SPARE.compare_exchange(0, room.start, AcqRel, Relaxed).is_err() {
        let _ = Kernel.munmap(room);
    }
}
