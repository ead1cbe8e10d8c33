//! What the kernel does with the buffers of `read`, `write` and their kin.
//!
//! Mostly it copies, which faults as the program would. But it may instead take hold of the pages,
//! and use them while the pager evicts them.

use rustix::fs::{FileType, Statx};

/// As the fifth argument, which the kernel ignores in these calls and in `ioctl`, it tells the
/// seccomp filter that the library has seen to the call.
pub const VETTED: u32 = 0x7061_6765;

/// These hold pages only for `O_DIRECT`, and then pin them. They are ext4, XFS, Btrfs, F2FS, tmpfs,
/// ramfs, SquashFS, proc, sysfs, both cgroups and the anonymous inodes.
const LOCAL_FILE_SYSTEMS: [i64; 12] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x0102_1994,
    0x8584_58f6,
    0x7371_7368,
    0x9fa0,
    0x6265_6572,
    0x0027_e0eb,
    0x6367_7270,
    0x0904_1934,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub is_read: bool,
    /// Its second and third arguments are an array of `iovec`.
    pub is_vectored: bool,
    /// Its fourth argument is an offset in the file.
    pub has_offset: bool,
}

pub const TRANSFERS: [(i64, Transfer); 10] = {
    const fn of(is_read: bool, is_vectored: bool, has_offset: bool) -> Transfer {
        Transfer { is_read, is_vectored, has_offset }
    }
    [
        (libc::SYS_read, of(true, false, false)),
        (libc::SYS_write, of(false, false, false)),
        (libc::SYS_pread64, of(true, false, true)),
        (libc::SYS_pwrite64, of(false, false, true)),
        (libc::SYS_readv, of(true, true, false)),
        (libc::SYS_writev, of(false, true, false)),
        (libc::SYS_preadv, of(true, true, true)),
        (libc::SYS_pwritev, of(false, true, true)),
        (libc::SYS_preadv2, of(true, true, true)),
        (libc::SYS_pwritev2, of(false, true, true)),
    ]
};

impl Transfer {
    pub fn of(number: i64) -> Option<Self> {
        TRANSFERS.iter().find(|it| it.0 == number).map(|it| it.1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    Copies,
    /// Direct I/O on a disk. `UFFDIO_MOVE` refuses a pinned page.
    Pins,
    /// A driver, which may also pin what a written command points to.
    Drives,
    /// It may merely take references, of which Linux tells nobody: FUSE, 9p, SMB and NFS do.
    Unknown {
        is_direct: bool,
    },
}

impl Handling {
    /// The two functions are called only where the answer depends on them.
    pub fn of(
        file: &Statx,
        is_direct: impl FnOnce() -> bool,
        file_system: impl FnOnce() -> Option<i64>,
    ) -> Self {
        let is_local = match FileType::from_raw_mode(file.stx_mode.into()) {
            FileType::CharacterDevice if !is_stream(file) => return Self::Drives,
            FileType::BlockDevice => true,
            FileType::RegularFile => {
                file_system().is_some_and(|it| LOCAL_FILE_SYSTEMS.contains(&it))
            }
            _ => return Self::Copies,
        };
        match (is_local, is_direct()) {
            (true, false) => Self::Copies,
            (true, true) => Self::Pins,
            (false, is_direct) => Self::Unknown { is_direct },
        }
    }
}

/// `/dev/null` and its kin, terminals, input, sound, and the devices of TUN and FUSE.
fn is_stream(device: &Statx) -> bool {
    matches!(
        (device.stx_rdev_major, device.stx_rdev_minor),
        (1 | 4 | 5 | 13 | 116 | 136..=143 | 166 | 188 | 204 | 229, _) | (10, 200 | 229)
    )
}
