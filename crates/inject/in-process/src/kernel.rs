//! System calls that bypass libc, whose wrappers lead back into this library.

use core::ffi::CStr;

use pagelab_frontend::ProgramFile;
use pagelab_pool::{
    Declined, Errno, Locking, MapCall, Mark, Object, PAGE, PageSize, RemapCall, Span, System,
};

use crate::file::{self, File};
use crate::freeze::{devices_may_write, freeze};
use crate::page_cache::Pagemap;
use crate::{Call, arch, objects, process, promises};

/// Makes a system call with up to six arguments.
///
/// # Safety
/// As for [`arch::syscall`].
pub unsafe fn call<const N: usize>(number: i64, args: [u64; N]) -> Result<u64, Errno> {
    // SAFETY: the caller answers for the call.
    outcome(unsafe { arch::syscall(number, Call::new(number, args).args) })
}

pub fn outcome(result: i64) -> Result<u64, Errno> {
    match result {
        error @ -4095..0 => Err(Errno(-error as i32)),
        value => Ok(value as u64),
    }
}

pub fn process_id() -> u64 {
    // SAFETY: getpid touches no memory.
    unsafe { call(libc::SYS_getpid, []) }.unwrap_or(0)
}

pub fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one timespec.
    let _ = unsafe { call(libc::SYS_clock_gettime, [clock as u64, &raw mut time as u64]) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Gives the kernel or another process time to finish something.
pub fn pause() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    // SAFETY: the kernel reads one timespec.
    let _ = unsafe { call(libc::SYS_nanosleep, [&raw const time as u64, 0]) };
}

pub fn usage(of: i32) -> libc::rusage {
    // SAFETY: the structure is plain integers, and the kernel writes one of it.
    unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        let _ = call(libc::SYS_getrusage, [of as u64, &raw mut usage as u64]);
        usage
    }
}

/// This process's peak resident bytes, and its page faults.
pub fn memory_use() -> (u64, u64) {
    let usage = usage(libc::RUSAGE_SELF);
    ((usage.ru_maxrss as u64) << 10, (usage.ru_minflt + usage.ru_majflt) as u64)
}

pub fn limit(resource: u32) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one rlimit.
    let _ = unsafe { call(libc::SYS_getrlimit, [resource.into(), &raw mut limit as u64]) };
    limit.rlim_cur
}

pub fn file_size_limit() -> u64 {
    limit(libc::RLIMIT_FSIZE)
}

pub fn segment_size(segment: u64) -> Option<u64> {
    // SAFETY: the structure is plain integers, and the kernel writes one of it.
    unsafe {
        let mut status: libc::shmid_ds = core::mem::zeroed();
        call(libc::SYS_shmctl, [segment, libc::IPC_STAT as u64, &raw mut status as u64]).ok()?;
        Some(status.shm_segsz as u64)
    }
}

pub fn thread_id() -> u64 {
    // SAFETY: gettid touches no memory.
    unsafe { call(libc::SYS_gettid, []) }.unwrap_or(0)
}

pub fn is_alive(thread: u64) -> bool {
    // SAFETY: signal 0 is not sent.
    unsafe { call(libc::SYS_tgkill, [process_id(), thread, 0]) }.is_ok()
}

pub fn is_thp_disabled() -> bool {
    // SAFETY: this request touches no memory.
    unsafe { call(libc::SYS_prctl, [libc::PR_GET_THP_DISABLE as u64]) == Ok(1) }
}

pub fn is_single_threaded() -> bool {
    // The folder has a link for each thread, besides its own two.
    file::status(c"/proc/self/task").is_some_and(|tasks| tasks.st_nlink == 3)
}

/// The real kernel. It is handed only ranges that the program named in a call of its own, ranges
/// in the pools, and mappings that this library made for itself; no Rust reference points there.
#[derive(Clone, Copy)]
pub struct Kernel;

impl System for Kernel {
    fn mmap(&self, map: MapCall) -> Result<u64, Errno> {
        let args =
            [map.address, map.len, map.prot as u64, map.flags as u64, map.fd as u64, map.offset];
        // SAFETY: see `Kernel`.
        unsafe { call(libc::SYS_mmap, args) }
    }

    fn mremap(&self, remap: RemapCall) -> Result<u64, Errno> {
        let args =
            [remap.address, remap.old_len, remap.new_len, remap.flags as u64, remap.new_address];
        // SAFETY: see `Kernel`.
        unsafe { call(libc::SYS_mremap, args) }
    }

    fn munmap(&self, span: Span) -> Result<(), Errno> {
        // SAFETY: see `Kernel`.
        unsafe { call(libc::SYS_munmap, [span.start, span.len()]) }.map(drop)
    }

    fn mprotect(&self, span: Span, prot: i32) -> Result<(), Errno> {
        // SAFETY: see `Kernel`.
        unsafe { call(libc::SYS_mprotect, [span.start, span.len(), prot as u64]) }.map(drop)
    }

    fn madvise(&self, span: Span, advice: i32) -> Result<(), Errno> {
        // SAFETY: see `Kernel`.
        unsafe { call(libc::SYS_madvise, [span.start, span.len(), advice as u64]) }.map(drop)
    }

    fn mark(&self, span: Span, mark: Mark) -> Result<(), Errno> {
        let (start, len) = (span.start, span.len());
        // SAFETY: see `Kernel`. `mbind` reads one bit less of the mask than it is told to.
        let outcome = unsafe {
            match mark {
                Mark::Undumped(true) => return self.madvise(span, libc::MADV_DONTDUMP),
                Mark::Undumped(false) => return self.madvise(span, libc::MADV_DODUMP),
                Mark::Lock(Locking::Unlocked) => call(libc::SYS_munlock, [start, len]),
                Mark::Lock(Locking::Locked) => call(libc::SYS_mlock, [start, len]),
                Mark::Lock(Locking::OnFault) => {
                    call(libc::SYS_mlock2, [start, len, libc::MLOCK_ONFAULT.into()])
                }
                Mark::Policy(policy, flags) => {
                    let (mode, nodes) = (policy.mode as u64, &raw const policy.nodes as u64);
                    call(libc::SYS_mbind, [start, len, mode, nodes, 65, flags.into()])
                }
            }
        };
        outcome.map(drop)
    }

    fn zero(&self, span: Span) {
        // SAFETY: the engine passes writable pool memory whose contents the program has given up.
        unsafe { core::ptr::write_bytes(span.start as *mut u8, 0, span.len() as usize) }
    }

    fn copy(&self, from: Span, to: u64) {
        for page in from.pages(PageSize::Base4K).filter(|page| !self.is_zero(*page)) {
            let target = (to + (page.start - from.start)) as *mut u8;
            // SAFETY: the target is a separate, writable mapping that the program has not seen.
            unsafe {
                core::ptr::copy_nonoverlapping(page.start as *const u8, target, PAGE as usize)
            }
        }
    }

    fn copy_unreadable(&self, from: Span, to: u64) -> Result<(), Errno> {
        // SAFETY: the target is a separate, writable mapping that the program has not seen.
        let target = unsafe { core::slice::from_raw_parts_mut(to as *mut u8, from.len() as usize) };
        let memory = File::open(c"/proc/thread-self/mem", libc::O_RDONLY);
        let copied = memory.map_or(0, |memory| memory.read_at(from.start, target).len() as u64);
        if copied == from.len() { Ok(()) } else { Err(Errno(libc::EINVAL)) }
    }

    fn is_zero(&self, span: Span) -> bool {
        let count = span.len() as usize / size_of::<u64>();
        // SAFETY: the engine passes whole readable pages that the program is not writing.
        let words = unsafe { core::slice::from_raw_parts(span.start as *const u64, count) };
        words.iter().all(|word| *word == 0)
    }

    fn promised(&self, size: PageSize) -> u64 {
        promises::promised(size)
    }

    fn is_absent(&self, span: Span) -> bool {
        resident_pages(span).all(|count| count == Some(0))
    }

    fn is_shared(&self, address: u64) -> bool {
        Pagemap::open().is_shared(address)
    }

    fn is_anonymous(&self, address: u64) -> bool {
        Pagemap::open().is_anonymous(address)
    }

    fn is_hugetlb(&self, span: Span) -> bool {
        // This changes nothing, and only hugetlb refuses it. Advice for one page would tell too,
        // but the kernel never joins the parts of a System V mapping again.
        let address = span.start + PAGE;
        let same = RemapCall { address, old_len: PAGE, new_len: PAGE, flags: 0, new_address: 0 };
        self.mremap(same) == Err(Errno(libc::EINVAL))
    }

    fn is_sandboxed(&self) -> bool {
        process::is_sandboxed()
    }

    fn identify(&self, file: i32) -> Option<Object> {
        objects::identify(file)
    }

    fn collapse(&self, run: Span, of: Object, file: Option<i32>, declined: &mut Declined) -> Span {
        objects::collapse(run, of, file, declined)
    }

    fn is_still(&self, span: Span) -> bool {
        !holds_our_stack(span) && is_single_threaded() && !devices_may_write()
    }

    fn freeze(&self, span: Span) -> Option<impl Sized + use<>> {
        // The kernel writes to a thread's control block whenever it has interrupted the thread.
        let is_ours = holds_our_stack(span) || span.overlaps(Span::at(control_block(), PAGE));
        // Once the pages are frozen, no device can be given them anew.
        (!is_ours).then(|| freeze(span))?.filter(|_| !devices_may_write())
    }
}

/// How many pages are in memory, for each 2 MiB of `span`; `None` where it has a hole.
fn resident_pages(span: Span) -> impl Iterator<Item = Option<u64>> {
    const PAGES: usize = 512;
    (span.start..span.end).step_by(PAGES * PAGE as usize).map(move |start| {
        let (mut pages, len) = ([0u8; PAGES], (span.end - start).min(PAGES as u64 * PAGE));
        // SAFETY: the kernel writes a byte for each page, and the array has as many.
        unsafe { call(libc::SYS_mincore, [start, len, &raw mut pages as u64]) }.ok()?;
        Some(pages.iter().map(|page| u64::from(page & 1)).sum())
    })
}

/// The bytes of `span` that are in memory, whether or not this process has them mapped.
pub fn resident_in(span: Span) -> u64 {
    resident_pages(span).flatten().sum::<u64>() * PAGE
}

/// The bytes that lines such as `Shmem: 12 kB` give, and 0 for those that the file lacks.
pub fn sizes_in<const N: usize>(path: &CStr, names: [&[u8]; N]) -> [u64; N] {
    figures_in(path, names).map(|kibibytes| kibibytes << 10)
}

/// The same without a unit.
pub fn figures_in<const N: usize>(path: &CStr, names: [&[u8]; N]) -> [u64; N] {
    let text = file::contents(path);
    let figure = |name| {
        let rest = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(name))?;
        str::from_utf8(rest).ok()?.split_whitespace().next()?.parse().ok()
    };
    names.map(|name| figure(name).unwrap_or(0))
}

/// Unlike `arch::thread_pointer`, this works in a program that has none.
pub fn control_block() -> u64 {
    const ARCH_GET_FS: u64 = 0x1003;
    let mut address = 0u64;
    // SAFETY: the kernel writes one word.
    let _ = unsafe { call(libc::SYS_arch_prctl, [ARCH_GET_FS, &raw mut address as u64]) };
    address
}

fn holds_our_stack(span: Span) -> bool {
    const REACH: u64 = 32 << 10;
    let here = &raw const span as u64;
    span.overlaps(Span::new(here - REACH, here + REACH))
}
