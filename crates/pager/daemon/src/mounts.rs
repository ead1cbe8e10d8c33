//! Finds the file systems that may use a program's pages without pinning them.

use std::path::Path;

use pagelab_pager_protocol::Notice;

use crate::run::Run;
use crate::stop::{Result, Stop};

/// Types in `mountinfo`, up to any dot.
const REFERENCING: [&str; 15] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "fuse", "fuseblk", "gpfs", "lustre", "nfs", "nfs4",
    "pvfs2", "smb3", "virtiofs", "wekafs",
];

/// Whether the process of this folder in /proc has one mounted. One that has ended has none.
pub fn has_referencing(process: &Path) -> bool {
    let table = std::fs::read(process.join("mountinfo")).unwrap_or_default();
    String::from_utf8_lossy(&table).lines().any(|line| {
        let kind = line.split_once(" - ").and_then(|(_, rest)| rest.split([' ', '.']).next());
        kind.is_some_and(|kind| REFERENCING.contains(&kind))
    })
}

/// For a run with reads that the pager does not hear of. It had no such mount when they began.
pub fn require_no_new_one(run: &Run) -> Result {
    let notices = run.clock.notices();
    let has_unseen_reads = notices.has(Notice::Queue) || notices.has(Notice::RefusedListener);
    if has_unseen_reads && run.members().iter().any(|it| has_referencing(&it.process.task())) {
        return Err(Stop::Failed(
            "a FUSE, 9p, NFS or SMB file system was mounted, on which reads that the pager cannot \
             see, such as io_uring's, could lose data; keep such mounts away with `unshare -m`"
                .into(),
        ));
    }
    Ok(())
}
