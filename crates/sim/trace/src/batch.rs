//! Makes page-level codes of many of the native tracer's words at a time.
//!
//! The work is done in three passes, each without a long chain of dependent steps: the words become
//! codes, their pages are found in the table, and the repeats are dropped.

use std::hint::select_unpredictable;

use pagelab_events::words::{Tag, instructions_of, value_of};

use crate::arch::{self, Vectors};
use crate::block::{LINE_BITS, PAGE_BITS, is_probe_line};
use crate::{AccessKind, Addresses, Code, SLOTS, Totals, slot_of};

/// Few enough that progress is reported often, and that all stays in the L1 cache.
const BATCH_WORDS: usize = 1024;
/// Added to a code, this says that its access touches the page's sampled line.
pub(crate) const PROBING: u16 = 1 << 15;
/// For a word that is neither a fetch nor an access within one page. No table has it.
const IRREGULAR: u64 = u64::MAX - 1;

/// The last code, and those of the last fetch and the last probe; `u16::MAX` for none.
#[derive(Clone, Copy)]
pub(crate) struct Recent {
    pub code: u16,
    pub fetch: u16,
    pub probe: u16,
}

/// What the first pass has made of the next words.
pub(crate) struct Batch {
    pages: [u64; BATCH_WORDS],
    codes: [u16; BATCH_WORDS],
    next: usize,
    len: usize,
    pub vectors: Vectors,
    /// Where the block of instructions that runs has started.
    pub block_start: u64,
}

impl Batch {
    pub fn new() -> Box<Self> {
        let (pages, codes) = ([0; BATCH_WORDS], [0; BATCH_WORDS]);
        Box::new(Self {
            pages,
            codes,
            next: 0,
            len: 0,
            vectors: Vectors::of_this_cpu(),
            block_start: 0,
        })
    }

    /// Appends the codes of `words` up to the first that is irregular or whose page is not in the
    /// table, and returns their number. They must go on from where the last ones were passed.
    pub fn encode(
        &mut self,
        words: &[u64],
        table: &[u64; SLOTS],
        recent: &mut Recent,
        codes: &mut Vec<Code>,
        addresses: Option<&mut Vec<Addresses>>,
        totals: &mut Totals,
    ) -> usize {
        if self.next >= self.len {
            (self.next, self.len) = (0, words.len().min(BATCH_WORDS));
            let (pages, codes) = (&mut self.pages[..self.len], &mut self.codes[..self.len]);
            self.vectors.run(
                #[inline(always)]
                || unpack(words, pages, codes),
            );
        }
        let (pages, marked) =
            (&self.pages[self.next..self.len], &mut self.codes[self.next..self.len]);
        let (mut len, mut masks) = (0, [0; 2]);
        loop {
            len += count_known(&pages[len..], &marked[len..], table, words[len..].as_ptr());
            // libc's string functions mask off the end of most accesses, which changes no code.
            match (&words[len..], &pages[len..], &mut marked[len..]) {
                ([mask, ..], [_, _, page, ..], [low, high, code, ..])
                    if matches!(Tag::of(*mask), Some(Tag::Mask { .. }))
                        && mask & 1 != 0
                        && addresses.is_none()
                        && is_known(table, *page, *code) =>
                {
                    (*low, *high, len) = (*code, *code, len + 3);
                    masks[usize::from(*code % 2)] += 2;
                }
                _ => break,
            }
        }
        let known = &marked[..len];
        let [loads, stores] = match addresses {
            None => arch::pack(self.vectors, known, recent, codes)
                .unwrap_or_else(|| pack_singly(known, recent, codes, |_, _| ())),
            Some(addresses) => {
                addresses.resize(codes.len() + 2 * len, Addresses::default());
                let (room, mut start) = (&mut addresses[..], self.block_start);
                let counts = pack_singly(known, recent, codes, |word, position| {
                    // The second is for a probe.
                    room[position..][..2].fill(addresses_of(words[word], &mut start))
                });
                self.block_start = start;
                addresses.truncate(codes.len());
                counts
            }
        };
        totals.loads += loads - masks[0];
        totals.stores += stores - masks[1];
        len
    }

    pub fn pass(&mut self, words: usize) {
        self.next += words;
    }
}

#[inline(always)]
fn unpack(words: &[u64], pages: &mut [u64], codes: &mut [u16]) {
    for ((word, page), code) in words.iter().zip(pages).zip(codes) {
        let (address, (kind, bytes)) = (value_of(*word), Tag::kind_and_bytes(*word));
        let is_access = kind < AccessKind::Fetch as u32;
        let is_within = address as u32 % (1 << PAGE_BITS) + bytes <= 1 << PAGE_BITS;
        let is_regular = is_access & is_within | (kind == AccessKind::Fetch as u32);
        let slot = slot_of(address >> PAGE_BITS) as u32;
        let is_probing = is_access & is_probe_line(address as u32 >> LINE_BITS, slot);
        *page = if is_regular { address >> PAGE_BITS } else { IRREGULAR };
        *code = (slot << 2 | kind | (u32::from(is_probing) * u32::from(PROBING))) as u16;
    }
}

/// For an access or a fetch.
#[inline(always)]
fn addresses_of(word: u64, block_start: &mut u64) -> Addresses {
    let (value, is_fetch) =
        (value_of(word), Tag::kind_and_bytes(word).0 == AccessKind::Fetch as u32);
    *block_start = select_unpredictable(instructions_of(word) > 0, value, *block_start);
    let of_access = *block_start + u64::from(Tag::offset(word));
    Addresses::new(select_unpredictable(is_fetch, value, of_access), value)
}

#[inline(always)]
fn is_known(table: &[u64; SLOTS], page: u64, code: u16) -> bool {
    table[usize::from(code >> 2) % SLOTS] == page
}

/// A gather takes twice as long as these loads. Meanwhile the next batch's words come over from the
/// core that wrote them.
#[inline(always)]
fn count_known(pages: &[u64], codes: &[u16], table: &[u64; SLOTS], words: *const u64) -> usize {
    let is_known = |(page, code): (&u64, &u16)| is_known(table, *page, *code);
    let mut count = 0;
    for (pages, codes) in pages.as_chunks::<8>().0.iter().zip(codes.as_chunks::<8>().0) {
        arch::prefetch(words.wrapping_add(count + BATCH_WORDS));
        if !pages.iter().zip(codes).all(is_known) {
            break;
        }
        count += 8;
    }
    count + pages[count..].iter().zip(&codes[count..]).take_while(|it| is_known(*it)).count()
}

/// Appends the codes that repeat nothing, each followed by any probe. Returns the loads and stores.
/// `note` gets each one's place among the known, and where in `codes` it would go.
#[inline(always)]
fn pack_singly(
    known: &[u16],
    recent: &mut Recent,
    codes: &mut Vec<Code>,
    mut note: impl FnMut(usize, usize),
) -> [u64; 2] {
    let (mut len, mut last) = (codes.len(), *recent);
    codes.resize(len + 2 * known.len(), Code(0));
    for (index, marked) in known.iter().enumerate() {
        note(index, len);
        // Only the probes are rare enough for a branch.
        let code = marked & !PROBING;
        let is_wanted = code != last.fetch;
        last.fetch = if Code(code).kind() == AccessKind::Fetch { code } else { last.fetch };
        codes[len] = Code(code);
        len += usize::from(is_wanted & (code != last.code));
        last.code = if is_wanted { code } else { last.code };
        let probe = code | AccessKind::Probe as u16;
        if marked & PROBING != 0 && std::mem::replace(&mut last.probe, probe) != probe {
            codes[len] = Code(probe);
            len += 1;
        }
    }
    codes.truncate(len);
    *recent = last;
    let count = |kind| known.iter().map(|it| u16::from(it % 4 == kind as u16)).sum::<u16>().into();
    [AccessKind::Load, AccessKind::Store].map(count)
}
