//! What walks read, and what that costs.

use pagelab_mmu::CacheSpec;
use pagelab_trace::{AccessKind, Detail};

use crate::script::*;
use crate::setup::{Setup, array, l1_misses};

fn cold_refs(mut setup: Setup, levels: usize) -> u64 {
    setup.machine.levels = levels;
    setup.run(&Script::default().load([0])).data.walk_refs
}

#[test]
fn a_cold_walk_reads_an_entry_for_each_level_down_to_its_page() {
    assert_eq!([K4, M2, G1].map(|size| cold_refs(Setup::all_on(size), 4)), [4, 3, 2]);
    assert_eq!(cold_refs(Setup::all_on(K4), 5), 5);
}

#[test]
fn a_cold_nested_walk_has_two_dimensions() {
    for (guest, levels, host, host_levels, refs) in [
        (K4, 4, K4, 4, 24),
        (K4, 5, K4, 4, 29),
        (K4, 5, K4, 5, 35),
        (K4, 4, M2, 4, 19),
        (M2, 4, K4, 4, 19),
        (M2, 4, M2, 4, 15),
        (G1, 4, G1, 4, 8),
    ] {
        assert_eq!(cold_refs(Setup::all_on(guest).hosted(host, host_levels, 0.0), levels), refs);
    }
}

#[test]
fn the_deepest_cached_entry_decides_where_a_walk_starts() {
    let next = |page| {
        let data =
            Setup::all_on(K4).run_after(Script::default().load([0]), |it| it.load([page])).data;
        (data.walk_refs, data.walk_cycles)
    };
    // An entry beside one that was read shares its line, and costs 7 cycles rather than 100.
    let expected = [(1, 7), (1, 100), (2, 107), (3, 207), (4, 307)];
    assert_eq!([1, 8, 1 << 9, 1 << 18, 1 << 27].map(next), expected);
}

#[test]
fn a_splintered_host_page_makes_the_entries_small() {
    let script = Script::default().load((0..400).flat_map(|huge| [huge * 512, huge * 512 + 1]));
    let misses = |share| l1_misses(Setup::all_on(M2).hosted(M2, 4, share).run(&script).data);
    assert_eq!([misses(0.0), misses(1.0)], [400, 800]);
    assert!((470..530).contains(&misses(0.25)), "{}", misses(0.25));
}

#[test]
fn favouring_tables_shortens_walks_where_data_thrashes_the_caches() {
    // Each pass reads 1024 lines of data and about 130 of tables, through a cache of 512.
    let pass = |script: Script| {
        let load = |page| Step::Touch(AccessKind::Load, ORIGIN + page * K4 + page % 64 * 64);
        (0..1024).map(load).fold(script, Script::then)
    };
    let from_memory = |favour_tables| {
        let mut setup = Setup { detail: Detail::Lines, ..Setup::all_on(K4) };
        let cache = |lines: usize, latency| CacheSpec { size: lines * 64, ways: lines, latency };
        setup.machine.caches = vec![cache(8, 4), cache(512, 14)];
        (setup.machine.l2_tlb, setup.machine.favour_tables) =
            (vec![array(4, 4, &[K4])], favour_tables);
        let outcome = setup.run_after(pass(Script::default()), pass);
        (outcome.walk_refs_by_level[2], outcome.data.walk_cycles)
    };
    assert_eq!(from_memory(false), (128, 128 * 100 + 896 * 4));
    assert_eq!(from_memory(true), (0, 128 * 14 + 896 * 4));
}
