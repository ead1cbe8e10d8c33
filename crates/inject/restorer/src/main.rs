//! Takes back the huge pages that a run has left in files and in lasting shared memory.
//!
//! Its argument is the run's file of changes. It detaches, and starts work when its standard input
//! ends, which is also so if pagelab is killed. For what is still huge afterwards, it prints the
//! bytes, a space, the path and a NUL.

mod view;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::thread::sleep;
use std::time::Duration;

use pagelab_in_process::kernel::Kernel;
use pagelab_inject_protocol::changes::{self, Change};
use pagelab_pool::{Source, System};

use crate::view::View;

/// A process that is ending may still have the pages mapped.
const PAUSES_AFTER_A_RUN: [u64; 3] = [20, 100, 0];
/// After a kill the program may run on, and change more, for any time.
const SECONDS_AFTER_A_KILL: usize = 3600;

fn main() -> io::Result<()> {
    let path = std::env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?;
    let journal = File::open(path)?;
    // SAFETY: there is one thread.
    match unsafe { libc::fork() } {
        0 => {}
        -1 => return Err(io::Error::last_os_error()),
        _ => return Ok(()),
    }
    // pagelab sends a byte once the run has ended.
    let has_ended = io::stdin().read(&mut [0]).is_ok_and(|count| count == 1);
    let pauses = if has_ended { &PAUSES_AFTER_A_RUN[..] } else { &[1000; SECONDS_AFTER_A_KILL] };
    let mut bytes = Vec::new();
    (&journal).read_to_end(&mut bytes)?;
    let mut left: Vec<_> = changes::decode(&bytes).map(|change| (change, 0)).collect();
    left.dedup();
    for (attempt, pause) in pauses.iter().enumerate() {
        left.retain_mut(|(change, huge)| {
            *huge = restore(change, attempt == 0).unwrap_or(0);
            *huge > 0
        });
        if left.is_empty() {
            break;
        }
        sleep(Duration::from_millis(*pause));
    }
    let mut out = io::stdout().lock();
    for (change, huge) in left {
        out.write_all(&[format!("{huge} ").as_bytes(), change.path, b"\0"].concat())?;
    }
    out.flush()
}

/// Returns the bytes that are still huge, or `None` if the memory is gone.
fn restore(change: &Change, is_first: bool) -> Option<u64> {
    if change.identity.0 == 0 {
        return Some(View::of_segment(change.identity.1)?.split(change.offsets));
    }
    let mut options = File::options();
    // The path may have come to name a pipe.
    let file = options.read(true).custom_flags(libc::O_NONBLOCK);
    let file = file.open(OsStr::from_bytes(change.path)).ok()?;
    file.metadata().ok().filter(|it| (it.dev(), it.ino()) == change.identity)?;
    let view = View::of_file(&file)?;
    let is_on_disk = Kernel.identify(file.as_raw_fd())?.source == Source::File;
    if is_on_disk && (is_first || view.is_ours_alone(change.offsets)) {
        reload(&file, change);
    }
    Some(view.split(change.offsets))
}

/// Pages that were only split would stay side by side in memory, which some CPUs exploit.
fn reload(file: &File, change: &Change) {
    let (start, len) = (change.offsets.start as i64, change.offsets.len() as i64);
    // SAFETY: this touches no memory.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), start, len, libc::POSIX_FADV_DONTNEED) };
    let mut buffer = vec![0; 1 << 20];
    let offsets = (change.offsets.start..change.offsets.end).step_by(buffer.len());
    for offset in offsets.filter(|_| change.was_cached) {
        let _ = file.read_at(&mut buffer, offset);
    }
}
