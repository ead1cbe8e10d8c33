//! From a page's mapping to its TLB entries: the design's, as the CPU and a hypervisor change them.

use crate::Machine;
use crate::designs::{Design, Translation};
use crate::frames::Frame;
use crate::hash::is_among;
use crate::os::{Mapping, Os};
use crate::pages::{COALESCED, Page, Pages, block};
use crate::tlb::Entry;
use crate::walk::HostPages;

pub(crate) struct Translator {
    pub design: Box<dyn Design>,
    host_pages: Option<HostPages>,
    contiguity: Option<f64>,
}

impl Translator {
    pub fn new(design: Box<dyn Design>, machine: &Machine) -> Self {
        Self {
            design,
            host_pages: machine.host.map(HostPages::new),
            contiguity: machine.contiguity,
        }
    }

    #[inline(always)]
    pub fn translate(&self, page: Page, mapping: Mapping, os: &Os) -> Translation {
        let mut translation = self.design.translate(page, mapping, os);
        if let Some(share) = self.contiguity
            && translation.l1 == Entry::page(page, 0)
            && (mapping.order >= COALESCED
                || os.was_faulted_in_order(page) && is_among(page.number(COALESCED), share))
        {
            let entry = Entry::page(page, COALESCED);
            (translation.l1, translation.l2) = (entry, entry);
        }
        let Some(host) = self.host_pages else { return translation };
        // An entry maps straight to the host's memory, so it is as small as the smaller page.
        let frame = Frame::identical_to(page.0);
        let order = match self.contiguity {
            Some(_) => host.joined_order_at(frame),
            None => host.order_at(frame),
        };
        let (l1, l2) = (translation.l1.within(page, order), translation.l2.within(page, order));
        Translation { l1, l2, ..translation }
    }

    /// The pages whose translation may change when these are mapped or unmapped.
    pub fn dependents(&self, pages: Pages) -> Pages {
        let Pages { start, end } = self.design.dependents(pages);
        match self.contiguity {
            Some(_) => block(start, COALESCED).start..end.next_multiple_of(1 << COALESCED),
            None => start..end,
        }
    }
}
