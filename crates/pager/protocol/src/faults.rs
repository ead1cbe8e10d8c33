//! A userfaultfd. It acts on the address space that opened it, whoever holds it.

use core::ffi::c_void;

use pagelab_pool::Span;
use rustix::fd::{FromRawFd, OwnedFd};
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};
use rustix::ioctl::{self, Ioctl, IoctlOutput, Opcode, Updater};
use rustix::mm::{self, UserfaultfdFlags};

const USERFAULTFD_IOC_NEW: Opcode = 0xaa00;
const UFFDIO_API: Opcode = 0xc018_aa3f;
pub const UFFDIO_REGISTER: Opcode = 0xc020_aa00;
const UFFDIO_UNREGISTER: Opcode = 0x8010_aa01;
const UFFDIO_WAKE: Opcode = 0x8010_aa02;
const UFFDIO_COPY: Opcode = 0xc028_aa03;
const UFFDIO_ZEROPAGE: Opcode = 0xc020_aa04;
const UFFDIO_MOVE: Opcode = 0xc028_aa05;
const API: u64 = 0xaa;
const USER_MODE_ONLY: u32 = 1;
const FLAGS: UserfaultfdFlags = UserfaultfdFlags::CLOEXEC.union(UserfaultfdFlags::NONBLOCK);
const DONT_WAKE: u64 = 1;
const ALLOW_SOURCE_HOLES: u64 = 2;

/// Whose faults the pager is to serve.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Access {
    /// Also the kernel's, in a system call. This needs privilege.
    #[default]
    Full,
    /// The kernel's too, where the privilege is there.
    UserModeAtLeast,
}

#[derive(Clone, Copy)]
pub enum Mode {
    Missing = 1,
    /// With nothing protected, this only makes a range a destination of `UFFDIO_MOVE`.
    WriteProtect = 2,
}

pub struct Faults(pub OwnedFd);

impl Faults {
    pub fn open(access: Access) -> Result<Self> {
        // SAFETY: a userfaultfd does nothing until memory is registered with it.
        let open = |flags| unsafe { mm::userfaultfd(flags) };
        let through_device = || Self::through(&Self::device()?).map(|it| it.0);
        let full = open(FLAGS).or_else(|refusal| through_device().map_err(|_| refusal));
        match full {
            Err(Errno::PERM) if access == Access::UserModeAtLeast => {
                open(FLAGS | UserfaultfdFlags::from_bits_retain(USER_MODE_ONLY))
            }
            other => other,
        }
        .map(Self)
    }

    /// From Linux 6.1, access to this device stands in for the privilege.
    pub fn device() -> Result<OwnedFd> {
        fs::open(c"/dev/userfaultfd", OFlags::RDWR | OFlags::CLOEXEC, fs::Mode::empty())
    }

    pub fn through(device: &OwnedFd) -> Result<Self> {
        // SAFETY: see `New`.
        unsafe { ioctl::ioctl(device, New) }.map(Self)
    }

    fn control<const REQUEST: Opcode, const N: usize>(&self, words: &mut [u64; N]) -> Result<()> {
        // SAFETY: each caller's array has the layout of its request's structure.
        unsafe { ioctl::ioctl(&self.0, Updater::<REQUEST, _>::new(words)) }
    }

    /// Must come first. Returns all the features that the kernel has.
    pub fn enable(&self, features: u64) -> Result<u64> {
        let mut words = [API, features, 0];
        self.control::<UFFDIO_API, _>(&mut words).map(|()| words[1])
    }

    pub fn register(&self, span: Span, mode: Mode) -> Result<()> {
        self.control::<UFFDIO_REGISTER, _>(&mut [span.start, span.len(), mode as u64, 0])
    }

    pub fn unregister(&self, span: Span) -> Result<()> {
        self.control::<UFFDIO_UNREGISTER, _>(&mut [span.start, span.len()])
    }

    pub fn wake(&self, span: Span) -> Result<()> {
        self.control::<UFFDIO_WAKE, _>(&mut [span.start, span.len()])
    }

    /// Fills missing pages, and wakes nobody. Returns the bytes done, which may be only some.
    pub fn copy(&self, from: &[u8], to: u64) -> Result<u64> {
        let mut words = [to, from.as_ptr() as u64, from.len() as u64, DONT_WAKE, 0];
        progress(self.control::<UFFDIO_COPY, _>(&mut words), words[4])
    }

    /// As `copy`, with the kernel's shared page of zeros, which a write replaces unseen.
    pub fn map_zeros(&self, span: Span) -> Result<u64> {
        let mut words = [span.start, span.len(), DONT_WAKE, 0];
        progress(self.control::<UFFDIO_ZEROPAGE, _>(&mut words), words[3])
    }

    /// As `copy`, but takes the pages away from their source, where some may be missing.
    ///
    /// # Safety
    /// Nothing may rely on what `from` holds, unless a fault there waits for the pager.
    pub unsafe fn move_pages(&self, from: Span, to: u64) -> Result<u64> {
        let mut words = [to, from.start, from.len(), DONT_WAKE | ALLOW_SOURCE_HOLES, 0];
        progress(self.control::<UFFDIO_MOVE, _>(&mut words), words[4])
    }
}

/// The kernel reports a partial success as an error.
fn progress(outcome: Result<()>, done: u64) -> Result<u64> {
    if done as i64 > 0 { Ok(done) } else { outcome.map(|()| 0) }
}

struct New;

// SAFETY: the request takes flags in place of a pointer, and returns a new descriptor.
unsafe impl Ioctl for New {
    type Output = OwnedFd;
    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        USERFAULTFD_IOC_NEW
    }

    fn as_ptr(&mut self) -> *mut c_void {
        FLAGS.bits() as usize as _
    }

    unsafe fn output_from_ptr(number: IoctlOutput, _: *mut c_void) -> Result<OwnedFd> {
        // SAFETY: nothing else owns the new descriptor.
        Ok(unsafe { OwnedFd::from_raw_fd(number) })
    }
}
