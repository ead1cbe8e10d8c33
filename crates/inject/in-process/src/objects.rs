//! Has the kernel put shared memory and files on huge pages.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use pagelab_pool::{
    Declined, Errno, Object, PAGE, PageSize, Plan, Source, Span, System, collapse_frame,
};

use crate::changes;
use crate::kernel::{Kernel, call, pause, sizes_in};
use crate::page_cache::{Frame, Pagemap};

const FRAME: u64 = PageSize::Huge2M.bytes();
/// Other processes may be filling memory too, so the room is checked again after so much.
const STRIDE: u64 = 8 << 20;
/// For pages that are locked or being written back.
const ATTEMPTS: u32 = 5;

/// From the plan.
static MOST_SHARED: AtomicU64 = AtomicU64::new(u64::MAX);
static IS_DEPLOYED: AtomicBool = AtomicBool::new(false);

pub fn start(plan: &Plan) {
    MOST_SHARED.store(plan.most_shared, Relaxed);
    IS_DEPLOYED.store(plan.deployed, Relaxed);
}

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
        object.size = status.st_size as u64;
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
    // An empty range tells whether the kernel knows the advice.
    let can_read_in = Kernel.madvise(none, libc::MADV_POPULATE_READ).is_ok();
    if is_file && !(can_read_in && has_room(run, object)) {
        *if can_read_in { &mut declined.sparse } else { &mut declined.unsupported } += run.len();
        return none;
    }
    if !IS_DEPLOYED.load(Relaxed) && !changes::note(run, object, file, declined) {
        return none;
    }
    // Where the kernel heeds this for shared memory, even a sparse mapping gets huge pages.
    let _ = Kernel.madvise(run, libc::MADV_HUGEPAGE);
    if !can_read_in {
        declined.unsupported += run.len();
        return none;
    }
    let (mut is_fit_to_collapse, mut heeds_advice) = (true, false);
    for frame in run.pages(PageSize::Huge2M) {
        let rest = Span::new(frame.start, run.end);
        let is_due = !is_file && (frame.start - run.start).is_multiple_of(STRIDE);
        if is_due && !has_room(rest, object) {
            declined.sparse += rest.len();
            break;
        }
        // The kernel refuses a frame without any page.
        let last = Span::new(frame.end - PAGE, frame.end);
        let is_hole = !is_file && Kernel.is_absent(frame);
        if is_hole && heeds_advice {
            continue;
        }
        if read_in(last, is_file).is_err() {
            return rest;
        }
        if is_hole && !Kernel.is_absent(Span::at(frame.start, PAGE)) {
            // The advice is enough, and fills only what the program touches.
            heeds_advice = true;
            continue;
        }
        let join = || collapse_frame(&Kernel, frame, || write_back(file));
        let outcome = if is_fit_to_collapse { join() } else { Err(UNFIT) };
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

/// Pages that are yet to be written to the disk can be neither joined nor dropped.
fn write_back(file: Option<i32>) {
    if let Some(file) = file {
        // Waiting takes any error of the write from this descriptor, which a writer must get.
        let waiting = if is_read_only(file) { libc::SYNC_FILE_RANGE_WAIT_AFTER } else { 0 };
        let flags = libc::SYNC_FILE_RANGE_WRITE | waiting;
        // SAFETY: this touches no memory.
        let _ = unsafe { call(libc::SYS_sync_file_range, [file as u64, 0, 0, flags.into()]) };
    }
    pause();
}

pub(crate) fn is_read_only(file: i32) -> bool {
    // SAFETY: this touches no memory.
    let flags = unsafe { call(libc::SYS_fcntl, [file as u64, libc::F_GETFL as u64]) };
    flags.is_ok_and(|it| it as i32 & libc::O_ACCMODE == libc::O_RDONLY)
}

/// A file system that cannot join pages may yet read a frame as one. Returns whether it has.
fn read_again(frame: Span, object: Object, file: Option<i32>) -> bool {
    let (Some(file), pagemap) = (file, Pagemap::open()) else { return false };
    let offset = frame.start.wrapping_sub(object.origin);
    let arguments = [file as u64, offset, FRAME, libc::POSIX_FADV_DONTNEED as u64];
    // Reading ahead would bring small pages into the next frames.
    let _ = Kernel.madvise(frame, libc::MADV_RANDOM);
    let is_huge = (0..ATTEMPTS).any(|attempt| {
        if attempt > 0 {
            write_back(Some(file));
        }
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        // SAFETY: this touches no memory.
        let _ = unsafe { call(libc::SYS_fadvise64, arguments) };
        let _ = Kernel.madvise(Span::at(frame.start, PAGE), libc::MADV_POPULATE_READ);
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        pagemap.probe(frame) == Frame::Huge
    });
    let _ = Kernel.madvise(frame, libc::MADV_NORMAL);
    is_huge
}

fn has_room(rest: Span, object: Object) -> bool {
    let [available, shared] = sizes_in(c"/proc/meminfo", [b"MemAvailable:", b"Shmem:"]);
    let [own] = sizes_in(c"/proc/thread-self/status", [b"RssAnon:"]);
    // Half of what is left, of the machine or of a cgroup.
    let half = MOST_SHARED.load(Relaxed).saturating_sub(shared + own / 2).min(available / 2);
    match object.source {
        // The page cache makes way, but a file that does not fit would push itself out.
        Source::File => rest.len() <= 2 * half - half / 4,
        _ => rest.len().min(object.holes) <= object.room.min(half),
    }
}
