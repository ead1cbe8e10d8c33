//! What translated code writes, and the recorder turns into blocks.
//!
//! A word has a 16-bit tag above a 48-bit value, so that code can store an address and then the
//! tag, and leave the processor's flags alone.

/// The byte that comes with the shared memory of a stream of words. A stream of blocks has 0.
pub const GREETING: u8 = 1;
/// The same, if the blocks are to have each access's addresses.
pub const GREETING_WITH_ADDRESSES: u8 = 2;
/// That memory holds so many chunks. Each starts with the number of words that follow in it.
pub const CHUNKS: usize = 8;
pub const CHUNK_WORDS: usize = 1 << 17;
/// Added to that number, this has the recorder pass on all that it holds before it answers.
pub const URGENT: u64 = 1 << 32;
const VALUE_BITS: u32 = 48;

/// The kinds of access are numbered as in a block's codes, which the recorder's vector loop uses.
const KIND_SHIFT: u32 = 14;
const FETCH: u16 = 2;
const COUNT: u16 = (1 << KIND_SHIFT) - 1;
const OTHER_SHIFT: u32 = 8;
const SIZE_BITS: u32 = 4;
const INDEPENDENCE_SHIFT: u32 = SIZE_BITS + u8::BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// The value is its address. Its size is a power of two, and its instruction lies `offset`
    /// bytes into the block. A load is independent if no address waits for its data.
    Access { is_store: bool, is_independent: bool, bytes: u16, offset: u8 },
    /// A block of so many instructions starts at the address, all in its page. With none, the page
    /// is only fetched from.
    Fetch { instructions: u16 },
    /// Each of the next `count` accesses took place if its bit is set in the value.
    Lanes { count: u8 },
    /// The next access covers the elements whose bits are set. Two such words come together, with
    /// the mask's lower and upper 32 bits.
    Mask { element_bytes: u8 },
    /// The next access was repeated from the value up to, or down to, its own address.
    Repeat,
    /// The five words of a notice follow, without tags.
    Notice,
    /// So many more nanoseconds of CPU time have been traced, or stood for by a burst.
    Covered,
    /// A burst that stands for so many of them has found its thread in code that may change.
    Generated,
    /// The nanoseconds of `Covered`, times the share of the counting that was the tracer's own work.
    Slowed,
    /// The tracer could not follow a thread to the address.
    Abandoned,
    /// The next words took more instructions than they tell. See [`counted_in`].
    Counted,
}

impl Tag {
    pub const fn bits(self) -> u16 {
        const fn other(number: u16, argument: u8) -> u16 {
            3 << KIND_SHIFT | number << OTHER_SHIFT | argument as u16
        }
        match self {
            Self::Access { is_store, is_independent, bytes, offset } => {
                (is_store as u16) << KIND_SHIFT
                    | (is_independent as u16) << INDEPENDENCE_SHIFT
                    | (offset as u16) << SIZE_BITS
                    | bytes.ilog2() as u16
            }
            Self::Fetch { instructions } => FETCH << KIND_SHIFT | instructions,
            Self::Lanes { count } => other(0, count),
            Self::Mask { element_bytes } => other(1, element_bytes),
            Self::Repeat => other(2, 0),
            Self::Notice => other(3, 0),
            Self::Covered => other(4, 0),
            Self::Abandoned => other(5, 0),
            Self::Counted => other(6, 0),
            Self::Generated => other(7, 0),
            Self::Slowed => other(8, 0),
        }
    }

    pub const fn with(self, value: u64) -> u64 {
        (self.bits() as u64) << VALUE_BITS | value_of(value)
    }

    /// The number of a code's kind, or 3 for any other word, and the size if it is an access.
    /// Without a branch, so that a loop over many words is vectorised.
    #[inline(always)]
    pub const fn kind_and_bytes(word: u64) -> (u32, u32) {
        let bits = (word >> VALUE_BITS) as u32;
        (bits >> KIND_SHIFT, 1 << (bits % (1 << SIZE_BITS)))
    }

    /// That of an access.
    #[inline(always)]
    pub const fn offset(word: u64) -> u8 {
        (word >> (VALUE_BITS + SIZE_BITS)) as u8
    }

    #[inline(always)]
    pub const fn of(word: u64) -> Option<Self> {
        let bits = (word >> VALUE_BITS) as u16;
        Some(match bits >> KIND_SHIFT {
            kind @ 0..FETCH => Self::Access {
                is_store: kind == 1,
                is_independent: bits >> INDEPENDENCE_SHIFT & 1 != 0,
                bytes: 1 << (bits % (1 << SIZE_BITS)),
                offset: Self::offset(word),
            },
            FETCH => Self::Fetch { instructions: bits & COUNT },
            _ => match (bits & COUNT) >> OTHER_SHIFT {
                0 => Self::Lanes { count: bits as u8 },
                1 => Self::Mask { element_bytes: bits as u8 },
                2 => Self::Repeat,
                3 => Self::Notice,
                4 => Self::Covered,
                5 => Self::Abandoned,
                6 => Self::Counted,
                7 => Self::Generated,
                8 => Self::Slowed,
                _ => return None,
            },
        })
    }
}

#[inline(always)]
pub const fn value_of(word: u64) -> u64 {
    word & ((1 << VALUE_BITS) - 1)
}

pub const fn counted_in(instructions: u64, words: usize) -> u64 {
    Tag::Counted.with((instructions * CHUNK_WORDS as u64) | words as u64)
}

/// The instructions and the words of a [`Tag::Counted`].
pub const fn counted_of(value: u64) -> (u64, u64) {
    (value / CHUNK_WORDS as u64, value % CHUNK_WORDS as u64)
}

/// Without a branch, so that a sum over many words is vectorised.
#[inline(always)]
pub fn instructions_of(word: u64) -> u32 {
    let bits = (word >> VALUE_BITS) as u32;
    if bits >> KIND_SHIFT == FETCH.into() { bits & u32::from(COUNT) } else { 0 }
}
