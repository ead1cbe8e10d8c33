//! This process's engine and witness, and their life across fork, exec and exit.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_pool::{Engine, Plan};

use crate::kernel::{Kernel, process_id};
use crate::lock::Lock;
use crate::witness::Witness;

struct State {
    engine: Engine<Kernel>,
    witness: Witness,
}

static STATE: Lock<Option<State>> = Lock::new(None);
/// A vfork child shares this memory under another process ID, and must not report in our name.
static OWNER: AtomicU64 = AtomicU64::new(0);

pub fn install(plan: Plan) {
    let engine = Engine::new(Kernel, &plan);
    let witness = Witness::new(plan);
    OWNER.store(process_id(), Relaxed);
    STATE.with(|state| *state = Some(State { engine, witness }));
}

fn with_state<R>(action: impl FnOnce(&mut State) -> R) -> R {
    STATE.with(|state| action(state.as_mut().expect("the hooks are installed after the state")))
}

/// Runs a call that gives up about `released` bytes.
pub fn serve<R>(released: u64, call: impl FnOnce(&mut Engine<Kernel>) -> R) -> R {
    with_state(|State { engine, witness }| {
        witness.before_release(released, engine);
        call(engine)
    })
}

pub fn move_break(wanted: u64) -> u64 {
    with_state(|State { engine, witness }| {
        if wanted != 0 {
            witness.before_release(engine.program_break().saturating_sub(wanted), engine);
        }
        engine.brk(wanted)
    })
}

/// Forks while no other thread is halfway through a call.
pub fn fork(fork: impl FnOnce() -> libc::pid_t) -> libc::pid_t {
    with_state(|State { engine, witness }| {
        let child = fork();
        if child == 0 {
            OWNER.store(process_id(), Relaxed);
            engine.forget_history();
            witness.restart_in_child();
        } else {
            witness.note_fork();
        }
        child
    })
}

/// Takes the last look at an address space that exit or exec is about to destroy.
pub fn leave() {
    if OWNER.load(Relaxed) == process_id() {
        with_state(|State { engine, witness }| witness.last_look(engine));
    }
}
