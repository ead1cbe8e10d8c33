//! Finds the addresses that control may reach from afar, without decoding a whole program.
//!
//! Any bytes that read like a reference count as one. A false one only narrows the choice of
//! instructions to move; a missed one could land in the middle of a jump.

use std::collections::HashSet;
use std::ops::Range;

use memchr::{memchr_iter, memchr3_iter};

use crate::module::{Module, Segment};

/// Those within `ranges`, which are sorted by start and by end.
pub fn far_entries(module: &Module, ranges: &[Range<u64>]) -> HashSet<u64> {
    let mut entries = HashSet::from([module.entry()]);
    let all = ranges.first().map_or(0, |it| it.start)..ranges.last().map_or(0, |it| it.end);
    let mut note = |address: u64| {
        let next = || ranges.get(ranges.partition_point(|range| range.end <= address));
        if all.contains(&address) && next().is_some_and(|range| range.start <= address) {
            entries.insert(address);
        }
    };
    let mut tables = Vec::new();
    for segment in module.segments() {
        if segment.is_code() {
            branches(&segment).for_each(&mut note);
            tables.extend(taken_addresses(&segment).inspect(|address| note(*address)));
        }
        // Function pointers, absolute jump tables, and the addends of relocations.
        let aligned = segment.bytes.get(segment.address.wrapping_neg() as usize % 8..);
        for word in aligned.unwrap_or_default().as_chunks().0 {
            note(module.bias().wrapping_add(u64::from_le_bytes(*word)));
        }
    }
    tables.sort_unstable();
    tables.dedup();
    for (index, table) in tables.iter().enumerate() {
        cases(module, *table..tables.get(index + 1).map_or(u64::MAX, |end| *end))
            .for_each(&mut note);
    }
    entries
}

/// Where a 32-bit displacement at `offset` points, if it ends an instruction.
fn relative(segment: &Segment, offset: usize) -> Option<u64> {
    let distance = i32::from_le_bytes(*segment.bytes.get(offset..)?.first_chunk()?);
    Some((segment.address + offset as u64 + 4).wrapping_add_signed(distance.into()))
}

/// `call`, `jmp` and conditional jumps.
fn branches<'a>(segment: &'a Segment) -> impl Iterator<Item = u64> + 'a {
    memchr3_iter(0xe8, 0xe9, 0x0f, segment.bytes).filter_map(|at| match segment.bytes[at..] {
        [0x0f, 0x80..=0x8f, ..] => relative(segment, at + 2),
        [0x0f, ..] => None,
        _ => relative(segment, at + 1),
    })
}

/// `lea register, [rip + distance]`.
fn taken_addresses<'a>(segment: &'a Segment) -> impl Iterator<Item = u64> + 'a {
    let is_relative = |at: &usize| segment.bytes.get(at + 1).is_some_and(|mode| mode & 0xc7 == 5);
    memchr_iter(0x8d, segment.bytes).filter(is_relative).filter_map(|at| relative(segment, at + 2))
}

/// The targets of a `switch` in position-independent code, if `table` holds its distances.
fn cases(module: &Module, table: Range<u64>) -> impl Iterator<Item = u64> {
    let home = module.segments().find(|segment| segment.holds(table.start));
    let bytes = home.map_or(&[][..], |home| &home.bytes[(table.start - home.address) as usize..]);
    let distances = bytes.as_chunks().0.iter().take(((table.end - table.start) / 4) as usize);
    distances
        .map(move |it| table.start.wrapping_add_signed(i32::from_le_bytes(*it).into()))
        .take_while(|target| module.segments().any(|it| it.is_code() && it.holds(*target)))
}
