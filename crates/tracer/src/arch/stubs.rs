//! Each thread's code for going from its translations to the dispatcher and back.
//!
//! Signals are blocked before the stack changes, and until it has changed back.

use super::assembler::{Operand, R10, R11, RAX, RCX, RDI, RDX, RSI, RSP, Register};
use super::context::{Context, field};
use super::entries::ALL_SIGNALS;
use super::translate::SEARCHING;
use crate::cache::{Cache, Point};

/// Those that setting the signal mask changes.
const CHANGED: [Register; 7] = [RAX, RCX, RDX, RSI, RDI, R10, R11];

#[derive(Clone, Copy, Default)]
pub struct Stubs {
    /// For a search of the table that has failed.
    pub missed: u64,
    /// For a thread with the program's registers, stack and mask.
    pub leave: u64,
    /// For one whose signals are blocked, and whose general registers are in its context.
    pub blocked: u64,
    /// The same, once the others are there too.
    pub saved: u64,
    /// Takes such a thread to its context's `next`, without asking the dispatcher.
    pub resume: u64,
}

impl Stubs {
    pub fn write(cache: &mut Cache, context: &Context, stack_top: u64, thread: usize) -> Self {
        let others = || (0..16).filter(|it| !CHANGED.contains(it));
        let set_mask = |cache: &mut Cache, new: u64, old: u64| {
            let values = [libc::SYS_rt_sigprocmask as u64, libc::SIG_SETMASK as u64, new, old, 8];
            for (register, value) in [RAX, RDI, RSI, RDX, R10].into_iter().zip(values) {
                cache.code.set(register, value);
            }
            cache.code.system_call();
        };
        let mask = &raw const context.signal_mask as u64;

        let missed = cache.mark(Point::anywhere().borrowing(&SEARCHING));
        SEARCHING.into_iter().for_each(|it| cache.code.load(it, context.slot(it)));
        let leave = cache.mark(Point::anywhere());
        CHANGED.into_iter().for_each(|it| cache.code.store(context.slot(it), it));
        cache.mark(Point::anywhere().borrowing(&CHANGED));
        set_mask(cache, &raw const ALL_SIGNALS as u64, mask);
        let code = &mut cache.code;
        code.store(field(&context.flags), R11);
        others().for_each(|it| code.store(context.slot(it), it));

        let blocked = code.at;
        code.operate(true, &[0x0f, 0xae], 0, field(&context.floats)); // fxsave
        let saved = code.at;
        code.set(RSP, stack_top);
        // push 0; popf. The program may have set the direction, or checks of alignment.
        code.bytes(&[0x6a, 0, 0x9d]);
        code.set(RDI, thread as u64);
        code.set(RAX, crate::dispatch::dispatch as *const () as u64);
        code.operate(false, &[0xff], 2, Operand::Register(RAX)); // call

        let resume = code.at;
        code.operate(true, &[0x0f, 0xae], 1, field(&context.floats)); // fxrstor
        code.set(RSP, stack_top);
        code.push(field(&context.flags));
        code.bytes(&[0x9d]); // popf
        others().for_each(|it| code.load(it, context.slot(it)));
        set_mask(cache, mask, 0);
        CHANGED.into_iter().for_each(|it| cache.code.load(it, context.slot(it)));
        cache.code.jump_by(field(&context.next));
        Self { missed, leave, blocked, saved, resume }
    }
}

impl Cache {
    /// Writes an exit's stub, which is `EXIT_LEN` bytes at most.
    pub fn write_exit(&mut self, context: &Context, number: usize) -> u64 {
        let start = self.exit_address(number);
        let mut code = self.assembler_at(start);
        code.store_32_bits(field(&context.exit), number as u32);
        code.jump(self.stubs.leave);
        start
    }
}
