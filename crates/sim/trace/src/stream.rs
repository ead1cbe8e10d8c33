//! One traced process's blocks, which it leaves in shared memory and announces on a socket.

use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use memmap2::{MmapOptions, MmapRaw};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::block::{MOST_CODES, MOST_NOTICES};
use crate::{Block, Codes, Notice};

/// The layout of `Block` in `tracer/stream.h`.
const NOTICES_AT: u64 = 3 * 8;
const FRESH_AT: u64 = NOTICES_AT + MOST_NOTICES * 6 * 8;
const CODES_AT: u64 = FRESH_AT + MOST_CODES * 8;
const BLOCK_BYTES: u64 = CODES_AT + MOST_CODES * 2;
const SHARED_BLOCKS: u64 = 2;

pub(crate) struct Stream<'a> {
    socket: &'a UnixStream,
    address_space: u32,
    memory: Option<Shared>,
    blocks_read: u64,
}

fn garbled() -> io::Error {
    io::Error::other("the tracer's stream is garbled")
}

impl<'a> Stream<'a> {
    pub fn new(socket: &'a UnixStream, address_space: u32) -> Self {
        Self { socket, address_space, memory: None, blocks_read: 0 }
    }

    /// `None` once the process has gone.
    pub fn next_block(&mut self) -> io::Result<Option<Block>> {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        match self.await_block() {
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => Ok(None),
            announced => announced.and_then(|()| self.read_block()).map(Some),
        }
    }

    /// Lets the process reuse the last block's memory.
    pub fn send_receipt(&mut self) {
        // One that has been killed shows as such at the next read.
        let _ = self.socket.write_all(&[0]);
    }

    fn await_block(&mut self) -> io::Result<()> {
        if self.memory.is_none() {
            self.memory = Some(Shared::map(&receive_file(self.socket)?)?);
        }
        self.socket.read_exact(&mut [0])
    }

    fn read_block(&mut self) -> io::Result<Block> {
        let memory = self.memory.as_ref().ok_or_else(garbled)?;
        let start = self.blocks_read % SHARED_BLOCKS * BLOCK_BYTES;
        self.blocks_read += 1;
        let [notices, fresh, codes] = memory.items::<[u64; 3]>(start, 1)?[0];
        if notices > MOST_NOTICES || fresh.max(codes) > MOST_CODES {
            return Err(garbled());
        }
        let notices = memory.items::<[u64; 6]>(start + NOTICES_AT, notices)?.into_iter();
        let notices =
            notices.map(|[at, words @ ..]| Some((at as usize, Notice::from_words(words)?)));
        let mut codes = Codes::recycled(codes as usize);
        memory.copy(start + CODES_AT, &mut codes)?;
        let block = Block {
            address_space: self.address_space,
            is_last: false,
            notices: notices.collect::<Option<_>>().ok_or_else(garbled)?,
            fresh: memory.items(start + FRESH_AT, fresh)?,
            codes,
        };
        if block.is_coherent() { Ok(block) } else { Err(garbled()) }
    }
}

fn receive_file(socket: &UnixStream) -> io::Result<File> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive =
        || recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC);
    if rustix::io::retry_on_intr(receive)?.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    // The kernel drops a descriptor for which we have no room.
    file.map(File::from).ok_or_else(|| rustix::io::Errno::MFILE.into())
}

/// Mapped, since reading it as a file looks up each page anew.
struct Shared(MmapRaw);

impl Shared {
    fn map(file: &File) -> io::Result<Self> {
        MmapOptions::new().map_raw_read_only(file).map(Self)
    }

    fn copy<T: bytemuck::Pod>(&self, offset: u64, items: &mut [T]) -> io::Result<()> {
        let (offset, bytes) = (offset as usize, bytemuck::cast_slice_mut::<T, u8>(items));
        if offset + bytes.len() > self.0.len() {
            return Err(garbled());
        }
        // SAFETY: the range lies in the mapping, whose file the tracer has closed and so cannot
        // shrink, and the tracer leaves a block alone until it has the receipt.
        unsafe {
            self.0.as_ptr().add(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
        };
        Ok(())
    }

    fn items<T: bytemuck::Pod>(&self, offset: u64, count: u64) -> io::Result<Vec<T>> {
        let mut items = bytemuck::zeroed_vec(count as usize);
        self.copy(offset, &mut items).map(|()| items)
    }
}
