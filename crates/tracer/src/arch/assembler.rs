//! The few instructions that translated code is made of. None of them changes the flags.

/// A general register's number in the encoding.
pub type Register = u8;

pub const RAX: Register = 0;
pub const RCX: Register = 1;
pub const RDX: Register = 2;
pub const RSP: Register = 4;
pub const RBP: Register = 5;
pub const RSI: Register = 6;
pub const RDI: Register = 7;
pub const R8: Register = 8;
pub const R9: Register = 9;
pub const R10: Register = 10;
pub const R11: Register = 11;
pub const JUMP_LEN: u64 = 5;

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    /// Memory within 2 GiB of the code.
    At(u64),
    /// Memory at a base, plus an index times a scale, plus an offset.
    Sum(Option<Register>, Option<(Register, u32)>, i32),
}

impl Operand {
    pub fn beyond(base: Register, offset: i32) -> Self {
        Self::Sum(Some(base), None, offset)
    }
}

pub struct Assembler {
    pub at: u64,
}

impl Assembler {
    /// # Safety
    /// All that is written from `at` on must go to writable memory that no thread is running.
    pub unsafe fn new(at: u64) -> Self {
        Self { at }
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        for byte in bytes {
            // SAFETY: `new`'s caller vouches for the memory. Volatile, or this would call memcpy.
            unsafe { (self.at as *mut u8).write_volatile(*byte) };
            self.at += 1;
        }
    }

    /// An instruction with a ModRM byte. `register` may be a part of the opcode.
    #[inline(always)]
    pub fn operate(&mut self, is_wide: bool, opcode: &[u8], register: u8, operand: Operand) {
        self.operate_before(0, is_wide, opcode, register, operand);
    }

    /// The same, for one that has so many bytes still to come.
    fn operate_before(
        &mut self,
        rest: u64,
        is_wide: bool,
        opcode: &[u8],
        register: u8,
        operand: Operand,
    ) {
        let (base, index) = match operand {
            Operand::Register(it) => (it, 0),
            Operand::At(_) => (0, 0),
            Operand::Sum(base, index, _) => (base.unwrap_or(0), index.map_or(0, |it| it.0)),
        };
        let rex = u8::from(is_wide) << 3 | register >> 3 << 2 | index >> 3 << 1 | base >> 3;
        if rex != 0 {
            self.bytes(&[0x40 | rex]);
        }
        self.bytes(opcode);
        self.operand(rest, register, operand);
    }

    /// The ModRM byte and what belongs to it.
    pub fn operand(&mut self, rest: u64, register: u8, operand: Operand) {
        let register = (register & 7) << 3;
        match operand {
            Operand::Register(it) => self.bytes(&[0xc0 | register | it & 7]),
            Operand::At(address) => {
                self.bytes(&[register | 5]);
                self.distance_to(address - rest);
            }
            Operand::Sum(base, index, offset) => {
                let short = i8::try_from(offset).ok().filter(|_| base.is_some());
                let mode = base.map_or(0, |_| if short.is_some() { 0x40 } else { 0x80 });
                match (base.map(|it| it & 7), index.unwrap_or((RSP, 1))) {
                    (Some(base), (RSP, _)) if base != RSP => self.bytes(&[mode | register | base]),
                    (base, (index, scale)) => {
                        let sib = (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base.unwrap_or(5);
                        self.bytes(&[mode | register | 4, sib]);
                    }
                }
                match short {
                    Some(offset) => self.bytes(&[offset as u8]),
                    None => self.bytes(&offset.to_le_bytes()),
                }
            }
        }
    }

    /// Ends an instruction with a 32-bit distance.
    pub fn distance_to(&mut self, address: u64) {
        self.bytes(&(address.wrapping_sub(self.at + 4) as u32).to_le_bytes());
    }

    pub fn load(&mut self, to: Register, from: Operand) {
        self.operate(true, &[0x8b], to, from);
    }

    pub fn store(&mut self, to: Operand, from: Register) {
        self.operate(true, &[0x89], from, to);
    }

    pub fn store_32_bits(&mut self, to: Operand, value: u32) {
        self.operate_before(4, false, &[0xc7], 0, to);
        self.bytes(&value.to_le_bytes());
    }

    pub fn store_16_bits(&mut self, to: Operand, value: u16) {
        self.bytes(&[0x66]);
        self.operate_before(2, false, &[0xc7], 0, to);
        self.bytes(&value.to_le_bytes());
    }

    pub fn address(&mut self, to: Register, of: Operand) {
        self.operate(true, &[0x8d], to, of);
    }

    pub fn add(&mut self, to: Register, other: Register) {
        self.address(to, Operand::Sum(Some(to), Some((other, 1)), 0));
    }

    pub fn add_to_mmx(&mut self, to: u8, amount: Operand) {
        self.operate(false, &[0x0f, 0xd4], to, amount);
    }

    pub fn load_from_mmx(&mut self, to: Register, from: u8) {
        self.operate(true, &[0x0f, 0x7e], from, Operand::Register(to));
    }

    /// pextrw, of the highest 16 bits.
    pub fn load_top_of_mm0(&mut self, to: Register) {
        self.operate(false, &[0x0f, 0xc5], to, Operand::Register(0));
        self.bytes(&[3]);
    }

    /// fnstsw, which raises no pending exception.
    pub fn store_x87_status(&mut self, to: Operand) {
        self.operate(false, &[0xdd], 7, to);
    }

    pub fn set(&mut self, to: Register, value: u64) {
        if let Ok(short) = i32::try_from(value as i64) {
            self.operate(true, &[0xc7], 0, Operand::Register(to));
            return self.bytes(&short.to_le_bytes());
        }
        self.bytes(&[0x48 | to >> 3, 0xb8 | to & 7]);
        self.bytes(&value.to_le_bytes());
    }

    /// With zeros above it.
    pub fn load_byte(&mut self, to: Register, from: Operand) {
        self.operate(false, &[0x0f, 0xb6], to, from);
    }

    pub fn push(&mut self, from: Operand) {
        self.operate(false, &[0xff], 6, from);
    }

    pub fn jump(&mut self, to: u64) {
        self.bytes(&[0xe9]);
        self.distance_to(to);
    }

    pub fn jump_by(&mut self, target: Operand) {
        self.operate(false, &[0xff], 4, target);
    }

    /// Starts a `jrcxz`, for `land` to finish.
    pub fn jump_if_rcx_is_zero(&mut self) -> ShortJump {
        self.bytes(&[0xe3, 0]);
        ShortJump(self.at)
    }

    pub fn land(&mut self, jump: ShortJump) {
        let distance = i8::try_from(self.at - jump.0).expect("it passes a few instructions");
        Self { at: jump.0 - 1 }.bytes(&[distance as u8]);
    }

    pub fn system_call(&mut self) {
        self.bytes(&[0x0f, 0x05]);
    }
}

/// The end of one whose distance is yet to be written.
pub struct ShortJump(pub u64);
