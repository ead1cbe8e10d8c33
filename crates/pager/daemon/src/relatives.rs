//! Finds a run's processes, also those that the pager does not serve.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pagelab_pager_protocol::CLOCK;
use rustix::process::Pid;

use crate::host::{Process, process_ids};

fn clock_file(task: &Path) -> std::io::Result<PathBuf> {
    fs::read_link(task.join(format!("map_files/{:x}-{:x}", CLOCK.start, CLOCK.end)))
}

/// It is static, or has not yet loaded the library. False if it may not be looked at.
pub fn is_unpaged(task: &Path) -> bool {
    clock_file(task).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// Those that map the clock of the run of this name, as a vfork child does, or that were started
/// with its library in their environment.
pub fn of_run(name: &OsStr, library: &Path) -> Vec<Process> {
    let clock = OsString::from_iter(["/memfd:".as_ref(), name, " (deleted)".as_ref()]);
    let library = library.as_os_str().as_bytes();
    let belongs = |id: &Pid| {
        let task = PathBuf::from(format!("/proc/{id}"));
        let environment = || fs::read(task.join("environ")).unwrap_or_default();
        clock_file(&task).is_ok_and(|it| it.as_os_str() == clock)
            || environment().windows(library.len()).any(|it| it == library)
    };
    let opened = process_ids().filter(belongs).filter_map(|id| Process::open(id).ok());
    // The ID may have passed to another process meanwhile.
    opened.filter(|process| belongs(&process.id)).collect()
}

/// Whether a live process has more seccomp filters than the pager, as each of a run's has.
pub fn is_any_filtered() -> bool {
    let filters = |process: &str| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:\t"))?;
        count.parse::<u32>().ok().filter(|_| !status.contains("\nState:\tZ"))
    };
    let own = filters("self");
    process_ids().any(|id| filters(&id.to_string()) > own)
}
