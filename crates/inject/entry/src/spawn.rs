//! Starts a program with exactly the signals that it is to have.
//!
//! `posix_spawn` cannot make a child ignore a signal, and glibc's leaves two of its own ignored.
//! `fork` would add the copying of pagelab's page tables to the program's time.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use crate::handler;

const STACK_BYTES: usize = 64 << 10;

pub struct Spawn {
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// These become descriptors 0, 1 and so on. Each must be above those, and close on exec.
    pub streams: Vec<OwnedFd>,
    pub new_session: bool,
    /// Whether each of these signals is to be ignored. The others are as an exec leaves them.
    pub ignored: Vec<(c_int, bool)>,
    pub blocked: Vec<c_int>,
}

struct Child<'a> {
    spawn: &'a Spawn,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    failure: Option<io::Error>,
}

impl Spawn {
    /// Returns the process's ID once it has become the program.
    pub fn start(&self) -> io::Result<libc::pid_t> {
        let (arguments, environment) = (pointers(&self.arguments), pointers(&self.environment));
        let mut child = Child { spawn: self, arguments, environment, failure: None };
        let mut stack = vec![0u128; STACK_BYTES / size_of::<u128>()];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread waits while the child uses `child` and the aligned stack, and no
        // handler of ours can run in the child, which resets them before it unblocks any signal.
        unsafe {
            let (mut all, mut before) = (zeroed(), zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let top = stack.as_mut_ptr_range().end.cast();
            let pid = libc::clone(run_child, top, flags, (&raw mut child).cast());
            let started = if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(pid) };
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
            match child.failure {
                Some(failure) => {
                    libc::waitpid(pid, null_mut(), 0);
                    Err(failure)
                }
                None => started,
            }
        }
    }
}

/// It shares the parent's memory, so it allocates nothing and takes no lock.
extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `start` passes its `Child`, and waits. Each pointer is to a local or to C strings.
    unsafe {
        let Child { spawn, arguments, environment, failure } = &mut *child.cast::<Child>();
        for signal in (1..=libc::SIGRTMAX()).filter(|signal| handler(*signal) > libc::SIG_IGN) {
            libc::signal(signal, libc::SIG_DFL);
        }
        for (signal, is_ignored) in &spawn.ignored {
            libc::signal(*signal, if *is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
        }
        let mut blocked = zeroed();
        for signal in &spawn.blocked {
            libc::sigaddset(&mut blocked, *signal);
        }
        if (!spawn.new_session || libc::setsid() >= 0)
            && (0..).zip(&spawn.streams).all(|(to, file)| libc::dup2(file.as_raw_fd(), to) >= 0)
        {
            libc::sigprocmask(libc::SIG_SETMASK, &blocked, null_mut());
            libc::execve(spawn.program.as_ptr(), arguments.as_ptr(), environment.as_ptr());
        }
        *failure = Some(io::Error::last_os_error());
        127
    }
}

pub fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([null()]).collect()
}
