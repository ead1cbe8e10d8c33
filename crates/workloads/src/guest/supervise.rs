//! The guest's first process: runs the script, and sends its output, status and files to the host.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use serde_json::{Value, json};

use super::arch::cycles;
use super::channel::{Channel, Kind};
use super::counters;
use super::region::checked;

const CHUNK: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Options {
    script: PathBuf,
    /// The directory whose files go to the host
    results: PathBuf,
}

pub fn run(options: &Options) -> io::Result<Value> {
    // It stops every other process, which must never happen on a host.
    if std::process::id() != 1 {
        return Err(io::Error::other("only a guest's first process may supervise"));
    }
    let mut channel = Channel::open()?;
    match supervise(options, &mut channel) {
        Ok(()) => channel.send(Kind::Done, &[])?,
        Err(error) => channel.send(Kind::Failed, error.to_string().as_bytes())?,
    }
    // The host ends the machine; returning would make the kernel panic.
    loop {
        std::thread::park();
    }
}

fn supervise(options: &Options, channel: &mut Channel) -> io::Result<()> {
    let start = cycles();
    let memory = counters::memory("MemTotal:")?;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let started = json!({"cycles": start, "memory": memory, "release": release.trim()});
    channel.send(Kind::Started, started.to_string().as_bytes())?;

    let (status, spent) = run_script(&options.script, channel)?;
    let status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
    channel.send(Kind::Ended, json!({"status": status, "cycles": spent}).to_string().as_bytes())?;
    if options.results.is_dir() {
        send_files(&options.results, Path::new(""), channel)?;
    }
    Ok(())
}

/// Returns the script's status and cycles.
fn run_script(script: &Path, channel: &mut Channel) -> io::Result<(ExitStatus, u64)> {
    let start = cycles();
    let mut child = Command::new(script)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| io::Error::other(format!("its script cannot start: {error}")))?;
    let mut pipes = vec![
        (Kind::Stdout, without_blocking(child.stdout.take().expect("piped").into())?),
        (Kind::Stderr, without_blocking(child.stderr.take().expect("piped").into())?),
    ];
    let mut deaths = child_signals()?;
    let mut buffer = vec![0; CHUNK];
    let status = loop {
        if let Some(status) = reap(child.id()) {
            break status;
        }
        wait_for_input(pipes.iter().map(|(_, pipe)| pipe).chain([&deaths]));
        let _ = deaths.read(&mut buffer);
        relay(&mut pipes, &mut buffer, channel)?;
    };
    let spent = cycles() - start;
    // Stopped, not killed: freeing a server's terabyte would take minutes.
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(-1, libc::SIGSTOP) };
    while relay(&mut pipes, &mut buffer, channel)? {}
    Ok((status, spent))
}

/// Passes on a chunk from each pipe, and drops the closed ones. Returns whether any had data.
fn relay(
    pipes: &mut Vec<(Kind, File)>,
    buffer: &mut [u8],
    channel: &mut Channel,
) -> io::Result<bool> {
    let mut had_data = false;
    for index in (0..pipes.len()).rev() {
        match pipes[index].1.read(buffer) {
            Ok(0) => drop(pipes.remove(index)),
            Ok(length) => {
                channel.send(pipes[index].0, &buffer[..length])?;
                had_data = true;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(had_data)
}

fn without_blocking(pipe: OwnedFd) -> io::Result<File> {
    // SAFETY: the descriptor is open, and the call takes no pointer.
    checked(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
    Ok(pipe.into())
}

/// Becomes readable when a child ends.
fn child_signals() -> io::Result<File> {
    // SAFETY: zeros are an empty set, which outlives the calls; the new descriptor has no owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        checked(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
        match libc::signalfd(-1, &set, libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

fn wait_for_input<'a>(files: impl Iterator<Item = &'a File>) {
    let mut watched: Vec<_> = files
        .map(|file| libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 })
        .collect();
    // SAFETY: the pointer and the count are those of a live vector.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, -1) };
}

/// Collects the children that have ended, orphans too, until it meets `script`.
fn reap(script: u32) -> Option<ExitStatus> {
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a live integer.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            ..=0 => return None,
            process if process as u32 == script => return Some(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

/// Regular files only; a link to one is sent as a copy.
fn send_files(root: &Path, folder: &Path, channel: &mut Channel) -> io::Result<()> {
    let mut entries = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut buffer = vec![0; CHUNK];
    for entry in entries {
        let name = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            send_files(root, &name, channel)?;
        } else if entry.path().is_file() {
            let mut file = File::open(entry.path())?;
            let executable = u8::from(file.metadata()?.permissions().mode() & 0o100 != 0);
            channel.send(Kind::File, &[&[executable], name.as_os_str().as_bytes()].concat())?;
            while let length @ 1.. = file.read(&mut buffer)? {
                channel.send(Kind::Contents, &buffer[..length])?;
            }
        }
    }
    Ok(())
}
