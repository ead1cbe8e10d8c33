//! Sets a process up, before any of the program's own code has run.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;

use pagelab_frontend::PLAN_VARIABLE;
use pagelab_inject_protocol::plan;
use pagelab_pool::{Engine, Errno, MapCall, PoolKind, Span, System};

use crate::file::{File, read_link};
use crate::kernel::Kernel;
use crate::stack::{Auxiliary, Strings};
use crate::{arch, die, exec, log, objects, own_hugetlb, process, promises, record, signals};

/// Returns whether the process belongs to a run. With an `obstacle`, it gets no pools.
///
/// # Safety
/// The arrays must be those that the kernel put on the stack, and the process have one thread.
pub unsafe fn start(arguments: Strings, environment: Strings, obstacle: Option<&str>) -> bool {
    // A daemon that outlives the run finds no plan; what it starts runs natively.
    let Some(path) = environment.value(PLAN_VARIABLE) else { return false };
    let Some(bytes) = File::open(path, libc::O_RDONLY).and_then(|file| file.read_to_end()) else {
        return false;
    };
    let Some(mut plan) = plan::decode(&bytes) else {
        die("the plan comes from another version of pagelab; rebuild with `make setup`");
    };
    // Valgrind's own launcher has the program's environment too.
    if plan.traced && !arch::is_under_valgrind() {
        return false;
    }
    log::start_beside(path);
    exec::install(Box::leak(Box::new(exec::Route::new(path, &plan))));
    // SAFETY: the caller vouches for the stack.
    let auxiliary = unsafe { Auxiliary::behind(environment) };
    if !plan.target.is_empty() && !is_target(&plan.target, arguments, auxiliary) {
        log::append(record::bystander_line(auxiliary.program().to_bytes()));
        return true;
    }
    if let Some(cause) = obstacle {
        log::append(record::refusal_line(cause));
        return true;
    }
    promises::start_on(path);
    if plan.custom_bases {
        plan.pools[..PoolKind::Bss as usize].iter().copied().for_each(require_vacant);
    }
    let rows = plan.rows();
    plan.locate_bss(auxiliary.bss());
    let Ok(engine) = Engine::new(Kernel, &mut plan) else {
        die("the kernel refused memory for its static data; raise any `ulimit -v` or `ulimit -d`");
    };
    signals::allow_deferring(!plan.traced);
    objects::start(&plan);
    own_hugetlb::start(&plan);
    process::install(engine, &plan, rows);
    auxiliary.code().for_each(process::add_code);
    if let Some(tracing) = &plan.tracing {
        // SAFETY: the plan names the tracer, and the caller vouches for the threads.
        unsafe { crate::tracing::load(&tracing.module, &bytes) };
    }
    true
}

/// Whether this is the guest of an emulator such as QEMU's, whose own process has the pools. It
/// answers for its guest under only one of the process's two names.
pub fn is_emulated() -> bool {
    let mut buffers = [(); 2].map(|()| alloc::vec![0; libc::PATH_MAX as usize]);
    let [first, second] = &mut buffers;
    let names =
        read_link(c"/proc/self/exe", first).zip(read_link(c"/proc/thread-self/exe", second));
    names.is_some_and(|(guest, host)| guest != host) && !arch::is_under_valgrind()
}

/// A program goes by the path that it was started with, by `argv[0]` and by its executable's path.
fn is_target(target: &[u8], arguments: Strings, auxiliary: Auxiliary) -> bool {
    let mut buffer: Vec<u8> = alloc::vec![0; libc::PATH_MAX as usize];
    let executable = read_link(c"/proc/self/exe", &mut buffer);
    let paths = [Some(auxiliary.program()), arguments.iter().next(), executable];
    paths.into_iter().flatten().map(CStr::to_bytes).any(|path| {
        let starts = (0..path.len()).filter(|at| *at == 0 || path[at - 1] == b'/');
        starts
            .into_iter()
            .any(|at| target.split(|byte| *byte == 0).any(|it| matches(it, &path[at..])))
    })
}

/// A `*` stands for any part of one name.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => {
            let name = text.iter().take_while(|byte| **byte != b'/').count();
            (0..=name).any(|skipped| matches(rest, &text[skipped..]))
        }
        Some((first, rest)) => text.first() == Some(first) && matches(rest, &text[1..]),
    }
}

fn require_vacant(pool: Span) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let probe = MapCall::anonymous(pool.len(), libc::PROT_NONE);
    match Kernel.mmap(MapCall { address: pool.start, flags, ..probe }) {
        Ok(start) => _ = Kernel.munmap(Span::at(start, pool.len())),
        Err(Errno(libc::EEXIST)) => die("it has memory at a pool's address; choose another --base"),
        // A limit on the address space is checked after the overlap.
        Err(_) => {}
    }
}
