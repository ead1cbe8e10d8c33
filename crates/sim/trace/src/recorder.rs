//! Receives the tracer's streams, one connection an address space, and passes their blocks on.

use std::collections::HashSet;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::stream::Stream;
use crate::{Block, Coverage, Detail, Notice, Totals};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Takes blocks from several threads at once. The traced process waits while it does, and ends
/// if it returns `false`.
pub type Sink = Arc<dyn Fn(Block) -> io::Result<bool> + Send + Sync>;

/// Where an address space came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub address_space: u32,
    pub pid: u64,
    /// The process that it is a copy of; `None` for a new program.
    pub forked_from: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub origins: Vec<Origin>,
    pub totals: Totals,
    pub address_spaces: u32,
    /// Address spaces whose last accesses were lost, because the process was killed.
    pub cut_short: u32,
    pub most_threads: usize,
    /// The sink wanted no more.
    pub was_stopped: bool,
    /// Only the native tracer gives any.
    pub coverage: Coverage,
}

pub struct Recorder {
    program_has_ended: Arc<AtomicBool>,
    instructions: Arc<AtomicU64>,
    /// The acceptor has a share of it, and so has each receiver.
    sink: Weak<dyn Fn(Block) -> io::Result<bool> + Send + Sync>,
    acceptor: JoinHandle<io::Result<Recording>>,
}

impl Recorder {
    pub fn start(socket: &Path, detail: Detail, sink: Sink) -> io::Result<Self> {
        let listener = UnixListener::bind(socket)?;
        listener.set_nonblocking(true)?;
        let program_has_ended = Arc::new(AtomicBool::new(false));
        let ended = Arc::clone(&program_has_ended);
        let instructions = Arc::new(AtomicU64::new(0));
        let so_far = Arc::clone(&instructions);
        let sink: Sink = Arc::new(move |block: Block| {
            for (_, notice) in &block.notices {
                if let Notice::Progress(done) = notice {
                    so_far.fetch_add(done.instructions, Ordering::Relaxed);
                }
            }
            sink(block)
        });
        let shared = Arc::downgrade(&sink);
        let acceptor =
            thread::Builder::new().spawn(move || accept_all(&listener, detail, &sink, &ended))?;
        Ok(Self { program_has_ended, instructions, sink: shared, acceptor })
    }

    /// Those received so far. Each process holds back up to a block.
    pub fn instructions(&self) -> u64 {
        self.instructions.load(Ordering::Relaxed)
    }

    /// Whether any process has a stream open.
    pub fn is_receiving(&self) -> bool {
        self.sink.strong_count() > 1
    }

    /// Takes the blocks that have been sent. A process that is still there ends at its next one.
    pub fn finish(self) -> io::Result<Recording> {
        self.program_has_ended.store(true, Ordering::Relaxed);
        self.acceptor.join().expect("the acceptor does not panic")
    }
}

fn accept_all(
    listener: &UnixListener,
    detail: Detail,
    sink: &Sink,
    ended: &AtomicBool,
) -> io::Result<Recording> {
    let mut all = Recording::default();
    let mut receivers: Vec<(Weak<UnixStream>, JoinHandle<io::Result<Recording>>)> = Vec::new();
    loop {
        // Read before the last look at the listener, so that no connection is missed.
        let has_ended = ended.load(Ordering::Relaxed);
        match listener.accept() {
            Ok((socket, _)) => {
                let (socket, sink) = (Arc::new(socket), Arc::clone(sink));
                let (handle, address_space) = (Arc::downgrade(&socket), all.address_spaces);
                let receiving = move || {
                    receive(Stream::new(&socket, address_space, detail), address_space, &sink)
                };
                receivers.push((handle, thread::Builder::new().spawn(receiving)?));
                all.address_spaces += 1;
                continue;
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if has_ended && receivers.is_empty() => return Ok(all),
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
        for (_, receiver) in receivers.extract_if(.., |(_, receiver)| receiver.is_finished()) {
            let one = receiver.join().expect("receivers do not panic")?;
            all.origins.extend(one.origins);
            all.totals += one.totals;
            all.coverage += one.coverage;
            all.was_stopped |= one.was_stopped;
            all.cut_short += one.cut_short;
            all.most_threads = all.most_threads.max(one.most_threads);
        }
        if has_ended {
            // What has been announced can still be read.
            for socket in receivers.iter().filter_map(|(socket, _)| socket.upgrade()) {
                socket.shutdown(Shutdown::Read)?;
            }
        }
    }
}

fn receive(mut stream: Stream, address_space: u32, sink: &Sink) -> io::Result<Recording> {
    let (mut totals, mut threads, mut ended_cleanly) = (Totals::default(), HashSet::new(), false);
    let mut origins = Vec::new();
    let has_gone = stream.read(|block| {
        for (_, notice) in &block.notices {
            match *notice {
                Notice::Start { pid, parent, fork } => {
                    let forked_from = (fork > 0).then_some(parent);
                    origins.push(Origin { address_space, pid, forked_from });
                }
                Notice::Progress(done) => totals += done,
                Notice::Thread { id, .. } => _ = threads.insert(id),
                _ => {}
            }
        }
        ended_cleanly = matches!(block.notices.last(), Some((_, Notice::End)));
        sink(block)
    })?;
    let coverage = stream.coverage();
    if !has_gone {
        return Ok(Recording {
            origins,
            totals,
            coverage,
            was_stopped: true,
            ..Recording::default()
        });
    }
    sink(Block { address_space, is_last: true, ..Block::default() })?;
    Ok(Recording {
        origins,
        totals,
        address_spaces: 1,
        cut_short: (!ended_cleanly).into(),
        most_threads: threads.len(),
        was_stopped: false,
        coverage,
    })
}
