//! The registers of a stopped process.

use nix::sys::ptrace;
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn of(pid: Pid) -> nix::Result<Self> {
        ptrace::getregs(pid).map(Self)
    }

    pub fn apply_to(self, pid: Pid) -> nix::Result<()> {
        ptrace::setregs(pid, self.0)
    }

    /// About to make a system call with the instruction at `site`.
    pub fn calling(self, site: u64, number: i64, args: [u64; 6]) -> Self {
        let [rdi, rsi, rdx, r10, r8, r9] = args;
        let rax = number as u64;
        Self(libc::user_regs_struct { rip: site, rax, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    pub fn result(self) -> i64 {
        self.0.rax as i64
    }

    /// About to run `entry_point`, which goes on to where these registers would have begun.
    pub fn detouring_through(self, entry_point: u64) -> Self {
        Self(libc::user_regs_struct { rip: entry_point, rcx: self.0.rip, ..self.0 })
    }
}
