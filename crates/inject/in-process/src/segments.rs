//! The calls of System V shared memory.

use pagelab_pool::{Errno, PAGE, PageSize, Span};

use crate::kernel::{outcome, segment_size};
use crate::{Call, process};

/// `shmget`. Without the right to hugetlb segments, or the pages, it makes an ordinary one.
pub fn create(call: &Call) -> Option<Result<u64, Errno>> {
    let [key, len, flags, ..] = call.args;
    let may_create = key as i32 == libc::IPC_PRIVATE || flags as i32 & libc::IPC_CREAT != 0;
    let has_choice = may_create && flags as i32 & (libc::SHM_HUGETLB | libc::SHM_NORESERVE) == 0;
    if !has_choice || !process::serve(0, |engine| engine.wants_hugetlb_segment(len)) {
        return None;
    }
    let hugetlb =
        libc::SHM_HUGETLB as u64 | u64::from(PageSize::Huge2M.bits()) << libc::MAP_HUGE_SHIFT;
    outcome(Call::new(libc::SYS_shmget, [key, len, flags | hugetlb]).pass_on()).ok().map(Ok)
}

/// `shmat`.
pub fn attach(call: &Call) -> Option<Result<u64, Errno>> {
    let [segment, address, flags, ..] = call.args;
    let has = |flag| flags as i32 & flag != 0;
    let start = if has(libc::SHM_RND) { address - address % PAGE } else { address };
    let wanted =
        Span::of_call(start, segment_size(segment)?).filter(|_| start > 0 || address == 0)?;
    let attach = |at| outcome(Call::new(libc::SYS_shmat, [segment, at, flags]).pass_on());
    let detach = |at| _ = Call::new(libc::SYS_shmdt, [at]).pass_on();
    Some(process::serve(0, |engine| {
        engine.attach_segment(
            u64::from(segment as u32),
            wanted,
            has(libc::SHM_REMAP),
            attach,
            detach,
        )
    }))
}

/// `shmdt`.
pub fn detach(call: &Call) -> Result<u64, Errno> {
    let address = call.args[0];
    let released = process::serve(0, |engine| engine.segment_at(address).map(Span::len).sum());
    process::serve(released, |engine| {
        outcome(call.pass_on()).inspect(|_| engine.note_detached(address))
    })
}
