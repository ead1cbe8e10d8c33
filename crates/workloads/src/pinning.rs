//! Keeping memory in place.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// `struct io_uring_params` has 120 bytes, and zeros ask for the defaults.
type RingParameters = [u64; 15];
const IORING_REGISTER_BUFFERS: libc::c_long = 0;
const IORING_UNREGISTER_BUFFERS: libc::c_long = 1;
const LARGEST_BUFFER: usize = 1 << 30;
const RAISE_THE_LIMIT: &str = "raise `ulimit -l`, run as root or choose a smaller --size";

pub fn lock<T>(memory: &[T]) -> Result<(), String> {
    // SAFETY: the range is the slice's, and locking changes no contents.
    if unsafe { libc::mlock(memory.as_ptr().cast(), size_of_val(memory)) } != 0 {
        let error = io::Error::last_os_error();
        return Err(format!("cannot lock the memory: {error}; {RAISE_THE_LIMIT}"));
    }
    Ok(())
}

/// Pins the memory until the result is dropped.
///
/// Compaction moves locked pages. An io_uring's registered buffers get the long-term pin that
/// RDMA and VFIO take, and need no device. `VmPin` cannot confirm it: some kernels leave root's at 0.
pub fn pin<T>(memory: &mut [T]) -> Result<OwnedFd, String> {
    let mut parameters = RingParameters::default();
    // SAFETY: the parameters are valid for reading and writing, at the size that the kernel expects.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1usize, &raw mut parameters) };
    if ring < 0 {
        return Err(format!(
            "--pin needs io_uring: {}; a container's seccomp profile or kernel.io_uring_disabled \
             may forbid it, and --lock works without",
            io::Error::last_os_error()
        ));
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let ring = unsafe { OwnedFd::from_raw_fd(ring as libc::c_int) };

    let buffers: Vec<_> = memory
        .chunks_mut(LARGEST_BUFFER / size_of::<T>())
        .map(|part| libc::iovec { iov_len: size_of_val(part), iov_base: part.as_mut_ptr().cast() })
        .collect();
    let (call, descriptor) = (libc::SYS_io_uring_register, libc::c_long::from(ring.as_raw_fd()));
    // SAFETY: the list is valid. No I/O is ever submitted, so the kernel never writes the buffers.
    let registered = unsafe {
        libc::syscall(call, descriptor, IORING_REGISTER_BUFFERS, buffers.as_ptr(), buffers.len())
    };
    if registered < 0 {
        let error = io::Error::last_os_error();
        return Err(format!("cannot pin the memory: {error}; {RAISE_THE_LIMIT}"));
    }
    Ok(ring)
}

/// Dropping the ring frees the pages only some time later.
pub fn unpin(ring: OwnedFd) -> io::Result<()> {
    let (call, descriptor) = (libc::SYS_io_uring_register, libc::c_long::from(ring.as_raw_fd()));
    // SAFETY: the request touches no memory.
    match unsafe { libc::syscall(call, descriptor, IORING_UNREGISTER_BUFFERS, 0usize, 0usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
