//! Mapping calls, which must mean the same under every design.

use pagelab_trace::Notice;

use crate::script::*;
use crate::setup::Setup;

/// Designs that take one fault for each 4K page of a small area.
fn demand_paged() -> [Setup; 5] {
    ["mosaic", "thp", "reservation", "colt", "tps"].map(Setup::plain)
}

#[track_caller]
fn assert_faults(script: &Script, faults: u64) {
    for setup in demand_paged() {
        assert_eq!(setup.run(script).memory.faults, faults, "{}", setup.design);
    }
}

#[test]
fn pages_that_were_freed_fault_again_and_reprotected_ones_do_not() {
    let filled = || Script::with_heap(0..8).store(0..8);
    assert_faults(&filled().give_up(2..5).load(0..8), 11);
    assert_faults(&filled().map(2..5, ANONYMOUS).load(0..8), 11);
    assert_faults(&filled().protect(2..5, READ).load(0..8), 8);
}

#[test]
fn moved_pages_do_not_fault_in_either_direction() {
    for new in [0, 100, 5000] {
        let script = Script::with_heap(50..58).store(50..58).remap(50..58, new..new + 10);
        assert_faults(&script.load(new..new + 10), 10);
    }
}

#[test]
fn a_page_outside_all_areas_goes_only_when_a_call_names_it() {
    let script = || Script::with_heap(0..8).load([20]);
    assert_faults(&script().unmap(4..8).load([20]), 1);
    assert_faults(&script().map(12..14, FILE).load([20]), 1);
    assert_faults(&script().map(8..24, ANONYMOUS).load([20]), 2);
}

#[test]
fn each_private_page_faults_on_its_first_store_after_a_fork() {
    let forked = |flags| Script::default().map(8..12, flags).store(8..12).fork();
    assert_faults(&forked(ANONYMOUS).store(8..12).store(8..12), 8);
    assert_faults(&forked(SHARED).store(8..12), 4);
    assert_faults(&forked(ANONYMOUS).remap(8..12, 0..4).store(0..4), 8);
    assert_faults(&Script::default().store([0]).fork().store([0]), 2);
}

#[test]
fn a_child_moves_its_own_break_and_no_other_page() {
    let set_break =
        |script: Script, page| script.call(Notice::Break { address: ORIGIN + page * K4 });
    let parent = set_break(set_break(Script::with_heap(50..54), 0), 4).load(0..4).load(50..54);
    let child = set_break(parent.fork().then(Step::Switch(1)), 6).load(0..6).load(50..54);
    assert_faults(&child.then(Step::Switch(0)).load(0..4).load(50..54), 10);
}

#[test]
fn reprotecting_drops_the_entries_of_all_but_private_files() {
    for (flags, walks) in [(ANONYMOUS, 8), (SHARED, 8), (FILE, 4)] {
        let script = Script::default().map(0..4, flags).load(0..4).protect(0..4, READ).load(0..4);
        assert_eq!(Setup::plain("mosaic").run(&script).data.walks, walks, "flags {flags}");
    }
}
