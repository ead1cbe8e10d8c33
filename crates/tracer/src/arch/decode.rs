//! Reads one block of the program: instructions up to a branch, within a page.

use alloc::boxed::Box;
use alloc::vec::Vec;

use iced_x86::{
    CpuidFeature, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, Register, UsedMemory,
};
use pagelab_pool::{PAGE, Span};

use super::assembler::RSP;

pub const MOST_INSTRUCTIONS: usize = 48;
const WINDOW_WORDS: usize = 32;
/// Recording borrows two registers that the block does not use.
const MOST_REGISTERS: u32 = 14;

pub struct Step {
    pub instruction: Instruction,
    /// A bit for each general register that it uses.
    pub registers: u16,
    pub accesses: [Option<UsedMemory>; 2],
    /// Where its displacement starts, if that counts from the instruction's address.
    pub relative_at: Option<usize>,
    /// A bit for each general register that it reads, and that it writes.
    pub flow: [u16; 2],
    /// No address waits for what it loads.
    pub is_independent: bool,
}

pub struct Decoder {
    factory: InstructionInfoFactory,
    /// A copy, since another thread may be changing the code.
    window: [u64; WINDOW_WORDS],
    window_start: u64,
    pub steps: Vec<Step>,
    pub registers: u16,
    pub uses_x87: bool,
    /// For the blocks that follow this one.
    pub(super) ahead: Option<Box<Decoder>>,
}

impl Decoder {
    pub fn new() -> Self {
        Self {
            factory: InstructionInfoFactory::new(),
            window: [0; WINDOW_WORDS],
            window_start: 0,
            steps: Vec::new(),
            registers: 0,
            uses_x87: false,
            ahead: None,
        }
    }

    /// Leaves no steps if the first instruction cannot be translated.
    ///
    /// # Safety
    /// `code` must be readable, and end at a page's end.
    pub unsafe fn read(&mut self, code: Span) {
        self.window_start = code.start & !7;
        let len = (code.end - self.window_start).min(8 * WINDOW_WORDS as u64) as usize;
        for (at, word) in self.window[..len / 8].iter_mut().enumerate() {
            // SAFETY: the word is aligned, and in a page that the caller vouches for.
            *word = unsafe { (self.window_start as *const u64).add(at).read_volatile() };
        }
        // SAFETY: the words are as many bytes.
        let bytes = unsafe { core::slice::from_raw_parts(self.window.as_ptr().cast::<u8>(), len) };
        let bytes = &bytes[code.start as usize % 8..];
        let mut decoder = iced_x86::Decoder::with_ip(64, bytes, code.start, DecoderOptions::NONE);
        self.steps.clear();
        (self.registers, self.uses_x87) = (1 << RSP, false);
        while self.steps.len() < MOST_INSTRUCTIONS && decoder.ip() / PAGE == code.start / PAGE {
            let instruction = decoder.decode();
            let info = self.factory.info(&instruction);
            let mut flow = [0, 0];
            for used in info.used_registers().iter().filter(|it| it.register().is_gpr()) {
                let bit = 1 << number(used.register());
                flow[0] |= if used.access() == OpAccess::Write { 0 } else { bit };
                flow[1] |= if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                    0
                } else {
                    bit
                };
            }
            let registers = flow[0] | flow[1];
            if !is_translatable(&instruction)
                || (self.registers | registers).count_ones() > MOST_REGISTERS
            {
                return;
            }
            self.registers |= registers;
            self.uses_x87 |= uses_x87(&instruction)
                || info.used_registers().iter().any(|it| it.register().is_mm());
            let mut accesses = info
                .used_memory()
                .iter()
                .copied()
                .filter(|it| it.access() != OpAccess::NoMemAccess);
            let relative_at = (instruction.memory_base() == Register::RIP)
                .then(|| decoder.get_constant_offsets(&instruction).displacement_offset());
            let accesses = [accesses.next(), accesses.next()];
            let is_independent = false;
            self.steps.push(Step {
                instruction,
                registers,
                accesses,
                relative_at,
                flow,
                is_independent,
            });
            if is_branch(&instruction) {
                return;
            }
        }
    }

    pub fn bytes_of(&self, instruction: &Instruction) -> &[u8] {
        let start = (instruction.ip() - self.window_start) as usize;
        // SAFETY: the instruction was decoded from these bytes of the window.
        unsafe {
            core::slice::from_raw_parts(
                self.window.as_ptr().cast::<u8>().add(start),
                instruction.len(),
            )
        }
    }

    /// The aligned words that hold the block, with their addresses.
    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        let end = self.steps.last().map_or(0, |it| it.instruction.next_ip());
        (self.window_start..end).step_by(8).zip(self.window)
    }
}

pub fn number(register: Register) -> u8 {
    register.full_register().number() as u8
}

/// A trap such as `int3` is none: it is copied, and its signal is corrected like any other.
pub fn is_branch(instruction: &Instruction) -> bool {
    !matches!(
        instruction.flow_control(),
        FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception
    )
}

fn is_translatable(instruction: &Instruction) -> bool {
    use iced_x86::Code::*;
    let is_known_branch = instruction.is_jcc_short_or_near()
        || instruction.is_loop()
        || instruction.is_loopcc()
        || instruction.is_jcx_short()
        || matches!(
            instruction.code(),
            Jmp_rel8_64
                | Jmp_rel32_64
                | Jmp_rm64
                | Call_rel32_64
                | Call_rm64
                | Retnq
                | Retnq_imm16
                | Syscall
        );
    let is_32_bit_call = instruction.code() == Int_imm8 && instruction.immediate8() == 0x80;
    !instruction.is_invalid()
        && instruction.memory_base() != Register::EIP
        && !is_32_bit_call
        && (is_known_branch || !is_branch(instruction))
}

/// Whether it could notice that the MMX registers are in use.
fn uses_x87(instruction: &Instruction) -> bool {
    use CpuidFeature::*;
    // Python sets the precision for each number that it prints, and NumPy reads the status often.
    let only_controls =
        matches!(instruction.mnemonic(), Mnemonic::Fnstcw | Mnemonic::Fldcw | Mnemonic::Fnstsw);
    let is_x87 = |it: &CpuidFeature| {
        matches!(
            it,
            FPU | FPU287 | FPU387 | MMX | D3NOW | FXSR | XSAVE | XSAVEC | XSAVEOPT | XSAVES
        )
    };
    !only_controls && instruction.cpuid_features().iter().any(is_x87)
}
