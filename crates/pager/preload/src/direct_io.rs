//! Turns direct I/O into ordinary I/O where the pager could not tell that it is under way.
//!
//! Only `UFFDIO_MOVE` can tell, and only of pinned pages. Were a page evicted while a device writes
//! to it, the data would be lost.

use core::mem::MaybeUninit;

use libc::{mmsghdr, msghdr};
use pagelab_glibc::syscall;
use pagelab_in_process::Call;
use rustix::fd::BorrowedFd;
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};

use crate::calls::Pager;
use crate::link;
use crate::originals::original;

const DIRECT: u64 = libc::O_DIRECT as u64;
/// These go through the block layer, which pins; tmpfs holds the device nodes. NFS, for one, only
/// takes references.
const PINNING_FILE_SYSTEMS: [i64; 6] = [
    libc::BTRFS_SUPER_MAGIC,
    libc::EXT4_SUPER_MAGIC,
    libc::F2FS_SUPER_MAGIC,
    libc::OVERLAYFS_SUPER_MAGIC,
    libc::TMPFS_MAGIC,
    libc::XFS_SUPER_MAGIC,
];

/// There the flag keeps messages apart.
fn is_pipe(number: i32) -> bool {
    // SAFETY: the descriptor is only looked at, which fails if it is not open.
    let status = (number >= 0).then(|| fs::fstat(unsafe { BorrowedFd::borrow_raw(number) }));
    matches!(status, Some(Ok(it)) if FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
}

/// For a descriptor that the program has just come by.
fn vet(number: i32) {
    if number < 0 || !link::pages_system_calls() {
        return;
    }
    // SAFETY: the callers have just seen that the descriptor is open.
    let file = unsafe { BorrowedFd::borrow_raw(number) };
    if let Ok(mut flags) = fs::fcntl_getfl(file)
        && flags.contains(OFlags::DIRECT)
        && !is_pipe(number)
    {
        let pins = fs::fstatfs(file).is_ok_and(|it| PINNING_FILE_SYSTEMS.contains(&it.f_type));
        // Setting it once more tells the pager, through the filter.
        flags.set(OFlags::DIRECT, pins && link::uses_move());
        while fs::fcntl_setfl(file, flags) == Err(rustix::io::Errno::INTR) {}
    }
}

pub fn vet_inherited_files() {
    let open = || fs::open(c"/proc/self/fd", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let Some(Ok(folder)) = link::pages_system_calls().then(open) else { return };
    let mut room = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(folder, &mut room);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|it| it.parse().ok()) {
            vet(number);
        }
    }
}

/// # Safety
/// The kernel must just have filled the message.
unsafe fn vet_received_files(message: *const msghdr) {
    // SAFETY: the kernel's headers describe what it wrote.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(message);
        while !next.is_null() {
            let part = next.read_unaligned();
            if (part.cmsg_level, part.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let count = (part.cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<i32>();
                let files = libc::CMSG_DATA(next).cast::<i32>();
                (0..count).for_each(|index| vet(files.add(index).read_unaligned()));
            }
            next = libc::CMSG_NXTHDR(message, next);
        }
    }
}

/// Has `make` make the call, and vets the descriptors that it gives or changes.
pub fn serve(mut call: Call, make: impl FnOnce(&Call) -> i64) -> i64 {
    let [file, second, ..] = call.args;
    let flags = match call.number {
        libc::SYS_open => Some(1),
        libc::SYS_openat | libc::SYS_open_by_handle_at => Some(2),
        libc::SYS_fcntl if second as i32 == libc::F_SETFL => Some(2),
        _ => None,
    };
    let direct = flags
        .filter(|at| call.args[*at] & DIRECT != 0 && link::pages_system_calls())
        .filter(|_| call.number != libc::SYS_fcntl || !is_pipe(file as i32));
    if let Some(at) = direct.filter(|_| !link::uses_move()) {
        call.args[at] &= !DIRECT;
    }
    let result = make(&call);
    match call.number {
        _ if result < 0 => {}
        libc::SYS_fcntl if direct.is_some() => vet(file as i32),
        _ if direct.is_some() => vet(result as i32),
        libc::SYS_openat2 | libc::SYS_pidfd_getfd => vet(result as i32),
        // SAFETY: the call has filled the message.
        libc::SYS_recvmsg => unsafe { vet_received_files(second as _) },
        libc::SYS_recvmmsg => (0..result as usize).for_each(|index| {
            // SAFETY: the call has filled that many.
            unsafe {
                vet_received_files(&raw const (*(second as *const mmsghdr).add(index)).msg_hdr)
            }
        }),
        _ => {}
    }
    result
}

/// Overrides functions that take a system call's arguments, and return less than 2 GiB.
macro_rules! vetted {
    ($number:ident: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: u64, b: u64, c: u64, d: u64, e: u64) -> i64 {
            serve(Call::new(libc::$number, [a, b, c, d, e]), |call| {
                let [a, b, c, d, e, _] = call.args;
                // SAFETY: the program vouches for its arguments, and spare registers do no harm.
                unsafe { original!($name(a => u64, b => u64, c => u64, d => u64, e => u64)).into() }
            })
        }
    )*};
}

vetted!(SYS_open: open open64 __open_2 __open64_2);
vetted!(SYS_openat: openat openat64 __openat_2 __openat64_2);
vetted!(SYS_open_by_handle_at: open_by_handle_at);
vetted!(SYS_fcntl: fcntl fcntl64);
vetted!(SYS_recvmsg: recvmsg);
vetted!(SYS_recvmmsg: recvmmsg);

/// glibc has it only from 2.36.
#[unsafe(no_mangle)]
extern "C" fn pidfd_getfd(process: u64, file: u64, flags: u64) -> i64 {
    syscall::<Pager>(libc::SYS_pidfd_getfd, process, file, flags, 0, 0, 0)
}
