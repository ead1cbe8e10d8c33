//! Plain values and descriptors over a socket that keeps messages whole.
//!
//! Both ends come from one build, so values travel as they lie in memory.

use core::mem::MaybeUninit;

use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice, IoSliceMut, Result, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::SOCKET_NAME;

const MOST_FILES: usize = 3;
const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(MOST_FILES), ScmCredentials(1));

pub struct Channel(pub OwnedFd);

/// What came beside a message.
#[derive(Default)]
pub struct Enclosures {
    pub files: [Option<OwnedFd>; MOST_FILES],
    pub sender: Option<net::UCred>,
}

fn socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// An abstract name is still found after a chroot, and a path from another network namespace.
pub fn addresses(directory: &[u8]) -> Result<[SocketAddrUnix; 2]> {
    let name = directory.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let mut path = [0; 108];
    let path = path.get_mut(..directory.len() + SOCKET_NAME.len()).ok_or(Errno::NAMETOOLONG)?;
    path.iter_mut().zip(directory.iter().chain(SOCKET_NAME)).for_each(|(to, it)| *to = *it);
    Ok([SocketAddrUnix::new_abstract_name(name)?, SocketAddrUnix::new(&*path)?])
}

pub fn listen(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = socket()?;
    net::sockopt::set_socket_passcred(&socket, true)?;
    net::bind(&socket, address)?;
    net::listen(&socket, 1024).map(|()| socket)
}

impl Channel {
    pub fn connect(directory: &[u8]) -> Result<Self> {
        let (socket, [name, path]) = (socket()?, addresses(directory)?);
        let connect = |address| retry_on_intr(|| net::connect(&socket, address));
        connect(&name).or_else(|_| connect(&path)).map(|()| Self(socket))
    }

    pub fn send<T: Copy>(&self, values: &[T], files: &[BorrowedFd]) -> Result<()> {
        // SAFETY: the bytes are those of `values`, and only the kernel reads them.
        let bytes =
            unsafe { core::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        let message = [IoSlice::new(bytes)];
        retry_on_intr(|| net::sendmsg(&self.0, &message, &mut control, SendFlags::NOSIGNAL))
            .map(drop)
    }

    /// Fills the start of `values`, and returns how many came. The channel's end is `EPIPE`.
    ///
    /// # Safety
    /// The other end must send this type next, unless any bytes are a valid `T`.
    pub unsafe fn receive<T: Copy>(&self, values: &mut [T]) -> Result<(usize, Enclosures)> {
        // SAFETY: the bytes are those of `values`, and the caller answers for what fills them.
        let bytes = unsafe {
            core::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values))
        };
        let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut message = [IoSliceMut::new(bytes)];
        let flags = RecvFlags::CMSG_CLOEXEC;
        let received = retry_on_intr(|| net::recvmsg(&self.0, &mut message, &mut control, flags))?;
        let mut enclosures = Enclosures::default();
        for part in control.drain() {
            match part {
                RecvAncillaryMessage::ScmRights(files) => {
                    enclosures.files.iter_mut().zip(files).for_each(|(to, it)| *to = Some(it));
                }
                RecvAncillaryMessage::ScmCredentials(sender) => enclosures.sender = Some(sender),
                _ => {}
            }
        }
        match received.bytes / size_of::<T>() {
            0 => Err(Errno::PIPE),
            count => Ok((count, enclosures)),
        }
    }
}
