//! What any process may tell the whole run. It takes no lock, so a vfork child may do it too.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

const NAME_WORDS: usize = 6;

#[derive(Clone, Copy)]
pub enum Notice {
    /// The kernel may hold pages of some process. Rings and files pass between processes.
    Loan,
    /// Since that notice, the processes have given up their huge frames.
    NoFrames,
    /// Some process has a queue of requests, such as io_uring's, which may name any file.
    Queue,
    /// The pager will not hear of loans, since it could not have a seccomp listener.
    RefusedListener,
    /// Paged memory has been locked behind libc's back, so nothing may be spilled any more.
    BareLock,
    /// A paged process has installed a seccomp filter of its own.
    Sandbox,
    /// The rest are calls that failed because of the pager.
    RefusedAio,
    RefusedBareRead,
    RefusedDevice,
    RefusedDirectIo,
    RefusedFork,
    RefusedIoUring,
    RefusedLock,
    RefusedQueue,
    RefusedRemoteWrite,
    RefusedUserNamespace,
}

#[repr(C)]
pub struct Notices {
    given: AtomicU32,
    unfollowed: [AtomicU64; NAME_WORDS],
}

impl Notices {
    pub fn give(&self, notice: Notice) {
        self.given.fetch_or(1 << notice as u32, SeqCst);
    }

    pub fn has(&self, notice: Notice) -> bool {
        self.given.load(SeqCst) & 1 << notice as u32 != 0
    }

    /// A program is to run without the pager. Only the first one's name is kept.
    pub fn report_unfollowed(&self, name: &[u8]) {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        for (to, bytes) in self.unfollowed.iter().zip(name.chunks(8)) {
            if to.compare_exchange(0, word(bytes), Relaxed, Relaxed).is_err() {
                return;
            }
        }
    }

    /// That name, padded with zeros.
    pub fn unfollowed(&self) -> [u64; NAME_WORDS] {
        self.unfollowed.each_ref().map(|word| word.load(Relaxed))
    }
}
