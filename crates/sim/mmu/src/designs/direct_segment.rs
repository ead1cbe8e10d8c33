//! The direct segment of "Efficient Virtual Memory for Big Memory Servers": three registers
//! translate one range, and everything else stays on 4K pages.

use serde::{Deserialize, Serialize};

use super::Design;
use super::options::require_native;
use crate::os::{Paging, Policy};
use crate::{Error, Machine};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DirectSegment {}

impl Design for DirectSegment {
    fn paging(&self) -> Paging {
        Paging::Allocated(Policy { has_segment: true, ..Policy::base_pages() })
    }

    fn adapt(&self, machine: &mut Machine) -> Result<(), Error> {
        require_native(machine)
    }
}
