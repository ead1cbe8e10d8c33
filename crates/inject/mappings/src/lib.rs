//! Reads `/proc/PID/maps` or `smaps`, and tells the kind of memory in each mapping.
//!
//! The code inside the program and pagelab's looks from outside both go by this.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod kind;

use alloc::vec::Vec;

pub use kind::Kind;
use pagelab_pool::Span;

/// A file or a piece of shared memory, by its device and inode. Private memory has zeros.
pub type Object = (u64, u64);

/// One entry. The sizes are in bytes, and are zero unless the text came from `smaps`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping<'a> {
    pub span: Span,
    /// As in `rw-p`.
    pub permissions: [u8; 4],
    pub offset: u64,
    pub object: Object,
    pub name: &'a [u8],
    pub kind: Kind,
    /// With hugetlb pages, which the kernel counts apart.
    pub resident: u64,
    /// Each page divided among those who map it. Shared hugetlb pages are left out.
    pub proportional: u64,
    pub anonymous: u64,
    /// Mapped by entries of 2 MiB or more, whatever the backing.
    pub huge: u64,
    pub hugetlb: u64,
    /// The two-letter words of `VmFlags`.
    pub flags: &'a [u8],
}

impl Mapping<'_> {
    pub fn is_writable(&self) -> bool {
        self.permissions[1] == b'w'
    }

    pub fn is_executable(&self) -> bool {
        self.permissions[2] == b'x'
    }

    pub fn is_shared(&self) -> bool {
        self.permissions[3] == b's'
    }

    /// Whether a file lies behind it. The kernel's stand-ins for private memory do not count.
    pub fn has_object(&self) -> bool {
        let is_stand_in = self.name.starts_with(b"/anon_hugepage") || self.name == b"/dev/zero";
        self.object != (0, 0) && (self.is_shared() || !is_stand_in)
    }
}

/// In address order. `executable` is the inode of the process's program.
pub fn parse(text: &[u8], executable: u64) -> Vec<Mapping<'_>> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in text.split(|byte| *byte == b'\n') {
        if let Some(mapping) = heading(line) {
            mappings.push(mapping);
        } else if let Some(mapping) = mappings.last_mut() {
            add_field(mapping, line);
        }
    }
    kind::classify(&mut mappings, executable);
    mappings
}

fn word<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let text = rest.trim_ascii_start();
    let (word, after) =
        text.split_at(text.iter().position(|byte| *byte == b' ').unwrap_or(text.len()));
    *rest = after;
    str::from_utf8(word).ok()
}

fn heading(mut line: &[u8]) -> Option<Mapping<'_>> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = word(&mut line)?.split_once('-')?;
    let permissions = word(&mut line)?.as_bytes().try_into().ok()?;
    let offset = hex(word(&mut line)?)?;
    let (major, minor) = word(&mut line)?.split_once(':')?;
    Some(Mapping {
        span: Span::new(hex(start)?, hex(end)?),
        permissions,
        offset,
        object: (hex(major)? << 32 | hex(minor)?, word(&mut line)?.parse().ok()?),
        name: line.trim_ascii_start(),
        ..Mapping::default()
    })
}

fn add_field<'a>(mapping: &mut Mapping<'a>, mut line: &'a [u8]) -> Option<()> {
    let key = word(&mut line)?;
    let mut bytes = || word(&mut line)?.parse::<u64>().ok().map(|size| size << 10);
    match key {
        "Rss:" => mapping.resident += bytes()?,
        "Pss:" => mapping.proportional += bytes()?,
        "Anonymous:" => mapping.anonymous += bytes()?,
        "AnonHugePages:" | "ShmemPmdMapped:" | "FilePmdMapped:" => mapping.huge += bytes()?,
        "Private_Hugetlb:" | "Shared_Hugetlb:" => {
            let bytes = bytes()?;
            mapping.resident += bytes;
            mapping.huge += bytes;
            mapping.hugetlb += bytes;
            mapping.proportional += if key == "Private_Hugetlb:" { bytes } else { 0 };
            mapping.anonymous += if mapping.has_object() { 0 } else { bytes };
        }
        "VmFlags:" => mapping.flags = line.trim_ascii(),
        _ => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_a_name_with_spaces_and_other_bytes_are_read() {
        let text = b"00400000-00800000 r--s 00200000 fe:01 77     /a b\xff (deleted)\n\
            Rss: 3072 kB\nPss: 1024 kB\nFilePmdMapped: 2048 kB\nVmFlags: rd hg \n\
            00800000-00c00000 rw-p 00000000 00:11 9 /anon_hugepage (deleted)\n\
            Rss: 0 kB\nPrivate_Hugetlb: 2048 kB\nShared_Hugetlb: 2048 kB\n";
        let [file, heap] = parse(text, 0)[..] else { panic!("there are two") };
        assert_eq!((file.name, file.flags), (&b"/a b\xff (deleted)"[..], &b"rd hg"[..]));
        assert_eq!((file.offset, file.object), (2 << 20, (0xfe << 32 | 1, 77)));
        assert_eq!([file.resident, file.proportional, file.huge], [3 << 20, 1 << 20, 2 << 20]);
        assert_eq!([heap.resident, heap.anonymous, heap.huge], [4 << 20; 3]);
    }

    #[test]
    fn each_mapping_has_its_kind() {
        let rows = [
            ("00400000-00401000 r--p 00000000 fe:00 5 /bin/p", Kind::Static),
            ("00401000-00402000 r-xp 00001000 fe:00 5 /bin/p", Kind::Code),
            ("00402000-00403000 rw-p 00002000 fe:00 5 /bin/p", Kind::Static),
            ("00403000-08000000 rw-p 00000000 00:00 0", Kind::Static),
            ("08000000-09000000 rw-p 00000000 00:00 0 [heap]", Kind::Heap),
            ("10000000-10001000 ---p 00000000 00:00 0", Kind::Heap),
            ("10001000-10801000 rw-p 00000000 00:00 0", Kind::Stack),
            ("20000000-21000000 rw-s 00000000 00:01 3 /dev/zero (deleted)", Kind::Shared),
            ("21000000-22000000 rw-s 00000000 00:01 0 /SYSV00000000 (deleted)", Kind::Shared),
            ("22000000-23000000 r--s 00000000 00:1a 4 /dev/shm/x", Kind::Shared),
            ("23000000-24000000 r--s 00000000 fe:00 6 /weights", Kind::File),
            ("24000000-25000000 rwxp 00000000 00:00 0", Kind::Code),
            ("30000000-30001000 r-xp 00000000 fe:00 7 /lib/l.so", Kind::Code),
            ("30001000-30002000 rw-p 00001000 fe:00 7 /lib/l.so", Kind::Static),
            ("30002000-38000000 rw-p 00000000 00:00 0", Kind::Heap),
            ("70000000-70021000 rw-p 00000000 00:00 0 [stack]", Kind::Stack),
        ];
        let text = rows.map(|(line, _)| line).join("\n");
        let kinds: Vec<_> = parse(text.as_bytes(), 5).iter().map(|it| it.kind).collect();
        assert_eq!(kinds, rows.map(|(_, kind)| kind));
    }
}
