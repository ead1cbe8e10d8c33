//! Skipping, warming up and stopping early.

use pagelab_mmu::Interval;
use pagelab_trace::Notice;

use crate::script::*;
use crate::setup::{Setup, l1_misses};

/// The accesses, L1 misses and faults of an interval on three passes over ten pages.
fn counts(skip: u64, warmup: u64, limit: Option<u64>) -> [u64; 3] {
    let script = (0..3).fold(Script::default(), |script, _| script.load(0..10).call(Notice::End));
    let simulation = Setup::all_on(K4).simulate(&script, Interval { skip, warmup, limit }).unwrap();
    let outcome = &simulation.outcomes[0];
    [simulation.accesses, l1_misses(outcome.data), outcome.memory.faults]
}

#[test]
fn skipping_maps_pages_and_warming_up_also_fills_the_tlbs() {
    assert_eq!(counts(0, 0, Some(10)), [10, 10, 10]);
    assert_eq!(counts(10, 0, None), [20, 10, 0]);
    assert_eq!(counts(10, 10, None), [10, 0, 0]);
}

#[test]
fn an_interval_beyond_the_end_is_empty() {
    assert_eq!([counts(99, 0, None), counts(0, 99, None)], [[0; 3]; 2]);
}

#[test]
fn the_largest_totals_end_the_interval() {
    let done = pagelab_trace::Totals { instructions: 0, loads: u64::MAX, stores: 1 };
    let script = Script::default().call(Notice::Progress(done)).load([0]);
    let interval = Interval { limit: Some(5), ..Interval::default() };
    assert!(Setup::all_on(K4).simulate(&script, interval).unwrap().reached_limit);
}
