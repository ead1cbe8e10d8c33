//! The host's half of a two-dimensional walk.

use super::{Table, entry_number};
use crate::cache::Line;
use crate::frames::Frame;
use crate::hash::is_among;
use crate::pages::{COALESCED, LEVEL, Order, Page, order_of};
use crate::{Host, Machine};

/// Keeps the host's tables apart from the guest's in the data caches.
const FIRST_HOST_TABLE: usize = 8;

/// The size of the host's page under each frame of the guest.
#[derive(Clone, Copy)]
pub(crate) struct HostPages {
    order: Order,
    splintered: f64,
    contiguity: f64,
}

impl HostPages {
    pub fn new(host: Host) -> Self {
        let Host { page_size, splintered, contiguity, .. } = host;
        Self { order: order_of(page_size).unwrap_or(0), splintered, contiguity }
    }

    /// That of the largest entry which a TLB that joins pages can make here.
    pub fn joined_order_at(self, frame: Frame) -> Order {
        match self.order_at(frame) {
            // Other groups than those which the guest's share chooses.
            0 if is_among(!frame.0 >> COALESCED, self.contiguity) => COALESCED,
            order => order,
        }
    }

    pub fn order_at(self, frame: Frame) -> Order {
        let is_whole = self.splintered == 0.0 || !is_among(frame.0 >> self.order, self.splintered);
        if is_whole { self.order } else { 0 }
    }
}

/// The guest's frame that holds a page's table of that level. Each level's tables lie together,
/// in the order of what they map, and above any frame of data.
pub(super) fn table_frame(page: Page, level: usize) -> Frame {
    Frame(1 << 57 | (level as u64) << 50 | entry_number(page.0, level + 1))
}

pub(super) struct HostWalker {
    table: Table,
    pages: HostPages,
    /// The frames that the guest's walk in progress has needed.
    walked: Vec<Frame>,
}

impl HostWalker {
    pub fn new(machine: &Machine, host: Host) -> Self {
        let table = Table::new(machine, host.levels);
        Self { table, pages: HostPages::new(host), walked: Vec::new() }
    }

    fn leaf(&self, frame: Frame) -> usize {
        usize::from(self.pages.order_at(frame) / LEVEL)
    }

    pub fn walk(&mut self, frame: Frame, read: &mut impl FnMut(Line)) {
        let last = self.leaf(frame);
        let first = self.table.start(frame.0, last, |cache, entry| cache.contains(entry, entry));
        for level in (last..first + 1).rev() {
            read(Line::holding(FIRST_HOST_TABLE + level, entry_number(frame.0, level)));
        }
        self.walked.push(frame);
    }

    /// The caches learn from a nested walk only once it is complete.
    pub fn fill_caches(&mut self) {
        for index in 0..self.walked.len() {
            let frame = self.walked[index];
            self.table.begin_walk(frame.0, self.leaf(frame));
        }
        self.walked.clear();
    }
}
