//! One thread's translations, the ways out of them, and the way back to the program's own state.

use alloc::vec::Vec;

use hashbrown::HashMap;
use pagelab_in_process::kernel::Kernel;
use pagelab_pool::{Span, System};
use rustc_hash::FxBuildHasher;

use crate::arch::{Assembler, Context, Stubs};

const MIB: u64 = 1 << 20;
const TABLE_LEN: usize = 1 << 16;
const EXIT_LEN: u64 = 16;
/// Where each part starts. The tables come first, since each must be aligned to its size.
const LITERALS: u64 = 3 * MIB;
const _: () = assert!((Mode::Record as u64 + 1) * 8 * TABLE_LEN as u64 <= LITERALS);
const EXITS: u64 = 16 * MIB;
const CODE: u64 = 64 * MIB;
pub const CACHE_LEN: u64 = 224 * MIB;
const MUCH_CODE: u64 = MIB;
/// More than any block takes of any part.
const BLOCK_ROOM: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Instructions are only counted, in registers that hardly any program uses.
    CountInMmx,
    /// The same, up to a limit.
    SkipInMmx,
    /// In place of those two, where the program uses the registers.
    CountInMemory,
    SkipInMemory,
    /// Accesses are recorded, but fetches only on the way into a page. Instructions are counted.
    RecordInMmx,
    /// Each block is recorded too, with its address and its number of instructions.
    Record,
}

/// Added to an address, this finds the copy that is entered from its own page.
pub const NEAR: u64 = 1 << 62;

impl Mode {
    pub fn records(self) -> bool {
        matches!(self, Self::Record | Self::RecordInMmx)
    }

    pub fn uses_mmx(self) -> bool {
        self == Self::CountInMmx || self.has_limit_in_mmx()
    }

    pub fn has_limit_in_mmx(self) -> bool {
        matches!(self, Self::SkipInMmx | Self::RecordInMmx)
    }
}

/// What the program's state is from some byte of the code on.
#[derive(Clone, Copy)]
pub struct Point {
    /// The instruction that comes next; 0 where the thread's context has that.
    pub address: u64,
    /// A bit for each register whose value is in the context.
    pub borrowed: u16,
    offset: u32,
}

impl Point {
    pub fn at(address: u64) -> Self {
        Self { address, borrowed: 0, offset: 0 }
    }

    pub fn anywhere() -> Self {
        Self::at(0)
    }

    pub fn borrowing(self, registers: &[u8]) -> Self {
        Self { borrowed: registers.iter().fold(self.borrowed, |all, it| all | 1 << it), ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The target is in the thread's context.
    Search,
    /// So is that of a thread that comes from the gate.
    Gate,
    /// The jump that ends here has no translation to go to yet. `near` is 0 or [`NEAR`].
    Unlinked { end: u64, near: u64 },
    /// The words or the count must be taken.
    Full,
    /// The block's original is no longer what was translated.
    Changed { near: u64 },
    /// The block could make an x87 exception pending.
    UsesX87,
    /// The code at `plain` would make the call.
    SystemCall { plain: u64 },
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub address: u64,
    pub reason: Reason,
}

/// The number of the exit with [`Reason::Gate`]; that with [`Reason::Search`] is 0.
pub const GATE_EXIT: u64 = 1;

pub struct Cache {
    base: u64,
    pub code: Assembler,
    pub stubs: Stubs,
    /// In the order of the code.
    points: Vec<Point>,
    exits: Vec<Exit>,
    blocks: HashMap<(u64, Mode), u64, FxBuildHasher>,
    next_literal: u64,
    /// The modes whose tables are filled. Many threads never need one.
    tables: Vec<Mode>,
    /// Where the code and the points of the stubs end.
    fixed: (u64, usize),
    /// If the code ends with a jump: its target, and where it starts and ends.
    last_jump: Option<(u64, Mode, Span)>,
    /// The tables' entries that `divert` has replaced, each with its address.
    diverted: Vec<(u64, u64)>,
    is_huge: bool,
}

impl Cache {
    /// # Safety
    /// `CACHE_LEN` bytes at `base`, which is aligned to 1 MiB, must be for the cache alone, and
    /// writable and executable. The context must lie within 1 GiB.
    pub unsafe fn new(base: u64, context: &Context, stack_top: u64, thread: usize) -> Self {
        let exit = |reason| Exit { address: 0, reason };
        let mut cache = Self {
            base,
            // SAFETY: the caller vouches for the memory, and `is_full` keeps us within it.
            code: unsafe { Assembler::new(base + CODE) },
            stubs: Stubs::default(),
            points: Vec::new(),
            exits: [Reason::Search, Reason::Gate].map(exit).into(),
            blocks: HashMap::default(),
            next_literal: base + LITERALS,
            tables: Vec::new(),
            fixed: (0, 0),
            last_jump: None,
            diverted: Vec::new(),
            is_huge: false,
        };
        cache.stubs = Stubs::write(&mut cache, context, stack_top, thread);
        cache.fixed = (cache.code.at, cache.points.len());
        cache
    }

    pub fn is_full(&self) -> bool {
        let ends = [self.next_literal, self.exit_address(self.exits.len()), self.code.at];
        ends.iter().zip([EXITS, CODE, CACHE_LEN]).any(|(at, end)| at + BLOCK_ROOM > self.base + end)
    }

    pub fn clear(&mut self) {
        (self.code.at, self.next_literal) = (self.fixed.0, self.base + LITERALS);
        self.points.truncate(self.fixed.1);
        self.exits.truncate(GATE_EXIT as usize + 1);
        self.blocks.clear();
        self.tables.clear();
        self.diverted.clear();
        self.last_jump = None;
    }

    /// Sends the thread to the dispatcher at its next indirect branch. Another thread may do this.
    pub fn forget_targets(&mut self) {
        self.diverted.clear();
        self.tables.iter().for_each(|mode| self.fill_table(*mode));
    }

    fn table_start(&self, mode: Mode) -> *mut u64 {
        (self.base as *mut u64).wrapping_add(mode as usize * TABLE_LEN)
    }

    fn fill_table(&self, mode: Mode) {
        for index in 0..TABLE_LEN {
            // SAFETY: the entry is in the cache, and translated code reads it whole.
            unsafe { self.table_start(mode).add(index).write_volatile(self.stubs.missed) };
        }
    }

    pub fn table(&mut self, mode: Mode) -> u64 {
        if !self.tables.contains(&mode) {
            self.tables.push(mode);
            self.fill_table(mode);
        }
        self.table_start(mode) as u64
    }

    /// Lets indirect branches to `address` reach the code that is written next.
    pub fn admit(&mut self, context: &Context, address: u64, mode: Mode) {
        let entry = (self.table(mode) as *mut u64).wrapping_add(address as usize % TABLE_LEN);
        // SAFETY: the entry is in the cache, whose thread is here.
        unsafe { *entry = self.write_check(context, address, mode, *entry) };
    }

    /// Sends indirect branches to `address` to the dispatcher, until `end_diversion`.
    pub fn divert(&mut self, address: u64) {
        self.end_diversion();
        for mode in &self.tables {
            let entry = self.table_start(*mode).wrapping_add(address as usize % TABLE_LEN);
            // SAFETY: the entry is in the cache, whose thread is here.
            self.diverted.push((entry as u64, unsafe { entry.replace(self.stubs.missed) }));
        }
    }

    pub fn end_diversion(&mut self) {
        // SAFETY: as in `divert`; the code that an entry led to is there until `clear`.
        self.diverted.drain(..).for_each(|(entry, code)| unsafe { *(entry as *mut u64) = code });
    }

    pub fn assembler_at(&self, address: u64) -> Assembler {
        assert!((self.base + EXITS..self.base + CACHE_LEN).contains(&address));
        // SAFETY: the address is in the cache, whose thread is here.
        unsafe { Assembler::new(address) }
    }

    pub fn find(&self, address: u64, mode: Mode) -> Option<u64> {
        self.blocks.get(&(address, mode)).copied()
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// Returns where the block starts. It takes the place of a jump to it that ends the code, and
    /// any earlier translation comes to lead to it.
    pub fn start_block(&mut self, address: u64, mode: Mode) -> u64 {
        if let Some((_, _, jump)) =
            self.last_jump.filter(|it| (it.0, it.1, it.2.end) == (address, mode, self.code.at))
        {
            self.code.at = jump.start;
        }
        if let Some(old) = self.blocks.insert((address, mode), self.code.at) {
            self.assembler_at(old).jump(self.code.at);
        }
        if self.code.at > self.base + CODE + MUCH_CODE
            && !core::mem::replace(&mut self.is_huge, true)
        {
            self.use_huge_pages();
        }
        self.code.at
    }

    /// Much code runs slowly if it misses the real TLBs, and so do its scattered table entries.
    fn use_huge_pages(&self) {
        let _ = Kernel.madvise(Span::at(self.base, CACHE_LEN), libc::MADV_HUGEPAGE);
        for part in [Span::at(self.base, 2 * LITERALS), Span::at(self.base + CODE, 2 * MIB)] {
            let _ = Kernel.madvise(part, libc::MADV_COLLAPSE);
        }
    }

    pub fn end_with_jump(&mut self, target: u64, mode: Mode, len: u64) {
        self.last_jump = Some((target, mode, Span::new(self.code.at - len, self.code.at)));
    }

    /// Returns the address from which the point holds.
    pub fn mark(&mut self, point: Point) -> u64 {
        let offset = (self.code.at - self.base) as u32;
        self.points.pop_if(|last| last.offset == offset);
        self.points.push(Point { offset, ..point });
        self.code.at
    }

    pub fn literal(&mut self, value: u64) -> u64 {
        // SAFETY: `is_full` keeps room for it.
        unsafe { *(self.next_literal as *mut u64) = value };
        self.next_literal += 8;
        self.next_literal - 8
    }

    pub fn exit_address(&self, number: usize) -> u64 {
        self.base + EXITS + number as u64 * EXIT_LEN
    }

    /// Returns the address to jump to.
    pub fn add_exit(&mut self, context: &Context, exit: Exit) -> u64 {
        self.exits.push(exit);
        self.write_exit(context, self.exits.len() - 1)
    }

    /// Puts the exit's address into the context's `target`.
    pub fn take_exit(&self, context: &mut Context) -> Reason {
        let Exit { address, reason } = self.exits[core::mem::take(&mut context.exit) as usize];
        if !matches!(reason, Reason::Search | Reason::Gate) {
            context.target = address;
        }
        reason
    }

    /// `None` if the address is not in the cache.
    pub fn point_at(&self, address: u64) -> Option<Point> {
        match address.checked_sub(self.base)? {
            offset @ EXITS..CODE => {
                Some(Point::at(self.exits[((offset - EXITS) / EXIT_LEN) as usize].address))
            }
            offset @ CODE..CACHE_LEN => {
                Some(self.points[self.points.partition_point(|it| it.offset <= offset as u32) - 1])
            }
            _ => None,
        }
    }
}
