//! The calls of System V shared memory.

use pagelab_inject_protocol::changes::Change;
use pagelab_pool::{Errno, PAGE, PageSize, Span, System};

use crate::kernel::{Kernel, outcome, segment_size};
use crate::{Call, log, process};

/// `shmget`. Without the right to hugetlb segments, or the pages, it makes an ordinary one.
pub fn create(call: &Call) -> Option<Result<u64, Errno>> {
    let [key, len, flags, ..] = call.args;
    let may_create = key as i32 == libc::IPC_PRIVATE || flags as i32 & libc::IPC_CREAT != 0;
    let has_choice = may_create && flags as i32 & (libc::SHM_HUGETLB | libc::SHM_NORESERVE) == 0;
    let has_choice = has_choice && !process::is_sandboxed();
    if !has_choice || !process::serve(0, |engine| engine.wants_hugetlb_segment(len)) {
        return None;
    }
    if key as i32 != libc::IPC_PRIVATE && Call::new(libc::SYS_shmget, [key]).pass_on() >= 0 {
        return None;
    }
    let hugetlb =
        libc::SHM_HUGETLB as u64 | u64::from(PageSize::Huge2M.bits()) << libc::MAP_HUGE_SHIFT;
    let made = outcome(Call::new(libc::SYS_shmget, [key, len, flags | hugetlb]).pass_on()).ok()?;
    // This cannot be undone, but the run is to say so if the segment outlasts it.
    let offsets = Span::at(0, len);
    log::append_change(
        &Change { identity: (0, made), offsets, was_cached: true, path: b"" }.encode(),
    );
    Some(Ok(made))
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
    let is_on_hugetlb = || {
        let anywhere = Call::new(libc::SYS_shmat, [segment, 0, libc::SHM_RDONLY as u64]);
        let Ok(view) = outcome(anywhere.pass_on()) else { return false };
        let found = wanted.len() > PAGE && Kernel.is_hugetlb(Span::at(view, wanted.len()));
        detach(view);
        found
    };
    Some(process::serve(0, |engine| {
        let (number, may_replace) = (u64::from(segment as u32), has(libc::SHM_REMAP));
        let attached = engine.attach_segment(number, wanted, may_replace, attach, detach);
        if attached == Err(Errno(libc::EINVAL))
            && !start.is_multiple_of(PageSize::Huge2M.bytes())
            && engine.puts_segments_on_hugetlb()
            && is_on_hugetlb()
        {
            engine.note_refused_segment();
        }
        attached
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
