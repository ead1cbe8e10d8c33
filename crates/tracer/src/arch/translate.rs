//! Copies a block into the cache, with code that counts or records it.
//!
//! The copy leaves the flags and the stack as the original would, return addresses included. At
//! each of its bytes, a [`Point`] tells how to get the program's own state back for a signal.

use iced_x86::{Code, DecoderOptions, Instruction, Mnemonic, OpKind, Register as Named};
use pagelab_pool::PAGE;

use super::assembler::{JUMP_LEN, Operand, R11, RAX, RCX, RSP, Register, ShortJump};
use super::context::{BRANCH_WORK, Context, MMX_CURSOR, count_with, field, recorded_count};
use super::decode::{Decoder, Step, is_branch, number};
use super::record::Recorder;
use crate::cache::{Cache, Exit, Mode, NEAR, Point, Reason};
use crate::code::Origin;

pub const SYSCALL_LEN: u64 = 2;
/// Borrowed for an indirect branch. Code seldom has a value in them there, and so does not wait.
pub const SEARCHING: [Register; 2] = [RCX, R11];
/// Makes the checksum of a block's words depend on their order.
const CHECKSUM_FACTOR: u64 = 3;
/// Comparing it takes as long as so many of the program's instructions, and one for each word.
const CHECKSUM_WORK: usize = 3;
/// Adding to a tally in memory takes as long as so many of them.
const TALLY_WORK: usize = 4;

pub enum Refusal {
    Untranslatable,
    /// The block could notice a count in the MMX registers.
    UsesX87,
}

/// For the block that `decoder` has read.
pub fn require_translatable(decoder: &Decoder, mode: Mode) -> Result<(), Refusal> {
    match decoder.steps[..] {
        [] => Err(Refusal::Untranslatable),
        _ if mode.uses_mmx() && decoder.uses_x87 => Err(Refusal::UsesX87),
        _ => Ok(()),
    }
}

/// Returns the start of the copy of the block that `decoder` has read, which is found by `key`.
pub fn translate(
    cache: &mut Cache,
    key: u64,
    context: &Context,
    decoder: &Decoder,
    mode: Mode,
    origin: Origin,
) -> u64 {
    let (first, last) = (&decoder.steps[0], &decoder.steps[decoder.steps.len() - 1]);
    let address = first.instruction.ip();
    let start = cache.start_block(key, mode);
    let near = if key == address | NEAR { NEAR } else { 0 };
    let mut block = Block { cache, context, decoder, mode, point: Point::at(address) };
    block.mark();
    if origin == Origin::Volatile {
        block.verify(near);
    }
    let unmasks = |step: &Step| step.instruction.mnemonic() == Mnemonic::Fldcw;
    if mode.uses_mmx() && decoder.steps.iter().any(unmasks) {
        block.require_no_x87_exception();
    }
    let is_ended = is_branch(&last.instruction);
    let body = &decoder.steps[..decoder.steps.len() - usize::from(is_ended)];
    let counted = if origin == Origin::FrontEnd { 0 } else { decoder.steps.len() };
    if mode.records() && counted > 0 {
        block.record(body, last, near != 0);
    } else {
        block.watch(last);
        let checking =
            if origin == Origin::Volatile { decoder.words().count() + CHECKSUM_WORK } else { 0 };
        let work = checking + usize::from(is_indirect(&last.instruction)) * BRANCH_WORK;
        block.count(counted, work);
        body.iter().for_each(|step| block.copy(step));
    }
    if is_ended {
        block.branch(last)
    } else {
        block.jump(last.instruction.next_ip())
    }
    start
}

struct Block<'a> {
    cache: &'a mut Cache,
    context: &'a Context,
    decoder: &'a Decoder,
    mode: Mode,
    /// The program's state at the end of the code so far.
    point: Point,
}

impl Block<'_> {
    fn mark(&mut self) {
        self.cache.mark(self.point);
    }

    fn reach(&mut self, address: u64) {
        self.point.address = address;
        self.mark();
    }

    fn borrow(&mut self, registers: &[Register]) {
        registers.iter().for_each(|it| self.cache.code.store(self.context.slot(*it), *it));
        self.point = self.point.borrowing(registers);
        self.mark();
    }

    fn give_back(&mut self, registers: &[Register]) {
        for register in registers {
            self.cache.code.load(*register, self.context.slot(*register));
            self.point.borrowed &= !(1 << register);
        }
        self.mark();
    }

    /// Neighbouring blocks get different ones. A register's way through memory takes longer than a
    /// block, so they would otherwise wait for each other.
    fn two_unused(&self) -> [Register; 2] {
        let (taken, turn) = (self.decoder.registers, 2 * (self.cache.blocks() % 4) as Register);
        let upper = (0..8).map(|it| 15 - (it + turn) % 8);
        let mut free = upper.chain((0..8).rev()).filter(|it| taken >> it & 1 == 0);
        [(); 2].map(|()| free.next().expect("the decoder leaves two"))
    }

    fn exit(&mut self, address: u64, reason: Reason) -> u64 {
        self.cache.add_exit(self.context, Exit { address, reason })
    }

    /// Leaves for `reason` unless rcx is zero, and gives the registers back either way.
    fn require_zero(&mut self, borrowed: &[Register], reason: Reason) {
        let (passed, point) = (self.cache.code.jump_if_rcx_is_zero(), self.point);
        self.give_back(borrowed);
        let exit = self.exit(point.address, reason);
        self.cache.code.jump(exit);
        self.cache.code.land(passed);
        self.point = point;
        self.mark();
        self.give_back(borrowed);
    }

    /// For code that can change without a system call.
    fn verify(&mut self, near: u64) {
        let add = |sum: u64, (_, word)| sum.wrapping_mul(CHECKSUM_FACTOR).wrapping_add(word);
        self.borrow(&[RAX, RCX]);
        let code = &mut self.cache.code;
        for (index, (address, _)) in self.decoder.words().enumerate() {
            code.bytes(&[0x48, 0xa1]); // mov rax, [address]
            code.bytes(&address.to_le_bytes());
            if index == 0 {
                code.load(RCX, Operand::Register(RAX));
            } else {
                let factor = CHECKSUM_FACTOR as u32 - 1;
                code.address(RCX, Operand::Sum(Some(RCX), Some((RCX, factor)), 0));
                code.add(RCX, RAX);
            }
        }
        code.set(RAX, self.decoder.words().fold(0, add).wrapping_neg());
        code.add(RCX, RAX);
        self.require_zero(&[RAX, RCX], Reason::Changed { near });
    }

    /// One that the block unmasks would be raised by our next MMX instruction.
    fn require_no_x87_exception(&mut self) {
        self.borrow(&[RCX]);
        self.cache.code.store_x87_status(field(&self.context.x87_status));
        self.cache.code.load_byte(RCX, field(&self.context.x87_status));
        self.require_zero(&[RCX], Reason::UsesX87);
    }

    fn count(&mut self, instructions: usize, own_work: usize) {
        if instructions == 0 {
            return;
        }
        let (context, turn) = (self.context, self.cache.blocks());
        match self.mode {
            // Without a limit to watch, neighbouring blocks need not wait for each other.
            Mode::CountInMmx => {
                let amount = match own_work {
                    0 | BRANCH_WORK => field(&context.counts[own_work.min(1)][instructions]),
                    _ => Operand::At(self.cache.literal(count_with(instructions, own_work))),
                };
                self.cache.code.add_to_mmx((turn % usize::from(MMX_CURSOR)) as u8, amount);
            }
            Mode::CountInMemory => {
                let tally = &context.tallies[turn % context.tallies.len()];
                self.add_to_memory(tally, count_with(instructions, own_work + TALLY_WORK));
            }
            mode if mode.uses_mmx() => {
                self.cache.code.add_to_mmx(0, field(&context.counts[0][instructions]))
            }
            _ => self.add_to_memory(&context.count, instructions as u64),
        }
    }

    fn add_to_memory(&mut self, sum: &u64, amount: u64) {
        let registers @ [total, addend] = self.two_unused();
        self.borrow(&registers);
        let code = &mut self.cache.code;
        code.load(total, field(sum));
        code.set(addend, amount);
        code.add(total, addend);
        code.store(field(sum), total);
        self.give_back(&registers);
    }

    /// Leaves once the words are many, or the count has reached `COUNT_LIMIT`.
    fn watch(&mut self, last: &Step) {
        // Every loop has a block that may go back, and every long way one that leaves its page.
        let (start, end) = (self.point.address, last.instruction.next_ip());
        let target = last.instruction.near_branch_target();
        let target = if is_branch(&last.instruction) { target } else { end };
        let is_needed = match self.mode {
            Mode::CountInMmx | Mode::CountInMemory => false,
            mode if mode.has_limit_in_mmx() && is_indirect(&last.instruction) => false,
            // Without words, a way that ends by itself may be as long as it likes.
            Mode::SkipInMmx => target < end && !last.instruction.is_call_near(),
            _ => target < end || target / PAGE != start / PAGE,
        };
        if is_needed {
            self.borrow(&[RCX]);
            let byte = |word: &u64, number| Operand::At(&raw const *word as u64 + number);
            match self.mode {
                Mode::Record => self.cache.code.load_byte(RCX, byte(&self.context.cursor, 2)),
                Mode::SkipInMemory => self.cache.code.load_byte(RCX, byte(&self.context.count, 6)),
                _ => self.cache.code.load_top_of_mm0(RCX),
            }
            self.require_zero(&[RCX], Reason::Full);
        }
    }

    fn record(&mut self, body: &[Step], last: &Step, is_near: bool) {
        let (start, steps) = (self.point.address, &self.decoder.steps);
        self.watch(last);
        let mut words = 0;
        if is_near && steps.iter().all(Recorder::is_silent) {
            body.iter().for_each(|step| self.copy(step));
        } else {
            words = self.write_words(body, last, start, is_near);
        }
        if self.mode == Mode::RecordInMmx {
            let amount = match words > steps.len() {
                true => Operand::At(self.cache.literal(recorded_count(steps.len(), words))),
                false => field(&self.context.recorded_counts[steps.len()]),
            };
            self.cache.code.add_to_mmx(0, amount);
        }
    }

    /// Returns their number.
    fn write_words(&mut self, body: &[Step], last: &Step, start: u64, is_near: bool) -> usize {
        let [cursor, spare] = self.two_unused();
        let mut recorder = Recorder { cursor, spare, words: 0, start, is_independent: false };
        self.borrow(&[cursor, spare]);
        match self.mode {
            Mode::RecordInMmx => self.cache.code.load_from_mmx(cursor, MMX_CURSOR),
            _ => self.cache.code.load(cursor, field(&self.context.cursor)),
        }
        if !is_near {
            let counted = if self.mode == Mode::Record { self.decoder.steps.len() } else { 0 };
            recorder.fetch(&mut self.cache.code, start, counted);
        }
        for step in body {
            let unfinished = recorder.before(&mut self.cache.code, self.context, step);
            self.copy(step);
            if let Some(first) = unfinished {
                recorder.after(&mut self.cache.code, step, first);
            }
        }
        if is_branch(&last.instruction) {
            recorder.before(&mut self.cache.code, self.context, last);
        }
        if self.mode == Mode::RecordInMmx {
            let stride = self.context.strides.get(recorder.words as usize).map(field);
            let literal = || Operand::At(self.cache.literal(8 * recorder.words as u64));
            let stride = stride.unwrap_or_else(literal);
            self.cache.code.add_to_mmx(MMX_CURSOR, stride);
        } else {
            self.cache.code.address(cursor, Operand::beyond(cursor, 8 * recorder.words));
            self.cache.code.store(field(&self.context.cursor), cursor);
        }
        self.give_back(&[cursor, spare]);
        recorder.words as usize
    }

    fn copy(&mut self, step: &Step) {
        let (instruction, decoder) = (&step.instruction, self.decoder);
        let (address, to) = (instruction.memory_displacement64(), instruction.op0_register());
        match step.relative_at {
            None => self.cache.code.bytes(decoder.bytes_of(instruction)),
            Some(_) if instruction.code() == Code::Lea_r64_m => {
                self.cache.code.set(number(to), address)
            }
            Some(_) if instruction.mnemonic() == Mnemonic::Nop => {}
            Some(at) => {
                let mut bytes = [0; 15];
                let bytes = &mut bytes[..instruction.len()];
                bytes.copy_from_slice(decoder.bytes_of(instruction));
                let base = rebase(bytes, at, step.registers | self.point.borrowed);
                self.borrow(&[base]);
                self.cache.code.set(base, address);
                self.cache.code.bytes(bytes);
                self.reach(instruction.next_ip());
                return self.give_back(&[base]);
            }
        }
        self.reach(instruction.next_ip());
    }

    fn nearness(&self, target: u64) -> u64 {
        let last_byte = self.decoder.steps.last().map_or(0, |it| it.instruction.next_ip() - 1);
        if self.mode == Mode::RecordInMmx && target / PAGE == last_byte / PAGE { NEAR } else { 0 }
    }

    /// Ends a jump whose opcode has been written.
    fn link(&mut self, target: u64) {
        let (end, near) = (self.cache.code.at + 4, self.nearness(target));
        let known = self.cache.find(target | near, self.mode);
        let to = known.unwrap_or_else(|| self.exit(target, Reason::Unlinked { end, near }));
        self.cache.code.distance_to(to);
    }

    fn jump(&mut self, target: u64) {
        self.reach(target);
        self.cache.code.bytes(&[0xe9]);
        self.link(target);
        self.cache.end_with_jump(target | self.nearness(target), self.mode, JUMP_LEN);
    }

    fn branch(&mut self, step: &Step) {
        let instruction = &step.instruction;
        let (target, next) = (instruction.near_branch_target(), instruction.next_ip());
        match instruction.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => self.jump(target),
            Code::Call_rel32_64 => {
                self.push(next);
                self.jump(target);
            }
            _ if is_indirect(instruction) => self.branch_indirectly(instruction),
            Code::Syscall => self.system_call(instruction),
            _ if instruction.is_jcc_short_or_near() => {
                let bytes = self.decoder.bytes_of(instruction);
                let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
                self.cache.code.bytes(&[0x0f, 0x80 | opcode & 15]);
                self.link(target);
                self.jump(next);
            }
            // `loop` and `jrcxz` have only a short form.
            _ => {
                self.cache.code.bytes(self.decoder.bytes_of(instruction));
                let taken = ShortJump(self.cache.code.at);
                self.jump(next);
                self.cache.code.land(taken);
                self.jump(target);
            }
        }
    }

    fn push(&mut self, return_address: u64) {
        if let Ok(short) = i32::try_from(return_address) {
            self.cache.code.bytes(&[0x68]);
            return self.cache.code.bytes(&short.to_le_bytes());
        }
        let literal = self.cache.literal(return_address);
        self.cache.code.push(Operand::At(literal));
    }

    /// Jumps through the table, by the target's low 16 bits, to code that `Cache::admit` writes.
    fn branch_indirectly(&mut self, instruction: &Instruction) {
        self.borrow(&SEARCHING);
        let code = &mut self.cache.code;
        if instruction.mnemonic() == Mnemonic::Ret {
            code.load(RCX, Operand::beyond(RSP, 0));
        } else if instruction.op0_kind() == OpKind::Register {
            code.load(RCX, Operand::Register(number(instruction.op0_register())));
        } else {
            let named = |it: Named| it.is_gpr().then(|| number(it));
            let mut place = Operand::Sum(
                named(instruction.memory_base()),
                named(instruction.memory_index()).map(|it| (it, instruction.memory_index_scale())),
                instruction.memory_displacement64() as i32,
            );
            if instruction.is_ip_rel_memory_operand() {
                code.set(RCX, instruction.memory_displacement64());
                place = Operand::beyond(RCX, 0);
            }
            if instruction.memory_base().is_gpr32() || instruction.memory_index().is_gpr32() {
                code.bytes(&[0x67]);
            }
            match instruction.memory_segment() {
                Named::FS => code.bytes(&[0x64]),
                Named::GS => code.bytes(&[0x65]),
                _ => {}
            }
            code.load(RCX, place);
        }
        code.store(field(&self.context.target), RCX);
        match instruction.code() {
            Code::Jmp_rm64 => {}
            Code::Call_rm64 => self.push(instruction.next_ip()),
            _ => code.address(RSP, Operand::beyond(RSP, instruction.stack_pointer_increment())),
        }
        self.reach(Point::anywhere().address);
        let table = self.cache.table(self.mode);
        let code = &mut self.cache.code;
        code.set(R11, table / 8);
        code.bytes(&[0x66, 0x41, 0x89, 0xcb]); // mov r11w, cx
        code.jump_by(Operand::Sum(None, Some((R11, 8)), 0));
    }

    /// Most calls are made right here. The instruction may change rcx and r11, and so may we.
    fn system_call(&mut self, instruction: &Instruction) {
        let code = &mut self.cache.code;
        code.load_byte(RCX, Operand::Register(RAX));
        code.load(R11, field(&self.context.served_calls));
        code.load_byte(RCX, Operand::Sum(Some(R11), Some((RCX, 1)), 0));
        let ordinary = code.jump_if_rcx_is_zero();
        let reason = Reason::SystemCall { plain: code.at + JUMP_LEN };
        let exit = self.exit(instruction.ip(), reason);
        self.cache.code.jump(exit);
        self.cache.code.land(ordinary);
        self.cache.code.system_call();
        self.reach(instruction.next_ip());
        self.cache.code.set(RCX, instruction.next_ip());
        self.jump(instruction.next_ip());
    }
}

impl Cache {
    /// Writes the code that the table leads to. It falls into what follows if the target is
    /// `address` and no limit has been reached, and else goes on to `other`.
    pub fn write_check(&mut self, context: &Context, address: u64, mode: Mode, other: u64) -> u64 {
        let start = self.mark(Point::anywhere().borrowing(&SEARCHING));
        self.code.set(R11, address.wrapping_neg());
        self.code.add(RCX, R11);
        if mode.has_limit_in_mmx() {
            // The difference has no low bits, since those led here, so this cannot cancel it.
            self.code.load_top_of_mm0(R11);
            self.code.add(RCX, R11);
        }
        let found = self.code.jump_if_rcx_is_zero();
        self.code.load(RCX, field(&context.target));
        self.code.jump(other);
        self.code.land(found);
        SEARCHING.into_iter().for_each(|it| self.code.load(it, context.slot(it)));
        start
    }
}

fn is_indirect(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Jmp_rm64 | Code::Call_rm64 | Code::Retnq | Code::Retnq_imm16)
}

/// Makes an operand that counts from the instruction's address into one that is a register, which
/// is not among `taken`. The prefixes decide which registers the three bits can name.
fn rebase(bytes: &mut [u8], displacement_at: usize, taken: u16) -> Register {
    bytes[displacement_at..][..4].fill(0);
    let choose = |bits| {
        bytes[displacement_at - 1] = bytes[displacement_at - 1] & 0x38 | 0x80 | bits;
        let changed = iced_x86::Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        Some(number(changed.memory_base())).filter(|it| taken >> it & 1 == 0)
    };
    [6, 7, 5, 3, 2, 1, 0].into_iter().find_map(choose).expect("no instruction uses that many")
}
