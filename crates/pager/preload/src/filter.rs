//! A seccomp filter that holds back, until the pager has answered, the calls after which the kernel
//! may have pages of the program, and a few that the pager must know of. Hooks would miss liburing, which makes its own system calls.
//!
//! The run's first process installs it, and the others inherit it.

use alloc::vec;
use alloc::vec::Vec;
use core::mem::offset_of;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
use libc::{seccomp_data, sock_filter};
use pagelab_in_process::Call;
use pagelab_in_process::kernel::call;
use pagelab_pager_protocol::{Notice, TRANSFERS, VETTED, Welcome};
use pagelab_pool::Errno;
use rustix::fd::{FromRawFd, OwnedFd};

use crate::{arch, link};

/// What the argument at a position must be for a call to be held back.
enum Test {
    Has(usize, i32),
    IsAmong(usize, &'static [i32]),
    /// An `ioctl` request that is of none of the [`HARMLESS_REQUESTS`].
    IsForDevice(usize),
    /// The library has not marked the call as [`VETTED`].
    IsBare,
}

use Test::{Has, IsAmong, IsBare, IsForDevice};

type Rule = (i64, &'static [Test]);
/// Where a ring's requests are mapped from, by a process that may have been handed the ring.
const IORING_OFF_SQES: i32 = 0x1000_0000;

/// After these, the kernel may write to pages without looking at the page tables again.
const WRITERS: &[Rule] = &[
    (libc::SYS_ioctl, &[IsBare, IsForDevice(1)]),
    (libc::SYS_process_vm_writev, &[]),
    (libc::SYS_socket, &[IsAmong(0, &[libc::AF_ALG, libc::AF_RDS, libc::AF_XDP])]),
];
/// After these it may do so for any file.
const QUEUES: &[Rule] = &[
    (libc::SYS_io_setup, &[]),
    (libc::SYS_io_uring_setup, &[]),
    (libc::SYS_io_uring_register, &[]),
];
/// After these it only reads them, which matters only to huge frames.
const READERS: &[Rule] = &[
    (libc::SYS_sendto, &[Has(3, libc::MSG_ZEROCOPY)]),
    (libc::SYS_sendmsg, &[Has(2, libc::MSG_ZEROCOPY)]),
    (libc::SYS_sendmmsg, &[Has(3, libc::MSG_ZEROCOPY)]),
    (libc::SYS_vmsplice, &[]),
    (libc::SYS_process_vm_readv, &[]),
];
/// These are mostly harmless, so only a pager that can look at them hears of them.
const DOUBTFUL: &[Rule] = &[
    (libc::SYS_mmap, &[IsAmong(5, &[IORING_OFF_SQES]), Has(3, libc::MAP_SHARED)]),
    (libc::SYS_mlock, &[]),
    (libc::SYS_mlock2, &[]),
    (libc::SYS_mlockall, &[]),
    (libc::SYS_seccomp, &[IsAmong(0, &[libc::SECCOMP_SET_MODE_FILTER as i32])]),
    (libc::SYS_prctl, &[IsAmong(0, &[libc::PR_SET_SECCOMP])]),
];
/// The types of userfaultfd, terminals, sockets, disks, files (four), perf, randomness, seccomp,
/// namespaces and pidfds.
const HARMLESS_REQUESTS: [u8; 13] =
    [0xaa, b'T', 0x89, 0x12, b'f', b'v', b'X', 0x94, b'$', b'R', b'!', 0xb7, 0xff];

/// Returns the descriptor on which the pager is to hear of the calls, if there is a new one.
pub fn install(welcome: &Welcome) -> link::Outcome<Option<OwnedFd>> {
    // SAFETY: this request touches no memory.
    let has_some = unsafe { call(libc::SYS_prctl, [libc::PR_GET_SECCOMP as u64]) } == Ok(2);
    if welcome.has_filter && has_some {
        return Ok(None);
    }
    let readers = if welcome.uses_move { READERS } else { &[] };
    let transfers = TRANSFERS.map(|(number, _)| -> Rule { (number, &[IsBare]) });
    if let Ok(listener) = load(&program(&[&transfers, WRITERS, QUEUES, readers, DOUBTFUL])) {
        // SAFETY: nothing else owns the new descriptor.
        return Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) }));
    }
    // A process can have only one listener, and its container may have taken that.
    if !welcome.uses_move || welcome.has_referencing_mount {
        return Err(
            "it could lose data without a seccomp listener, which this container or kernel \
            refuses; run it elsewhere, or on Linux 6.8 or later with no FUSE, 9p, NFS or SMB mount",
        );
    }
    link::notices().give(Notice::RefusedListener);
    Ok(None)
}

/// Makes a call that the filter is to let through.
pub fn make_vetted(mut call: Call) -> i64 {
    call.args[4] = VETTED.into();
    let result = call.pass_on();
    arch::clear_fifth_argument();
    result
}

/// Returns once no process has a huge frame.
pub fn end_frames() {
    // It does nothing, but the filter holds it back until then.
    let held_back = || Call::new(libc::SYS_vmsplice, [u64::MAX]).pass_on();
    while !link::notices().has(Notice::NoFrames) && held_back() == (-libc::EINTR).into() {}
}

fn load(program: &[sock_filter]) -> Result<u64, Errno> {
    let whole = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Or Linux before 5.16 would slow the program with defences against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let args = [libc::SECCOMP_SET_MODE_FILTER.into(), flags, &raw const whole as u64];
    // SAFETY: the kernel only reads the program.
    unsafe {
        match call(libc::SYS_seccomp, args) {
            Err(Errno(libc::EACCES)) => {
                call(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1])
                    .and_then(|_| call(libc::SYS_seccomp, args))
            }
            other => other,
        }
    }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn fetch(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_ABS, offset as u32)
}

/// Skips `then` instructions if the comparison holds, and `otherwise` if not.
fn branch(comparison: u32, k: u32, then: usize, otherwise: usize) -> sock_filter {
    sock_filter { jt: then as u8, jf: otherwise as u8, ..statement(BPF_JMP | comparison, k) }
}

fn allow() -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn program(rules: &[&[Rule]]) -> Vec<sock_filter> {
    let mut program = vec![
        fetch(offset_of!(seccomp_data, arch)),
        branch(BPF_JEQ, arch::AUDIT_ARCH, 1, 0),
        allow(),
        fetch(offset_of!(seccomp_data, nr)),
    ];
    for (number, tests) in rules.iter().copied().flatten() {
        let body = Vec::from_iter(tests.iter().flat_map(Test::allow_unless_met));
        program.push(branch(BPF_JEQ, *number as u32, 0, body.len() + 1));
        program.extend(body);
        program.push(statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF));
    }
    program.push(allow());
    program
}

impl Test {
    fn allow_unless_met(&self) -> Vec<sock_filter> {
        let offset = match self {
            Has(at, _) | IsAmong(at, _) | IsForDevice(at) => 8 * at,
            IsBare => 8 * 4,
        };
        let mut code = vec![fetch(offset_of!(seccomp_data, args) + offset)];
        match self {
            IsBare => code.extend([branch(BPF_JEQ, VETTED, 0, 1), allow()]),
            Has(_, flag) => code.extend([branch(BPF_JSET, *flag as u32, 1, 0), allow()]),
            IsAmong(_, values) => {
                let each = values.iter().zip((1..=values.len()).rev());
                code.extend(each.map(|(value, rest)| branch(BPF_JEQ, *value as u32, rest, 0)));
                code.push(allow());
            }
            IsForDevice(_) => {
                code.push(statement(BPF_ALU | BPF_AND, 0xff00));
                for kind in HARMLESS_REQUESTS {
                    code.extend([branch(BPF_JEQ, u32::from(kind) << 8, 0, 1), allow()]);
                }
            }
        }
        code
    }
}
