//! Messages to the host, appended to a file that QEMU shows as a PCI device's memory.
//!
//! The guest never waits for the reader, so the host's pace cannot reach guest time.
//! `pagelab/big/guest/channel.py` reads the messages.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, Ordering};

use super::region::PAGE;

/// QEMU's `ivshmem-plain`.
const IDENTITY: [(&str, &str); 2] = [("vendor", "0x1af4\n"), ("device", "0x1110\n")];
/// The kind, then the payload's length as a little-endian `u32`.
const HEADER: usize = 5;
/// Kept free for the message that says why the rest did not fit.
const RESERVE: usize = 2 * PAGE;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Started = 1,
    Stdout,
    Stderr,
    Ended,
    File,
    Contents,
    Done,
    Failed,
}

pub struct Channel {
    memory: File,
    size: usize,
    used: usize,
}

impl Channel {
    pub fn open() -> io::Result<Self> {
        let device = fs::read_dir("/sys/bus/pci/devices")?
            .flatten()
            .map(|entry| entry.path())
            .find(|device| {
                IDENTITY.iter().all(|(name, value)| {
                    fs::read_to_string(device.join(name)).is_ok_and(|text| text == *value)
                })
            })
            .ok_or_else(|| io::Error::other("the PCI device that leads to the host is missing"))?;
        let memory = File::options().read(true).write(true).open(device.join("resource2"))?;
        Ok(Self { size: memory.metadata()?.len() as usize, memory, used: 0 })
    }

    pub fn send(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        let end = self.used + HEADER + payload.len();
        if end + if kind == Kind::Failed { 0 } else { RESERVE } > self.size {
            let limit = self.size >> 30;
            return Err(io::Error::other(format!("its output and files exceed {limit} GiB")));
        }
        // Mapping the whole device would cost the guest megabytes of page tables.
        let first_page = self.used / PAGE * PAGE;
        let length = end - first_page;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let mapping = unsafe {
            let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, self.memory.as_raw_fd());
            libc::mmap(
                std::ptr::null_mut(),
                length,
                access,
                libc::MAP_SHARED,
                file,
                first_page as _,
            )
        };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the message ends where the mapping does, and only the host reads it meanwhile.
        unsafe {
            let message = mapping.cast::<u8>().add(self.used - first_page);
            message.add(1).cast::<[u8; 4]>().write((payload.len() as u32).to_le_bytes());
            message.add(HEADER).copy_from_nonoverlapping(payload.as_ptr(), payload.len());
            // Last, since a kind other than zero tells the host that the message is whole.
            AtomicU8::from_ptr(message).store(kind as u8, Ordering::Release);
            libc::munmap(mapping, length);
        }
        self.used = end;
        Ok(())
    }
}
