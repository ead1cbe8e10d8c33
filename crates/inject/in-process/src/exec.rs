//! Keeps the next program within pagelab's reach.
//!
//! An exec that needs another front end, or whose environment has lost pagelab's variables, goes
//! by way of the launcher. Its path, arguments and environment travel in a memory file: a vfork
//! child that built new arrays would leak them into its parent.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::{
    FrontEnd, IMAGE_VARIABLE, PLAN_VARIABLE, PRELOAD_VARIABLE, ProgramFile, TUNABLES_VARIABLE,
    classify, preload_entries,
};
use pagelab_inject_protocol::request;
use pagelab_pool::{Errno, Plan};

use crate::file::{File, may_execute, read_link, status};
use crate::{Call, Strings, kernel, log, process, record};

pub(crate) struct Route {
    plan: CString,
    library: CString,
    launcher: CString,
    tunables: Vec<u8>,
    traced: bool,
}

static ROUTE: AtomicPtr<Route> = AtomicPtr::new(core::ptr::null_mut());

impl Route {
    pub fn new(plan_path: &CStr, plan: &Plan) -> Self {
        let [library, launcher] = [&plan.library, &plan.launcher]
            .map(|path| CString::new(path.clone()).expect("a path holds no NUL"));
        Self {
            plan: plan_path.into(),
            library,
            launcher,
            tunables: plan.tunables.clone(),
            traced: plan.traced,
        }
    }

    /// Whether a program that links glibc would find its way to the pools unaided.
    fn is_kept_by(&self, environment: Strings) -> bool {
        let value = |name| environment.value(name).map_or(&[][..], CStr::to_bytes);
        preload_entries(value(PRELOAD_VARIABLE)).any(|entry| entry == self.library.to_bytes())
            && value(TUNABLES_VARIABLE).ends_with(&self.tunables)
            && environment.value(PLAN_VARIABLE).is_some()
            && environment.value(IMAGE_VARIABLE).is_none()
    }
}

pub(crate) fn install(route: &'static mut Route) {
    ROUTE.store(route, Relaxed);
}

/// The call to make in place of an exec. It points into itself, so it must stay where it is.
#[repr(C)]
#[derive(Default)]
pub struct Attempt {
    pub call: Call,
    /// The launcher's name, its one argument and a null pointer, which is also its environment.
    arguments: [u64; 3],
    descriptor_digits: [u8; 11],
    is_logged: bool,
    handover: Option<File>,
}

impl Attempt {
    pub fn prepare(&mut self, call: &Call) {
        self.call = *call;
        if process::is_sandboxed() {
            return;
        }
        // SAFETY: the pointer is null or was leaked at the start.
        let Some(route) = (unsafe { ROUTE.load(Relaxed).as_ref() }) else { return };
        let [directory, path, arguments, environment, flags] = match (call.number, call.args) {
            (libc::SYS_execve, [path, arguments, environment, ..]) => {
                [libc::AT_FDCWD as u64, path, arguments, environment, 0]
            }
            (_, [a, b, c, d, e, _]) => [a, b, c, d, e],
        };
        // A search of PATH tries many names that do not exist.
        let Some(program) = File::open_for_exec(directory as i32, path, flags as i32) else {
            return;
        };
        process::leave();
        // An exec that neither fails nor is followed by a start has left pagelab's reach.
        log::append(record::exec_line("Exec"));
        self.is_logged = true;

        // SAFETY: the kernel has just read the path, and the program vouches for its arrays.
        let (path, arguments, environment) = unsafe {
            (
                CStr::from_ptr(path as _),
                Strings::new(arguments as _),
                Strings::new(environment as _),
            )
        };
        let mut buffer = [0; 32];
        let by_descriptor =
            text(&mut buffer, format_args!("/proc/thread-self/fd/{}", program.number()));
        let front_end = File::open_program(by_descriptor).and_then(classify);
        let is_routed = match front_end {
            Some(FrontEnd::Preload) => !route.is_kept_by(environment),
            other => other.is_some(),
        };
        if !is_routed || !may_execute(&route.launcher) || !route.traced && must_stay_direct(call) {
            return;
        }
        // These names would mean something else, or nothing, to the launcher.
        let is_personal = call.number == libc::SYS_execveat
            || [&b"/proc/"[..], b"/dev/fd/"].iter().any(|it| path.to_bytes().starts_with(it));
        let mut route_to = |path: &CStr| self.route_through(route, path, arguments, environment);
        if is_personal { with_real_path(by_descriptor, &mut route_to) } else { route_to(path) }
    }

    fn route_through(
        &mut self,
        route: &Route,
        path: &CStr,
        arguments: Strings,
        environment: Strings,
    ) {
        let Some(file) = File::in_memory() else { return };
        let sink = |piece: &[u8]| file.write(piece);
        if request::write(&route.plan, path, arguments.iter(), environment.iter(), sink) {
            let number = text(&mut self.descriptor_digits, format_args!("{}", file.number()));
            self.arguments = [route.launcher.as_ptr() as u64, number.as_ptr() as u64, 0];
            let [arguments, _, environment] =
                self.arguments.each_ref().map(|it| &raw const *it as u64);
            self.call = Call::new(
                libc::SYS_execve,
                [route.launcher.as_ptr() as u64, arguments, environment],
            );
            self.handover = Some(file);
        }
    }

    /// Returns whether there is another call to try: a security policy may forbid only the launcher.
    pub fn retry(&mut self, original: &Call) -> bool {
        self.call = *original;
        let was_routed = self.handover.take().is_some();
        if !was_routed && self.is_logged {
            log::append(record::exec_line("ExecFailed"));
        }
        was_routed
    }
}

/// Behind the launcher a failure could not be returned, and a debugger would lose the program.
fn must_stay_direct(exec: &Call) -> bool {
    const AT_EXECVE_CHECK: u64 = 0x10000;
    let check = match (exec.number, exec.args) {
        (libc::SYS_execve, [a, b, c, ..]) => [libc::AT_FDCWD as u64, a, b, c, AT_EXECVE_CHECK],
        (_, [a, b, c, d, flags, _]) => [a, b, c, d, flags | AT_EXECVE_CHECK],
    };
    // Before Linux 6.14 the flag is invalid, and then nothing is known.
    let verdict = kernel::outcome(Call::new(libc::SYS_execveat, check).pass_on());
    let would_fail = matches!(verdict, Err(Errno(libc::E2BIG | libc::ETXTBSY | libc::EACCES)));
    let mut buffer = [0; 256];
    let status = File::open(c"/proc/thread-self/status", libc::O_RDONLY);
    let mut lines =
        status.map_or(&[][..], |it| it.read_at(0, &mut buffer)).split(|it| *it == b'\n');
    would_fail || lines.any(|line| line.starts_with(b"TracerPid:") && !line.ends_with(b"\t0"))
}

/// Out of line for its buffer's sake.
#[inline(never)]
fn with_real_path(link: &CStr, action: &mut dyn FnMut(&CStr)) {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let identity = |path| status(path).map(|status| (status.st_dev, status.st_ino));
    // The file may have been deleted, replaced, or left behind in another mount namespace.
    if let Some(path) = read_link(link, &mut buffer).filter(|it| identity(it) == identity(link)) {
        action(path);
    }
}

/// Formats a C string into a buffer of zeros that is long enough for it.
fn text<'a>(buffer: &'a mut [u8], content: core::fmt::Arguments) -> &'a CStr {
    struct Cursor<'a>(&'a mut [u8]);
    impl Write for Cursor<'_> {
        fn write_str(&mut self, text: &str) -> core::fmt::Result {
            let room = self.0.split_off_mut(..text.len()).ok_or(core::fmt::Error)?;
            room.copy_from_slice(text.as_bytes());
            Ok(())
        }
    }
    let written = Cursor(buffer).write_fmt(content).ok();
    written.and(CStr::from_bytes_until_nul(buffer).ok()).expect("the buffer is long enough")
}
