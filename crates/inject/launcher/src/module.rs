//! An ELF file, and where it lies in memory.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_R, PF_W, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

pub struct Module {
    bytes: Vec<u8>,
    /// Each loaded segment's range in the file, address before the bias, length and flags.
    loads: Vec<(Range<usize>, u64, u64, u32)>,
    entry: u64,
    bias: u64,
    pub interpreter: Option<PathBuf>,
}

pub struct Segment<'a> {
    pub address: u64,
    /// Zeros follow the bytes, up to this length.
    pub len: u64,
    pub bytes: &'a [u8],
    pub prot: i32,
}

impl Segment<'_> {
    pub fn is_code(&self) -> bool {
        self.prot & libc::PROT_EXEC != 0
    }

    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes.len() as u64
    }
}

impl Module {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(std::fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: Vec<u8>) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(&*bytes)?;
        let (mut loads, mut interpreter) = (Vec::new(), None);
        for segment in header.program_headers(LE, &*bytes)? {
            if let Some(path) = segment.interpreter(LE, &*bytes)? {
                interpreter = Some(OsStr::from_bytes(path).into());
            } else if segment.p_type(LE) == PT_LOAD {
                let len = segment.data(LE, &*bytes).ok().context("it is cut short")?.len();
                let start = (segment.p_offset(LE) as usize).min(bytes.len() - len);
                let (address, flags) = (segment.p_vaddr(LE), segment.p_flags(LE));
                loads.push((start..start + len, address, segment.p_memsz(LE), flags));
            }
        }
        Ok(Self { entry: header.e_entry(LE), bytes, loads, bias: 0, interpreter })
    }

    #[cfg(test)]
    pub fn of_code(address: u64, code: &[u8]) -> Self {
        let loads = vec![(0..code.len(), address, code.len() as u64, PF_R | PF_X)];
        Self { bytes: code.to_vec(), loads, entry: address, bias: 0, interpreter: None }
    }

    pub fn loaded_at(self, bias: u64) -> Self {
        Self { bias, ..self }
    }

    pub fn bias(&self) -> u64 {
        self.bias
    }

    pub fn entry(&self) -> u64 {
        self.bias + self.entry
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = Segment<'_>> {
        self.loads.iter().map(|(range, address, len, flags)| {
            let rights =
                [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
            Segment {
                address: self.bias + address,
                len: *len,
                bytes: &self.bytes[range.clone()],
                prot: rights.iter().filter(|(flag, _)| flags & flag != 0).map(|it| it.1).sum(),
            }
        })
    }
}
