//! Takes back the huge pages that a run has left in files and in lasting shared memory.
//!
//! Its argument is the run's file of changes. It detaches, and starts work when its standard input
//! ends, which is also so if pagelab is killed; it then waits for as long as the memory is mapped.
//! For what is still huge afterwards, it prints the bytes, a space, the path and a NUL.

mod view;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use pagelab_in_process::kernel::Kernel;
use pagelab_inject_protocol::changes::{self, Change};
use pagelab_pool::{PageSize, Source, System};

use crate::view::View;

/// A process that is ending may still have the pages mapped.
const PAUSES_MS: [u64; 3] = [20, 100, 0];
const LONGEST_WAIT: Duration = Duration::from_secs(10);

fn main() -> io::Result<()> {
    let path = std::env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?;
    let mut journal = File::open(&path)?;
    // SAFETY: there is one thread.
    match unsafe { libc::fork() } {
        0 => {}
        -1 => return Err(io::Error::last_os_error()),
        _ => return Ok(()),
    }
    // pagelab sends a byte once the run has ended.
    let has_ended = io::stdin().read(&mut [0]).is_ok_and(|count| count == 1);
    // What runs on can then note no change, and so makes none.
    let _ = fs::remove_file(path);
    let mut wait = Duration::from_millis(if has_ended { 0 } else { 100 });
    sleep(wait);
    let mut bytes = Vec::new();
    journal.read_to_end(&mut bytes)?;
    let mut pending = with_paths(changes::decode(&bytes));
    while !has_ended && !pending.is_empty() {
        let mapped = mapped_objects();
        let is_free = |change: &mut Change| !mapped.contains(&change.identity.1);
        restore_all(pending.extract_if(.., is_free).collect());
        wait = LONGEST_WAIT.min(wait + wait / 8);
        sleep(wait);
    }
    let mut out = io::stdout().lock();
    for (change, huge) in restore_all(pending) {
        out.write_all(&[format!("{huge} ").as_bytes(), change.path, b"\0"].concat())?;
    }
    out.flush()
}

/// Each change once, with the last path that its file had.
fn with_paths<'a>(changes: impl Iterator<Item = Change<'a>>) -> Vec<Change<'a>> {
    let mut changes: Vec<_> = changes.collect();
    let named = changes.iter().filter(|it| !it.path.is_empty());
    let paths: HashMap<_, _> = named.map(|it| (it.identity, it.path)).collect();
    let mut seen = HashSet::new();
    changes.retain_mut(|it| {
        it.path = paths.get(&it.identity).copied().unwrap_or_default();
        !it.offsets.is_empty() && seen.insert((it.identity, it.offsets.start, it.offsets.end))
    });
    changes
}

/// The inodes, and the numbers of the segments, that are large enough in some process's mappings.
/// Devices are left out, since some file systems show another there than to `stat`.
fn mapped_objects() -> HashSet<u64> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut found = HashSet::new();
    for text in processes.filter_map(|it| fs::read(it.path().join("maps")).ok()) {
        let mappings = pagelab_mappings::parse(&text, 0).into_iter();
        let large = mappings.filter(|it| it.span.len() >= PageSize::Huge2M.bytes());
        found.extend(large.filter(|it| it.has_object()).map(|it| it.object.1));
    }
    found
}

/// Returns the changes that resist, each with its bytes that are still huge.
fn restore_all(changes: Vec<Change>) -> Vec<(Change, u64)> {
    let mut left: Vec<_> = changes.into_iter().map(|change| (change, 0)).collect();
    for (attempt, pause) in PAUSES_MS.into_iter().enumerate() {
        left.retain_mut(|(change, huge)| {
            *huge = restore(change, attempt == 0).unwrap_or(0);
            *huge > 0
        });
        if !left.is_empty() {
            sleep(Duration::from_millis(pause));
        }
    }
    left
}

/// The file of a change, which may have got another name in its folder.
fn open(change: &Change) -> Option<File> {
    let open = |path: &Path| {
        let is_same = |it: fs::Metadata| (it.dev(), it.ino()) == change.identity;
        // The path may have come to name a pipe or a device.
        path.metadata().ok().filter(|it| it.is_file() && is_same(it.clone()))?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        file.metadata().is_ok_and(is_same).then_some(file)
    };
    let path = Path::new(OsStr::from_bytes(change.path));
    open(path).or_else(|| {
        let mut entries = path.parent()?.read_dir().ok()?.flatten();
        open(&entries.find(|it| it.ino() == change.identity.1)?.path())
    })
}

/// Returns the bytes that are still huge, or `None` if the memory is gone.
fn restore(change: &Change, is_first: bool) -> Option<u64> {
    if change.identity.0 == 0 {
        let view = View::of_segment(change.identity.1)?;
        return Some(if view.is_hugetlb() {
            change.offsets.len()
        } else {
            view.split(change.offsets)
        });
    }
    let file = open(change)?;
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
