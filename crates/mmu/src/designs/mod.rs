//! Translation designs. A new one is a file here and a case of [`DesignSpec`].

mod mosaic;

pub use mosaic::MosaicSpec;
use pagelab_trace::{Access, Detail, Notice};
use serde::Deserialize;

use crate::cache::{ExactCaches, SampledCaches};
use crate::{Machine, Outcome};

/// Translates the accesses of one address space.
pub(crate) trait Design: Send {
    fn translate(&mut self, accesses: &[Access]);
    fn observe(&mut self, notice: Notice);
    fn finish(self: Box<Self>) -> Outcome;
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DesignSpec {
    Mosaic(MosaicSpec),
}

impl DesignSpec {
    pub(crate) fn build(&self, machine: &Machine, detail: Detail) -> Box<dyn Design> {
        match (self, detail) {
            (Self::Mosaic(spec), Detail::Pages) => {
                Box::new(mosaic::Mosaic::<SampledCaches>::new(spec, machine))
            }
            (Self::Mosaic(spec), Detail::Lines) => {
                Box::new(mosaic::Mosaic::<ExactCaches>::new(spec, machine))
            }
        }
    }
}
