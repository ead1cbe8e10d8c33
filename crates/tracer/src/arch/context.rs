//! A thread's registers while it is in the tracer, and the words that translated code works with.

use pagelab_in_process::Call;

use super::assembler::{Operand, R8, R9, R10, R11, RAX, RBP, RCX, RDI, RDX, RSI, RSP, Register};
use super::decode::MOST_INSTRUCTIONS;
use super::entries::Saved;
use super::translate::SYSCALL_LEN;
use super::unwind::Frame;
use crate::cache::Point;

/// A count has the instructions below this bit. Above it is the tracer's own work, as so many more
/// of them, or while recording the room that has been taken.
pub const EXTRA_SHIFT: u32 = 34;
/// The work of an indirect branch's copy. It was fitted to the programs of `benchmarks/bursts.py`.
pub(super) const BRANCH_WORK: usize = 9;
/// A unit of room holds so many words, or so many instructions.
pub const ROOM_UNIT: usize = 4;

/// The MMX register that has the cursor. Those below it count.
pub(super) const MMX_CURSOR: u8 = 7;

/// A count that is to end starts so far below this.
pub const COUNT_LIMIT: u64 = 1 << 48;

/// Each register's place in a signal's context.
const IN_FRAME: [i32; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

/// What `fxsave` writes. The tracer is compiled for SSE2, so it changes no other vector state.
#[repr(C, align(16))]
#[derive(Clone, Copy)]
pub struct FloatState {
    _control: u16,
    status: u16,
    /// A bit for each x87 register that is in use. Any MMX instruction sets them all.
    in_use: u8,
    _more: [u8; 27],
    x87: [[u64; 2]; 8],
    _sse: [u8; 352],
}

impl FloatState {
    /// The count and the cursor in the MMX registers, which it leaves empty.
    fn take_mmx(&mut self) -> (u64, u64) {
        self.in_use = 0;
        let [counts @ .., cursor] = core::mem::take(&mut self.x87).map(|it| it[0]);
        (counts.into_iter().fold(0, u64::wrapping_add), cursor)
    }
}

#[repr(C)]
pub struct Context {
    pub(super) floats: FloatState,
    /// Translated code also keeps here the registers that it borrows.
    registers: [u64; 16],
    pub(super) flags: u64,
    /// The program's address to go on at, unless `exit` gives one.
    pub target: u64,
    /// The number of the exit that is being taken.
    pub exit: u64,
    /// Where the thread goes when it leaves the tracer, and its signal mask there.
    pub next: u64,
    pub signal_mask: u64,
    /// Where the next word goes.
    pub cursor: u64,
    /// Grows by the instructions that are counted in memory, up to a limit.
    pub count: u64,
    /// Without one, blocks take turns at these, so as not to wait for each other.
    pub(super) tallies: [u64; 8],
    pub thread_pointer: u64,
    /// The address of one of the tables of `calls.rs`.
    pub served_calls: u64,
    pub(super) x87_status: u16,
    /// The indices of a gather or a scatter.
    pub(super) lanes: [u8; 64],
    /// What a block adds, by its indirect branches and its instructions. MMX adds no constants.
    pub(super) counts: [[u64; MOST_INSTRUCTIONS + 1]; 2],
    /// The same with the room for its instructions.
    pub(super) recorded_counts: [u64; MOST_INSTRUCTIONS + 1],
    /// The bytes of so many words.
    pub(super) strides: [u64; MOST_INSTRUCTIONS + 1],
}

pub(super) fn count_with(instructions: usize, extra: usize) -> u64 {
    ((extra << EXTRA_SHIFT) + instructions) as u64
}

pub(super) fn recorded_count(instructions: usize, words: usize) -> u64 {
    count_with(instructions, words.div_ceil(ROOM_UNIT))
}

/// A field of a context, as an operand.
pub(super) fn field<T>(of: &T) -> Operand {
    Operand::At(&raw const *of as u64)
}

impl Context {
    pub fn prepare(&mut self) {
        self.counts = [0, BRANCH_WORK].map(|work| core::array::from_fn(|it| count_with(it, work)));
        self.recorded_counts = core::array::from_fn(|it| recorded_count(it, it));
        self.strides = core::array::from_fn(|it| 8 * it as u64);
    }

    pub(super) fn slot(&self, register: Register) -> Operand {
        field(&self.registers[usize::from(register)])
    }

    fn register(&mut self, register: Register) -> &mut u64 {
        &mut self.registers[usize::from(register)]
    }

    pub fn take_tallies(&mut self) -> u64 {
        core::mem::take(&mut self.tallies).iter().sum()
    }

    pub fn stack_pointer(&mut self) -> &mut u64 {
        self.register(RSP)
    }

    pub fn call(&self) -> Call {
        let [number, args @ ..] =
            [RAX, RDI, RSI, RDX, R10, R8, R9].map(|it| self.registers[usize::from(it)]);
        Call { number: number as i64, args }
    }

    pub fn frame(&self) -> Frame {
        let [stack_pointer, frame_pointer] = [RSP, RBP].map(|it| self.registers[usize::from(it)]);
        Frame { address: self.target, stack_pointer, frame_pointer }
    }

    /// What a function has returned, and then its first three arguments.
    pub fn result_and_arguments(&self) -> [u64; 4] {
        [RAX, RDI, RSI, RDX].map(|it| self.registers[usize::from(it)])
    }

    /// Does what the `syscall` instruction at `target` would have.
    pub fn finish_call(&mut self, result: i64) {
        self.target += SYSCALL_LEN;
        *self.register(RAX) = result as u64;
        *self.register(RCX) = self.target;
        *self.register(R11) = self.flags;
    }

    pub fn copy_program_state(&mut self, from: &Self) {
        (self.floats, self.registers, self.flags) = (from.floats, from.registers, from.flags);
        (self.target, self.exit, self.signal_mask) = (from.target, 0, from.signal_mask);
    }

    pub fn take_from_gate(&mut self, saved: &Saved) {
        (self.registers, self.flags) = (saved.registers, saved.flags);
        self.signal_mask = saved.signal_mask;
        *self.register(RSP) = saved.stack_pointer();
        self.pass_gate();
    }

    /// The gate leads to the address in rcx.
    pub fn pass_gate(&mut self) {
        self.target = *self.register(RCX);
    }

    /// Puts the program's own state into the frame of a signal that came in translated code.
    pub fn correct(&self, frame: &mut libc::ucontext_t, point: &Point, address: u64) {
        let saved = &mut frame.uc_mcontext.gregs;
        for register in (0..16).filter(|it| point.borrowed >> it & 1 != 0) {
            saved[IN_FRAME[register] as usize] = self.registers[register] as i64;
        }
        resume_at(frame, address);
    }

    /// Sets the registers with which the kernel would start a handler.
    pub fn call_handler(&mut self, handler: u64, arguments: [u64; 3], frame: &libc::ucontext_t) {
        /// Those that the kernel clears: direction, resume and trap.
        const CLEARED: u64 = 0x1_0500;
        let saved = &frame.uc_mcontext.gregs;
        self.registers = IN_FRAME.map(|at| saved[at as usize] as u64);
        // The restorer's address lies just below the context.
        *self.register(RSP) = &raw const *frame as u64 - 8;
        for (register, value) in [RDI, RSI, RDX].into_iter().zip(arguments) {
            *self.register(register) = value;
        }
        *self.register(RAX) = 0;
        (self.flags, self.target) = (saved[libc::REG_EFL as usize] as u64 & !CLEARED, handler);
    }

    /// Has the MMX registers count from `start`, unless the program has values there, or an x87
    /// exception is pending, which any MMX instruction would raise.
    pub fn lend_mmx(&mut self, start: u64) -> bool {
        /// Which register is saved first. Any MMX instruction makes that the lowest.
        const TOP: u16 = 0x3800;
        const PENDING: u16 = 0x80;
        let is_free = self.floats.in_use == 0 && self.floats.status & PENDING == 0;
        if is_free {
            (self.floats.x87, self.floats.status) = (Default::default(), self.floats.status & !TOP);
            self.floats.x87[0][0] = start;
            self.floats.x87[usize::from(MMX_CURSOR)][0] = self.cursor;
        }
        is_free
    }

    /// Ends that loan, in the frame of a signal if there is one. Doing so twice changes nothing.
    pub fn take_mmx(&mut self, frame: Option<&mut libc::ucontext_t>) {
        let (count, cursor) = match frame {
            // SAFETY: the kernel has saved the registers there, in the layout of `fxsave`.
            Some(it) => unsafe { (*it.uc_mcontext.fpregs.cast::<FloatState>()).take_mmx() },
            None => self.floats.take_mmx(),
        };
        (self.count, self.cursor) = (self.count + count, self.cursor.max(cursor));
    }
}

pub fn interrupted_at(frame: &libc::ucontext_t) -> u64 {
    frame.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
}

pub fn resume_at(frame: &mut libc::ucontext_t, address: u64) {
    frame.uc_mcontext.gregs[libc::REG_RIP as usize] = address as i64;
}
