//! A mapping's protection, for giving back pages that a device turns out to be using.
//!
//! The pager does not follow `mprotect`, so the agent asks the kernel, and then replaces the
//! mapping. A change that falls between the two would be lost, so it is made again.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use pagelab_in_process::Call;
use pagelab_in_process::file::File;
use pagelab_in_process::kernel::{Kernel, call};
use pagelab_pool::{Errno, Span, System};

use crate::link;

/// Odd while the agent is at it.
static REPLACEMENTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Protection {
    pub access: i32,
    pub key: u64,
}

impl Protection {
    /// `span` must be the library's own.
    pub fn apply(self, span: Span) -> Result<(), Errno> {
        let args = [span.start, span.len(), self.access as u64, self.key];
        // SAFETY: no reference points there.
        match unsafe { call(libc::SYS_pkey_mprotect, args) } {
            // The processor has no keys, or the key is the kernel's own, for code.
            Err(_) => Kernel.mprotect(span, self.access),
            Ok(_) => Ok(()),
        }
    }
}

/// `replace` is given the protection at `address`. None if that cannot be found.
pub fn replacing<R>(address: u64, replace: impl FnOnce(Protection) -> R) -> Option<R> {
    REPLACEMENTS.fetch_add(1, SeqCst);
    let result = look_up(address).map(replace);
    REPLACEMENTS.fetch_add(1, SeqCst);
    result
}

/// Serves the program's `mprotect`.
pub fn change(change: &Call) -> i64 {
    loop {
        let before = REPLACEMENTS.load(SeqCst);
        let result = change.pass_on();
        let is_settled = before.is_multiple_of(2) && REPLACEMENTS.load(SeqCst) == before;
        if is_settled || !link::is_owner() {
            return result;
        }
        Call::new(libc::SYS_sched_yield, []).pass_on();
    }
}

/// It allocates nothing, since a mapping might take a place that the program means to use.
fn look_up(address: u64) -> Option<Protection> {
    let file = File::open(c"/proc/thread-self/smaps", libc::O_RDONLY)?;
    let (mut chunk, mut line, mut len) = ([0; 2000], [0; 64], 0);
    let mut found: Option<Protection> = None;
    loop {
        let count = file.read(&mut chunk).filter(|count| *count > 0)?;
        for byte in &chunk[..count] {
            if *byte != b'\n' {
                if let Some(place) = line.get_mut(len).filter(|_| byte.is_ascii()) {
                    (*place, len) = (*byte, len + 1);
                }
                continue;
            }
            let text = str::from_utf8(&line[..core::mem::take(&mut len)]).ok()?;
            match (&mut found, text.split_once(' ')) {
                (None, Some((range, rest))) => found = from_heading(range, rest, address),
                (Some(it), Some(("ProtectionKey:", key))) => it.key = key.trim().parse().ok()?,
                (Some(_), Some(("VmFlags:", _))) => return found,
                _ => {}
            }
        }
    }
}

fn from_heading(range: &str, permissions: &str, address: u64) -> Option<Protection> {
    let (start, end) = range.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let each = permissions.bytes().zip([libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC]);
    let access = each.filter(|(letter, _)| *letter != b'-').map(|(_, right)| right).sum();
    range.contains(&address).then_some(Protection { access, key: 0 })
}
