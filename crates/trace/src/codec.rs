//! Turns a block into bytes that zstd compresses well, and back.
//!
//! An access is one byte: its kind, and its slot in a small table of recent granules. One that is
//! not in the table also spells out its distance from the last such access, in a section apart.

use crate::{Access, AccessKind, Block, Notice};

const NOT_RECENT: u8 = 63;

struct Recent {
    granules: [u64; 64],
    /// The last granule that was spelled out, for data and for code.
    origins: [u64; 2],
}

impl Recent {
    fn new() -> Self {
        Self { granules: [0; 64], origins: [0; 2] }
    }

    fn slot(granule: u64) -> u8 {
        (((granule.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * u64::from(NOT_RECENT)) >> 32) as u8
    }

    fn origin(&mut self, kind: u8) -> &mut u64 {
        &mut self.origins[usize::from(kind == AccessKind::Fetch as u8)]
    }
}

pub(crate) fn encode(block: &Block) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(block.accesses.len() + 64);
    let header = [
        block.address_space as usize,
        block.is_last.into(),
        block.accesses.len(),
        block.notices.len(),
    ];
    header.into_iter().for_each(|field| push_varint(&mut bytes, field as u64));
    let mut previous = 0;
    for &(position, notice) in &block.notices {
        push_varint(&mut bytes, (position - std::mem::replace(&mut previous, position)) as u64);
        notice.to_words().into_iter().for_each(|word| push_varint(&mut bytes, word));
    }
    let (mut recent, mut distances) = (Recent::new(), Vec::new());
    bytes.extend(block.accesses.iter().map(|access| {
        let (granule, kind) = (access.granule(), access.kind() as u8);
        let slot = Recent::slot(granule);
        if std::mem::replace(&mut recent.granules[usize::from(slot)], granule) == granule {
            return slot << 2 | kind;
        }
        let distance = granule.wrapping_sub(std::mem::replace(recent.origin(kind), granule)) as i64;
        push_varint(&mut distances, ((distance << 1) ^ (distance >> 63)) as u64);
        NOT_RECENT << 2 | kind
    }));
    bytes.append(&mut distances);
    bytes
}

/// `None` if the bytes are not a block.
pub(crate) fn decode(mut bytes: &[u8]) -> Option<Block> {
    let mut next = || take_varint(&mut bytes);
    let (address_space, is_last) = (u32::try_from(next()?).ok()?, next()? != 0);
    let (access_count, notice_count) = (next()? as usize, next()?);
    let (mut notices, mut position) = (Vec::new(), 0usize);
    for _ in 0..notice_count {
        position =
            position.checked_add(next()? as usize).filter(|position| *position <= access_count)?;
        notices
            .push((position, Notice::from_words([next()?, next()?, next()?, next()?, next()?])?));
    }
    let (codes, mut distances) = bytes.split_at_checked(access_count)?;
    let (mut recent, mut is_whole) = (Recent::new(), true);
    let accesses = codes.iter().map(|code| {
        let (slot, kind) = (code >> 2, code & 3);
        let mut granule = recent.granules[usize::from(slot)];
        if slot == NOT_RECENT {
            let zigzag = take_varint(&mut distances).unwrap_or_else(|| {
                is_whole = false;
                0
            });
            granule = recent.origin(kind).wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
            *recent.origin(kind) = granule;
            recent.granules[usize::from(Recent::slot(granule))] = granule;
        }
        Access(granule << 3 | u64::from(kind))
    });
    let accesses = accesses.collect();
    (is_whole && distances.is_empty()).then_some(Block {
        address_space,
        is_last,
        accesses,
        notices,
    })
}

fn push_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    prop_compose! {
        fn blocks()(
            accesses in prop::collection::vec((prop_oneof![0..80u64, 0..1u64 << 42], 0..4u64), 0..400),
            notices in prop::collection::vec((0..400usize, 0..10u64, any::<[u64; 4]>()), 0..8),
            address_space: u32,
            is_last: bool,
        ) -> Block {
            let mut notices: Vec<_> = notices
                .into_iter()
                .map(|(at, tag, [a, b, c, d])| (at.min(accesses.len()), Notice::from_words([tag, a, b, c, d]).unwrap()))
                .collect();
            notices.sort_by_key(|(at, _)| *at);
            let accesses = accesses.into_iter().map(|(granule, kind)| Access(granule << 3 | kind)).collect();
            Block { address_space, is_last, accesses, notices }
        }
    }

    proptest! {
        #[test]
        fn a_block_survives_encoding(block in blocks()) {
            prop_assert_eq!(decode(&encode(&block)), Some(block));
        }

        #[test]
        fn a_shortened_block_is_refused(block in blocks(), cut: prop::sample::Index) {
            let bytes = encode(&block);
            prop_assert_eq!(decode(&bytes[..cut.index(bytes.len())]), None);
        }

        #[test]
        fn dropping_fetches_keeps_the_rest_in_order(block in blocks()) {
            let data = |block: &Block| -> Vec<(Vec<Access>, Option<Notice>)> {
                let is_data = |access: &Access| access.kind() != AccessKind::Fetch;
                block.segments().map(|(run, notice)| (run.iter().copied().filter(is_data).collect(), notice)).collect()
            };
            let mut stripped = block.clone();
            stripped.drop_fetches();
            prop_assert_eq!(data(&stripped), data(&block));
            prop_assert!(stripped.accesses.iter().all(|access| access.kind() != AccessKind::Fetch));
        }
    }
}
