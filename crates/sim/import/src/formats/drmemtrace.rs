//! DynamoRIO's final traces: records of a type, a size and a pointer-sized value.

use pagelab_trace::AccessKind;
use rustc_hash::FxHashMap;

use crate::feed::{Feed, Flow, Stop};
use crate::input::Input;
use crate::{Error, Place};

const LOAD: u16 = 0;
const STORE: u16 = 1;
const BUNDLE: u16 = 17;
const THREAD: u16 = 22;
const THREAD_EXIT: u16 = 23;
const PROCESS: u16 = 24;
const HEADER: u16 = 25;
const FOOTER: u16 = 26;
const MARKER: u16 = 28;
const NOT_FETCHED: u16 = 29;
const MAYBE_FETCHED: u16 = 30;
const ENCODING: u16 = 47;

const TIMESTAMP_MARKER: u16 = 2;
const FILE_TYPE_MARKER: u16 = 9;
/// The file type's bits for a filter on everything, on instructions and on data.
const FILTERED: u64 = 0x1 | 0x80 | 0x100;
/// Enough to hold the markers that open a thread.
const OPENING_BYTES: usize = 4096;

/// 12, or 8 from a 32-bit build, where the second record lies in the header's upper half.
pub fn record_len(head: &[u8]) -> Option<usize> {
    match head {
        [25, 0, 0, 0, _, 0, 0, 0, 0, 0, 0, 0, 22 | 24 | 28, 0, ..] => Some(12),
        [25, 0, 0, 0, _, 0, 0, 0, 22 | 24 | 28, 0, ..] => Some(8),
        _ => None,
    }
}

pub fn read(input: Input, feed: &mut Feed) -> Flow {
    let mut reader = Reader::new(input)?;
    while reader.read_to_timestamp(feed)?.is_some() {}
    Ok(())
}

#[derive(Clone, Copy)]
struct Record {
    kind: u16,
    size: u16,
    value: u64,
}

impl Record {
    #[inline]
    fn new(bytes: &[u8]) -> Self {
        let word = |at: usize| {
            let word = bytes.get(at..).and_then(<[u8]>::first_chunk);
            word.map_or(0, |word| u64::from(u32::from_le_bytes(*word)))
        };
        Self { kind: word(0) as u16, size: (word(0) >> 16) as u16, value: word(4) | word(8) << 32 }
    }

    fn timestamp(self) -> Option<u64> {
        ((self.kind, self.size) == (MARKER, TIMESTAMP_MARKER)).then_some(self.value)
    }
}

/// Which thread a file starts with, and when.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Opening {
    process: Option<u64>,
    thread: Option<u64>,
    pub timestamp: Option<u64>,
}

pub struct Reader {
    input: Input,
    record_len: usize,
    state: State,
}

#[derive(Default)]
struct State {
    thread: Option<u64>,
    process_of_thread: FxHashMap<u64, u64>,
    /// The feed knows that `thread` runs.
    is_announced: bool,
    last_instruction: u64,
    next_instruction: u64,
    has_footer: bool,
}

impl Reader {
    pub fn new(mut input: Input) -> Result<Self, Error> {
        let record_len = record_len(input.fill(OPENING_BYTES)?).ok_or_else(|| Error::Damaged {
            place: input.place(),
            cause: "drmemtrace's header is missing".into(),
            remedy: "check the format, and have DynamoRIO convert raw files first",
        })?;
        Ok(Self { input, record_len, state: State::default() })
    }

    pub fn opening(&self) -> Opening {
        let records = || self.input.unread().chunks_exact(self.record_len).map(Record::new);
        let first = |kind| records().find(|record| record.kind == kind).map(|record| record.value);
        let timestamp = records().find_map(Record::timestamp);
        Opening { process: first(PROCESS), thread: first(THREAD), timestamp }
    }

    /// Feeds records up to the next timestamp, which dates what follows it. `None` at the end.
    pub fn read_to_timestamp(&mut self, feed: &mut Feed) -> Result<Option<u64>, Stop> {
        self.state.is_announced = false;
        loop {
            let (records, origin) = self.input.records(self.record_len)?;
            if records.is_empty() {
                if !self.state.has_footer {
                    feed.caveat("A file lacks drmemtrace's footer, so the trace may be cut short.");
                }
                return Ok(None);
            }
            let (mut len, mut timestamp) = (0, None);
            for record in records.chunks_exact(self.record_len).map(Record::new) {
                let place = || Place { offset: origin.offset + len as u64, ..origin };
                self.state.take(record, feed, place)?;
                (len, timestamp) = (len + self.record_len, record.timestamp());
                if timestamp.is_some() {
                    break;
                }
            }
            self.input.consume(len);
            if timestamp.is_some() {
                return Ok(timestamp);
            }
        }
    }
}

impl State {
    #[inline]
    fn take(&mut self, record: Record, feed: &mut Feed, place: impl Fn() -> Place) -> Flow {
        let Record { kind, size, value } = record;
        let damaged = |cause: &str| Err(Error::damaged(place(), cause).into());
        let is_work = matches!(kind, LOAD | STORE | 10..=BUNDLE | MAYBE_FETCHED | 31 | 48 | 49);
        if is_work && !self.is_announced {
            let Some((process, thread)) = self.running() else {
                return damaged("a record belongs to no living thread");
            };
            feed.run_thread(process, thread)?;
            (self.is_announced, self.has_footer) = (true, false);
        }
        match kind {
            LOAD if (size, value) == (0, 0) => return damaged("a record is all zeros"),
            LOAD => feed.access(AccessKind::Load, value, size.into())?,
            STORE => feed.access(AccessKind::Store, value, size.into())?,
            BUNDLE => match value.to_le_bytes().get(..size.into()) {
                Some(lens) => lens.iter().try_for_each(|len| {
                    self.instruction(self.next_instruction, (*len).into(), feed)
                })?,
                None => return damaged("a bundle counts more instructions than it holds"),
            },
            // Further rounds of a `rep` are no new instruction.
            NOT_FETCHED => {}
            MAYBE_FETCHED if value == self.last_instruction => {}
            // Without a length, it only says where the next access was made.
            _ if is_work && size == 0 => {}
            _ if is_work => self.instruction(value, size.into(), feed)?,
            2..=9 | 27 | 32..=46 => feed.caveat("The trace's prefetches were ignored."),
            18..=21 => feed.caveat("The trace's cache flushes were ignored."),
            THREAD => (self.thread, self.is_announced) = (Some(value), false),
            PROCESS => {
                self.process_of_thread.extend(self.thread.map(|thread| (thread, value)));
                self.is_announced = false;
            }
            THREAD_EXIT => {
                self.is_announced = false;
                if let Some(process) = self.process_of_thread.remove(&value) {
                    feed.end_thread(process, value)?;
                }
            }
            HEADER if self.has_footer => feed.caveat(
                "The file holds several traces in a row, so their threads were not interleaved.",
            ),
            FOOTER => (self.has_footer, self.is_announced) = (true, false),
            MARKER if size == FILE_TYPE_MARKER && value & FILTERED != 0 => feed.caveat(
                "The trace was filtered as it was recorded, so it lacks accesses or instructions.",
            ),
            HEADER | MARKER | ENCODING => {}
            _ => {
                let cause = format!("a record has the unknown type {kind}");
                let remedy = "copy the trace again, or upgrade pagelab if DynamoRIO is newer";
                return Err(Error::Damaged { place: place(), cause, remedy }.into());
            }
        }
        Ok(())
    }

    fn running(&self) -> Option<(u64, u64)> {
        let thread = self.thread?;
        Some((*self.process_of_thread.get(&thread)?, thread))
    }

    #[inline]
    fn instruction(&mut self, address: u64, len: u32, feed: &mut Feed) -> Flow {
        (self.last_instruction, self.next_instruction) =
            (address, address.wrapping_add(len.into()));
        feed.instruction(address, len)
    }
}
