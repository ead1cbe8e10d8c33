//! The file in which a run notes what it is about to put on huge pages and could leave so.

use alloc::vec::Vec;

use pagelab_pool::Span;

/// Its path is the plan's, followed by this. Once it is gone, nothing more is changed.
pub const SUFFIX: &str = ".changes";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<'a> {
    /// The device and inode of a file, or 0 and the number of a System V segment.
    pub identity: (u64, u64),
    pub offsets: Span,
    /// Whether those pages were in memory before.
    pub was_cached: bool,
    /// Empty if the descriptor was no longer at hand. An earlier change then has it.
    pub path: &'a [u8],
}

impl Change<'_> {
    /// A path may hold any byte but the NUL that ends a record.
    pub fn encode(&self) -> Vec<u8> {
        let Self { identity: (device, inode), offsets: Span { start, end }, .. } = self;
        let numbers = alloc::format!("{device} {inode} {start} {end} {} ", self.was_cached as u8);
        [numbers.as_bytes(), self.path, b"\0"].concat()
    }
}

pub fn decode(bytes: &[u8]) -> impl Iterator<Item = Change<'_>> {
    bytes.split(|byte| *byte == 0).filter_map(|record| {
        let mut fields = record.splitn(6, |byte| *byte == b' ');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
        Some(Change {
            identity: (number()?, number()?),
            offsets: Span::new(number()?, number()?),
            was_cached: number()? != 0,
            path: fields.next()?,
        })
    })
}
