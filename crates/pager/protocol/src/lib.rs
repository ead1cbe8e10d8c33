//! What the pager and its library inside the program agree on.
//!
//! The pager decides everything. The kernel lets only a process itself move or drop its pages, so
//! the library keeps one thread, the *agent*, which carries out the pager's [`Step`]s. The
//! program's own threads bring their mapping calls to a [`Mailbox`].

#![no_std]

pub mod channel;
mod clock;
mod faults;
mod mailbox;
mod notices;
mod steps;
mod transfers;

pub use clock::{CLOCKS, Reading, RunClock};
pub use faults::{Access, Faults, Mode, UFFDIO_REGISTER};
pub use mailbox::{Answer, Mailbox, Request};
pub use notices::{Notice, Notices};
use pagelab_pool::{PAGE, Span};
pub use steps::{MOST_STEPS, Outcome, PageSet, Step};
pub use transfers::{Handling, TRANSFERS, Transfer, VETTED};

/// The pages that one page table, or one huge page, maps.
pub const CHUNK: u64 = 2 << 20;
pub const CHUNK_PAGES: usize = (CHUNK / PAGE) as usize;
/// The most chunks that one order moves in or out.
pub const MOST_FRAMES: u64 = 8;

/// The library's name in `LD_PRELOAD`. Its folder's name is the run's key, in decimal, and lies in
/// the run's directory.
pub const LIBRARY_NAME: &[u8] = b"/pagelab-pager.so";
/// The pager's socket in the run's directory. It also listens on that directory's name.
pub const SOCKET_NAME: &[u8] = b"/socket";

/// The library's own addresses lie where the kernel puts nothing by itself, so a hole in them
/// stays one. Here, just below any position-independent program, every sanitizer allows them.
const BASE: u64 = 0x5500 << 32;
/// Huge frames that wait to be used again.
pub const FRAMES: Span = Span::at(BASE, MOST_FRAMES * CHUNK);
/// Where `UFFDIO_MOVE` brings small pages.
pub const LANDING: Span = Span::at(FRAMES.end, CHUNK);
/// Where `mremap` brings pages. It is unmapped between steps.
pub const SCRATCH: Span = Span::at(LANDING.end + CHUNK, CHUNK);
/// The memory that a process shares with the pager: a [`Mailbox`], then the buffer.
pub const SHARED: Span = Span::at(SCRATCH.end + CHUNK, PAGE + MOST_FRAMES * CHUNK);
/// Pages on their way to or from the store, without the zero ones.
pub const BUFFER: Span = Span::new(SHARED.start + PAGE, SHARED.end);
/// The [`RunClock`], which all processes share.
pub const CLOCK: Span = Span::at(SHARED.end, PAGE);
/// The run's [`Notices`], in the same page.
pub const NOTICES: u64 = CLOCK.start + PAGE / 2;
/// A registered page, without which a fork would give the child no userfaultfd.
pub const ANCHOR: Span = Span::at(CLOCK.end, PAGE);
/// The start of the emulated `brk` heap, which has terabytes to grow into.
pub const HEAP: u64 = 24 << 40;

/// A process's first message.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Hello {
    /// What the pager gave the parent for this child, or after an exec the run's key.
    pub ticket: u64,
}

/// The answer. It carries the files of [`SHARED`] and [`CLOCK`], and perhaps a third: the
/// userfaultfd that the kernel made at a fork, or else `/dev/userfaultfd`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Welcome {
    pub smallest_mapping: u64,
    pub access: Access,
    pub uses_move: bool,
    pub has_clocks: bool,
    /// Whether a process of the run has installed the seccomp filter.
    pub has_filter: bool,
    /// Whether a file system is mounted on which any read may take hold of pages.
    pub has_referencing_mount: bool,
    pub encloses_device: bool,
}

/// The last message before the agent starts. It carries the process's userfaultfd, and perhaps
/// the listener of a new seccomp filter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ready {
    /// Why there is none, or 0.
    pub errno: i32,
}
