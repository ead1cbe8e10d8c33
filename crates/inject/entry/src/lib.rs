//! Carries what pagelab inherited, past Python, to the programs that it starts.
//!
//! CPython ignores `SIGPIPE` and `SIGXFSZ` before any script runs, and forgets how it found them.
//! So pagelab's executables are native: they [`enter`] Python with a note of that.

mod spawn;

use std::convert::Infallible;
use std::ffi::{CString, OsString, c_int};
use std::io;
use std::os::unix::ffi::OsStringExt;

pub use spawn::Spawn;

/// Holds the numbers of the ignored signals, with spaces between them.
pub const IGNORED_VARIABLE: &str = "PAGELAB_IGNORED_SIGNALS";
/// The console script that is installed beside the executables.
const SCRIPT: &str = "pagelab-main";

/// Becomes the command line, with `command` before the arguments. Returns only a failure's status.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn enter(command: &[&str]) -> c_int {
    let ignored = [libc::SIGPIPE, libc::SIGXFSZ].into_iter();
    let ignored = ignored.filter(|signal| handler(*signal) == libc::SIG_IGN);
    let numbers: Vec<_> = ignored.map(|signal| signal.to_string()).collect();
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var(IGNORED_VARIABLE, numbers.join(" ")) };
    let Err(error) = become_script(command);
    eprintln!(
        "pagelab: error: cannot start {SCRIPT}, which must lie beside this file ({error}); \
         link to pagelab instead of copying it, or install it again"
    );
    2
}

/// The standard library's `exec` would reset `SIGPIPE`.
fn become_script(command: &[&str]) -> io::Result<Infallible> {
    let script = std::env::current_exe()?.with_file_name(SCRIPT).into_os_string();
    let words = command.iter().map(OsString::from).chain(std::env::args_os().skip(1));
    let words = [script].into_iter().chain(words).map(|word| CString::new(word.into_vec()));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the path is a C string, and the array holds C strings up to a null pointer.
    unsafe { libc::execv(words[0].as_ptr(), spawn::pointers(&words).as_ptr()) };
    Err(io::Error::last_os_error())
}

/// The default for a number that libc keeps to itself.
fn handler(signal: c_int) -> libc::sighandler_t {
    // SAFETY: a structure of zeros is the default action, and libc writes at most one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}
