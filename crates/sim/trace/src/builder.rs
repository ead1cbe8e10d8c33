//! Makes blocks from plain accesses, by the rules that the tracer follows.

use crate::batch::{Batch, Recent};
use crate::block::{LINE_BITS, PAGE_BITS, is_probe_line};
use crate::{AccessKind, Addresses, Block, Code, Codes, Detail, Notice, SLOTS, Totals, slot_of};

const BLOCK_CODES: usize = 1 << 18;
const BLOCK_NOTICES: usize = 1 << 12;
/// An interval of a trace starts and ends at a progress notice, so round numbers come out exact.
const PROGRESS_INSTRUCTIONS: u64 = 1000;
const PROGRESS_ACCESSES: u64 = 4000;
const NO_GRANULE: u64 = u64::MAX;

/// Builds the blocks of one address space.
pub struct Builder {
    detail: Detail,
    block: Block,
    granules: Vec<u64>,
    last_code: Option<Code>,
    last_fetch: u64,
    last_probe: u64,
    unreported: Totals,
    /// That of the last `Notice::Burst`.
    weight: u64,
    /// The instructions that have only warmed the machine up, and those that bursts have measured.
    pub(crate) in_bursts: [u64; 2],
    /// The address of the instruction that runs, if the blocks are to have addresses.
    instruction: Option<u64>,
}

impl Builder {
    pub fn new(detail: Detail, address_space: u32) -> Self {
        Self {
            detail,
            block: Block { address_space, ..Block::default() },
            granules: vec![NO_GRANULE; SLOTS],
            last_code: None,
            last_fetch: NO_GRANULE,
            last_probe: NO_GRANULE,
            unreported: Totals::default(),
            weight: 1,
            in_bursts: [0; 2],
            instruction: None,
        }
    }

    pub fn with_addresses(self) -> Self {
        Self { instruction: Some(0), ..self }
    }

    /// The next accesses are those of the instruction at `address`.
    pub(crate) fn reach(&mut self, address: u64) {
        self.instruction = self.instruction.and(Some(address));
    }

    /// Counts an instruction and notes its fetch. Call this before its loads and stores.
    pub fn instruction(&mut self, address: u64, len: u32) {
        self.instructions(address, 1);
        self.fetch(last_byte(address, len));
    }

    /// The same for several that start in one page.
    pub(crate) fn instructions(&mut self, address: u64, count: u64) {
        self.count_instructions(count);
        self.reach(address);
        self.fetch(address);
    }

    pub(crate) fn count_instructions(&mut self, count: u64) {
        if self.unreported.instructions >= PROGRESS_INSTRUCTIONS && count > 0 {
            self.report_progress();
        }
        self.unreported.instructions += count;
    }

    fn fetch(&mut self, address: u64) {
        let page = address >> PAGE_BITS;
        if std::mem::replace(&mut self.last_fetch, page) != page {
            self.push(page << (PAGE_BITS - self.detail.granule_bits()), AccessKind::Fetch);
        } else if self.detail == Detail::Pages && self.granules[slot_of(page)] != page {
            // The vector loops would stop at each fetch of a page that has left the table.
            self.push(page, Code::REENTRY.kind());
        }
        self.note_addresses(address);
    }

    /// Takes the native tracer's words for as long as they are of the usual kinds, and returns how
    /// many were. Their instructions are not counted.
    pub(crate) fn plain_words(&mut self, words: &[u64], batch: &mut Batch) -> usize {
        if self.detail != Detail::Pages {
            return 0;
        }
        let pages: &[u64; SLOTS] = self.granules[..].try_into().expect("as many");
        let code_of = |page, kind| match pages[slot_of(page)] == page && page != NO_GRANULE {
            true => Code::new(slot_of(page), kind).0,
            false => u16::MAX,
        };
        let mut recent = Recent {
            code: self.last_code.map_or(u16::MAX, |it| it.0),
            fetch: code_of(self.last_fetch, AccessKind::Fetch),
            probe: code_of(self.last_probe, AccessKind::Probe),
        };
        let Block { codes, addresses, .. } = &mut self.block;
        // Nothing is blamed on what only warms up, so that can do without its addresses.
        let addresses = (self.instruction.is_some() && self.weight > 0).then_some(addresses);
        let taken = batch.encode(words, pages, &mut recent, codes, addresses, &mut self.unreported);
        let page_of = |code| Code(code).slot().map(|slot| pages[slot]);
        self.last_code = Some(Code(recent.code));
        self.last_fetch = page_of(recent.fetch).unwrap_or(self.last_fetch);
        self.last_probe = page_of(recent.probe).unwrap_or(self.last_probe);
        self.reach(0);
        self.note_addresses(0);
        taken
    }

    /// Accesses that change no TLB and no cache.
    pub(crate) fn count(&mut self, kind: AccessKind, accesses: u64) {
        match kind {
            AccessKind::Store => self.unreported.stores += accesses,
            _ => self.unreported.loads += accesses,
        }
    }

    /// A load or a store. A read-modify-write is translated once, so it is one store.
    pub fn access(&mut self, kind: AccessKind, address: u64, size: u32) {
        if self.unreported.loads + self.unreported.stores >= PROGRESS_ACCESSES {
            self.report_progress();
        }
        self.count(kind, 1);
        let bits = self.detail.granule_bits();
        for granule in address >> bits..=last_byte(address, size) >> bits {
            self.push(granule, kind);
            let first_byte = address.max(granule << bits);
            if self.detail == Detail::Pages
                && is_probe_line(first_byte as u32 >> LINE_BITS, slot_of(granule) as u32)
                && std::mem::replace(&mut self.last_probe, granule) != granule
            {
                self.block.codes.push(Code::new(slot_of(granule), AccessKind::Probe));
            }
            self.note_addresses(first_byte);
        }
    }

    /// A load whose data no address waits for. Only a fresh granule's code can say so.
    pub fn independent_load(&mut self, address: u64, size: u32) {
        let first = self.block.codes.len();
        self.access(AccessKind::Load, address, size);
        let fresh = self.block.codes[first..].iter_mut().filter(|it| it.slot().is_none());
        fresh.for_each(|code| *code = Code::FRESH_AND_INDEPENDENT);
    }

    /// For the codes that have just been added.
    fn note_addresses(&mut self, data: u64) {
        if let Some(instruction) = self.instruction {
            self.block.addresses.resize(self.block.codes.len(), Addresses::new(instruction, data));
        }
    }

    pub fn notice(&mut self, notice: Notice) {
        self.report_progress();
        self.block.notices.push((self.block.codes.len(), notice));
        if let Notice::Burst { weight, .. } = notice {
            self.weight = weight;
        }
        // After a mapping call or on another thread, a repeated page may well miss.
        (self.last_code, self.last_fetch) = (None, NO_GRANULE);
    }

    /// Whether it is time to [`take`](Self::take) the block.
    pub fn is_full(&self) -> bool {
        self.block.codes.len() >= BLOCK_CODES || self.block.notices.len() >= BLOCK_NOTICES
    }

    pub fn take(&mut self, is_last: bool) -> Block {
        if is_last {
            self.report_progress();
        }
        self.granules.fill(NO_GRANULE);
        let (address_space, codes) = (self.block.address_space, Codes::recycled(0));
        let next = Block { address_space, codes, ..Block::default() };
        Block { is_last, ..std::mem::replace(&mut self.block, next) }
    }

    fn push(&mut self, granule: u64, kind: AccessKind) {
        let slot = slot_of(granule);
        let code = Code::new(slot, kind);
        if std::mem::replace(&mut self.granules[slot], granule) != granule {
            self.block.codes.push(Code::fresh(kind));
            self.block.fresh.push(granule);
        } else if self.last_code != Some(code) {
            self.block.codes.push(code);
        }
        self.last_code = Some(code);
    }

    pub(crate) fn report_progress(&mut self) {
        let Totals { instructions, loads, stores } = std::mem::take(&mut self.unreported);
        if self.weight != 1 {
            self.in_bursts[usize::from(self.weight > 0)] += instructions;
        }
        let [instructions, loads, stores] =
            [instructions, loads, stores].map(|it| it.saturating_mul(self.weight));
        let done = Totals { instructions, loads, stores };
        if done != Totals::default() {
            self.block.notices.push((self.block.codes.len(), Notice::Progress(done)));
        }
    }
}

fn last_byte(address: u64, size: u32) -> u64 {
    address.saturating_add(u64::from(size.max(1)) - 1)
}
