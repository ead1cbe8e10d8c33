//! Who serves the hooks: this library, or the image in a Go program that links glibc.
//!
//! A process must have one engine, and the image's has started first.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::{EntryPoint, IMAGE_BASE};
use pagelab_glibc::{LibcFork, Server};
use pagelab_in_process::Call;
use pagelab_in_process::kernel::Kernel;
use pagelab_pool::{PAGE, Span, System};

type Serve = extern "C" fn(&Call) -> i64;
type Fork = extern "C" fn(LibcFork) -> i64;

static IMAGE_ENTRY: AtomicU64 = AtomicU64::new(0);

/// Returns whether there is an image.
pub fn use_image() -> bool {
    let is_mapped = Kernel.madvise(Span::at(IMAGE_BASE, PAGE), libc::MADV_NORMAL).is_ok();
    if is_mapped {
        // SAFETY: nothing but the image is mapped there this early, and it starts with its header.
        let header = unsafe { &*(IMAGE_BASE as *const libc::Elf64_Ehdr) };
        IMAGE_ENTRY.store(IMAGE_BASE + header.e_entry, Relaxed);
    }
    is_mapped
}

pub fn is_own() -> bool {
    in_image(EntryPoint::Serve).is_none()
}

fn in_image(point: EntryPoint) -> Option<u64> {
    Some(IMAGE_ENTRY.load(Relaxed)).filter(|entry| *entry != 0).map(|entry| entry + point as u64)
}

pub struct Pools;

impl Server for Pools {
    fn serve(call: &Call) -> i64 {
        match in_image(EntryPoint::Serve) {
            // SAFETY: the image has a function of this type there.
            Some(address) => unsafe { core::mem::transmute::<u64, Serve>(address)(call) },
            None => pagelab_in_process::serve(call),
        }
    }

    fn fork(libc_fork: LibcFork) -> i64 {
        match in_image(EntryPoint::Fork) {
            // SAFETY: the image has a function of this type there.
            Some(address) => unsafe { core::mem::transmute::<u64, Fork>(address)(libc_fork) },
            None => pagelab_in_process::fork(&mut || libc_fork()),
        }
    }
}
