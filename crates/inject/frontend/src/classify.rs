//! Picks the front end from a program's file. It allocates nothing, so a vfork child may call it.

use core::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontEnd {
    /// It links glibc dynamically.
    Preload,
    /// It is static, or has another dynamic linker, such as musl's.
    Inject,
    /// It links glibc, but Go's runtime also makes system calls of its own.
    Both,
    /// It is not an x86-64 program.
    Neither,
}

pub trait ProgramFile: Sized {
    /// Opens a file that this process may read and execute.
    fn open_program(path: &CStr) -> Option<Self>;
    /// Fills the front of `buffer`, and returns that part.
    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8];
}

/// Linux follows this many `#!` lines.
const MOST_SCRIPTS: u32 = 4;

/// `None` for a file that the kernel will refuse, or that only it can read.
pub fn classify<F: ProgramFile>(file: F) -> Option<FrontEnd> {
    let mut file = file;
    for _ in 0..=MOST_SCRIPTS {
        let mut head = [0; 257];
        file.read_at(0, &mut head[..256]);
        if head.starts_with(b"\x7fELF") {
            return classify_elf(&file, &head);
        }
        let line = head.strip_prefix(b"#!")?;
        let start = 2 + line.iter().position(|byte| !b" \t".contains(byte))?;
        let len = head[start..].iter().position(|byte| b" \t\n\0".contains(byte))?;
        head[start + len] = 0;
        file = F::open_program(CStr::from_bytes_until_nul(&head[start..]).ok()?)?;
    }
    None
}

/// The little-endian integer of `len` bytes at `offset`.
fn field(bytes: &[u8], offset: usize, len: usize) -> Option<u64> {
    let digits = bytes.get(offset..offset + len)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

fn classify_elf<F: ProgramFile>(file: &F, header: &[u8]) -> Option<FrontEnd> {
    const PROGRAM_HEADER_LEN: usize = 56;
    if header[libc::EI_CLASS] != libc::ELFCLASS64 || field(header, 18, 2)? != libc::EM_X86_64.into()
    {
        return Some(FrontEnd::Neither);
    }
    // One small buffer, since the caller may be on a signal stack. PT_INTERP is an early entry.
    let mut buffer = [0; 18 * PROGRAM_HEADER_LEN];
    let len = buffer.len().min(field(header, 56, 2)? as usize * PROGRAM_HEADER_LEN);
    let table = file.read_at(field(header, 32, 8)?, &mut buffer[..len]);
    if table.len() < len.max(1) {
        return None;
    }
    let mut segments = table.chunks_exact(PROGRAM_HEADER_LEN);
    let Some(segment) = segments.find(|it| field(it, 0, 4) == Some(libc::PT_INTERP.into())) else {
        // glibc's linker, run by hand, honours LD_PRELOAD.
        return Some(if is_glibc_linker(file, header, &mut buffer) {
            FrontEnd::Preload
        } else {
            FrontEnd::Inject
        });
    };
    let linker =
        CStr::from_bytes_until_nul(file.read_at(field(segment, 8, 8)?, &mut buffer)).ok()?;
    F::open_program(linker)?;
    if !linker.to_bytes().ends_with(GLIBC_LINKER) {
        return Some(FrontEnd::Inject);
    }
    let is_go =
        section_names(file, header, &mut buffer).is_some_and(|it| holds(it, b".go.buildinfo\0"));
    Some(if is_go { FrontEnd::Both } else { FrontEnd::Preload })
}

const GLIBC_LINKER: &[u8] = b"ld-linux-x86-64.so.2";

/// Its dynamic strings, which hold its own name, lie in its first pages.
fn is_glibc_linker(file: &impl ProgramFile, header: &[u8], buffer: &mut [u8]) -> bool {
    let mut offsets = (0..4096).step_by(buffer.len() - GLIBC_LINKER.len());
    field(header, 16, 2) == Some(libc::ET_DYN.into())
        && offsets.any(|offset| holds(file.read_at(offset, buffer), GLIBC_LINKER))
}

fn section_names<'a>(
    file: &impl ProgramFile,
    header: &[u8],
    buffer: &'a mut [u8],
) -> Option<&'a [u8]> {
    let mut entry = [0; 64];
    let offset = field(header, 40, 8)?.checked_add(field(header, 62, 2)? * entry.len() as u64)?;
    Some(file.read_at(field(file.read_at(offset, &mut entry), 24, 8)?, buffer))
}

fn holds(bytes: &[u8], wanted: &[u8]) -> bool {
    bytes.windows(wanted.len()).any(|window| window == wanted)
}

#[cfg(feature = "std")]
pub fn classify_path(path: &CStr) -> Option<FrontEnd> {
    std::fs::File::open_program(path).and_then(classify)
}

#[cfg(feature = "std")]
impl ProgramFile for std::fs::File {
    fn open_program(path: &CStr) -> Option<Self> {
        use std::os::unix::ffi::OsStrExt;
        let path = std::path::Path::new(std::ffi::OsStr::from_bytes(path.to_bytes()));
        path.is_file().then(|| Self::open(path).ok())?
    }

    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let len = std::os::unix::fs::FileExt::read_at(self, buffer, offset).unwrap_or(0);
        &buffer[..len]
    }
}
