//! CoLT, RMM, direct segments, a third level and the perfect TLBs.

use pagelab_mmu::{Counts, Perfect};
use serde_json::json;

use crate::script::*;
use crate::setup::{Setup, l1_misses};

/// The second pass over a heap of that many pages.
fn second_pass(setup: &Setup, pages: u64) -> Counts {
    setup.run_after(Script::with_heap(0..pages).load(0..pages), |it| it.load(0..pages)).data
}

#[test]
fn a_colt_entry_reaches_four_or_eight_pages() {
    let counts = |variant, group| {
        let setup = Setup::new("colt", json!({ "variant": variant, "group": group }));
        let data = second_pass(&setup, 16384);
        (l1_misses(data), data.walks)
    };
    assert_eq!(counts("sa", 4), (4096, 4096));
    for (variant, group) in [("sa", 8), ("fa", 4), ("all", 4)] {
        assert_eq!(counts(variant, group), (2048, 2048), "{variant}");
    }
}

#[test]
fn colt_joins_nothing_when_frames_are_not_consecutive() {
    assert_eq!(l1_misses(second_pass(&Setup::plain("colt").with_blocks(&[512]), 512)), 512);
}

#[test]
fn rmm_removes_walks_but_no_l1_miss() {
    let script = Script::with_heap(0..4096).load(0..4096).load(0..4096);
    let (base, rmm) = (Setup::all_on(K4).run(&script), Setup::plain("rmm").run(&script));
    assert_eq!((l1_misses(base.data), base.data.walks), (8192, 8192));
    assert_eq!((l1_misses(rmm.data), rmm.data.walks, rmm.memory.faults), (8192, 1, 0));
    assert_eq!((rmm.events["range_fetches"], rmm.events["range_hits"]), (1, 8191));
}

#[test]
fn a_range_needs_eight_pages() {
    let walks = |pages| Setup::plain("rmm").run(&Script::with_heap(0..pages).load(0..7)).data.walks;
    assert_eq!([walks(7), walks(8)], [7, 1]);
}

#[test]
fn a_direct_segment_is_resident_and_never_misses() {
    let script = Script::with_heap(0..10).map(100..200, ANONYMOUS).load(0..5).store(100..150);
    let outcome = Setup::plain("direct-segment").run(&script);
    assert_eq!((l1_misses(outcome.data), outcome.memory.faults), (5, 5));
    assert_eq!(outcome.memory.resident_bytes, 105 * K4);
}

#[test]
fn the_pages_that_a_segment_leaves_fault_again() {
    let script = Script::with_heap(0..10).load(0..10).map(100..200, ANONYMOUS).load(0..3);
    assert_eq!(Setup::plain("direct-segment").run(&script).memory.faults, 3);
}

#[test]
fn a_third_level_serves_what_overflows_the_second() {
    let data = second_pass(&Setup::plain("l3-tlb"), 4096);
    assert_eq!((data.l2_hits, data.walks), (4096, 0));
}

#[test]
fn a_perfect_level_always_hits_and_removes_no_fault() {
    let counts = |perfect| {
        let mut setup = Setup::all_on(K4);
        setup.machine.perfect = Some(perfect);
        let outcome = setup.run(&Script::with_heap(0..10).load(0..10));
        [outcome.data.l2_hits, outcome.data.walks, outcome.data.walk_refs, outcome.memory.faults]
    };
    assert_eq!(counts(Perfect::L1), [0, 0, 0, 10]);
    assert_eq!(counts(Perfect::L2), [10, 0, 0, 10]);
    assert_eq!(counts(Perfect::WalkCache), [0, 10, 10, 10]);
}

#[test]
fn a_range_has_one_protection() {
    let script = Script::with_heap(0..48).protect(16..32, READ).load(0..48);
    assert_eq!(Setup::plain("rmm").run(&script).data.walks, 3);
}

#[test]
fn a_segment_stays_until_another_area_is_larger() {
    let two = |pages: u64| Script::with_heap(0..10).map(100..100 + pages, ANONYMOUS).load(100..104);
    let faults =
        |script: Script| Setup::plain("direct-segment").run(&script.load(100..104)).memory.faults;
    assert_eq!(faults(two(10).map(2..4, ANONYMOUS).load(0..10)), 4);
    assert_eq!(faults(two(10).fork().then(Step::Switch(1)).load(0..10)), 4);
    assert_eq!(faults(two(8).remap(0..10, 50..60)), 4);
    assert_eq!(faults(two(8).remap(0..4, 50..70)), 4);
}
