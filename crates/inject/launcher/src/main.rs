//! Becomes a program, with the environment and the front end that it needs.
//!
//! Its only argument is the descriptor of a file that holds a [`Request`].

// Rust's own start-up would ignore SIGPIPE and open closed standard streams.
#![cfg_attr(not(test), no_main)]

mod arch;
mod environment;
mod inject;
mod log;
mod module;
mod tracee;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::{execve, getpid};
use pagelab_frontend::{FrontEnd, classify_path};
use pagelab_inject_protocol::plan;
use pagelab_inject_protocol::request::{self, Request};
use pagelab_pool::Plan;

/// What a shell exits with when a program cannot be run.
const CANNOT_RUN: c_int = 126;

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    let Err(error) = launch();
    eprintln!("pagelab: error: {error:#}");
    CANNOT_RUN
}

fn launch() -> Result<std::convert::Infallible> {
    let mut request = read_request().context("this program is for pagelab's own use")?;
    // After the run there is no plan, and what a daemon starts runs natively.
    let plan = std::fs::read(path_of(&request.plan)).ok().and_then(|bytes| plan::decode(&bytes));
    let given = request.environment.clone();
    if let Some(plan) = plan {
        let mut front_end = classify_path(&request.program).unwrap_or(FrontEnd::Neither);
        if matches!(front_end, FrontEnd::Inject | FrontEnd::Both)
            && !plan.traced
            && let Err(error) = start_injector(&request, &plan, front_end)
        {
            log::refusal(&request, getpid(), &error);
            // Half a front end would leave Go's own calls to act on pools that they know nothing of.
            front_end = FrontEnd::Neither;
        }
        environment::fit(&mut request, &plan, front_end);
    }
    execve(&request.program, &request.arguments, &request.environment)
        // Arguments that only just fit leave no room for pagelab's variables.
        .or_else(|_| execve(&request.program, &request.arguments, &given))
        .with_context(|| format!("cannot start {}", request.program.to_string_lossy()))
}

fn read_request() -> Result<Request> {
    let argument = std::env::args().nth(1).context("no descriptor")?;
    let descriptor: u16 = argument.parse().context("no descriptor")?;
    // SAFETY: whoever started the launcher handed this descriptor over.
    let mut file = unsafe { File::from_raw_fd(descriptor.into()) };
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    request::decode(&bytes).context("the request is cut short")
}

fn path_of(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

fn start_injector(request: &Request, plan: &Plan, front_end: FrontEnd) -> Result<()> {
    ensure!(!gains_privilege(&request.program), "it gains privileges, which ptrace would drop");
    ensure!(
        front_end != FrontEnd::Both || !has_race_detector(&request.program),
        "Go's race detector needs its heap at an address of its own"
    );
    inject::watch_next_exec(request, plan)
}

fn has_race_detector(program: &CStr) -> bool {
    let bytes = std::fs::read(path_of(program)).unwrap_or_default();
    memchr::memmem::find(&bytes, b"\nbuild\t-race=true\n").is_some()
}

fn gains_privilege(program: &CStr) -> bool {
    let (name, nowhere) = (c"security.capability", std::ptr::null_mut());
    // SAFETY: both names are C strings, and a size of zero asks only for the length.
    let has_capabilities =
        unsafe { libc::getxattr(program.as_ptr(), name.as_ptr(), nowhere, 0) } > 0;
    let mode = std::fs::metadata(path_of(program)).map_or(0, |status| status.mode());
    has_capabilities || mode & (libc::S_ISUID | libc::S_ISGID) != 0
}
