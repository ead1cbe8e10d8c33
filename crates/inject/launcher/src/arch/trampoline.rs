//! The code that leads one `syscall` instruction to the image.

use anyhow::{Error, Result, ensure};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Instruction, InstructionBlock, MemoryOperand, Register,
};

pub const JUMP_LEN: usize = 5;
/// The most that one can take.
pub const TRAMPOLINE_LEN: u64 = 256;

pub struct Site {
    /// Consecutive instructions. They end just before the `syscall`, or else include it.
    pub(super) moved: Vec<Instruction>,
    pub(super) syscall: u64,
}

impl Site {
    /// Runs the moved instructions, and enters `handler` with a `syscall`'s address in rcx. That
    /// returns to that instruction or behind it. The original is kept where it can be, since
    /// unwinders and runtimes know its address.
    pub fn trampoline(&self, address: u64, handler: u64) -> Result<Vec<u8>> {
        let (before, rest) =
            self.moved.split_at(self.moved.partition_point(|it| it.ip() < self.syscall));
        // The encoder makes this follow the instruction if that has moved.
        let place = MemoryOperand::with_base_displ(Register::RIP, self.syscall as i64);
        let mut code = before.to_vec();
        code.extend([
            Instruction::with2(Code::Lea_r64_m, Register::RCX, place).map_err(Error::msg)?,
            Instruction::with2(Code::Mov_r64_imm64, Register::R11, handler).map_err(Error::msg)?,
            Instruction::with1(Code::Jmp_rm64, Register::R11).map_err(Error::msg)?,
        ]);
        if let Some(last) = rest.last() {
            code.extend(rest);
            code.push(
                Instruction::with_branch(Code::Jmp_rel32_64, last.next_ip()).map_err(Error::msg)?,
            );
        }
        let block = InstructionBlock::new(&code, address);
        let bytes = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE)
            .map_err(Error::msg)?
            .code_buffer;
        ensure!(bytes.len() as u64 <= TRAMPOLINE_LEN, "a trampoline is too long");
        ensure!(self.syscall - address < 1 << 31, "its code is too large for a jump to span");
        Ok(bytes)
    }

    /// An address in the program, and the bytes to put there.
    pub fn jump_to(&self, trampoline: u64) -> (u64, [u8; JUMP_LEN]) {
        let start = self.moved[0].ip();
        let [a, b, c, d] = (trampoline.wrapping_sub(start + JUMP_LEN as u64) as u32).to_le_bytes();
        (start, [0xe9, a, b, c, d])
    }
}
