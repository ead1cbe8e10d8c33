//! What a trace holds.

/// How finely a trace resolves addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Pages,
    Lines,
}

impl Detail {
    /// An access names a *granule*: its address shifted right by this much.
    pub const fn granule_bits(self) -> u32 {
        match self {
            Self::Pages => 12,
            Self::Lines => 6,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load,
    Store,
    Fetch,
    /// In a page-level trace: the preceding access touched the one sampled line of its page.
    Probe,
}

/// A granule and a kind, packed as on the tracer's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub(crate) u64);

impl Access {
    pub const fn new(granule: u64, kind: AccessKind) -> Self {
        Self(granule << 3 | kind as u64)
    }

    pub const fn granule(self) -> u64 {
        self.0 >> 3
    }

    pub const fn kind(self) -> AccessKind {
        match self.0 & 3 {
            0 => AccessKind::Load,
            1 => AccessKind::Store,
            2 => AccessKind::Fetch,
            _ => AccessKind::Probe,
        }
    }
}

/// Work done, including the accesses that the tracer dropped as repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub instructions: u64,
    pub loads: u64,
    pub stores: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.instructions = self.instructions.saturating_add(other.instructions);
        self.loads = self.loads.saturating_add(other.loads);
        self.stores = self.stores.saturating_add(other.stores);
    }
}

/// Anything but an access. Mapping calls appear only when they succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Start {
        pid: u64,
        parent: u64,
    },
    /// The process is about to exit or exec. More follows if the exec fails.
    End,
    /// Work since the last such notice.
    Progress(Totals),
    /// This thread runs from here on.
    Thread {
        id: u64,
        stack_start: u64,
        stack_end: u64,
    },
    Map {
        address: u64,
        len: u64,
        prot: u64,
        flags: u64,
    },
    Unmap {
        address: u64,
        len: u64,
    },
    Remap {
        address: u64,
        len: u64,
        new_address: u64,
        new_len: u64,
    },
    Protect {
        address: u64,
        len: u64,
        prot: u64,
    },
    Advise {
        address: u64,
        len: u64,
        advice: u64,
    },
    Break {
        address: u64,
    },
}

impl Notice {
    pub(crate) fn from_words([tag, a, b, c, d]: [u64; 5]) -> Option<Self> {
        Some(match tag {
            0 => Self::Start { pid: a, parent: b },
            1 => Self::End,
            2 => Self::Progress(Totals { instructions: a, loads: b, stores: c }),
            3 => Self::Thread { id: a, stack_start: b, stack_end: c },
            4 => Self::Map { address: a, len: b, prot: c, flags: d },
            5 => Self::Unmap { address: a, len: b },
            6 => Self::Remap { address: a, len: b, new_address: c, new_len: d },
            7 => Self::Protect { address: a, len: b, prot: c },
            8 => Self::Advise { address: a, len: b, advice: c },
            9 => Self::Break { address: a },
            _ => return None,
        })
    }

    pub(crate) fn to_words(self) -> [u64; 5] {
        match self {
            Self::Start { pid, parent } => [0, pid, parent, 0, 0],
            Self::End => [1, 0, 0, 0, 0],
            Self::Progress(done) => [2, done.instructions, done.loads, done.stores, 0],
            Self::Thread { id, stack_start, stack_end } => [3, id, stack_start, stack_end, 0],
            Self::Map { address, len, prot, flags } => [4, address, len, prot, flags],
            Self::Unmap { address, len } => [5, address, len, 0, 0],
            Self::Remap { address, len, new_address, new_len } => {
                [6, address, len, new_address, new_len]
            }
            Self::Protect { address, len, prot } => [7, address, len, prot, 0],
            Self::Advise { address, len, advice } => [8, address, len, advice, 0],
            Self::Break { address } => [9, address, 0, 0, 0],
        }
    }
}

/// Consecutive events of one address space. Blocks of different ones interleave.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Each fork and each exec starts a new address space.
    pub address_space: u32,
    /// No later block belongs to this address space.
    pub is_last: bool,
    pub accesses: Vec<Access>,
    /// In order, each with the number of this block's accesses that precede it.
    pub notices: Vec<(usize, Notice)>,
}

impl Block {
    /// The block in order: runs of accesses, each followed by a notice, except the last.
    pub fn segments(&self) -> impl Iterator<Item = (&[Access], Option<Notice>)> {
        let ends = self.notices.iter().map(|(position, notice)| (*position, Some(*notice)));
        ends.chain([(self.accesses.len(), None)]).scan(0, |start, (end, notice)| {
            Some((&self.accesses[std::mem::replace(start, end)..end], notice))
        })
    }

    pub fn drop_fetches(&mut self) {
        let (mut kept, mut start) = (0, 0);
        let mut end_of_block = self.accesses.len();
        let ends = self.notices.iter_mut().map(|(position, _)| position);
        for end in ends.chain([&mut end_of_block]) {
            for index in start..*end {
                let access = self.accesses[index];
                self.accesses[kept] = access;
                kept += usize::from(access.kind() != AccessKind::Fetch);
            }
            start = std::mem::replace(end, kept);
        }
        self.accesses.truncate(kept);
    }
}
