//! Keeps this library in the next program's environment, even after `env -i`.

use alloc::boxed::Box;
use core::ffi::CStr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::{FrontEnd, PRELOAD_VARIABLE, ProgramFile, classify, preload_entries};
use pagelab_in_process::file::File;
use pagelab_in_process::{Call, Strings};
use pagelab_pager_protocol::LIBRARY_NAME;

use crate::link;

/// The new environment is built on the stack: what a vfork child maps stays in its parent, and
/// `posix_spawn`'s child has 32 KiB.
const MOST_VARIABLES: usize = 1024;
const LONGEST_PRELOAD: usize = 2048;

static LIBRARY: AtomicPtr<Box<[u8]>> = AtomicPtr::new(core::ptr::null_mut());

pub fn find_library(environment: Strings) -> Option<&'static [u8]> {
    let entries = environment.value(PRELOAD_VARIABLE)?.to_bytes();
    preload_entries(entries).find(|entry| entry.ends_with(LIBRARY_NAME))
}

/// It is copied, because programs write their titles over their environments.
pub fn remember_library(path: &[u8]) {
    LIBRARY.store(Box::into_raw(Box::new(path.into())), Relaxed);
}

pub fn library() -> &'static [u8] {
    // SAFETY: the pointer is null or was leaked at the start.
    unsafe { LIBRARY.load(Relaxed).as_ref() }.map_or(&[], |path| path)
}

pub fn report_if_unfollowed(exec: &Call) {
    if exec.number != libc::SYS_execve || exec.args[0] == 0 {
        return;
    }
    // SAFETY: the program vouches for its path.
    let path = unsafe { CStr::from_ptr(exec.args[0] as _) };
    if matches!(File::open_program(path).and_then(classify), None | Some(FrontEnd::Preload)) {
        return;
    }
    let name = path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    link::notices().report_unfollowed(name);
}

pub fn with_library(exec: &Call) -> i64 {
    let position = if exec.number == libc::SYS_execve { 2 } else { 3 };
    // SAFETY: the program vouches for its array.
    let environment = unsafe { Strings::new(exec.args[position] as _) };
    if find_library(environment).is_some() {
        return exec.pass_on();
    }
    let own = environment.value(PRELOAD_VARIABLE).map_or(&[][..], CStr::to_bytes);
    let parts = [PRELOAD_VARIABLE, library(), if own.is_empty() { b"" } else { b":" }, own];
    let others = || environment.iter().filter(|it| !it.to_bytes().starts_with(PRELOAD_VARIABLE));
    let len: usize = parts.iter().map(|part| part.len()).sum();
    if len >= LONGEST_PRELOAD || others().count() + 2 > MOST_VARIABLES {
        return (-libc::E2BIG).into();
    }
    let (mut preload, mut variables) = ([0; LONGEST_PRELOAD], [0; MOST_VARIABLES]);
    preload.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, byte)| *to = *byte);
    let entries = others().map(|it| it.as_ptr() as u64).chain([preload.as_ptr() as u64]);
    variables.iter_mut().zip(entries).for_each(|(to, entry)| *to = entry);
    let mut exec = *exec;
    exec.args[position] = variables.as_ptr() as u64;
    exec.pass_on()
}
