//! This process's connection to the pager.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use pagelab_in_process::kernel::{Kernel, process_id};
use pagelab_in_process::lock::Lock;
use pagelab_in_process::{Call, die};
use pagelab_pager_protocol::channel::Channel;
use pagelab_pager_protocol::{
    ANCHOR, Access, Answer, CLOCK, Faults, Hello, LIBRARY_NAME, Mailbox, NOTICES, Notice, Notices,
    Ready, Request, SHARED, Welcome,
};
use pagelab_pool::{MapCall, READ_WRITE, Span, System};
use rustix::fd::{AsFd, AsRawFd, OwnedFd};

use crate::{agent, clocks, exec, filter};

pub type Outcome<T = ()> = Result<T, &'static str>;

const NO_PAGER: &str = "the pager is gone, or is out of reach of this root and network namespace";
const ORPHANED: &str = "a vfork child cannot map memory or fork once its parent has ended";
pub const NO_ROOM: &str = "there is no room for the pager's own mappings; raise `ulimit -v`";

/// Whoever holds it may use the mailbox.
static TURN: Lock<()> = Lock::new(());
static IS_ATTACHED: AtomicBool = AtomicBool::new(false);
static OWNER: AtomicU64 = AtomicU64::new(0);
static USES_MOVE: AtomicBool = AtomicBool::new(false);
static PAGES_SYSTEM_CALLS: AtomicBool = AtomicBool::new(false);
static SMALLEST_MAPPING: AtomicU64 = AtomicU64::new(0);

/// The right to ask the pager. No signal handler runs on the thread that has it.
pub struct Turn(());

impl Turn {
    pub fn ask<const N: usize>(&self, number: i64, args: [u64; N]) -> Answer {
        let request = Request { number, args: Call::new(number, args).args };
        mailbox().ask(&request).unwrap_or_else(|| die(ORPHANED))
    }
}

fn mailbox() -> &'static Mailbox {
    // SAFETY: `attach` maps the mailbox there, for good, before anything asks for it.
    unsafe { &*(SHARED.start as *const Mailbox) }
}

/// Only once `attach` has mapped the clock.
pub fn notices() -> &'static Notices {
    // SAFETY: `attach` has mapped them there, for good.
    unsafe { &*(NOTICES as *const Notices) }
}

pub fn give_notice(notice: Notice) {
    if is_attached() {
        notices().give(notice);
    }
}

/// False in a vfork child, whose parent may end at any moment, even while it has the turn.
pub fn is_owner() -> bool {
    OWNER.load(Relaxed) == process_id()
}

pub fn with_turn<R>(action: impl FnOnce(&Turn) -> R) -> R {
    if is_attached() && mailbox().is_closed() {
        die(ORPHANED);
    }
    TURN.with(|()| action(&Turn(())))
}

pub fn is_attached() -> bool {
    IS_ATTACHED.load(Relaxed)
}

pub fn uses_move() -> bool {
    USES_MOVE.load(Relaxed)
}

/// False in an emulator, whose system calls never see the guest's memory.
pub fn pages_system_calls() -> bool {
    PAGES_SYSTEM_CALLS.load(Relaxed)
}

pub fn smallest_mapping() -> u64 {
    SMALLEST_MAPPING.load(Relaxed)
}

pub fn start(library: &[u8]) -> Outcome {
    exec::remember_library(library);
    let channel = connect().map_err(|_| NO_PAGER)?;
    let key = str::from_utf8(directory_and_key().1).ok().and_then(|it| it.parse().ok());
    channel.send(&[Hello { ticket: key.unwrap_or(0) }], &[]).map_err(|_| NO_PAGER)?;
    map_own(ANCHOR, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
    with_turn(|turn| attach(channel, turn))
}

fn directory_and_key() -> (&'static [u8], &'static [u8]) {
    let folder = exec::library().strip_suffix(LIBRARY_NAME).unwrap_or_default();
    let mut parts = folder.rsplitn(2, |byte| *byte == b'/');
    let key = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default(), key)
}

pub fn connect() -> rustix::io::Result<Channel> {
    Channel::connect(directory_and_key().0)
}

/// Follows the hello. The process must have one thread, and touch no paged memory meanwhile.
pub fn attach(channel: Channel, turn: &Turn) -> Outcome {
    let mut welcome = [Welcome::default()];
    // SAFETY: the pager answers a hello with a welcome.
    let (_, enclosures) = unsafe { channel.receive(&mut welcome) }.map_err(|_| NO_PAGER)?;
    let ([welcome], [Some(shared), Some(clock), third]) = (welcome, enclosures.files) else {
        return Err("it has too many open files; raise `ulimit -n`");
    };
    map_file(SHARED, shared)?;
    map_file(CLOCK, clock)?;
    let faults = match third {
        Some(device) if welcome.encloses_device => Faults::through(&device),
        Some(inherited) => Ok(Faults(inherited)),
        None => Faults::open(welcome.access),
    };
    let needs_filter = welcome.access == Access::Full && !is_attached();
    let listener = if needs_filter { filter::install(&welcome)? } else { None };
    let sent = match (&faults, listener) {
        (Ok(faults), None) => channel.send(&[Ready { errno: 0 }], &[faults.0.as_fd()]),
        (Ok(faults), Some(it)) => {
            channel.send(&[Ready { errno: 0 }], &[faults.0.as_fd(), it.as_fd()])
        }
        (Err(error), _) => channel.send(&[Ready { errno: error.raw_os_error() }], &[]),
    };
    let faults = sent.and(faults).map_err(|_| "it cannot have a userfaultfd")?;
    SMALLEST_MAPPING.store(welcome.smallest_mapping, Relaxed);
    USES_MOVE.store(welcome.uses_move, Relaxed);
    PAGES_SYSTEM_CALLS.store(welcome.access == Access::Full, Relaxed);
    let agent = agent::start(channel, faults)?;
    // The answer comes once the pager has taken over what a child inherited.
    turn.ask(Request::MEASURE, []);
    OWNER.store(process_id(), Relaxed);
    IS_ATTACHED.store(true, Relaxed);
    if welcome.has_clocks {
        clocks::start(agent);
        clocks::stop_in_another_namespace(turn);
    }
    Ok(())
}

fn map_file(span: Span, file: OwnedFd) -> Outcome {
    map_own(span, libc::MAP_SHARED, file.as_raw_fd())
}

/// Maps one of the library's ranges, in place of what it had there.
pub fn map_own(span: Span, flags: i32, fd: i32) -> Outcome {
    let (address, len, flags) = (span.start, span.len(), flags | libc::MAP_FIXED);
    let map = MapCall { address, len, prot: READ_WRITE, flags, fd, offset: 0 };
    Kernel.mmap(map).map(drop).map_err(|_| NO_ROOM)
}
