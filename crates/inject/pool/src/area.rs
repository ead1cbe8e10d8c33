//! What the program believes about a mapped range.

use crate::system::READ_WRITE;
use crate::{PAGE, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    /// Private anonymous memory that may hold data.
    Data { prot: i32 },
    /// `PROT_NONE` memory that was never opened. In a huge page it may be accessible.
    /// The low bits of its first page's number keep it apart from a neighbouring reservation.
    Reserved { origin: u32 },
    /// `PROT_NONE` memory that holds no data and must fault.
    Guard,
    /// A mapping that is left to the kernel: a file, shared memory, or one with binding advice.
    Foreign,
}

impl Area {
    /// WebAssembly runtimes reserve at least this much and rely on faults for bounds checks.
    const GUARD_RESERVATION: u64 = 4 << 30;

    pub const WRITABLE: Self = Self::Data { prot: READ_WRITE };

    /// A new private anonymous mapping. A reservation that is `exact` must fault.
    pub fn anonymous(prot: i32, span: Span, exact: bool) -> Self {
        match prot {
            libc::PROT_NONE if exact || span.len() >= Self::GUARD_RESERVATION => Self::Guard,
            libc::PROT_NONE => Self::Reserved { origin: (span.start / PAGE) as u32 },
            _ => Self::Data { prot },
        }
    }

    pub fn after_mprotect(self, prot: i32) -> Self {
        match self {
            Self::Foreign => self,
            Self::Reserved { .. } | Self::Guard if prot == libc::PROT_NONE => Self::Guard,
            _ => Self::Data { prot },
        }
    }

    pub fn is_reserved(self) -> bool {
        matches!(self, Self::Reserved { .. })
    }

    pub fn may_hold_data(self) -> bool {
        matches!(self, Self::Data { .. } | Self::Foreign)
    }

    /// The protection that the program asked for.
    pub fn prot(self) -> i32 {
        match self {
            Self::Data { prot } => prot,
            _ => libc::PROT_NONE,
        }
    }

    /// The protection that an area, or a free gap, should have inside a huge page.
    pub fn prot_in_frame(area: Option<Self>) -> i32 {
        match area {
            None | Some(Self::Reserved { .. }) => READ_WRITE,
            Some(area) => area.prot(),
        }
    }
}
