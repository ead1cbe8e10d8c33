//! Notes what is about to go on huge pages and would outlast the run, for the restorer to undo.

use alloc::ffi::CString;
use alloc::vec::Vec;

use pagelab_inject_protocol::changes::Change;
use pagelab_pool::{Declined, Object, PageSize, Source, Span, System};

use crate::file::read_link;
use crate::kernel::{Kernel, pause};
use crate::log;
use crate::page_cache::{Frame, Pagemap};

/// Another process of the run may be having the same look, or be collapsing the same frame.
const ATTEMPTS: u32 = 5;

/// Returns whether `run` may be changed. Only a fresh mapping comes with its `file`.
pub fn note(run: Span, object: Object, file: Option<i32>, declined: &mut Declined) -> bool {
    let Some(identity) = object.identity else { return true };
    let changed = if file.is_some() || object.source == Source::Segment {
        small_frames(run, object.source)
    } else {
        // A probe would discard what the program has written to a private mapping.
        Some(alloc::vec![(run, true)])
    };
    let Some(changed) = changed else {
        declined.contended += run.len();
        return false;
    };
    let mut buffer = alloc::vec![0; libc::PATH_MAX as usize];
    let link = file.and_then(|it| CString::new(alloc::format!("/proc/thread-self/fd/{it}")).ok());
    let path = link.and_then(|link| read_link(&link, &mut buffer)).unwrap_or_default().to_bytes();
    // What is left alone may be the only record of the path of a mapping that grows later.
    let unchanged = changed.is_empty().then_some((Span::at(run.start, 0), true));
    let is_noted = changed.into_iter().chain(unchanged).all(|(span, was_cached)| {
        let offsets = Span::at(span.start.wrapping_sub(object.origin), span.len());
        log::append_change(&Change { identity, offsets, was_cached, path }.encode())
    });
    declined.unrecorded += if is_noted { 0 } else { run.len() };
    is_noted
}

/// The frames that are not huge yet, and whether they are cached; `None` if others map them.
fn small_frames(run: Span, source: Source) -> Option<Vec<(Span, bool)>> {
    let (pagemap, mut small) = (Pagemap::open(), Vec::<(Span, bool)>::new());
    // A probe must not make the kernel read ahead.
    let _ = Kernel.madvise(run, libc::MADV_RANDOM);
    let probed = run.pages(PageSize::Huge2M).try_for_each(|frame| {
        let found = (0..ATTEMPTS).find_map(|attempt| {
            if attempt > 0 {
                pause();
            }
            let found = pagemap.probe(frame);
            // Shared memory is there to be mapped by others.
            let may_be_contended = source == Source::File && found != Frame::Huge;
            (!may_be_contended || !pagemap.is_contended(frame)).then_some(found)
        })?;
        let was_cached = found != Frame::Absent;
        match small.last_mut() {
            _ if found == Frame::Huge => {}
            Some((last, cached)) if (last.end, *cached) == (frame.start, was_cached) => {
                last.end = frame.end;
            }
            _ => small.push((frame, was_cached)),
        }
        Some(())
    });
    let _ = Kernel.madvise(run, libc::MADV_NORMAL);
    probed.map(|()| small)
}
