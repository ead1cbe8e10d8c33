//! What a row of the results is made from.

use serde::Deserialize;

use crate::designs::{self, Design};
use crate::machine::scale;
use crate::translator::Translator;
use crate::{Error, Judge, Machine, Perfect, PhysicalMemory};

/// A factor for the size of one level of data TLBs, once the design has changed them. Only that
/// level's misses are then wanted.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CurvePoint {
    /// They all count as hits in the L2.
    L1(f64),
    L2(f64),
}

/// A design on a machine.
#[derive(Deserialize)]
pub struct Variant {
    /// Names it in errors.
    pub label: String,
    pub design: String,
    pub options: serde_json::Value,
    pub machine: Machine,
    pub memory: PhysicalMemory,
    pub curve: Option<CurvePoint>,
    /// It shares one core with the sibling's trace, which it otherwise ignores.
    pub has_sibling: bool,
    /// Each mapping has all its pages from the start.
    pub premapped: bool,
    /// Also count misses by 2 MiB region.
    pub profile: bool,
    /// Also count walks by instruction and by owner. The trace must have addresses.
    pub blame: bool,
    #[serde(skip)]
    pub judge: Option<Box<dyn Judge>>,
}

impl Variant {
    /// Checks the options, and makes the machine what the design has it be. Variants that return
    /// the same can share an engine.
    pub(crate) fn adapt(&mut self) -> Result<String, Error> {
        let design = self.design()?;
        if design.needs().native_walks && self.machine.host.is_some() {
            let remedy = "it has no form for nested paging; leave out it or host_pages";
            return Err(Error::BadOption(remedy.into()));
        }
        design.adapt(&mut self.machine)?;
        self.machine.hold_coalesced_pages();
        if self.has_sibling {
            self.machine.cores = Some(1);
        }
        let mut first_level = self.first_level()?;
        match self.curve {
            Some(CurvePoint::L1(factor)) => {
                // Fetches have no say in the L1 misses of data.
                self.machine.l1_itlb.clear();
                scale(&mut self.machine.l1_tlb, factor);
                let apart = self.machine.has_uneven_l1().then_some(factor);
                first_level += &format!("{:?}", (&self.label, apart));
            }
            Some(CurvePoint::L2(factor)) => scale(&mut self.machine.l2_tlb, factor),
            None => {}
        }
        Ok(first_level)
    }

    fn design(&self) -> Result<Box<dyn Design>, Error> {
        designs::build(&self.design, self.options.clone())
    }

    pub(crate) fn translator(&self) -> Result<Translator, Error> {
        Ok(Translator::new(self.design()?, &self.machine))
    }

    /// All that decides the L1 misses.
    fn first_level(&self) -> Result<String, Error> {
        let (design, machine) = (self.design()?, &self.machine);
        let entries = design.shapes_entries().then_some((&self.design, &self.options));
        let os = (design.paging(), &self.memory, self.premapped, self.has_sibling);
        let tlbs = (&machine.l1_tlb, &machine.l1_itlb, machine.perfect == Some(Perfect::L1));
        let host = machine.host.map(|it| (it.page_size, it.splintered, it.contiguity));
        Ok(format!("{:?}", (entries, os, tlbs, host, machine.contiguity, machine.cores)))
    }
}
