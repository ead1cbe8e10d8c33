//! Numbers of 4K pages. The address space is in the upper bits, so one table serves all processes.

use std::ops::Range;

/// The OS keeps its books in ranges of plain numbers, which are always those of pages.
pub(crate) type Pages = Range<u64>;
/// The size of a page or a block, as the power of two of its 4K pages.
pub(crate) type Order = u8;

pub(crate) const PAGE_BITS: u32 = 12;
/// The orders that one level of the page table spans.
pub(crate) const LEVEL: Order = 9;
pub(crate) const ORDER_2M: Order = LEVEL;
pub(crate) const ORDER_1G: Order = 2 * LEVEL;
/// The pages whose entries share a cache line, and those that AMD's TLBs join.
pub(crate) const ENTRIES_IN_LINE: Order = 3;
pub(crate) const COALESCED: Order = 2;
/// 64 TiB: half of a four-level address space.
pub(crate) const MAX_ORDER: Order = 34;
pub(crate) const ORDERS: usize = MAX_ORDER as usize + 1;

/// Five levels resolve 57 bits of an address.
const LOCAL_BITS: u32 = 45;
/// Two traces of this many leave seven bits of a word free, which a TLB entry needs.
pub(crate) const SPACES_IN_TRACE: u64 = 2047;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Space(pub u64);

impl Space {
    pub fn of(page: u64) -> Self {
        Self(page >> LOCAL_BITS)
    }

    #[inline(always)]
    pub fn page(self, number: u64) -> u64 {
        self.0 << LOCAL_BITS | local(number)
    }

    pub fn all(self) -> Pages {
        self.page(0)..Self(self.0 + 1).page(0)
    }

    /// The pages that a mapping call names.
    pub fn pages(self, address: u64, len: u64) -> Pages {
        let start = self.page(address >> PAGE_BITS);
        start..(start + len.div_ceil(1 << PAGE_BITS)).min(self.all().end)
    }
}

/// A 4K page of some address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Page(pub u64);

impl Page {
    /// That of the aligned block which holds it. No other address space has the same.
    #[inline(always)]
    pub fn number(self, order: Order) -> u64 {
        self.0 >> order
    }

    /// The aligned block that holds it.
    #[inline(always)]
    pub fn block(self, order: Order) -> Pages {
        block(self.0, order)
    }

    /// In the same address space, whose ends meet.
    pub fn beyond(self, distance: i64) -> Self {
        Self(Space::of(self.0).page(self.0.wrapping_add_signed(distance)))
    }

    pub fn distance_from(self, other: Self) -> i64 {
        local(self.0) as i64 - local(other.0) as i64
    }
}

/// The page's number within its address space.
#[inline(always)]
pub(crate) fn local(page: u64) -> u64 {
    page & ((1 << LOCAL_BITS) - 1)
}

/// The aligned block that holds a page.
#[inline(always)]
pub(crate) fn block(page: u64, order: Order) -> Pages {
    let first = page >> order << order;
    first..first + (1 << order)
}

pub(crate) fn len(pages: &Pages) -> u64 {
    pages.end.saturating_sub(pages.start)
}

pub(crate) fn common<T: Copy + Ord>(a: &Range<T>, b: &Range<T>) -> Range<T> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub(crate) fn covers(outer: &Pages, inner: &Pages) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub(crate) fn bytes(pages: u64) -> u64 {
    pages.saturating_mul(1 << PAGE_BITS)
}

/// The largest of 4K, 2M and 1G that is no larger.
#[inline(always)]
pub(crate) fn conventional(order: Order) -> Order {
    (order / LEVEL * LEVEL).min(ORDER_1G)
}

pub(crate) fn order_of(size: u64) -> Option<Order> {
    let order = size.trailing_zeros().checked_sub(PAGE_BITS)? as Order;
    (size.is_power_of_two() && order <= MAX_ORDER).then_some(order)
}

/// A set of page sizes. 4K is always among them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Orders(u64);

impl Orders {
    pub fn of(orders: impl IntoIterator<Item = Order>) -> Self {
        Self(orders.into_iter().fold(0, |bits, order| bits | 1 << order))
    }

    pub fn contains(self, order: Order) -> bool {
        (self.0 | 1) >> order & 1 == 1
    }

    pub fn largest(self) -> Order {
        (self.0 | 1).ilog2() as Order
    }

    /// Those up to `most`, from the largest to 4K.
    pub fn down_from(self, most: Order) -> impl Iterator<Item = Order> {
        (0..=most.min(self.largest())).rev().filter(move |order| self.contains(*order))
    }

    /// Tiles a range with the fewest aligned blocks that are also aligned when moved by `offset`.
    pub fn tile(self, mut pages: Pages, offset: u64) -> impl Iterator<Item = (u64, Order)> {
        std::iter::from_fn(move || {
            let most = (pages.start | offset).trailing_zeros().min(len(&pages).checked_ilog2()?);
            let order = self.down_from(most as Order).next()?;
            pages.start += 1 << order;
            Some((pages.start - (1 << order), order))
        })
    }
}
