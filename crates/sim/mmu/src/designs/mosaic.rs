//! Today's hardware, with each address on the page size that a layout gives it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Design;
use super::options::Size;
use crate::os::{Paging, Sizes, SizesByProgram};
use crate::pages::PAGE_BITS;

/// Start address, end address and page size; in order, disjoint and aligned. The rest is 4K.
type Windows = Vec<(u64, u64, Size)>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mosaic {
    windows: Windows,
    /// What takes their place in the programs that start in some address spaces, and their forks.
    programs: Vec<(Vec<u32>, Windows)>,
}

fn sizes(windows: &Windows) -> Arc<Sizes> {
    let windows = windows.iter();
    let windows = windows.map(|(start, end, size)| (start >> PAGE_BITS..end >> PAGE_BITS, size.0));
    Arc::new(Sizes::new(&windows.collect::<Vec<_>>()))
}

impl Design for Mosaic {
    fn paging(&self) -> Paging {
        let own = self.programs.iter().flat_map(|(spaces, windows)| {
            let sizes = sizes(windows);
            spaces.iter().map(move |space| (*space, Arc::clone(&sizes)))
        });
        Paging::Fixed(SizesByProgram { own: own.collect(), others: sizes(&self.windows) })
    }
}
