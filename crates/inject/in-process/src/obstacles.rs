//! Finds the window memory that the program's own mappings keep on 4K pages.
//!
//! A huge page needs one anonymous mapping over its whole frame. The kernel is asked, since calls
//! that the engine never sees, such as `mbind`, divide mappings too.

use alloc::vec::Vec;

use pagelab_mappings::Mapping;
use pagelab_pool::{PageSize, Span, Window};

/// Memory beyond this many pieces goes unexplained.
const MOST_PIECES: usize = 1024;

/// Resident bytes in frames that cannot be huge, by cause.
#[derive(Clone, Copy, Default)]
pub struct Obstacles {
    /// A file is mapped in the frame.
    pub file: u64,
    /// The frame is not all one mapping.
    pub divided: u64,
}

struct Piece {
    row: usize,
    size: PageSize,
    span: Span,
    bytes: u64,
}

/// The window memory that one survey found on 4K pages, in address order.
#[derive(Default)]
pub struct SmallPages(Vec<Piece>);

impl SmallPages {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, window: &Window, span: Span, bytes: u64) {
        let (row, size, span) = (window.row, window.frames.size, span.clip(window.span));
        let has_room = self.0.len() < MOST_PIECES;
        match self.0.last_mut() {
            _ if bytes == 0 => {}
            Some(last) if last.span.round_out(size) == span.round_out(size) => {
                last.span.end = span.end;
                last.bytes += bytes;
            }
            _ if has_room => self.0.push(Piece { row, size, span, bytes }),
            _ => {}
        }
    }

    /// Visits each piece with its window's row. Where smaps gave only a sum for a whole mapping,
    /// the frames at its ends are taken to hold as much of that as they can.
    pub fn explain(&self, mappings: &[Mapping], mut visit: impl FnMut(usize, Obstacles)) {
        for piece in &self.0 {
            let mut found = Obstacles::default();
            for frame in piece.span.round_out(piece.size).pages(piece.size) {
                let first = mappings.partition_point(|it| it.span.end <= frame.start);
                let inside = || mappings[first..].iter().take_while(|it| it.span.overlaps(frame));
                let bytes = frame.clip(piece.span).len();
                let bytes = bytes.min(piece.bytes - found.file - found.divided);
                if inside().any(Mapping::has_object) {
                    found.file += bytes;
                } else if inside().any(|it| !it.span.contains(frame)) {
                    found.divided += bytes;
                }
            }
            visit(piece.row, found);
        }
    }
}
