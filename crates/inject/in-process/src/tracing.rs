//! Loads the native tracer, and tells it what it cannot see for itself.

use alloc::ffi::CString;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::{ProgramFile, TRACER_BASE};
use pagelab_pool::{MapCall, Span, System};

use crate::Call;
use crate::file::File;
use crate::kernel::Kernel;

/// Where to jump in place of a `syscall` instruction that the tracer must see, with that
/// instruction's address in rcx. It is 0 without the tracer.
pub static GATE: AtomicU64 = AtomicU64::new(0);
static LOADED_GATE: AtomicU64 = AtomicU64::new(0);

const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;

/// A process that it fails for runs untraced, which the recorder can tell.
///
/// # Safety
/// `path` must name the tracer, and the process have one thread.
pub(crate) unsafe fn load(path: &[u8], plan: &[u8]) -> Option<()> {
    type Start = unsafe extern "C" fn(*const u8, usize) -> u64;
    let file = File::open(&CString::new(path).ok()?, libc::O_RDONLY)?;
    let mut start = [0u64; 128];
    // SAFETY: the file is our own build, whose headers lie in its first KiB, whose segments lie in
    // the mapping, and whose relocations are all relative ones.
    unsafe {
        file.read_at(0, core::slice::from_raw_parts_mut(start.as_mut_ptr().cast(), 1024));
        let header = &*start.as_ptr().cast::<libc::Elf64_Ehdr>();
        let first = start.as_ptr().byte_add(header.e_phoff as usize).cast::<libc::Elf64_Phdr>();
        let segments = core::slice::from_raw_parts(first, header.e_phnum.into());
        let at = |address| (TRACER_BASE + address) as *mut u8;
        map(Span::at(TRACER_BASE, segments.iter().map(|it| it.p_vaddr + it.p_memsz).max()?))?;
        for it in segments.iter().filter(|it| it.p_type == libc::PT_LOAD) {
            let room = core::slice::from_raw_parts_mut(at(it.p_vaddr), it.p_filesz as usize);
            file.read_at(it.p_offset, room);
        }
        let dynamic = segments.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
        let entries: &[[u64; 2]] =
            core::slice::from_raw_parts(at(dynamic.p_vaddr).cast(), dynamic.p_filesz as usize / 16);
        let value = |tag| entries.iter().find(|it| it[0] == tag).map(|it| it[1]);
        let relocations: &[[u64; 3]] = core::slice::from_raw_parts(
            at(value(DT_RELA)?).cast(),
            value(DT_RELASZ)? as usize / 24,
        );
        for [place, _, addend] in relocations {
            *at(*place).cast() = at(*addend);
        }
        let entry = core::mem::transmute::<*mut u8, Start>(at(header.e_entry));
        LOADED_GATE.store(entry(plan.as_ptr(), plan.len()), Relaxed);
    }
    Some(())
}

fn map(span: Span) -> Option<u64> {
    let call = MapCall::anonymous(span.len(), libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
    let flags = call.flags | libc::MAP_FIXED_NOREPLACE;
    Kernel.mmap(MapCall { address: span.start, flags, ..call }).ok()
}

/// A front end's last step before the program runs. It returns in translated code.
pub fn begin() {
    GATE.store(LOADED_GATE.load(Relaxed), Relaxed);
    tell(pagelab_frontend::START_TRACING);
}

/// `number` is one of those that no kernel has.
pub(crate) fn tell(number: i64) {
    if GATE.load(Relaxed) != 0 {
        Call::new(number, []).pass_on();
    }
}
