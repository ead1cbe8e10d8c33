//! Decides where a thread goes on, whenever it has left its translations or its own code.

use pagelab_in_process::kernel::process_id;

use crate::arch::{self, Saved};
use crate::cache::{GATE_EXIT, Reason};
use crate::calls::{self, Served};
use crate::process::{self, Process};
use crate::schedule::Phase;
use crate::thread::Tenant;
use crate::timer::cpu_time;

/// For the gate. Returns the code that takes the thread to the dispatcher, or 0 to let it pass.
pub extern "C" fn enter(saved: &Saved) -> u64 {
    let entry = process::with(|process| {
        (process.id == process_id() && process.stream.is_open()).then_some(())?;
        let index = process.own_thread().or_else(|| process.expect_thread())?;
        let thread = &mut process.threads[index];
        thread.context.take_from_gate(saved);
        thread.context.exit = GATE_EXIT;
        Some(thread.cache.stubs.blocked)
    });
    entry.unwrap_or(0)
}

/// Runs on the thread's own stack in the tracer, and returns to the stub that resumes it.
pub extern "C" fn dispatch(index: usize) {
    match process::with(|process| process.dispatch(index)) {
        // SAFETY: the program asked to return through this frame.
        Served::SignalReturn { frame } => unsafe { arch::return_from_signal(frame) },
        // The child needs the lock, and a `vfork` waits for the child.
        Served::Spawn(spawn) => {
            let result = spawn.make();
            process::with(|process| {
                spawn.finish(process, index, result);
                process.resume(index, Reason::Full);
            });
        }
        Served::Done(_) | Served::Plain => {}
    }
}

impl Process {
    fn dispatch(&mut self, index: usize) -> Served {
        if matches!(self.threads[index].tenant, Tenant::Expected) {
            self.move_in(index);
        }
        let thread = &mut self.threads[index];
        let entered = (thread.phase() == Phase::Counting).then(|| [cpu_time(), cpu_time()]);
        let mut reason = thread.cache.take_exit(thread.context);
        if thread.context.target == arch::gate() {
            // The instruction behind the gate comes here by itself.
            thread.context.pass_gate();
            reason = Reason::Full;
        }
        self.collect(index);
        let is_call = matches!(reason, Reason::SystemCall { .. } | Reason::Gate);
        match if is_call { calls::serve(self, index) } else { Served::Plain } {
            Served::Done(result) => {
                self.threads[index].context.finish_call(result);
                reason = Reason::Full;
            }
            Served::Plain => {}
            elsewhere => return elsewhere,
        }
        self.resume(index, reason);
        // The call itself is the program's time. The ways here and back take about as long as
        // three looks at the clock.
        if let Some(([first, second], schedule)) = entered.zip(self.threads[index].schedule()) {
            let end = if is_call { second } else { cpu_time() };
            schedule.count.overhead += end.saturating_sub(first) + 3 * (second - first);
        }
        Served::Plain
    }

    fn resume(&mut self, index: usize, mut reason: Reason) {
        self.advance(index);
        let thread = &mut self.threads[index];
        if let Some((allocations, modules)) =
            self.allocations.as_mut().zip(self.code.modules.as_mut())
            && allocations.leave(modules, thread)
            && reason == Reason::Search
        {
            // The table may well have the address, and has only been kept from finding it.
            reason = Reason::Full;
        }
        let sees_all =
            self.tracing.is_marked || thread.schedule().is_some_and(|it| it.is_on_the_clock);
        thread.context.served_calls =
            if sees_all { &calls::ALL } else { &calls::TRACED }.as_ptr() as u64;
        if !thread.go_on(reason, &mut self.code, &mut self.decoder) {
            thread.schedule().into_iter().for_each(|it| it.give_up());
            self.abandon(self.threads[index].context.target);
        }
        if let Some(modules) = &mut self.code.modules {
            self.allocations.as_mut().and_then(|it| it.enter(modules, &mut self.threads[index]));
            modules.cells.notices.drain(..).for_each(|notice| self.stream.notice(notice));
        }
    }
}
