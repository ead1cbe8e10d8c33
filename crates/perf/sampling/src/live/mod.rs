//! Sampling running programs, in a thread of ours that empties the kernel's buffers.

mod rings;

use std::io;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::SystemTime;

use serde::Deserialize;

use crate::names::Origin;
use crate::tally::{Profile, Tally};
use rings::Rings;

#[derive(Deserialize)]
pub struct Event {
    name: String,
    r#type: u32,
    config: u64,
    config1: u64,
    period: u64,
}

#[derive(Deserialize)]
pub struct Request {
    events: Vec<Event>,
    /// As `precise_ip`.
    precision: u8,
    kernel: bool,
    cpus: Vec<usize>,
    /// Running processes, each with its threads. With none, what the calling thread will spawn is
    /// sampled, from its exec.
    processes: Vec<(u32, Vec<i32>)>,
    /// Where their files are.
    root: PathBuf,
}

/// Dropping it ends the sampling.
pub struct Sampling {
    running: Sender<()>,
    reader: JoinHandle<io::Result<Profile>>,
}

impl Sampling {
    pub fn start(request: Request) -> io::Result<Self> {
        let rings = Rings::open(&request)?;
        let mut tally = Tally::default();
        for &(pid, _) in &request.processes {
            tally.spaces.adopt(pid);
        }
        let (running, stopped) = channel();
        let read = move || read_until(&stopped, rings, tally, request);
        let reader = without_signals(|| std::thread::Builder::new().spawn(read))?;
        Ok(Self { running, reader })
    }

    pub fn finish(self) -> io::Result<Profile> {
        drop(self.running);
        self.reader.join().map_err(|_| io::Error::other("the thread that reads samples failed"))?
    }
}

fn read_until(
    stopped: &Receiver<()>,
    mut rings: Rings,
    mut tally: Tally,
    request: Request,
) -> io::Result<Profile> {
    while stopped.try_recv() == Err(TryRecvError::Empty) {
        rings.wait();
        rings.drain(&mut tally)?;
    }
    rings.close(&mut tally)?;
    let origin = Origin {
        root: request.root,
        build_ids: Default::default(),
        here_until: Some(SystemTime::now()),
        same_kernel: true,
        kernel_anchor: None,
    };
    Ok(tally.finish(request.events.into_iter().map(|event| event.name).collect(), origin))
}

/// A thread spawned in here cannot take the signals that its parent blocks in order to await them.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `all` before it is read, and `pthread_sigmask` fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = spawn();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned
}
