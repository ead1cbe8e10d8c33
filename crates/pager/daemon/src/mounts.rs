//! Finds the file systems that may use a program's pages without pinning them.

use std::path::Path;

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
