//! `brk`, on mappings of our own.
//!
//! The kernel's heap is charged to the commit limit, so one larger than memory could not fork. This
//! one also grows by whole chunks, which suits the pager.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_glibc::Server;
use pagelab_in_process::Call;
use pagelab_pager_protocol::{CHUNK, HEAP, MOST_FRAMES};
use pagelab_pool::{PAGE, READ_WRITE};

use crate::calls::Pager;

const GROWTH: u64 = MOST_FRAMES * CHUNK;

/// libc's callers take turns, as its own copy of the break requires.
static BREAK: AtomicU64 = AtomicU64::new(HEAP);
static MAPPED_END: AtomicU64 = AtomicU64::new(HEAP);

/// Returns the new break, or the old one if it cannot move.
pub fn move_break(wanted: u64) -> u64 {
    let (current, mapped_end) = (BREAK.load(Relaxed), MAPPED_END.load(Relaxed));
    let Some(end) = wanted.checked_next_multiple_of(GROWTH).filter(|_| wanted >= HEAP) else {
        return current;
    };
    if end > mapped_end {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let args = [mapped_end, end - mapped_end, READ_WRITE as u64, flags as u64, u64::MAX];
        if Pager::serve(&Call::new(libc::SYS_mmap, args)) < 0 {
            return current;
        }
        MAPPED_END.store(end, Relaxed);
    }
    let [kept, used] = [wanted, current].map(|it| it.next_multiple_of(PAGE));
    if kept < used {
        Pager::serve(&Call::new(
            libc::SYS_madvise,
            [kept, used - kept, libc::MADV_DONTNEED as u64],
        ));
    }
    BREAK.store(wanted, Relaxed);
    wanted
}
