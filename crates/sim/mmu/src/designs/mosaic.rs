//! Today's hardware, with each address on the page size that a layout gives it.

use serde::{Deserialize, Serialize};

use super::Design;
use super::options::Size;
use crate::os::{Paging, Sizes};
use crate::pages::PAGE_BITS;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mosaic {
    /// Start address, end address and page size; in order, disjoint and aligned. The rest is 4K.
    windows: Vec<(u64, u64, Size)>,
}

impl Design for Mosaic {
    fn paging(&self) -> Paging {
        let windows = self.windows.iter();
        let windows =
            windows.map(|(start, end, size)| (start >> PAGE_BITS..end >> PAGE_BITS, size.0));
        Paging::Fixed(Sizes::new(&windows.collect::<Vec<_>>()))
    }
}
