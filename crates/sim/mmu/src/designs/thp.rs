//! Linux's transparent huge pages, set to `always`: a fault tries for a whole 2M page.

use serde::{Deserialize, Serialize};

use super::Design;
use crate::os::{Paging, Policy, Timing};
use crate::pages::{ORDER_2M, Orders};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Thp {
    /// As if khugepaged were instant. At its default pace it does little in a short run.
    collapse: bool,
}

impl Design for Thp {
    fn paging(&self) -> Paging {
        Paging::Allocated(Policy {
            orders: Orders::of([ORDER_2M]),
            timing: Timing::Demand { collapse: self.collapse },
            ..Policy::base_pages()
        })
    }
}
