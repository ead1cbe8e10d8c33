//! Which file each process has at each code address, as mappings, forks and execs come by.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rangemap::RangeMap;

/// Where an instruction is, in terms that outlive its process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Site {
    Kernel { address: u64 },
    File { file: usize, offset: u64 },
    Generated { pid: u32, address: u64 },
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Code {
    File { file: usize, address_to_offset: u64 },
    Generated,
}

#[derive(Default)]
pub struct Spaces {
    pub files: Vec<PathBuf>,
    numbers: HashMap<PathBuf, usize>,
    processes: HashMap<u32, RangeMap<u64, Code>>,
}

impl Spaces {
    pub fn map(&mut self, pid: u32, address: u64, length: u64, offset: u64, path: &[u8]) {
        let anonymous: [&[u8]; 6] =
            [b"//anon", b"[anon", b"[heap]", b"/anon_hugepage", b"/dev/zero", b"/memfd:"];
        let code = if path.is_empty() || anonymous.iter().any(|name| path.starts_with(name)) {
            Code::Generated
        } else {
            let file = *self.numbers.entry(OsStr::from_bytes(path).into()).or_insert_with(|| {
                self.files.push(OsStr::from_bytes(path).into());
                self.files.len() - 1
            });
            Code::File { file, address_to_offset: offset.wrapping_sub(address) }
        };
        let range = address..address.saturating_add(length);
        if !range.is_empty() {
            self.processes.entry(pid).or_default().insert(range, code);
        }
    }

    /// Takes in what a running process mapped before sampling began.
    pub fn adopt(&mut self, pid: u32) {
        let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for line in maps.split(|&byte| byte == b'\n') {
            let fields: Vec<_> = line.splitn(6, |&byte| byte == b' ').collect();
            let hex = |text: &[u8]| u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok();
            if let [range, [_, _, b'x', _], offset, _, _, path] = fields[..]
                && let [Some(start), Some(end)] =
                    range.split(|&byte| byte == b'-').map(hex).collect::<Vec<_>>()[..]
                && let Some(offset) = hex(offset)
            {
                self.map(pid, start, end - start, offset, path.trim_ascii_start());
            }
        }
    }

    pub fn fork(&mut self, parent: u32, child: u32) {
        if parent != child {
            let inherited = self.processes.get(&parent).cloned().unwrap_or_default();
            self.processes.insert(child, inherited);
        }
    }

    pub fn exec(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    pub fn site(&self, pid: u32, address: u64) -> Site {
        match self.processes.get(&pid).and_then(|space| space.get(&address)) {
            Some(&Code::File { file, address_to_offset }) => {
                Site::File { file, offset: address.wrapping_add(address_to_offset) }
            }
            Some(Code::Generated) => Site::Generated { pid, address },
            None => Site::Unknown,
        }
    }
}
