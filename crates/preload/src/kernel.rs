//! System calls that bypass libc, whose wrappers lead back into this library.

use core::ffi::c_char;

use pagelab_pool::{Errno, MapCall, PAGE, RemapCall, Span, System};

use crate::arch;

unsafe extern "C" {
    static __libc_single_threaded: c_char;
}

/// Makes a system call with up to six arguments.
///
/// # Safety
/// As for [`arch::syscall`].
pub unsafe fn call<const N: usize>(number: i64, args: [u64; N]) -> Result<u64, Errno> {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&args);
    // SAFETY: the caller answers for the call.
    match unsafe { arch::syscall(number, all) } {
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

/// This process's peak resident bytes, and its page faults.
pub fn memory_use() -> (u64, u64) {
    // SAFETY: the structure is plain integers, and the kernel writes one of it.
    let usage = unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        let _ = call(libc::SYS_getrusage, [libc::RUSAGE_SELF as u64, &raw mut usage as u64]);
        usage
    };
    ((usage.ru_maxrss as u64) << 10, (usage.ru_minflt + usage.ru_majflt) as u64)
}

pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one rlimit.
    let _ =
        unsafe { call(libc::SYS_getrlimit, [libc::RLIMIT_FSIZE.into(), &raw mut limit as u64]) };
    limit.rlim_cur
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

    fn zero(&self, span: Span) {
        // SAFETY: the engine passes writable pool memory whose contents the program has given up.
        unsafe { core::ptr::write_bytes(span.start as *mut u8, 0, span.len() as usize) }
    }

    fn copy(&self, from: Span, to: u64) {
        type Page = [u64; PAGE as usize / 8];
        for offset in (0..from.len()).step_by(PAGE as usize) {
            // SAFETY: the engine passes whole readable pages that the program is moving away from.
            let page = unsafe { &*((from.start + offset) as *const Page) };
            if page.iter().any(|word| *word != 0) {
                // SAFETY: the target is a separate, writable mapping that the program has not seen.
                unsafe { core::ptr::copy_nonoverlapping(page, (to + offset) as *mut Page, 1) }
            }
        }
    }

    fn is_single_threaded(&self) -> bool {
        // SAFETY: glibc writes this flag only while the process has one thread.
        unsafe { __libc_single_threaded != 0 }
    }
}
