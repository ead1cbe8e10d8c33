//! Puts the image into a process at its exec, and leads the program's system calls to it.
//!
//! A helper process attaches with ptrace, does this before the program's first instruction, and
//! goes. The program then runs untraced, from its own file.

use std::ffi::OsStr;
use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};
use pagelab_frontend::{EntryPoint, IMAGE_BASE};
use pagelab_inject_protocol::request::Request;
use pagelab_pool::{PAGE, Plan};
use serde_json::json;

use crate::arch;
use crate::log;
use crate::module::Module;
use crate::tracee::{Subject, Tracee};

/// Returns once a helper is attached to this process.
pub fn watch_next_exec(request: &Request, plan: &Plan) -> Result<()> {
    let image = Module::read(Path::new(OsStr::from_bytes(&plan.image)))?.loaded_at(IMAGE_BASE);
    let namespace = |name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok();
    ensure!(namespace("pid") == namespace("pid_for_children"), "its first child must be its own");
    // In another PID namespace, /proc may know this process by another number.
    let name = std::fs::read_link("/proc/self").context("it needs /proc")?;
    let subject = Subject { pid: getpid(), folder: Path::new("/proc").join(name) };
    let ((mut from_helper, to_subject), (from_subject, mut to_helper)) = (pipe()?, pipe()?);
    // Signals wait until the program is ready, and the helper takes none from the terminal.
    let mask = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_SETMASK)?;
    // The program must find no child that it did not make, so the helper is an orphaned grandchild.
    // Process 1 would inherit that; its helper is a child of a kind that `wait` passes over.
    let (is_init, is_reaper) = (subject.pid.as_raw() == 1, prctl::get_child_subreaper()?);
    prctl::set_child_subreaper(false)?;
    let attached = match fork_silently() {
        Ok(None) => {
            drop((from_helper, to_helper));
            if is_init || fork_silently() == Ok(None) {
                help(&subject, mask, to_subject, from_subject, request, &image);
            }
            // SAFETY: the copies end without running the launcher's clean-up.
            unsafe { libc::_exit(0) }
        }
        child => {
            drop((to_subject, from_subject));
            if let Some(child) = child.ok().flatten().filter(|_| !is_init) {
                waitpid(child, Some(WaitPidFlag::__WALL))?;
            }
            invite(&mut from_helper, &mut to_helper)
        }
    };
    prctl::set_child_subreaper(is_reaper)?;
    if attached.is_err() {
        mask.thread_set_mask()?;
    }
    attached
}

/// Returns the child to the parent. Its end raises no `SIGCHLD`.
fn fork_silently() -> nix::Result<Option<Pid>> {
    // SAFETY: without flags this is a fork, and the launcher has one thread.
    let child = Errno::result(unsafe { libc::syscall(libc::SYS_clone, 0u64, 0u64) })?;
    Ok((child != 0).then(|| Pid::from_raw(child as i32)))
}

fn invite(from_helper: &mut PipeReader, to_helper: &mut PipeWriter) -> Result<()> {
    let mut helper = [0; 4];
    from_helper.read_exact(&mut helper).context("cannot fork a helper")?;
    // SAFETY: this request touches no memory. It fails where there is no Yama to need it.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_long::from(i32::from_ne_bytes(helper))) };
    to_helper.write_all(b".")?;
    let mut refusal = String::new();
    from_helper.read_to_string(&mut refusal)?;
    ensure!(
        refusal == ATTACHED,
        "it needs ptrace for a moment, which failed ({refusal}); run it outside any debugger, \
         with kernel.yama.ptrace_scope at most 1"
    );
    Ok(())
}

const ATTACHED: &str = "attached";

fn help(
    subject: &Subject,
    mask: SigSet,
    mut to_subject: PipeWriter,
    mut from_subject: PipeReader,
    request: &Request,
    image: &Module,
) {
    let attached = (|| {
        to_subject.write_all(&getpid().as_raw().to_ne_bytes())?;
        from_subject.read_exact(&mut [0])?;
        Tracee::seize(subject)
    })();
    let answer = attached.as_ref().map_or_else(|error| format!("{error:#}"), |_| ATTACHED.into());
    let _ = to_subject.write_all(answer.as_bytes());
    drop(to_subject);
    let Ok(mut tracee) = attached.and_then(Tracee::await_exec) else { return };
    let started = Instant::now();
    match inject(&mut tracee, image) {
        Ok(unpatched) => log::append(
            request,
            &json!({
                "stage": "Injected",
                "pid": subject.pid.as_raw(),
                "delay_ns": started.elapsed().as_nanos() as u64,
                "unpatched_sites": unpatched,
            }),
        ),
        Err(error) => log::refusal(request, subject.pid, &error),
    }
    if tracee.release(mask).is_err() {
        // It would otherwise run with its signals blocked.
        let _ = kill(subject.pid, Signal::SIGKILL);
    }
}

/// Returns the number of system calls that matter and could not be led to the image.
fn inject(tracee: &mut Tracee, image: &Module) -> Result<usize> {
    let modules = tracee.modules()?;
    let gadget = modules.iter().find_map(arch::find_syscall);
    tracee.make_calls_at(gadget.context("it holds no system call; is it packed?")?);
    let (mut patches, mut unpatched) = (Vec::new(), 0);
    for module in &modules {
        let (sites, missed) = arch::find_sites(module);
        unpatched += missed;
        if sites.is_empty() {
            continue;
        }
        let space = map_near(tracee, module, sites.len() as u64 * arch::TRAMPOLINE_LEN)?;
        let mut code = Vec::new();
        for site in sites {
            let address = space + code.len() as u64;
            code.extend(site.trampoline(address, image.entry() + EntryPoint::SystemCall as u64)?);
            patches.push(site.jump_to(address));
        }
        tracee.write(space, &code)?;
    }
    // The header goes last: the preload library takes it as the sign of a working image.
    for segment in image.segments().rev() {
        let start = segment.address - segment.address % PAGE;
        tracee.map(start, segment.address + segment.len - start, segment.prot)?;
        tracee.write(segment.address, segment.bytes)?;
    }
    // Up to here a failure leaves the program as it was. From here on, the image must start.
    tracee.start_at(image.entry() + EntryPoint::Start as u64);
    patches.iter().try_for_each(|(address, jump)| tracee.write(*address, jump))?;
    Ok(unpatched)
}

/// Executable space within reach of a 32-bit jump. Below a module, nothing grows into it.
fn map_near(tracee: &mut Tracee, module: &Module, len: u64) -> Result<u64> {
    const STEP: u64 = 256 << 10;
    let lowest = module.segments().map(|segment| segment.address).min().unwrap_or(0);
    let highest = lowest.saturating_sub(len + PAGE) / PAGE * PAGE;
    for address in (0..1024).map_while(|step| highest.checked_sub(step * STEP)) {
        if tracee.map(address, len, libc::PROT_READ | libc::PROT_EXEC).is_ok() {
            return Ok(address);
        }
    }
    bail!("there is no room for code below {lowest:#x}")
}
