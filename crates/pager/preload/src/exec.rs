//! Keeps this library in the next program's environment, even after `env -i`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::{FrontEnd, PRELOAD_VARIABLE, ProgramFile, classify, preload_entries};
use pagelab_in_process::file::{File, status};
use pagelab_in_process::{Call, Strings};
use pagelab_pager_protocol::LIBRARY_NAME;
use rustix::fs::{Access, access};

use crate::link;

/// A usual environment is built on the stack: what a vfork child maps stays in its parent, and
/// `posix_spawn`'s child has 32 KiB.
const USUAL_VARIABLES: usize = 1024;
const USUAL_PRELOAD: usize = 2048;

static LIBRARY: AtomicPtr<Box<[u8]>> = AtomicPtr::new(core::ptr::null_mut());

pub fn find_library(environment: Strings) -> Option<&'static [u8]> {
    let entries = environment.value(PRELOAD_VARIABLE)?.to_bytes();
    preload_entries(entries).find(|entry| entry.ends_with(LIBRARY_NAME))
}

/// It is copied, because programs write their titles over their environments.
pub fn remember_library(path: &[u8]) {
    LIBRARY.store(Box::into_raw(Box::new([path, b"\0"].concat().into())), Relaxed);
}

pub fn library() -> &'static [u8] {
    stored_library().strip_suffix(b"\0").unwrap_or_default()
}

fn stored_library() -> &'static [u8] {
    // SAFETY: the pointer is null or was leaked at the start.
    unsafe { LIBRARY.load(Relaxed).as_ref() }.map_or(&[], |path| path)
}

pub fn report_if_unfollowed(exec: &Call) {
    if exec.number != libc::SYS_execve || exec.args[0] == 0 {
        return;
    }
    // SAFETY: the program vouches for its path.
    let path = unsafe { CStr::from_ptr(exec.args[0] as _) };
    match File::open_program(path).and_then(classify) {
        None => return,
        Some(FrontEnd::Preload) if loads_library(path) => return,
        _ => {}
    }
    let name = path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    link::notices().report_unfollowed(name);
}

/// The dynamic linker does not if the program gains privilege, or cannot read the library.
fn loads_library(program: &CStr) -> bool {
    let gains = |file: libc::stat| {
        let own = |number| Call::new(number, []).pass_on();
        file.st_mode & libc::S_ISUID != 0 && i64::from(file.st_uid) != own(libc::SYS_getuid)
            || file.st_mode & libc::S_ISGID != 0 && i64::from(file.st_gid) != own(libc::SYS_getgid)
    };
    let library = CStr::from_bytes_with_nul(stored_library()).unwrap_or_default();
    !status(program).is_some_and(gains) && access(library, Access::READ_OK).is_ok()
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
    let (mut usual_preload, mut usual_variables) = ([0; USUAL_PRELOAD], [0; USUAL_VARIABLES]);
    let (mut long_preload, mut many_variables) = (Vec::new(), Vec::new());
    let preload = room(len + 1, &mut usual_preload, &mut long_preload);
    let variables = room(others().count() + 2, &mut usual_variables, &mut many_variables);
    preload.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, byte)| *to = *byte);
    let entries = others().map(|it| it.as_ptr() as u64).chain([preload.as_ptr() as u64]);
    variables.iter_mut().zip(entries).for_each(|(to, entry)| *to = entry);
    let mut exec = *exec;
    exec.args[position] = variables.as_ptr() as u64;
    exec.pass_on()
}

fn room<'a, T: Copy + Default>(
    len: usize,
    usual: &'a mut [T],
    more: &'a mut Vec<T>,
) -> &'a mut [T] {
    if len <= usual.len() {
        return usual;
    }
    more.resize(len, T::default());
    more
}
