//! Index functions, replacement, coalescing and overlap.

use pagelab_mmu::{Index, Replacement, TlbSpec};
use pagelab_trace::{Detail, Notice};

use crate::script::*;
use crate::setup::{Setup, array, l1_misses};

/// Whether the last of these pages misses in one full set, as an L1 and as an L2.
fn last_misses(replacement: Replacement, ways: usize, pages: &[u64]) -> [bool; 2] {
    let set = vec![TlbSpec { replacement, ..array(ways, ways, &[K4]) }];
    let (last, before) = pages.split_last().unwrap();
    let warm_up = || Script::default().load(100..100 + ways as u64).load(before.to_vec());
    let [mut first, mut second] = [(); 2].map(|()| Setup::all_on(K4));
    first.machine.l1_tlb = set.clone();
    (second.machine.l1_tlb, second.machine.l2_tlb) = (vec![array(1, 1, &[K4])], set);
    let [first, second] =
        [first, second].map(|it| it.run_after(warm_up(), |it| it.load([*last])).data);
    [l1_misses(first) == 1, second.walks == 1]
}

/// "TLB;DR" evicts an entry of Intel's TLBs with these, which name fewer pages than there are ways.
#[test]
fn the_published_eviction_sequences_evict() {
    for (policy, ways, pages) in [
        (Replacement::Plru, 4, &[0, 1, 2, 1, 3, 0][..]),
        (Replacement::Plru, 8, &[0, 1, 2, 1, 3, 2, 1, 4, 0]),
        (Replacement::GroupedPlru, 12, &[0, 1, 2, 3, 2, 4, 3, 2, 5, 0]),
    ] {
        assert_eq!(last_misses(policy, ways, pages), [true; 2], "{policy:?}");
        assert_eq!(last_misses(Replacement::Lru, ways, pages), [false; 2]);
    }
}

#[test]
fn a_hit_does_not_save_the_oldest_entry_from_fifo() {
    let misses = |policy| last_misses(policy, 2, &[0, 1, 0, 2, 0]);
    assert_eq!([misses(Replacement::Fifo), misses(Replacement::Lru)], [[true; 2], [false; 2]]);
}

#[test]
fn xor_spreads_a_stride_over_all_sets() {
    let walks = |index| {
        let (mut setup, ring) = (Setup::all_on(K4), || (0..1000).map(|it| 2 * it));
        setup.machine.l2_tlb[0].index = index;
        setup.run_after(Script::default().load(ring()), |it| it.load(ring())).data.walks
    };
    assert_eq!([walks(Index::Modulo), walks(Index::Xor)], [1000, 0]);
}

#[test]
fn only_pages_that_faulted_in_order_are_coalesced() {
    let misses = |contiguity, first_touches: Vec<u64>| {
        let mut setup = Setup::all_on(K4);
        setup.machine.contiguity = contiguity;
        l1_misses(
            setup.run_after(Script::default().store(first_touches), |it| it.load(0..8192)).data,
        )
    };
    assert_eq!(misses(Some(1.0), (0..8192).collect()), 2048);
    assert_eq!(misses(None, (0..8192).collect()), 8192);
    assert_eq!(misses(Some(1.0), (0..8192).map(|it| it ^ 1).collect()), 8192);
    assert!((4900..5350).contains(&misses(Some(0.5), (0..8192).collect())));
}

/// C and the exposed cycles of 120 walks of 7 + 3 cycles, with `gap` instructions before each.
fn cycles(step: fn(u64) -> Step, gap: u64, walkers: usize, window: u64) -> [u64; 2] {
    let mut setup = Setup::all_on(K4);
    let machine = &mut setup.machine;
    (machine.l1_tlb, machine.l2_tlb) = (vec![array(1, 1, &[K4])], Vec::new());
    (machine.walk_overhead, machine.l2_tlb_latency, machine.walkers, machine.window) =
        (3, 5, walkers, window);
    let warm_up = Script::default().load(0..121).then(Step::Switch(0));
    let walk = |script: Script, page| script.then(Step::Run(gap)).then(step(ORIGIN + page * K4));
    let data = setup.run_after(warm_up, |it| (0..120).fold(it, walk).call(Notice::End)).data;
    [data.walk_cycles, data.exposed_cycles]
}

#[test]
fn dependent_walks_add_up_and_independent_ones_share_the_walkers() {
    let dependent = |address| Step::Touch(pagelab_trace::AccessKind::Load, address);
    assert_eq!(cycles(dependent, 1, 4, 1000), [1200, 1800]);
    // The data's own 7 cycles hide as many of the wait for a walker.
    assert_eq!(cycles(Step::LoadIndependently, 1, 4, 1000), [300, 293]);
    assert_eq!(cycles(Step::LoadIndependently, 1, 1, 1000), [1200, 1193]);
    // With no window, not even a lookup in the L2 TLB is hidden.
    assert_eq!(cycles(Step::LoadIndependently, 1, 4, 0), [1200, 1800]);
}

#[test]
fn data_from_memory_hides_as_much_of_the_wait_for_a_walker() {
    let exposed = |memory_latency| {
        let mut setup = Setup { detail: Detail::Lines, ..Setup::all_on(K4) };
        let machine = &mut setup.machine;
        (machine.l1_tlb, machine.l2_tlb) = (vec![array(1, 1, &[K4])], Vec::new());
        (machine.walk_overhead, machine.walkers, machine.window) = (3, 2, 1000);
        machine.caches.iter_mut().for_each(|it| it.latency = 7);
        machine.memory_latency = memory_latency;
        // The tables are cached, and so is the first line of each page, but not the second.
        let warm_up = Script::default().load(0..121).then(Step::Switch(0));
        let load = |script: Script, page| {
            script.then(Step::Run(1)).then(Step::LoadIndependently(ORIGIN + page * K4 + 64))
        };
        let data = setup.run_after(warm_up, |it| (0..120).fold(it, load).call(Notice::End)).data;
        assert_eq!(data.walk_cycles, 600);
        data.exposed_cycles
    };
    // However slow the data is, the program waits for one walk.
    assert_eq!([100, 250, 5000].map(exposed), [500, 350, 10]);
}

#[test]
fn only_walks_within_the_window_overlap() {
    let active = |gap| cycles(Step::LoadIndependently, gap, 6, 200)[0];
    assert_eq!([400, 100, 50].map(active), [1200, 600, 300]);
}
