//! The system calls that the tracer must make, or hear of, itself.

use pagelab_events::Notice;
use pagelab_frontend::{LEAVING, START_TRACING, STOP_TRACING, TRACED_CALLS};
use pagelab_in_process::Call;
use pagelab_in_process::kernel::{control_block, is_single_threaded, outcome};
use pagelab_pool::Span;

use crate::arch::{self, Context};
use crate::process::Process;
use crate::schedule::Schedule;
use crate::thread::Tenant;
use crate::{code, descriptor, mappings};

/// The calls that are to come to the dispatcher, by the low byte of their number.
pub static TRACED: [bool; 256] = {
    let (mut table, mut index) = ([false; 256], 0);
    while index < TRACED_CALLS.len() + descriptor::CALLS.len() {
        let number = match index.checked_sub(TRACED_CALLS.len()) {
            Some(beyond) => descriptor::CALLS[beyond],
            None => TRACED_CALLS[index],
        };
        table[number as u8 as usize] = true;
        index += 1;
    }
    table
};
pub static ALL: [bool; 256] = [true; 256];

pub enum Served {
    Done(i64),
    /// The thread is to make the call itself.
    Plain,
    SignalReturn {
        frame: u64,
    },
    Spawn(Spawn),
}

/// A call whose child does not come back through the dispatcher's stack.
pub struct Spawn {
    call: Call,
    child: usize,
    context: *mut Context,
    start: u64,
    flags: u64,
}

pub fn serve(process: &mut Process, index: usize) -> Served {
    let thread = &mut process.threads[index];
    let mut call = thread.context.call();
    thread.schedule().into_iter().for_each(Schedule::leave_the_clock);
    process.fates.iter().for_each(|it| it.note_call(&call));
    // A server answers and waits in system calls, and that is when its client starts or ends.
    if process.tracing.is_marked {
        process.stream.catch_up();
    }
    match call.number {
        libc::SYS_kill | libc::SYS_pidfd_send_signal | libc::SYS_prctl => Served::Plain,
        START_TRACING => {
            // SAFETY: a front end says this before the program has run.
            if !code::with_mappings(|all| unsafe { process.code.divert_glibc(all) }) {
                process.stop(index);
            }
            Served::Done(0)
        }
        libc::SYS_rt_sigaction => process.handlers.set(&call).map_or(Served::Plain, Served::Done),
        libc::SYS_rt_sigreturn => {
            let frame = *thread.context.stack_pointer();
            // SAFETY: the program vouches for its frame.
            let saved = unsafe { &mut *(frame as *mut libc::ucontext_t) };
            thread.context.target = arch::interrupted_at(saved);
            arch::resume_at(saved, thread.cache.stubs.leave);
            thread.leave_translations();
            Served::SignalReturn { frame }
        }
        libc::SYS_clone | libc::SYS_clone3 | libc::SYS_fork | libc::SYS_vfork => {
            clone(process, index, call)
        }
        // The kernel knows a critical section by its addresses, which the copy does not have.
        libc::SYS_rseq => Served::Done((-libc::ENOSYS).into()),
        libc::SYS_arch_prctl => {
            let result = call.pass_on();
            thread.context.thread_pointer = control_block();
            Served::Done(result)
        }
        libc::SYS_exit => {
            if is_single_threaded() {
                process.end(index)
            } else {
                process.report_covered(index)
            }
            // It still needs its stubs, so its memory is reused only once it has gone.
            drop(process.threads[index].schedule().map(Schedule::stop));
            Served::Plain
        }
        STOP_TRACING => {
            process.stop(index);
            Served::Done(0)
        }
        libc::SYS_exit_group | libc::SYS_execve | libc::SYS_execveat | LEAVING => {
            process.end(index);
            if call.number == LEAVING { Served::Done(0) } else { Served::Plain }
        }
        number if descriptor::CALLS.contains(&number) => {
            descriptor::serve(&mut process.stream, &call)
        }
        number if TRACED_CALLS.contains(&number) => {
            if number == libc::SYS_shmdt {
                call.args[1] = code::with_mappings(|all| {
                    all.iter()
                        .find(|it| it.span.start == call.args[0])
                        .map_or(0, |it| it.span.len())
                });
            }
            let result = call.pass_on();
            if let Ok(value) = outcome(result)
                && let Some(changed) = mappings::report_call(&mut process.stream, &call, value)
            {
                process.note_mapping_call(index, &call, changed);
            }
            Served::Done(result)
        }
        _ => Served::Plain,
    }
}

impl Process {
    fn note_mapping_call(&mut self, index: usize, call: &Call, changed: Span) {
        if self.code.forget(changed) {
            self.threads.iter_mut().for_each(|it| it.cache.forget_targets());
        }
        let Some(modules) = &mut self.code.modules else { return };
        let has_module_gone = call.number == libc::SYS_munmap && modules.forget(changed);
        if let Some(allocations) = &mut self.allocations {
            allocations.forget(has_module_gone);
            allocations.note_mapping(modules, &self.threads[index], call, changed);
        }
    }
}

fn clone(process: &mut Process, index: usize, call: Call) -> Served {
    let (flags, stack) = match (call.number, call.args) {
        (libc::SYS_fork, _) => (0, 0),
        (libc::SYS_vfork, _) => ((libc::CLONE_VM | libc::CLONE_VFORK) as u64, 0),
        (libc::SYS_clone, [flags, stack, ..]) => (flags, stack),
        // Programs ask so whether the kernel has the call.
        (_, [0, ..] | [_, ..64, ..]) => return Served::Plain,
        (_, [arguments, ..]) => {
            // SAFETY: the program vouches for its pointer.
            let it = unsafe { (arguments as *const [u64; 6]).read_unaligned() };
            (it[0], it[5])
        }
    };
    if flags & libc::CLONE_VM as u64 == 0 && stack == 0 {
        process.forks += 1;
        process.stream.notice(Notice::Fork { number: process.forks, borrows: false });
        process.stream.flush();
        let result = call.pass_on();
        if result == 0 {
            process.become_child(index);
        }
        return Served::Done(result);
    }
    let Some(child) = process.expect_thread() else {
        drop(process.threads[index].schedule().map(Schedule::stop));
        return Served::Plain;
    };
    let [parent, new] = process.threads.get_disjoint_mut([index, child]).expect("they differ");
    new.context.copy_program_state(parent.context);
    new.context.finish_call(0);
    new.context.next = new.context.target;
    // Any other child runs natively, which for a `vfork` means until its exec.
    let stubs = new.cache.stubs;
    let start = if flags & libc::CLONE_THREAD as u64 != 0 { stubs.saved } else { stubs.resume };
    let context = &raw mut *new.context;
    if flags & (libc::CLONE_THREAD | libc::CLONE_VFORK) as u64 == 0 {
        process.abandon(0);
    }
    Served::Spawn(Spawn { call, child, context, start, flags })
}

impl Spawn {
    pub fn make(&self) -> i64 {
        // SAFETY: both stubs switch to the child's own stack in the tracer.
        unsafe { arch::spawn(&self.call, self.context, self.start) }
    }

    pub fn finish(&self, process: &mut Process, parent: usize, result: i64) {
        let has = |flag| self.flags & flag as u64 != 0;
        let is_in_use = has(libc::CLONE_THREAD) || has(libc::CLONE_VM) && !has(libc::CLONE_VFORK);
        if result < 0 || !is_in_use {
            process.threads[self.child].tenant = Tenant::None;
        }
        process.threads[parent].context.finish_call(result);
    }
}
