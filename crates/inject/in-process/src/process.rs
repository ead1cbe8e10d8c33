//! This process's engine and witness, and their life across fork, exec and exit.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use pagelab_frontend::{LEAVING, STOP_TRACING};
use pagelab_pool::{Engine, Errno, Inheritance, PAGE, PageSize, Plan, READ_WRITE, Span, System};

use crate::file::File;
use crate::growth::Cursors;
use crate::kernel::{Kernel, is_alive, is_single_threaded, outcome, process_id, thread_id};
use crate::lock::Lock;
use crate::signals::Blocked;
use crate::witness::Witness;
use crate::{Call, promises, tracing};

struct State {
    engine: Engine<Kernel>,
    witness: Witness,
    cursors: Cursors,
    /// The stacks that threads have given up on their way out, each with its thread.
    last_stacks: Vec<(u64, Span)>,
}

static STATE: Lock<Option<State>> = Lock::new(None);
/// A vfork child shares this memory under another process ID, and must not report in our name.
/// It stays zero in a program that the layout is not for.
static OWNER: AtomicU64 = AtomicU64::new(0);
static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);
static OPTS_OUT_OF_THP: AtomicBool = AtomicBool::new(false);

pub fn install(engine: Engine<Kernel>, plan: &Plan, rows: usize) {
    let witness = Witness::new(rows, plan.traced || plan.tracing.is_some(), &engine);
    OWNER.store(process_id(), Relaxed);
    OPTS_OUT_OF_THP.store(plan.policy.opt_out_of_thp, Relaxed);
    STATE.with(|state| {
        *state =
            Some(State { engine, witness, cursors: Cursors::default(), last_stacks: Vec::new() })
    });
}

pub fn lock() -> &'static Lock<impl Sized> {
    &STATE
}

pub fn has_pools() -> bool {
    OWNER.load(Relaxed) != 0
}

pub fn opts_out_of_thp() -> bool {
    OPTS_OUT_OF_THP.load(Relaxed)
}

fn with_state<R>(action: impl FnOnce(&mut State) -> R) -> R {
    with_state_for(Span::new(0, u64::MAX), action)
}

/// For an action that depends on the protections in `span` alone.
fn with_state_for<R>(span: Span, action: impl FnOnce(&mut State) -> R) -> R {
    STATE.with(|state| {
        let state = state.as_mut().expect("callers check that there are pools");
        state.cursors.settle(span, &mut state.engine);
        let result = action(state);
        state.witness.after_call(&state.engine);
        result
    })
}

/// Runs a call that gives up about `released` bytes.
pub fn serve<R>(released: u64, call: impl FnOnce(&mut Engine<Kernel>) -> R) -> R {
    with_state(|State { engine, witness, last_stacks, .. }| {
        for (_, stack) in last_stacks.extract_if(.., |(thread, _)| !is_alive(*thread)) {
            let _ = engine.munmap(stack.start, stack.len());
        }
        witness.before_release(released, engine);
        call(engine)
    })
}

pub fn protect(address: u64, len: u64, prot: i32) -> Result<(), Errno> {
    // With a margin, since opening memory may make a guard of what lies beside it.
    let around = Span::new(
        address.saturating_sub(1 << 20),
        address.saturating_add(len).saturating_add(1 << 20),
    );
    with_state_for(around, |State { engine, cursors, .. }| {
        engine.mprotect(address, len, prot)?;
        if let Some(opened) = Span::of_call(address, len).filter(|_| prot == READ_WRITE) {
            cursors.offer(opened.end, engine);
        }
        Ok(())
    })
}

pub fn add_code(segment: Span) {
    if has_pools() {
        serve(0, |engine| engine.add_code(segment));
    }
}

/// For a call that gives memory a property that emulation would lose.
pub fn surrender(address: u64, len: u64, call: &Call) -> Result<u64, Errno> {
    serve(0, |engine| {
        engine.surrender(address, len)?;
        outcome(call.pass_on())
    })
}

/// A detached musl thread unmaps the stack that its call must still return through.
pub fn unmap_after_exit(stack: Span) {
    with_state(|state| state.last_stacks.push((thread_id(), stack)));
}

/// A program's own seccomp filter may kill it for a system call that it never makes itself, so
/// the last look comes before `install`, and nothing is looked at or logged afterwards.
pub fn enter_sandbox(install: impl FnOnce() -> Result<u64, Errno>) -> Result<u64, Errno> {
    if is_sandboxed() || OWNER.load(Relaxed) != process_id() {
        return install();
    }
    with_state(|State { engine, witness, .. }| witness.before_sandbox(engine));
    tracing::tell(STOP_TRACING);
    install().inspect(|_| IS_SANDBOXED.store(true, Relaxed))
}

pub fn is_sandboxed() -> bool {
    IS_SANDBOXED.load(Relaxed)
}

pub fn move_break(wanted: u64) -> u64 {
    with_state(|State { engine, witness, .. }| {
        if wanted != 0 {
            witness.before_release(engine.program_break().saturating_sub(wanted), engine);
        }
        engine.brk(wanted)
    })
}

/// Forks while no other thread is halfway through a call.
pub fn fork(fork: &mut dyn FnMut() -> i64) -> i64 {
    if !has_pools() {
        return fork();
    }
    // A signal that waits for the lock would be blocked in the child for good.
    let _blocked = Blocked::all();
    with_state(|State { engine, witness, .. }| {
        witness.before_fork(engine);
        let mut promises = Vec::new();
        let inheritance = engine.plan_fork(|bytes, size| {
            let (promise, others) = promises::promise(bytes, size)?;
            promises.push(promise);
            Some(others)
        });
        let is_copied = inheritance == Inheritance::Copied;
        if inheritance != Inheritance::Shared {
            promises.clear();
        }
        if is_copied {
            promises.extend(promises::promise(PAGE, PageSize::Base4K).map(|(promise, _)| promise));
        }
        let pipe = is_copied.then(File::pipe).flatten();
        // Another thread's write during the copy would take that page from the child.
        let mut frozen = Vec::new();
        if is_copied && !is_single_threaded() {
            frozen.extend(engine.hugetlb_runs().map(|(run, _)| Kernel.freeze(run)));
        }
        let child = fork();
        if child == 0 {
            frozen.clear();
            promises.drain(..).for_each(core::mem::forget);
            if !is_sandboxed() {
                OWNER.store(process_id(), Relaxed);
                witness.restart_in_child(inheritance);
            }
            engine.become_child(inheritance);
        }
        // The child's byte, or its death, ends the parent's wait.
        match pipe {
            Some([_, done]) if child == 0 => _ = done.write(b"."),
            Some([wait, done]) if child > 0 => {
                drop(done);
                wait.read(&mut [0]);
            }
            _ => {}
        }
        child
    })
}

/// Takes the last look at an address space that exit or exec is about to destroy.
pub fn leave() {
    if !is_sandboxed() && OWNER.load(Relaxed) == process_id() {
        with_state(|State { engine, witness, .. }| witness.last_look(engine));
        tracing::tell(LEAVING);
    }
}
