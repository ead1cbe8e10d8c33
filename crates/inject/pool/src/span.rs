//! Address ranges and page sizes.

/// Bytes in a base page.
pub const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageSize {
    Base4K,
    Huge2M,
    Huge1G,
}

impl PageSize {
    pub const ALL: [Self; 3] = [Self::Base4K, Self::Huge2M, Self::Huge1G];

    pub const fn bits(self) -> u32 {
        12 + 9 * self as u32
    }

    pub const fn bytes(self) -> u64 {
        1 << self.bits()
    }

    pub fn from_bytes(bytes: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|size| size.bytes() == bytes)
    }
}

/// The addresses from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub const fn new(start: u64, end: u64) -> Self {
        Self { start, end }
    }

    pub const fn at(start: u64, len: u64) -> Self {
        Self::new(start, start + len)
    }

    /// The pages that a system call's address and length name, if the kernel would accept them.
    pub fn of_call(start: u64, len: u64) -> Option<Self> {
        let end = start.checked_add(len.checked_next_multiple_of(PAGE)?)?;
        (start.is_multiple_of(PAGE) && len > 0).then_some(Self::new(start, end))
    }

    pub const fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub const fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.clip(other).is_empty()
    }

    /// The intersection, which may be empty.
    pub fn clip(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    /// Every page of `size` that this span touches.
    pub fn round_out(self, size: PageSize) -> Self {
        let mask = size.bytes() - 1;
        Self::new(self.start & !mask, (self.end + mask) & !mask)
    }

    /// The pages of an aligned span.
    pub fn pages(self, size: PageSize) -> impl Iterator<Item = Self> + use<> {
        let len = size.bytes();
        (0..self.len() / len).map(move |index| Self::at(self.start + index * len, len))
    }

    /// The pages of `size` that this span covers whole, and the non-empty pieces left at its ends.
    pub fn split_whole(self, size: PageSize) -> (Self, impl Iterator<Item = Self> + use<>) {
        let start = self.start.next_multiple_of(size.bytes()).min(self.end);
        let end = (self.end & !(size.bytes() - 1)).max(start);
        let edges = [Self::new(self.start, start), Self::new(end, self.end)];
        (Self::new(start, end), edges.into_iter().filter(|edge| !edge.is_empty()))
    }
}
