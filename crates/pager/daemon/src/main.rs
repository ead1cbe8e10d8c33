//! The pager of one run: it keeps its processes' resident memory under a cap, and the rest
//! compressed.
//!
//! Its arguments are [`Settings`] as JSON, the run's directory and perhaps the spill file's, and its
//! environment has the run's key. It answers each line of input with its statistics. The line
//! `leftovers` also asks for the processes that are left, and `terminate` sends them SIGTERM. When
//! the input ends, it kills them.

mod agent;
mod budget;
mod clock;
mod events;
mod host;
mod loans;
mod mounts;
mod queue;
mod refaults;
mod relatives;
mod run;
mod sampling;
mod session;
mod shared;
mod space;
mod statistics;
mod stop;
mod store;
mod streams;
mod table;

use std::io::{BufRead, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use pagelab_pager_protocol::SOCKET_NAME;
use pagelab_pager_protocol::channel::{self, Channel};
use rustix::fs::{Mode, chmod};
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::json;

use crate::run::{Run, Settings};
use crate::stop::{Context, Result};

const BETWEEN_SAMPLES: Duration = Duration::from_millis(50);

fn main() {
    let Some(settings) = read_arguments() else {
        eprintln!("This is a part of pagelab; use `pagelab big run`.");
        std::process::exit(2);
    };
    let directory = settings.directory.clone();
    prepare_process();
    let started = start(settings);
    for line in io::stdin().lock().lines().map_while(io::Result::ok) {
        if let (Ok(run), "terminate") = (&started, &*line) {
            run.signal_all(Signal::TERM);
            run.signal_all(Signal::CONT);
        }
        let reply = match &started {
            Ok(run) => json!({
                "leftovers": (line == "leftovers").then(|| run.leftovers()),
                "statistics": run.statistics(),
                "failure": run.failure(),
            }),
            Err(stop) => json!({"statistics": null, "failure": stop.to_string()}),
        };
        if writeln!(io::stdout(), "{reply}").is_err() {
            break;
        }
    }
    if let Ok(run) = started {
        run.end();
    }
    // pagelab may have been killed before it could do this.
    let _ = std::fs::remove_dir_all(directory);
}

fn read_arguments() -> Option<Settings> {
    let mut arguments = std::env::args_os().skip(1);
    let settings = serde_json::from_slice(arguments.next()?.as_bytes()).ok()?;
    let directory = arguments.next()?.into();
    let key = std::env::var("PAGELAB_PAGER_KEY").ok()?.parse().ok()?;
    Some(Settings { directory, key, spill_directory: arguments.next().map(Into::into), ..settings })
}

fn prepare_process() {
    // SAFETY: neither call touches memory, and there is no other thread yet.
    unsafe {
        // A limit on file sizes is then an error like a full disk.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        // What one thread frees of the store, any other must be able to use.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // Each process takes four descriptors. Only root may have the second.
    for most in [getrlimit(Resource::Nofile).maximum, Some(1 << 20)] {
        if most > getrlimit(Resource::Nofile).current {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        }
    }
}

/// Any user may connect, since a process may have given up root. Only a ticket admits it.
fn listen(directory: &Path) -> io::Result<[OwnedFd; 2]> {
    let directory = directory.as_os_str().as_bytes();
    let [name, path] = channel::addresses(directory)?;
    let listeners = [channel::listen(&name)?, channel::listen(&path)?];
    chmod(&[directory, SOCKET_NAME].concat()[..], Mode::from_raw_mode(0o777))?;
    Ok(listeners)
}

fn start(settings: Settings) -> Result<&'static Run> {
    let listeners = listen(&settings.directory).context("open its sockets")?;
    let run: &Run = Box::leak(Box::new(Run::new(settings)?));
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("pagelab: the pager met an internal error: {panic}");
        std::process::abort();
    }));
    for listener in listeners {
        run.spawn(move || {
            loop {
                let socket =
                    accept_with(&listener, SocketFlags::CLOEXEC).context("accept a process")?;
                run.spawn(move || session::serve(run, Channel(socket)));
            }
        });
    }
    run.spawn(move || {
        loop {
            thread::sleep(BETWEEN_SAMPLES);
            run.sampler.sample(run, None);
            host::require_free_memory()?;
        }
    });
    Ok(run)
}
