//! Receives the tracer's streams, one connection an address space, and writes them to a trace.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Access, Block, Notice, Totals, Writer};

/// Large enough that a simulator's tables stay cached while it replays one.
const BLOCK_ACCESSES: usize = 1 << 20;
const BLOCK_NOTICES: usize = 1 << 16;
const NOTICE_KIND: u64 = 7;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default)]
pub struct Recording {
    pub totals: Totals,
    pub address_spaces: u32,
    /// Address spaces whose last accesses were lost, because the process was killed.
    pub cut_short: u32,
    pub most_threads: usize,
}

pub struct Recorder {
    program_has_ended: Arc<AtomicBool>,
    acceptor: JoinHandle<io::Result<Recording>>,
}

impl Recorder {
    pub fn start(socket: &Path, writer: Arc<Writer>) -> io::Result<Self> {
        let listener = UnixListener::bind(socket)?;
        listener.set_nonblocking(true)?;
        let program_has_ended = Arc::new(AtomicBool::new(false));
        let ended = Arc::clone(&program_has_ended);
        let acceptor = thread::spawn(move || accept_all(&listener, &writer, &ended));
        Ok(Self { program_has_ended, acceptor })
    }

    /// Call this once the program has exited. It waits for children that are still sending.
    pub fn finish(self) -> io::Result<Recording> {
        self.program_has_ended.store(true, Ordering::Relaxed);
        self.acceptor.join().expect("the acceptor does not panic")
    }
}

fn accept_all(
    listener: &UnixListener,
    writer: &Arc<Writer>,
    ended: &AtomicBool,
) -> io::Result<Recording> {
    let mut all = Recording::default();
    let mut receivers: Vec<JoinHandle<io::Result<Recording>>> = Vec::new();
    loop {
        // Decided before the last look at the listener, so that no connection is missed.
        let is_over = ended.load(Ordering::Relaxed) && receivers.is_empty();
        match listener.accept() {
            Ok((stream, _)) => {
                let (writer, address_space) = (Arc::clone(writer), all.address_spaces);
                receivers.push(thread::spawn(move || receive(stream, address_space, &writer)));
                all.address_spaces += 1;
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if is_over => return Ok(all),
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
        for receiver in receivers.extract_if(.., |receiver| receiver.is_finished()) {
            let one = receiver.join().expect("receivers do not panic")?;
            all.totals += one.totals;
            all.cut_short += one.cut_short;
            all.most_threads = all.most_threads.max(one.most_threads);
        }
    }
}

fn receive(mut stream: UnixStream, address_space: u32, writer: &Writer) -> io::Result<Recording> {
    let mut block = Block { address_space, ..Block::default() };
    let (mut totals, mut threads, mut ended_cleanly) = (Totals::default(), HashSet::new(), false);
    let (mut buffer, mut filled) = (vec![0; 256 << 10], 0);
    while !block.is_last {
        let count = match stream.read(&mut buffer[filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            outcome => outcome?,
        };
        filled += count;
        let used = parse(&buffer[..filled], &mut block)?;
        buffer.copy_within(used..filled, 0);
        filled -= used;
        if used > 0 {
            ended_cleanly = block.notices.last() == Some(&(block.accesses.len(), Notice::End));
        }
        block.is_last = count == 0;
        if block.is_last
            || block.accesses.len() >= BLOCK_ACCESSES
            || block.notices.len() >= BLOCK_NOTICES
        {
            writer.write_block(&block)?;
            block.accesses.clear();
            for (_, notice) in block.notices.drain(..) {
                match notice {
                    Notice::Progress(done) => totals += done,
                    Notice::Thread { id, .. } => _ = threads.insert(id),
                    _ => {}
                }
            }
        }
    }
    Ok(Recording {
        totals,
        address_spaces: 1,
        cut_short: (!ended_cleanly).into(),
        most_threads: threads.len(),
    })
}

/// Moves the whole events in `bytes` to `block`, and returns how many bytes they took.
fn parse(bytes: &[u8], block: &mut Block) -> io::Result<usize> {
    let all = bytes.as_chunks::<8>().0;
    let mut rest = all;
    loop {
        let is_notice = |word: &[u8; 8]| u64::from_le_bytes(*word) & 7 == NOTICE_KIND;
        let (accesses, tail) = rest.split_at(rest.iter().position(is_notice).unwrap_or(rest.len()));
        block.accesses.extend(accesses.iter().map(|word| Access(u64::from_le_bytes(*word))));
        let Some((words, after)) = tail.split_first_chunk::<5>() else {
            return Ok(8 * (all.len() - tail.len()));
        };
        let [head, a, b, c, d] = words.map(u64::from_le_bytes);
        let notice = Notice::from_words([head >> 3, a, b, c, d]);
        let notice = notice.ok_or_else(|| io::Error::other("the tracer sent an unknown notice"))?;
        block.notices.push((block.accesses.len(), notice));
        rest = after;
    }
}
