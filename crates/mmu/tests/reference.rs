//! The simulator against a slow, obvious model of the same machine, on random traces.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;

use pagelab_mmu::{
    CacheSpec, Counts, DesignSpec, Geometry, Machine, MosaicSpec, Outcome, Serves, TlbSpec,
    simulate,
};
use pagelab_trace::{Access, AccessKind, Block, Detail, Notice};
use proptest::prelude::*;
use proptest::sample::Index;

const K4: u64 = 4 << 10;
const M2: u64 = 2 << 20;
const G1: u64 = 1 << 30;
const CACHE_LATENCY: u64 = 7;
const MEMORY_LATENCY: u64 = 100;

#[derive(Clone, Copy, Debug)]
enum Event {
    Touch(u64, AccessKind),
    Unmap(u64, u64),
}

/// For each set, its pages (start and size) from the least to the most recently used.
struct PlainTable {
    geometry: Geometry,
    sets: HashMap<u64, Vec<(u64, u64)>>,
}

impl PlainTable {
    fn new(geometry: Geometry) -> Self {
        Self { geometry, sets: HashMap::new() }
    }

    fn touch(&mut self, address: u64, size: u64) -> bool {
        let page = (address / size * size, size);
        let set_count = (self.geometry.entries / self.geometry.ways) as u64;
        let set = self.sets.entry(address / size % set_count).or_default();
        let hit = set.contains(&page);
        set.retain(|other| *other != page);
        set.push(page);
        if set.len() > self.geometry.ways {
            set.remove(0);
        }
        hit
    }
}

fn tlb_hits(
    level: &mut [PlainTable],
    specs: &[TlbSpec],
    address: u64,
    size: u64,
    kind: AccessKind,
) -> bool {
    let excluded = if kind == AccessKind::Load { Serves::Stores } else { Serves::Loads };
    let fits = |spec: &TlbSpec| {
        spec.serves != excluded && (spec.sizes.contains(&size) || spec.splits.contains(&size))
    };
    let holders: Vec<_> = (0..specs.len()).filter(|array| fits(&specs[*array])).collect();
    let Some(&first) = holders.first() else { return false };
    let sets = (specs[first].geometry.entries / specs[first].geometry.ways) as u64;
    let array = holders[(address / size / sets) as usize % holders.len()];
    level[array].touch(address, size.min(*specs[array].sizes.iter().max().unwrap()))
}

/// Its one data cache never evicts, so only the first read of a page-table line goes to memory.
fn reference(machine: &Machine, windows: &[(u64, u64, u64)], events: &[Event]) -> Outcome {
    let tables = |specs: &[TlbSpec]| {
        specs.iter().map(|spec| PlainTable::new(spec.geometry)).collect::<Vec<_>>()
    };
    let (mut l1, mut l2) = (tables(&machine.l1_tlb), tables(&machine.l2_tlb));
    let mut walk_caches = machine.walk_caches.map(PlainTable::new);
    let mut lines_read = Vec::new();
    let (mut counts, mut profile) =
        (Counts::default(), BTreeMap::<_, pagelab_mmu::RegionMisses>::new());
    for &event in events {
        let (address, kind) = match event {
            Event::Touch(_, AccessKind::Fetch) => continue,
            Event::Touch(address, kind) => (address, kind),
            Event::Unmap(start, len) => {
                for set in l1.iter_mut().chain(&mut l2).flat_map(|table| table.sets.values_mut()) {
                    set.retain(|(page, size)| *page < start || page + size > start + len);
                }
                continue;
            }
        };
        let size = windows
            .iter()
            .find(|(start, end, _)| (*start..*end).contains(&address))
            .map_or(K4, |window| window.2);
        if tlb_hits(&mut l1, &machine.l1_tlb, address, size, kind) {
            continue;
        }
        let region = profile.entry(address / M2 * M2).or_default();
        if tlb_hits(&mut l2, &machine.l2_tlb, address, size, kind) {
            counts.l2_hits += 1;
            region.l2_hits += 1;
            continue;
        }
        counts.walks += 1;
        region.walks += 1;
        // The bytes that an entry of each level spans, with that level's walk cache.
        let mut to_read = vec![size];
        for (span, cache) in [M2, G1, 512 * G1].into_iter().zip(walk_caches.iter_mut().rev()) {
            if span > size {
                if cache.touch(address, span) {
                    break;
                }
                to_read.push(span);
            }
        }
        for span in to_read {
            let line = (span, address / span / 8);
            counts.walk_refs += 1;
            counts.walk_cycles +=
                if lines_read.contains(&line) { CACHE_LATENCY } else { MEMORY_LATENCY };
            lines_read.push(line);
        }
    }
    Outcome { counts, profile }
}

fn block(events: &[Event], detail: Detail, address_space: u32) -> Block {
    let mut block = Block { address_space, ..Block::default() };
    for &event in events {
        match event {
            Event::Touch(address, kind) => {
                block.accesses.push(Access::new(address >> detail.granule_bits(), kind))
            }
            Event::Unmap(address, len) => {
                block.notices.push((block.accesses.len(), Notice::Unmap { address, len }))
            }
        }
    }
    block
}

fn run(
    blocks: Vec<Block>,
    detail: Detail,
    machine: &Machine,
    layouts: &[Vec<(u64, u64, u64)>],
) -> Vec<Outcome> {
    let design = |windows: &Vec<_>| {
        DesignSpec::Mosaic(MosaicSpec { windows: windows.clone(), profile: true })
    };
    let designs: Vec<_> = layouts.iter().map(design).collect();
    simulate(blocks.into_iter().map(Ok::<_, Infallible>), detail, machine, &designs, || Ok(()))
        .unwrap()
        .outcomes
}

/// Both of the simulator's LRU structures, with any number of sets.
fn geometries() -> impl Strategy<Value = Geometry> {
    (1..6usize, prop_oneof![1..5usize, 15..20usize])
        .prop_map(|(sets, ways)| Geometry { entries: sets * ways, ways })
}

/// The shapes that the presets have.
fn tlb_levels() -> impl Strategy<Value = Vec<TlbSpec>> {
    type Shape = &'static [(&'static [u64], &'static [u64], Serves)];
    const SHAPES: [Shape; 6] = [
        &[(&[K4], &[], Serves::Both), (&[M2], &[], Serves::Both), (&[G1], &[], Serves::Both)],
        &[(&[K4, M2, G1], &[], Serves::Both)],
        &[(&[K4], &[], Serves::Both)],
        &[(&[K4, M2], &[G1], Serves::Both)],
        &[(&[K4, M2], &[], Serves::Both), (&[K4, G1], &[], Serves::Both)],
        &[
            (&[K4], &[], Serves::Loads),
            (&[M2, G1], &[], Serves::Loads),
            (&[K4, M2, G1], &[], Serves::Stores),
        ],
    ];
    (prop::sample::select(&SHAPES[..]), [geometries(), geometries(), geometries()]).prop_map(
        |(shape, geometries)| {
            let arrays = shape.iter().zip(geometries);
            arrays
                .map(|((sizes, splits, serves), geometry)| TlbSpec {
                    geometry,
                    sizes: sizes.to_vec(),
                    splits: splits.to_vec(),
                    serves: *serves,
                })
                .collect()
        },
    )
}

prop_compose! {
    fn machines()(
        l1_tlb in tlb_levels(), l2_tlb in tlb_levels(), walk_caches in [geometries(), geometries(), geometries()]
    ) -> Machine {
        let caches = vec![CacheSpec { size: 8 << 20, ways: 16, latency: CACHE_LATENCY }];
        Machine { l1_tlb, l2_tlb, walk_caches, caches, memory_latency: MEMORY_LATENCY }
    }
}

prop_compose! {
    /// A few values at each level of the page table, so that every cache both hits and misses.
    fn addresses()(top in prop_oneof![9 => Just(0), 1 => 1..3u64], giga in 0..3u64, mega in 0..5u64, page in 0..12u64) -> u64 {
        top * 512 * G1 + giga * G1 + mega * M2 + page * K4
    }
}

fn traces() -> impl Strategy<Value = Vec<Event>> {
    let kinds = prop::sample::select(&[AccessKind::Load, AccessKind::Store, AccessKind::Fetch][..]);
    let lengths = prop::sample::select(&[K4, 3 * K4, M2, 3 * M2, 2 * G1][..]);
    let event = prop_oneof![
        60 => (addresses(), 0..K4, kinds).prop_map(|(page, offset, kind)| Event::Touch(page + offset, kind)),
        1 => (addresses(), lengths).prop_map(|(address, len)| Event::Unmap(address, len)),
    ];
    // Loops over a few pages, as real programs have, are what the condenser shortens.
    let looping =
        (prop::collection::vec(event, 1..9), prop::collection::vec(any::<Index>(), 0..24));
    let looping = looping.prop_map(|(events, again)| {
        events
            .iter()
            .chain(again.iter().map(|index| index.get(&events)))
            .copied()
            .collect::<Vec<_>>()
    });
    prop::collection::vec(looping, 1..120).prop_map(|loops| loops.concat())
}

/// Each of three gigabytes is one 1G page, or has a window of 2M pages that may be empty.
fn layouts() -> impl Strategy<Value = Vec<(u64, u64, u64)>> {
    prop::collection::vec(prop::option::weighted(0.7, (0..4u64, 0..4u64)), 3).prop_map(|choices| {
        let window = |(giga, choice): (u64, Option<(u64, u64)>)| match choice {
            None => (giga * G1, (giga + 1) * G1, G1),
            Some((first, count)) => (giga * G1 + first * M2, giga * G1 + (first + count) * M2, M2),
        };
        (0..).zip(choices).map(window).filter(|(start, end, _)| start < end).collect()
    })
}

proptest! {
    #[test]
    fn every_count_equals_the_reference(
        machine in machines(),
        layouts in prop::collection::vec(layouts(), 1..4),
        events in traces(),
        block_len in 1..700usize,
        detail in prop::sample::select(&[Detail::Pages, Detail::Lines][..]),
    ) {
        let blocks = events.chunks(block_len).map(|chunk| block(chunk, detail, 0)).collect();
        for (outcome, windows) in run(blocks, detail, &machine, &layouts).into_iter().zip(&layouts) {
            let expected = reference(&machine, windows, &events);
            prop_assert_eq!(outcome.counts, expected.counts);
            prop_assert_eq!(outcome.profile, expected.profile);
        }
    }

    #[test]
    fn address_spaces_do_not_share_a_tlb(machine in machines(), windows in layouts(), events in traces()) {
        let twice = events.chunks(50).flat_map(|chunk| [0, 1].map(|space| block(chunk, Detail::Pages, space)));
        let together = run(twice.collect(), Detail::Pages, &machine, std::slice::from_ref(&windows))[0].counts;
        let alone = reference(&machine, &windows, &events).counts;
        prop_assert_eq!((together.l2_hits, together.walks), (2 * alone.l2_hits, 2 * alone.walks));
    }
}
