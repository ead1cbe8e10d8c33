//! A page-table entry that needs one spare bit to name any page size.
//!
//! A page of 2^k frames leaves the low k bits of its frame number unused. With the bit set, they
//! hold k - 1 ones under a zero, as in figure 5 of "Tailored Page Sizes".

use crate::frames::Frame;
use crate::pages::Order;

const TAILORED: u64 = 1;
const WRITE_PROTECTED: u64 = 2;
const FRAME_SHIFT: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pte(u64);

impl Pte {
    pub fn new(Frame(frame): Frame, order: Order) -> Self {
        match order {
            0 => Self(frame << FRAME_SHIFT),
            _ => Self((frame | ((1 << (order - 1)) - 1)) << FRAME_SHIFT | TAILORED),
        }
    }

    pub fn order(self) -> Order {
        if self.0 & TAILORED == 0 {
            0
        } else {
            1 + (self.0 >> FRAME_SHIFT).trailing_ones() as Order
        }
    }

    pub fn frame(self) -> Frame {
        Frame(self.0 >> FRAME_SHIFT >> self.order() << self.order())
    }

    /// Since a fork, until the next store.
    pub fn is_protected(self) -> bool {
        self.0 & WRITE_PROTECTED != 0
    }

    pub fn protected(self, is_protected: bool) -> Self {
        Self(self.0 & !WRITE_PROTECTED | if is_protected { WRITE_PROTECTED } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pages::MAX_ORDER;

    #[test]
    fn each_size_takes_one_more_bit_of_the_frame_number() {
        let frame_field = |order| Pte::new(Frame(0b1_0000), order).0 >> FRAME_SHIFT;
        assert_eq!([0, 1, 2, 3, 4].map(frame_field), [0b10000, 0b10000, 0b10001, 0b10011, 0b10111]);
    }

    #[test]
    fn every_size_and_frame_comes_back() {
        for order in 0..=MAX_ORDER {
            for frame in [0, 1, 2, 0b1011, 0xfff].map(|number| Frame(number << order)) {
                let pte = Pte::new(frame, order).protected(true);
                assert_eq!((pte.frame(), pte.order()), (frame, order));
            }
        }
    }
}
