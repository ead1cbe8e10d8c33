//! Turns the native tracer's words into blocks.

use std::io;
use std::ops::Range;

use pagelab_events::words::{Tag, counted_of, instructions_of, value_of};

use crate::batch::Batch;
use crate::stream::garbled;
use crate::{AccessKind, Builder, Notice};

const LINE: u64 = 64;
const LEAST_SHARED_WORDS: u64 = 256;

/// How much of a process's work the native tracer has seen.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The CPU time that was traced, or that bursts stand for.
    pub nanoseconds: u64,
    /// The part of it that ran natively in code that a JIT compiler may have written.
    pub generated_nanoseconds: u64,
    /// See [`Tag::Slowed`].
    pub slowed_nanoseconds: u64,
    pub bursts: u64,
    /// The instructions of all their warm-ups, and of all their measured parts.
    pub warm_up: u64,
    pub measured: u64,
    /// How often the tracer lost a thread, and the first address at which it did.
    pub abandoned: u64,
    pub first_abandoned: Option<u64>,
}

impl std::ops::AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        self.nanoseconds += other.nanoseconds;
        self.generated_nanoseconds += other.generated_nanoseconds;
        self.slowed_nanoseconds += other.slowed_nanoseconds;
        self.bursts += other.bursts;
        self.warm_up += other.warm_up;
        self.measured += other.measured;
        self.abandoned += other.abandoned;
        self.first_abandoned = self.first_abandoned.or(other.first_abandoned);
    }
}

pub(crate) struct Words {
    pub builder: Builder,
    coverage: Coverage,
    /// A forked child goes on with its parent's numbers.
    first_burst: Option<u64>,
    /// What is left of a string instruction, which may fill many blocks.
    unfinished: (AccessKind, Range<u64>),
    /// Instructions that are yet to be reported, and the words that they are spread over.
    counted: (u64, u64),
    /// Of those words.
    passed: u64,
    batch: Box<Batch>,
}

struct Access {
    kind: AccessKind,
    is_independent: bool,
    address: u64,
    bytes: u64,
}

impl Words {
    pub fn new(builder: Builder) -> Self {
        Self {
            builder,
            coverage: Coverage::default(),
            first_burst: None,
            unfinished: (AccessKind::Load, 0..0),
            counted: (0, 0),
            passed: 0,
            batch: Batch::new(),
        }
    }

    fn take_access(&mut self, words: &mut &[u64]) -> Option<Access> {
        let word = *words.split_off_first()?;
        let Tag::Access { is_store, is_independent, bytes, offset } = Tag::of(word)? else {
            return None;
        };
        self.builder.reach(self.batch.block_start + u64::from(offset));
        let kind = if is_store { AccessKind::Store } else { AccessKind::Load };
        Some(Access { kind, is_independent, address: value_of(word), bytes: bytes.into() })
    }

    fn add(&mut self, it: Access) {
        match it.is_independent {
            true => self.builder.independent_load(it.address, it.bytes as u32),
            false => self.builder.access(it.kind, it.address, it.bytes as u32),
        }
    }

    /// Takes words off the front until there are no more, or the builder's block is full.
    pub fn feed(&mut self, words: &mut &[u64]) -> io::Result<()> {
        while !self.builder.is_full() {
            if self.is_busy() {
                let (kind, rest) = &mut self.unfinished;
                self.builder.access(*kind, rest.start, 1);
                rest.start = (rest.start / LINE + 1) * LINE;
                continue;
            }
            let plain;
            (plain, *words) = words.split_at(self.builder.plain_words(words, &mut self.batch));
            if self.counted.0 == 0 {
                let told = self.batch.vectors.run(
                    #[inline(always)]
                    || plain.iter().map(|word| instructions_of(*word)).sum::<u32>(),
                );
                self.builder.count_instructions(told.into());
            }
            self.pass(plain.len());
            let (Some(&word), before) = (words.first(), words.len()) else { break };
            self.take(word, words).ok_or_else(garbled)?;
            self.pass(before - words.len());
        }
        Ok(())
    }

    /// Counts these words' share of the instructions.
    fn pass(&mut self, words: usize) {
        self.batch.pass(words);
        self.passed += words as u64;
        let (instructions, all) = self.counted;
        // A division for each word would cost more than the word.
        if self.passed >= all.min(LEAST_SHARED_WORDS) {
            let words = all.min(std::mem::take(&mut self.passed));
            let share = (instructions * words).checked_div(all).unwrap_or(0);
            self.builder.count_instructions(share);
            self.counted = (instructions - share, all - words);
        }
    }

    fn take(&mut self, word: u64, words: &mut &[u64]) -> Option<()> {
        let (tag, value) = (Tag::of(word)?, value_of(word));
        if !matches!(tag, Tag::Access { .. }) {
            words.split_off_first();
        }
        match tag {
            Tag::Access { .. } => {
                let it = self.take_access(words)?;
                self.add(it);
            }
            Tag::Fetch { instructions } => {
                if instructions > 0 {
                    self.batch.block_start = value;
                }
                self.builder.instructions(value, instructions.into());
            }
            Tag::Lanes { count } => {
                for lane in 0..count {
                    let it = self.take_access(words)?;
                    if value >> lane & 1 != 0 {
                        self.add(it);
                    }
                }
            }
            Tag::Mask { element_bytes } => {
                let mask = u64::from(value as u32) | *words.split_off_first()? << 32;
                let (it, size) = (self.take_access(words)?, u32::from(element_bytes));
                let elements = (it.bytes as u32).checked_div(size)?;
                let mask = mask & u64::MAX.checked_shr(64u32.checked_sub(elements)?)?;
                if mask != 0 {
                    let (first, end) = (mask.trailing_zeros(), mask.ilog2() + 1);
                    let address = it.address + u64::from(first * size);
                    self.add(Access { address, bytes: ((end - first) * size).into(), ..it });
                }
            }
            Tag::Repeat => {
                let it = self.take_access(words)?;
                self.repeat(value, &it);
            }
            Tag::Notice => {
                let notice = Notice::from_words(words.split_off(..5)?.try_into().ok()?)?;
                if let Notice::Burst { number: number @ 1.., .. } = notice {
                    let first = *self.first_burst.get_or_insert(number);
                    self.coverage.bursts =
                        self.coverage.bursts.max(number.saturating_sub(first) + 1);
                }
                self.builder.notice(notice);
            }
            Tag::Counted => {
                let (instructions, words) = counted_of(value);
                // This word is yet to be passed too.
                self.counted = (instructions, words + 1);
            }
            Tag::Covered => self.coverage.nanoseconds += value,
            Tag::Generated => self.coverage.generated_nanoseconds += value,
            Tag::Slowed => self.coverage.slowed_nanoseconds += value,
            Tag::Abandoned => {
                let first_abandoned = Some(value).filter(|it| *it != 0);
                self.coverage += Coverage { abandoned: 1, first_abandoned, ..Coverage::default() };
            }
        }
        Some(())
    }

    /// A string instruction that has moved its pointer from `start` to the access's address.
    fn repeat(&mut self, start: u64, it: &Access) {
        let (low, high) = match it.address < start {
            true => (it.address + it.bytes, start + it.bytes),
            false => (start, it.address),
        };
        let lines = if low < high { high.div_ceil(LINE) - low / LINE } else { 0 };
        // Each line's first access stands for the rest of them.
        self.builder.count(it.kind, ((high - low) / it.bytes.max(1)).saturating_sub(lines));
        self.unfinished = (it.kind, low..high);
    }

    pub fn coverage(self) -> Coverage {
        let [warm_up, measured] = self.builder.in_bursts;
        Coverage { warm_up, measured, ..self.coverage }
    }

    /// Whether `feed` has more to do even without words.
    pub fn is_busy(&self) -> bool {
        !self.unfinished.1.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use pagelab_events::words::counted_in;
    use proptest::prelude::*;

    use super::*;
    use crate::arch::Vectors;
    use crate::{Addresses, Detail, Event, Totals, slot_of};

    fn accesses(mut builder: Builder) -> (Vec<Event>, Totals, Vec<Addresses>) {
        let block = builder.take(true);
        let (mut events, mut totals) = (block.events(), Totals::default());
        events.retain(|event| {
            if let Event::Notice(Notice::Progress(done)) = event {
                totals += *done;
            }
            matches!(event, Event::Access { .. })
        });
        (events, totals, block.addresses)
    }

    /// A few pages, some of which differ only in their highest bits.
    fn address() -> impl Strategy<Value = u64> {
        (0..3u64, 0..6u64, 0..4096u64)
            .prop_map(|(high, page, offset)| (high << 44) + ((page * 21_845) << 12) + offset)
    }

    proptest! {
        #[test]
        fn words_give_the_blocks_that_single_accesses_do(
            steps in prop::collection::vec((0..3u8, address(), 1..64u16), 0..2500),
            has_addresses: bool,
        ) {
            let builder = || match has_addresses {
                true => Builder::new(Detail::Pages, 0).with_addresses(),
                false => Builder::new(Detail::Pages, 0),
            };
            let (mut plain, mut words, mut block_start) = (builder(), Vec::new(), 0);
            for (kind, address, amount) in steps {
                let tag = if kind == 2 {
                    plain.instructions(address, amount.into());
                    block_start = address;
                    Tag::Fetch { instructions: amount }
                } else {
                    let (is_store, bytes) = (kind == 1, 1 << (amount % 7));
                    let kind = if is_store { AccessKind::Store } else { AccessKind::Load };
                    plain.reach(block_start + u64::from(amount));
                    let mask = if amount < 40 { 0xff } else { address as u8 >> (amount % 8) };
                    if bytes == 8 && mask != 0xff {
                        let tag = Tag::Mask { element_bytes: 1 };
                        words.extend([tag.with(mask.into()), tag.with(0)]);
                        if let Some(last) = mask.checked_ilog2() {
                            let first = mask.trailing_zeros();
                            plain.access(kind, address + u64::from(first), last + 1 - first);
                        }
                    } else {
                        plain.access(kind, address, bytes.into());
                    }
                    Tag::Access { is_store, is_independent: !is_store && amount > 30, bytes, offset: amount as u8 }
                };
                words.push(tag.with(address));
                if amount == 1 {
                    plain.count_instructions(address % 5000);
                    words.push(counted_in(address % 5000, 0));
                }
            }
            let expected = accesses(plain);
            for vectors in Vectors::all() {
                let mut ours = Words::new(builder());
                ours.batch.vectors = vectors;
                ours.feed(&mut &words[..]).unwrap();
                prop_assert_eq!(&accesses(ours.builder), &expected);
            }
        }
    }

    #[test]
    fn the_accesses_do_not_depend_on_which_pages_share_a_slot() {
        let code = 1 << 20;
        let rival = (code + 1..).find(|it| slot_of(*it) == slot_of(code)).unwrap();
        let fetches = |data: u64| {
            let mut builder = Builder::new(Detail::Pages, 0);
            for _ in 0..3 {
                builder.instruction(code << 12, 4);
                builder.access(AccessKind::Store, data << 12, 8);
            }
            let is_fetch = |it: &&_| matches!(it, Event::Access { kind: AccessKind::Fetch, .. });
            accesses(builder).0.iter().filter(is_fetch).count()
        };
        assert_eq!([fetches(rival), fetches(rival + 1)], [1, 1]);
    }

    #[test]
    fn a_string_instruction_of_any_length_touches_each_page() {
        let (start, pages) = (1 << 32, 300_000);
        let store = Tag::Access { is_store: true, is_independent: false, bytes: 8, offset: 0 };
        let mut rest = &[Tag::Repeat.with(start), store.with(start + (pages << 12))][..];
        let (mut words, mut fresh) =
            (Words::new(Builder::new(Detail::Pages, 0)), std::collections::HashSet::new());
        while !rest.is_empty() || words.is_busy() {
            words.feed(&mut rest).unwrap();
            fresh.extend(words.builder.take(false).fresh);
        }
        assert_eq!(fresh.len() as u64, pages);
    }
}
