//! Keeps the next program within pagelab's reach.
//!
//! An exec that needs another front end, or whose environment has lost pagelab's variables, goes
//! by way of the launcher. Its path, arguments and environment travel in a memory file: a vfork
//! child that built new arrays would leak them into its parent.

use alloc::ffi::CString;
use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_frontend::{
    FrontEnd, IMAGE_VARIABLE, PLAN_VARIABLE, PRELOAD_VARIABLE, ProgramFile, classify,
    preload_entries,
};
use pagelab_pool::Plan;

use crate::file::{File, may_execute, read_link};
use crate::{Call, Strings, log, process, record};

pub(crate) struct Route {
    plan: CString,
    library: CString,
    launcher: CString,
}

static ROUTE: AtomicPtr<Route> = AtomicPtr::new(core::ptr::null_mut());

impl Route {
    pub fn new(plan_path: &CStr, plan: &Plan) -> Self {
        let [library, launcher] = [&plan.library, &plan.launcher]
            .map(|path| CString::new(path.clone()).expect("a path holds no NUL"));
        Self { plan: plan_path.into(), library, launcher }
    }

    /// Whether a program that links glibc would find its way to the pools unaided.
    fn is_kept_by(&self, environment: Strings) -> bool {
        let preloads = environment.value(PRELOAD_VARIABLE).map_or(&[][..], CStr::to_bytes);
        preload_entries(preloads).any(|entry| entry == self.library.to_bytes())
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
    /// The launcher's one argument and a null pointer, which is also its empty environment.
    arguments: [u64; 2],
    descriptor_digits: [u8; 11],
    is_logged: bool,
    handover: Option<File>,
}

impl Attempt {
    pub fn prepare(&mut self, call: &Call) {
        self.call = *call;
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
        if !is_routed || !may_execute(&route.launcher) {
            return;
        }
        // These names would mean something else, or nothing, to the launcher.
        let is_personal = call.number == libc::SYS_execveat
            || [&b"/proc/"[..], b"/dev/fd/"].iter().any(|it| path.to_bytes().starts_with(it));
        let mut resolved = [0; libc::PATH_MAX as usize];
        let path = if is_personal { read_link(by_descriptor, &mut resolved) } else { Some(path) };
        if let Some(path) = path.filter(|path| may_execute(path)) {
            drop(program);
            self.route_through(route, path, arguments, environment);
        }
    }

    fn route_through(
        &mut self,
        route: &Route,
        path: &CStr,
        arguments: Strings,
        environment: Strings,
    ) {
        let Some(file) = File::in_memory() else { return };
        let mut buffer = [0; 32];
        let count = text(&mut buffer, format_args!("{}", arguments.iter().count()));
        let fields = [&route.plan, path, count].into_iter();
        let mut fields =
            fields.chain(arguments.iter().chain(environment.iter()).map(|it| it as &CStr));
        if fields.all(|field| file.write(field.to_bytes_with_nul())) {
            let number = text(&mut self.descriptor_digits, format_args!("{}", file.number()));
            self.arguments = [number.as_ptr() as u64, 0];
            let [arguments, environment] =
                self.arguments.each_ref().map(|it| &raw const *it as u64);
            self.call = Call::new(
                libc::SYS_execve,
                [route.launcher.as_ptr() as u64, arguments, environment],
            );
            self.handover = Some(file);
        }
    }

    pub fn failed(&mut self) {
        self.handover = None;
        if self.is_logged {
            log::append(record::exec_line("ExecFailed"));
        }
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
