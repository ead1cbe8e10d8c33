//! This process's words, which it leaves in shared memory and announces on a socket.

use core::ops::RangeInclusive;

use pagelab_events::Notice;
use pagelab_events::words::{CHUNK_WORDS, CHUNKS, GREETING, GREETING_WITH_ADDRESSES, Tag, URGENT};
use pagelab_in_process::file::File;
use pagelab_in_process::kernel::{Kernel, call, limit, process_id};
use pagelab_pool::{Errno, MapCall, READ_WRITE, Span, System, Tracing};

use crate::HEAP;

const SHARED: Span = Span { start: HEAP.end, end: HEAP.end + (8 * CHUNKS * CHUNK_WORDS) as u64 };
/// Above what most programs open, and within what `select` allows them.
const FIRST_DESCRIPTOR: u64 = 1000;
/// Fewer words than this are not worth a wait for the recorder.
const MOST_LAG: usize = 1 << 15;

pub struct Stream {
    socket: u64,
    /// The program may close the descriptor, and then open a file that gets its number.
    inode: u64,
    sent: usize,
    taken: usize,
    /// The words in the chunk that is being filled, with its first.
    len: usize,
    unflushed: usize,
    /// How often the program has tried to close the descriptor.
    pub refusals: u32,
}

impl Stream {
    /// Takes the place of any stream that the process has inherited.
    pub fn open(tracing: &Tracing) -> Option<Self> {
        let memory = File::in_memory()?;
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        address.sun_path.iter_mut().zip(&tracing.socket).for_each(|(to, byte)| *to = *byte as _);
        let lowest = FIRST_DESCRIPTOR.min(limit(libc::RLIMIT_NOFILE).saturating_sub(8));
        let kind = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as u64;
        // SAFETY: the kernel reads one address, and the descriptors are ours.
        let socket = unsafe {
            call(libc::SYS_ftruncate, [memory.number(), SHARED.len()]).ok()?;
            let low = call(libc::SYS_socket, [libc::AF_UNIX as u64, kind]).ok()?;
            let args = [low, &raw const address as u64, size_of_val(&address) as u64];
            let high = call(libc::SYS_connect, args)
                .and_then(|_| call(libc::SYS_fcntl, [low, libc::F_DUPFD_CLOEXEC as u64, lowest]));
            let _ = call(libc::SYS_close, [low]);
            high.ok()?
        };
        let (flags, fd) = (libc::MAP_SHARED | libc::MAP_FIXED, memory.number() as i32);
        let map = MapCall::anonymous(SHARED.len(), READ_WRITE);
        Kernel.mmap(MapCall { address: SHARED.start, flags, fd, ..map }).ok()?;
        hand_over(socket, fd, if tracing.addresses { GREETING_WITH_ADDRESSES } else { GREETING })
            .ok()?;
        let inode = inode_of(socket)?;
        Some(Self { socket, inode, sent: 0, taken: 0, len: 1, unflushed: 0, refusals: 0 })
    }

    pub fn is_open(&self) -> bool {
        self.inode != 0
    }

    /// Its descriptor, if that is one of these.
    pub fn lies_in(&self, descriptors: RangeInclusive<u64>) -> Option<u64> {
        Some(self.socket).filter(|it| descriptors.contains(it) && inode_of(*it) == Some(self.inode))
    }

    /// Moves to a higher descriptor, if there is one.
    pub fn make_way(&mut self) {
        let old = self.socket;
        // SAFETY: both descriptors are ours.
        unsafe {
            if let Ok(new) = call(libc::SYS_fcntl, [old, libc::F_DUPFD_CLOEXEC as u64, old]) {
                self.socket = new;
                let _ = call(libc::SYS_close, [old]);
            }
        }
    }

    pub fn close(&mut self) {
        if inode_of(self.socket) == Some(core::mem::take(&mut self.inode)) {
            // SAFETY: the descriptor is still ours.
            let _ = unsafe { call(libc::SYS_close, [self.socket]) };
        }
    }

    /// Keeps the words together in one chunk.
    pub fn write(&mut self, words: &[u64]) {
        if self.len + words.len() > CHUNK_WORDS {
            self.announce(0);
        }
        if self.is_open() {
            // SAFETY: the chunk has room, and the recorder has finished with it.
            unsafe {
                self.chunk().add(self.len).copy_from_nonoverlapping(words.as_ptr(), words.len())
            };
            self.len += words.len();
            self.unflushed += words.len();
        }
    }

    /// Sees that the recorder has all but the last few words.
    pub fn catch_up(&mut self) {
        if self.unflushed > MOST_LAG {
            self.flush();
        }
    }

    pub fn notice(&mut self, notice: Notice) {
        let [tag, a, b, c, d] = notice.to_words();
        self.write(&[Tag::Notice.with(0), tag, a, b, c, d]);
    }

    fn chunk(&self) -> *mut u64 {
        (SHARED.start as *mut u64).wrapping_add(self.sent % CHUNKS * CHUNK_WORDS)
    }

    /// Hands the chunk over, however little it holds.
    pub fn send(&mut self) {
        self.announce(URGENT);
    }

    fn announce(&mut self, flags: u64) {
        if inode_of(self.socket) != Some(self.inode) {
            self.inode = 0;
            return;
        }
        // SAFETY: the chunk is ours until it is announced.
        unsafe { *self.chunk() = core::mem::replace(&mut self.len, 1) as u64 - 1 + flags };
        self.transfer(libc::SYS_sendto, 1, libc::MSG_NOSIGNAL);
        self.sent += 1;
        self.await_receipts(CHUNKS - 1);
    }

    /// So that what another address space sends from now on comes later in the trace.
    pub fn flush(&mut self) {
        self.send();
        self.await_receipts(0);
        self.unflushed = 0;
    }

    fn await_receipts(&mut self, most_outstanding: usize) {
        while self.is_open() && self.sent - self.taken > most_outstanding {
            self.taken += self.transfer(libc::SYS_recvfrom, CHUNKS, 0);
        }
    }

    /// Ends the process once the recorder wants no more.
    fn transfer(&self, number: i64, len: usize, flags: i32) -> usize {
        let mut bytes = [0u8; CHUNKS];
        loop {
            let args = [self.socket, bytes.as_mut_ptr() as u64, len as u64, flags as u64];
            // SAFETY: the kernel stays within the bytes.
            match unsafe { call(number, args) } {
                Ok(count @ 1..) => return count as usize,
                Err(Errno(libc::EINTR)) => {}
                // SAFETY: this touches no memory.
                _ => _ = unsafe { call(libc::SYS_kill, [process_id(), libc::SIGKILL as u64]) },
            }
        }
    }
}

fn inode_of(descriptor: u64) -> Option<u64> {
    // SAFETY: the structure is plain integers, and the kernel writes one of it.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        call(libc::SYS_fstat, [descriptor, &raw mut status as u64]).ok()?;
        (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino)
    }
}

fn hand_over(socket: u64, file: i32, mut greeting: u8) -> Result<u64, Errno> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, i32);
    let header = libc::cmsghdr {
        cmsg_len: size_of::<libc::cmsghdr>() + size_of::<i32>(),
        cmsg_level: libc::SOL_SOCKET,
        cmsg_type: libc::SCM_RIGHTS,
    };
    let mut rights = Rights(header, file);
    let mut data = libc::iovec { iov_base: (&raw mut greeting).cast(), iov_len: 1 };
    // SAFETY: zeros are an empty message, and the kernel only reads what it then points to.
    unsafe {
        let mut message: libc::msghdr = core::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = size_of::<Rights>();
        call(libc::SYS_sendmsg, [socket, &raw const message as u64, libc::MSG_NOSIGNAL as u64])
    }
}
