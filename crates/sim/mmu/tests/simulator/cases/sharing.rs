//! Threads, processes and SMT siblings.

use crate::script::*;
use crate::setup::{Setup, event, l1_misses};

fn three_threads(script: Script) -> Script {
    (1..=3).fold(script, |script, thread| script.on_thread(thread).load(0..8))
}

#[test]
fn each_core_misses_for_itself_and_is_interrupted_by_the_others() {
    let script = three_threads(Script::with_heap(0..8)).unmap(0..8);
    let counts = |cores| {
        let mut setup = Setup::all_on(K4);
        setup.machine.cores = cores;
        let outcome = setup.run(&script);
        (l1_misses(outcome.data), outcome.data.cold_misses, outcome.shootdowns)
    };
    assert_eq!([None, Some(2), Some(1)].map(counts), [(24, 8, 2), (16, 8, 1), (8, 8, 0)]);
}

#[test]
fn the_last_process_to_store_to_a_page_copies_nothing() {
    let script = Script::with_heap(0..4).store(0..4).fork().store(0..3);
    let outcome = Setup::plain("thp").run(&script.then(Step::Switch(1)).store(0..4));
    assert_eq!((event(&outcome, "write_faults"), event(&outcome, "copied_bytes")), (7, 4 * K4));
}

#[test]
fn siblings_compete_for_entries_and_share_none() {
    let looping = |pages| Script::default().load((0..100).flat_map(move |_| 0..pages));
    let misses = |pages| {
        let outcome = Setup::all_on(K4).run_beside(&looping(pages), &looping(pages));
        [outcome.data, outcome.sibling.unwrap()].map(l1_misses)
    };
    assert_eq!(misses(32), [32, 32]);
    assert_eq!(l1_misses(Setup::all_on(K4).run(&looping(64)).data), 64);
    assert_eq!(misses(64), [6400, 6400]);
}

#[test]
fn siblings_under_a_hypervisor_share_none_of_its_entries_for_data() {
    let script = Script::with_heap(0..512).load(0..512);
    for design in ["mosaic", "thp", "reservation", "eager", "colt", "tps"] {
        for blocks in [&[][..], &[512, 0, 0, 4]] {
            let setup = Setup::plain(design).with_blocks(blocks).hosted(K4, 4, 0.0);
            let (alone, beside) = (setup.run(&script), setup.run_beside(&script, &script));
            let together = beside.data.walk_cycles + beside.sibling.unwrap().walk_cycles;
            // Their page tables do lie under the same few lines, of 100 cycles each.
            assert!(together + 1000 > 2 * alone.data.walk_cycles, "{design} on {blocks:?}");
        }
    }
}

#[test]
fn a_sibling_that_ends_starts_again() {
    let (long, short) = (Script::default().load(0..1600), Script::default().load(0..160));
    assert_eq!(Setup::all_on(K4).run_beside(&long, &short).sibling.unwrap().cold_misses, 1600);
}

#[test]
fn one_call_interrupts_a_core_once() {
    let running = || three_threads(Script::with_heap(0..512));
    for script in
        [running().unmap(2..5), running().protect(2..5, READ), running().remap(0..8, 600..604)]
    {
        for design in ["mosaic", "thp", "eager", "tps"] {
            assert_eq!(Setup::plain(design).run(&script).shootdowns, 2, "{design}");
        }
    }
}
