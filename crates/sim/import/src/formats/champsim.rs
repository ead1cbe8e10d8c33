//! ChampSim: a fixed record for each instruction, with no header and no sizes.

use std::ops::Range;

use pagelab_trace::AccessKind;

use crate::detect::Evidence;
use crate::feed::{Feed, Flow};
use crate::input::Input;
use crate::{Error, Format, Place};

/// The record sizes at which a fork is looked for.
const FORK_LENS: Range<usize> = 24..1025;
const SAMPLED_RECORDS: usize = 64;
/// Most instructions lie this close to the one before.
const NEAR_BYTES: u64 = 4096;

pub struct Layout {
    format: Format,
    len: usize,
    stores: Range<usize>,
    loads: Range<usize>,
    space_id: Range<usize>,
}

pub const STANDARD: Layout =
    Layout { format: Format::Champsim, len: 64, stores: 16..32, loads: 32..64, space_id: 0..0 };
pub const CLOUDSUITE: Layout = Layout {
    format: Format::ChampsimCloudsuite,
    len: 96,
    stores: 24..56,
    loads: 56..88,
    space_id: 88..90,
};

/// The instruction's address, if the record starts as every variant's does: with that and two flags.
#[inline]
fn instruction_of(record: &[u8]) -> Option<u64> {
    let (address, flags) = record.split_first_chunk()?;
    let address = u64::from_le_bytes(*address);
    (address != 0 && matches!(flags, [0 | 1, 0 | 1, ..])).then_some(address)
}

#[inline]
fn operands(slots: &[u8]) -> impl Iterator<Item = u64> {
    slots.as_chunks().0.iter().map(|slot| u64::from_le_bytes(*slot)).filter(|address| *address != 0)
}

/// Finds the record size from the spacing of instruction addresses, which the length cannot tell.
pub fn examine(head: &[u8]) -> Result<Evidence, Error> {
    let known = [STANDARD, CLOUDSUITE];
    let fits = |layout: &&Layout| {
        head.len() >= layout.len
            && head.chunks_exact(layout.len).all(|record| instruction_of(record).is_some())
    };
    let spacing = FORK_LENS.step_by(8).find(|len| runs_like_code(head, *len));
    if let Some(layout) = known.iter().find(|layout| Some(layout.len) == spacing) {
        return Ok(Evidence::Certain(layout.format));
    }
    match spacing {
        // Code that jumps to and fro can look steadier at every second record.
        Some(len) if !known.iter().filter(fits).any(|layout| len % layout.len == 0) => {
            Err(Error::unsupported(format!(
                "its records are {len} bytes long, so it comes from a fork of ChampSim; pagelab \
                 reads those of 64 and 96 bytes, so record it with ChampSim's own tracer"
            )))
        }
        _ => Ok(Evidence::Fits(known.iter().filter(fits).map(|layout| layout.format).collect())),
    }
}

fn runs_like_code(head: &[u8], len: usize) -> bool {
    let addresses: Vec<_> =
        head.chunks_exact(len).take(SAMPLED_RECORDS).map(instruction_of).collect();
    let is_step =
        |pair: &&[_]| matches!(**pair, [Some(a), Some(b)] if u64::abs_diff(a, b) <= NEAR_BYTES);
    let steps = addresses.windows(2).filter(is_step).count();
    steps > 0 && 5 * steps >= 3 * (addresses.len() - 1)
}

#[derive(Default)]
struct Seen {
    address_bits: u64,
    first_space_id: Option<Vec<u8>>,
    has_several_spaces: bool,
}

impl Layout {
    pub fn read(&self, input: Input, feed: &mut Feed) -> Flow {
        let mut seen = Seen::default();
        let outcome = self.read_records(input, feed, &mut seen);
        if (1..1 << 32).contains(&seen.address_bits) {
            feed.caveat(
                "Every data address fits in 32 bits. ChampSim's Pin tracer cuts them to that, \
                 which can fold distant pages together.",
            );
        }
        if seen.has_several_spaces {
            feed.caveat("The records name several address spaces, which were read as one.");
        }
        outcome
    }

    fn read_records(&self, mut input: Input, feed: &mut Feed, seen: &mut Seen) -> Flow {
        loop {
            let (records, origin) = input.records(self.len)?;
            let len = records.len();
            if len == 0 {
                return Ok(());
            }
            for (index, record) in records.chunks_exact(self.len).enumerate() {
                let Some(address) = instruction_of(record) else {
                    let offset = origin.offset + (index * self.len) as u64;
                    return Err(self.not_a_record(Place { offset, ..origin }).into());
                };
                feed.instruction(address, 1)?;
                self.read_operands(record, feed, seen)?;
            }
            input.consume(len);
        }
    }

    #[inline]
    fn read_operands(&self, record: &[u8], feed: &mut Feed, seen: &mut Seen) -> Flow {
        for (kind, slots) in [(AccessKind::Load, &self.loads), (AccessKind::Store, &self.stores)] {
            for address in operands(&record[slots.clone()]) {
                seen.address_bits |= address;
                feed.access(kind, address, 1)?;
            }
        }
        if let id @ [_, ..] = &record[self.space_id.clone()] {
            seen.has_several_spaces |= seen.first_space_id.get_or_insert_with(|| id.into()) != id;
        }
        Ok(())
    }

    fn not_a_record(&self, place: Place) -> Error {
        let Self { format, len, .. } = self;
        Error::Damaged {
            place,
            cause: format!("a {len}-byte {format} record has no address or wrong branch flags"),
            remedy: "check that its ChampSim has this record size, or copy the trace again",
        }
    }
}
