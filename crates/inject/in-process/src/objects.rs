//! Has the kernel put shared memory and files on huge pages.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_inject_protocol::changes::Change;
use pagelab_pool::{Declined, Errno, MADV_COLLAPSE, Object, PAGE, PageSize, Source, Span, System};

use crate::file::read_link;
use crate::kernel::{Kernel, call, sizes_in};
use crate::log;
use crate::page_cache::{Frame, Pagemap};

const FRAME: u64 = PageSize::Huge2M.bytes();
/// Other processes may be filling memory too, so the room is checked again after so much.
const STRIDE: u64 = 256 << 20;
/// For pages that are locked or being written back, and for a sibling's passing look at a file.
const ATTEMPTS: u32 = 5;

/// The plan's `most_shared`.
pub static MOST_SHARED: AtomicU64 = AtomicU64::new(u64::MAX);

pub fn identify(file: i32) -> Option<Object> {
    // SAFETY: the structures are plain integers, and the kernel writes one of each.
    let (status, system) = unsafe {
        let (mut status, mut system): (libc::stat, libc::statfs) = core::mem::zeroed();
        call(libc::SYS_fstat, [file as u64, &raw mut status as u64]).ok()?;
        call(libc::SYS_fstatfs, [file as u64, &raw mut system as u64]).ok()?;
        (status, system)
    };
    let source = match (status.st_mode & libc::S_IFMT, system.f_type) {
        (libc::S_IFCHR, _) if status.st_rdev == libc::makedev(1, 5) => Source::Anonymous,
        (libc::S_IFREG, libc::TMPFS_MAGIC) => Source::Memory,
        (libc::S_IFREG, kind) if kind != libc::HUGETLBFS_MAGIC => Source::File,
        _ => return None,
    };
    let mut object = Object::new(source, u64::MAX);
    if source != Source::Anonymous {
        object.identity = (status.st_nlink > 0).then_some((status.st_dev, status.st_ino));
        object.holes = (status.st_size - 512 * status.st_blocks).max(0) as u64;
    }
    // A full tmpfs would kill the program with SIGBUS. One without a limit has no blocks.
    if source == Source::Memory && system.f_blocks > 0 {
        object.room = system.f_bavail * system.f_bsize as u64 / 2;
    }
    Some(object)
}

/// See [`System::collapse`].
pub fn collapse(run: Span, object: Object, file: Option<i32>, declined: &mut Declined) -> Span {
    let none = Span::at(run.end, 0);
    let is_file = object.source == Source::File;
    if object.identity.is_some() && (file.is_some() || object.source == Source::Segment) {
        if !note_changes(run, object, file) {
            declined.contended += run.len();
            return none;
        }
    } else if is_file && object.identity.is_some() {
        // Without its descriptor there is no path, and so no way to undo the change.
        declined.unsupported += run.len();
        return none;
    }
    // Where the kernel heeds this for shared memory, even a sparse mapping gets huge pages.
    let _ = Kernel.madvise(run, libc::MADV_HUGEPAGE);
    let mut is_fit_to_collapse = true;
    for frame in run.pages(PageSize::Huge2M) {
        let rest = Span::new(frame.start, run.end);
        if (frame.start - run.start).is_multiple_of(STRIDE) && !has_room(rest, object) {
            declined.sparse += rest.len();
            break;
        }
        // The kernel refuses a frame without any page.
        let last = Span::new(frame.end - PAGE, frame.end);
        let is_hole = !is_file && Kernel.is_absent(frame);
        if read_in(last, is_file).is_err() {
            return rest;
        }
        if is_hole && !Kernel.is_absent(Span::at(frame.start, PAGE)) {
            // The advice is enough, and fills only what the program touches.
            break;
        }
        let outcome = if is_fit_to_collapse { collapse_frame(frame, file) } else { Err(UNFIT) };
        match outcome {
            Ok(()) => {}
            Err(UNFIT) if is_file && read_again(frame, object, file) => is_fit_to_collapse = false,
            Err(UNFIT) => {
                declined.unsupported += rest.len();
                break;
            }
            Err(_) => declined.starved += FRAME,
        }
    }
    none
}

const UNFIT: Errno = Errno(libc::EINVAL);

/// With the advice for huge pages, the kernel would also read the next frame ahead as one.
fn read_in(page: Span, is_file: bool) -> Result<(), Errno> {
    if !is_file {
        return Kernel.madvise(page, libc::MADV_POPULATE_READ);
    }
    let frame = page.round_out(PageSize::Huge2M);
    let _ = Kernel.madvise(frame, libc::MADV_RANDOM);
    let outcome = Kernel.madvise(page, libc::MADV_POPULATE_READ);
    let _ = Kernel.madvise(frame, libc::MADV_NORMAL);
    outcome
}

fn collapse_frame(frame: Span, file: Option<i32>) -> Result<(), Errno> {
    for _ in 1..ATTEMPTS {
        match Kernel.madvise(frame, MADV_COLLAPSE) {
            Err(Errno(libc::EAGAIN)) => write_back(file),
            outcome => return outcome,
        }
    }
    Kernel.madvise(frame, MADV_COLLAPSE)
}

/// Pages that are yet to be written to the disk can be neither joined nor dropped.
fn write_back(file: Option<i32>) {
    // SAFETY: this touches no memory. Unlike `fdatasync`, it takes no error from the program.
    let start = |file| unsafe {
        call(libc::SYS_sync_file_range, [file as u64, 0, 0, libc::SYNC_FILE_RANGE_WRITE.into()])
    };
    file.map(start);
    pause();
}

fn pause() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    // SAFETY: the kernel reads one timespec.
    let _ = unsafe { call(libc::SYS_nanosleep, [&raw const time as u64, 0]) };
}

/// A file system that cannot join pages may yet read a frame as one. Returns whether it has.
fn read_again(frame: Span, object: Object, file: Option<i32>) -> bool {
    let (Some(file), pagemap) = (file, Pagemap::open()) else { return false };
    let offset = frame.start.wrapping_sub(object.origin);
    let arguments = [file as u64, offset, FRAME, libc::POSIX_FADV_DONTNEED as u64];
    (0..ATTEMPTS).any(|attempt| {
        if attempt > 0 {
            write_back(Some(file));
        }
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        // SAFETY: this touches no memory.
        let _ = unsafe { call(libc::SYS_fadvise64, arguments) };
        let _ = read_in(Span::at(frame.start, PAGE), true);
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        pagemap.probe(frame) == Frame::Huge
    })
}

fn has_room(rest: Span, object: Object) -> bool {
    let [available, shared] = sizes_in(c"/proc/meminfo", [b"MemAvailable:", b"Shmem:"]);
    if object.source == Source::File {
        // The page cache makes way, but a file that does not fit would push itself out.
        return rest.len() <= available - available / 8;
    }
    let most = MOST_SHARED.load(Relaxed).saturating_sub(shared);
    rest.len().min(object.holes) <= object.room.min(available / 2).min(most)
}

/// Notes the frames that are not huge yet, for pagelab to put back. Returns whether it can.
fn note_changes(run: Span, object: Object, file: Option<i32>) -> bool {
    let (Some(identity), true) = (object.identity, log::keeps_changes()) else { return true };
    let (pagemap, mut changed) = (Pagemap::open(), Vec::<(Span, bool)>::new());
    // A probe must not make the kernel read ahead.
    let _ = Kernel.madvise(run, libc::MADV_RANDOM);
    let is_ours = run.pages(PageSize::Huge2M).all(|frame| {
        let mut found = pagemap.probe(frame);
        // Shared memory is there to be mapped by others.
        for _ in (1..ATTEMPTS).filter(|_| object.source == Source::File) {
            if found == Frame::Contended {
                pause();
                found = pagemap.probe(frame);
            }
        }
        let was_cached = found != Frame::Absent;
        match changed.last_mut() {
            _ if found == Frame::Huge => {}
            Some((last, cached)) if (last.end, *cached) == (frame.start, was_cached) => {
                last.end = frame.end;
            }
            _ => changed.push((frame, was_cached)),
        }
        found != Frame::Contended || object.source != Source::File
    });
    let _ = Kernel.madvise(run, libc::MADV_NORMAL);
    let mut buffer = alloc::vec![0; libc::PATH_MAX as usize];
    let link = file.and_then(|it| CString::new(alloc::format!("/proc/thread-self/fd/{it}")).ok());
    let path = link.and_then(|link| read_link(&link, &mut buffer)).unwrap_or_default().to_bytes();
    is_ours
        && changed.into_iter().all(|(span, was_cached)| {
            let offsets = Span::at(span.start.wrapping_sub(object.origin), span.len());
            log::append_change(&Change { identity, offsets, was_cached, path }.encode())
        })
}
