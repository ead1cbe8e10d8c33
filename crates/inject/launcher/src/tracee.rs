//! A process that is stopped at its exec.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::arch::Registers;
use crate::module::Module;

pub struct Subject {
    pub pid: Pid,
    /// In /proc.
    pub folder: PathBuf,
}

/// A process that is attached, and has yet to exec.
pub struct Seized {
    pid: Pid,
    folder: PathBuf,
    /// `SIGSTOP` cannot be blocked. It is held back, and sent again at the end.
    was_stopped: bool,
}

pub struct Tracee {
    process: Seized,
    memory: File,
    /// What the program will start with.
    registers: Registers,
    gadget: u64,
}

impl Seized {
    /// Runs to the next stop at an exec, or at the entry to or exit from a system call.
    fn next_stop(&mut self, resume: fn(Pid, Option<Signal>) -> nix::Result<()>) -> Result<()> {
        loop {
            match waitpid(self.pid, Some(WaitPidFlag::__WALL))? {
                WaitStatus::PtraceSyscall(_)
                | WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC) => return Ok(()),
                WaitStatus::Stopped(_, Signal::SIGSTOP) => self.was_stopped = true,
                WaitStatus::PtraceEvent(..) => {}
                WaitStatus::Stopped(_, signal) => {
                    resume(self.pid, Some(signal))?;
                    continue;
                }
                _ => bail!("it ended"),
            }
            resume(self.pid, None)?;
        }
    }

    fn step(&mut self) -> Result<()> {
        ptrace::syscall(self.pid, None)?;
        self.next_stop(ptrace::syscall)
    }
}

impl Tracee {
    pub fn seize(Subject { pid, folder }: &Subject) -> Result<Seized> {
        ptrace::seize(*pid, Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD)?;
        Ok(Seized { pid: *pid, folder: folder.clone(), was_stopped: false })
    }

    pub fn await_exec(mut process: Seized) -> Result<Self> {
        process.next_stop(ptrace::cont)?;
        // Out of the exec, which would overwrite registers set before.
        process.step()?;
        let memory = File::options().write(true).open(process.folder.join("mem"))?;
        Ok(Self { registers: Registers::of(process.pid)?, process, memory, gadget: 0 })
    }

    /// The executable, and its dynamic linker if it has one.
    pub fn modules(&self) -> Result<Vec<Module>> {
        let folder = &self.process.folder;
        let vector = std::fs::read(folder.join("auxv"))?;
        let words: Vec<_> = vector.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).collect();
        let value = |key| words.chunks_exact(2).find(|it| it[0] == key).map_or(0, |it| it[1]);
        let executable = Module::read(&folder.join("exe"))?;
        let linker = executable.interpreter.as_deref().map(Module::read).transpose()?;
        let bias = value(libc::AT_ENTRY) - executable.entry();
        let linker = linker.map(|linker| linker.loaded_at(value(libc::AT_BASE)));
        Ok([executable.loaded_at(bias)].into_iter().chain(linker).collect())
    }

    /// Names a system-call instruction in the process, for `map` to use.
    pub fn make_calls_at(&mut self, gadget: u64) {
        self.gadget = gadget;
    }

    /// Maps zeros where nothing is mapped.
    pub fn map(&mut self, address: u64, len: u64, prot: i32) -> Result<()> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let args = [address, len, prot as u64, flags as u64, u64::MAX, 0];
        self.registers.calling(self.gadget, libc::SYS_mmap, args).apply_to(self.process.pid)?;
        self.process.step()?;
        self.process.step()?;
        match Registers::of(self.process.pid)?.result() {
            result if result as u64 == address => Ok(()),
            error => Err(Errno::from_raw(-error as i32)).context("cannot map pagelab's code"),
        }
    }

    /// Like a debugger, this writes to read-only memory too.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.write_all_at(bytes, address).context("cannot change its code")
    }

    pub fn start_at(&mut self, entry_point: u64) {
        self.registers = self.registers.detouring_through(entry_point);
    }

    pub fn release(self, mask: SigSet) -> Result<()> {
        let pid = self.process.pid;
        self.registers.apply_to(pid)?;
        let (mask, len): (*const libc::sigset_t, usize) = (mask.as_ref(), 8);
        // SAFETY: the kernel reads its eight bytes of a signal set, which libc's type begins with.
        Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, pid.as_raw(), len, mask) })?;
        if self.process.was_stopped {
            kill(pid, Signal::SIGSTOP)?;
        }
        Ok(ptrace::detach(pid, None)?)
    }
}
