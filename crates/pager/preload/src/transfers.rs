//! Serves `read`, `write` and their kin. Where the kernel might take hold of the program's pages,
//! it is given an unpaged buffer in their place.

use core::ffi::{CStr, c_long};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use libc::iovec;
use pagelab_glibc::with_errno;
use pagelab_in_process::Call;
use pagelab_in_process::kernel::Kernel;
use pagelab_pager_protocol::{CHUNK, Handling, Notice, Transfer};
use pagelab_pool::{MapCall, PAGE, PageSize, READ_WRITE, Span, System};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, AtFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use crate::filter::{end_frames, make_vetted};
use crate::link;
use crate::originals::original;

/// The most that the kernel moves in one call.
const LONGEST_TRANSFER: u64 = 0x7fff_f000;
/// Longer transfers are split, since their buffers lie outside the cap.
const LONGEST_PIECE: u64 = 64 << 20;
/// Checking brings pages in, and this much is still there when it is copied.
const STRIDE: u64 = 256 << 10;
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
    let make = if IS_CANCELLABLE { make_cancellable } else { make_vetted };
    with_errno(serve_with(&Call::new(NUMBER, [file, data, len, offset, 0, flags]), make))
}

/// Passes on any call that is no transfer.
pub fn serve(call: &Call) -> i64 {
    serve_with(call, make_vetted)
}

fn serve_with(call: &Call, make: fn(Call) -> i64) -> i64 {
    let Some(transfer) = Transfer::of(call.number).filter(|_| link::pages_system_calls()) else {
        return call.pass_on();
    };
    match handling(call.args[0] as i32) {
        Some(Handling::Copies) => make(*call),
        Some(Handling::Pins | Handling::Unknown { .. }) => {
            let most = if appends(call, transfer) { LONGEST_TRANSFER } else { LONGEST_PIECE };
            bounce(call, transfer, most, make)
        }
        Some(Handling::Drives) if !transfer.is_read && !link::uses_move() => {
            link::give_notice(Notice::RefusedDevice);
            (-libc::EINVAL).into()
        }
        Some(Handling::Drives) if !transfer.is_read => {
            end_frames();
            make(*call)
        }
        // It may be a stream of messages, which must stay whole.
        Some(Handling::Drives) | None => bounce(call, transfer, LONGEST_TRANSFER, make),
    }
}

/// Another writer's data must not come between its pieces.
fn appends(call: &Call, transfer: Transfer) -> bool {
    let flags = || Call::new(libc::SYS_fcntl, [call.args[0], libc::F_GETFL as u64]).pass_on();
    let is_asked = call.number == libc::SYS_pwritev2 && call.args[5] as i32 & libc::RWF_APPEND != 0;
    !transfer.is_read && (is_asked || flags() as i32 & libc::O_APPEND != 0)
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
    let result = make_vetted(call);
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
    // Direct I/O judges the alignment.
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
        // SAFETY: our buffer has room.
        if !transfer.is_read && !unsafe { exchange(parts, Span::at(done, len), buffer, false) } {
            break (-libc::EFAULT).into();
        }
        let result = make(call);
        let moved = result.clamp(0, len as i64) as u64;
        // SAFETY: as above.
        if transfer.is_read && !unsafe { exchange(parts, Span::at(done, moved), buffer, true) } {
            break (-libc::EFAULT).into();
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

/// Copies between `buffer` and the `range` of bytes of the joined `parts`. Returns whether
/// those were accessible.
///
/// # Safety
/// The buffer must be.
unsafe fn exchange(parts: &[iovec], range: Span, buffer: u64, to_parts: bool) -> bool {
    let mut start = 0;
    for part in parts {
        let shared = Span::at(start, part.iov_len as u64).clip(range);
        for at in (shared.start..shared.end).step_by(STRIDE as usize) {
            let len = STRIDE.min(shared.end - at);
            let (theirs, ours) = (part.iov_base as u64 + (at - start), buffer + (at - range.start));
            if !is_accessible(Span::at(theirs, len), to_parts) {
                return false;
            }
            let (from, to) = if to_parts { (ours, theirs) } else { (theirs, ours) };
            // SAFETY: both are accessible, and they are different mappings.
            unsafe { (to as *mut u8).copy_from_nonoverlapping(from as _, len as usize) };
        }
        start += part.iov_len as u64;
    }
    true
}

/// Before Linux 5.14 there is no asking, and the program vouches for it.
fn is_accessible(span: Span, is_written: bool) -> bool {
    let advice = if is_written { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    Kernel.madvise(span.round_out(PageSize::Base4K), advice).is_ok()
        || Kernel.madvise(Span::default(), advice).is_err()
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
