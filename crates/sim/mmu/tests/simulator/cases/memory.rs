//! Free memory that is short or in pieces.

use crate::script::*;
use crate::setup::{Setup, event, pages};

/// As many free blocks of 4K and of 2M.
fn blocks(small: u64, huge: u64) -> [u64; 10] {
    [small, 0, 0, 0, 0, 0, 0, 0, 0, huge]
}

#[test]
fn thp_falls_back_to_4k_once_the_2m_blocks_are_gone() {
    let setup = Setup::plain("thp").with_blocks(&blocks(1536, 1));
    let outcome = setup.run(&Script::with_heap(0..1024).load(0..1024));
    assert_eq!((pages(&outcome), event(&outcome, "fallbacks")), (vec![(4, 512), (2048, 1)], 1));
    assert_eq!(outcome.memory.coverage_at_start.unwrap()[&M2], 0.25);
    assert_eq!(outcome.memory.coverage_at_peak.unwrap()[&M2], 0.0);
}

#[test]
fn compaction_makes_a_block_while_that_much_is_free() {
    let mut setup = Setup::plain("thp").with_blocks(&blocks(1023, 0));
    setup.memory.compaction = true;
    let outcome = setup.run(&Script::with_heap(0..1024).load([0, 512]));
    assert_eq!(pages(&outcome), [(4, 1), (2048, 1)]);
    assert_eq!((event(&outcome, "compactions"), event(&outcome, "compacted_bytes")), (1, M2 / 2));
}

#[test]
fn running_out_is_an_error_unless_the_blocks_come_again() {
    let script = Script::with_heap(0..25).load(0..25);
    assert!(Setup::plain("thp").with_frames(25).try_run(&script).is_some());
    assert!(Setup::plain("thp").with_frames(24).try_run(&script).is_none());
    let mut setup = Setup::plain("thp").with_blocks(&[10]);
    setup.memory.refills = true;
    assert_eq!(event(&setup.run(&script), "memory_refills"), 2);
}

#[test]
fn pressure_breaks_the_reservation_that_was_used_longest_ago() {
    // The first to be made is used again, so the second is the one to go.
    let pressed = Script::with_heap(0..1536).load([0, 512, 1, 1024]);
    let run = |rest| Setup::plain("reservation").with_frames(1024).run(&pressed.clone().load(rest));
    let (first, second) = (run(0..512), run(512..1000));
    assert_eq!(pages(&first), [(4, 2), (2048, 1)]);
    assert_eq!(event(&first, "broken_reservations"), 1);
    assert_eq!(event(&second, "reserved_bytes"), 510 * K4);
}

#[test]
fn a_reservation_in_the_hole_of_another_is_broken_by_itself() {
    let nested = Script::with_heap(0..16).load(0..2).give_up(0..4).load([0]);
    let run = |strays: u64| {
        Setup::plain("tps").with_frames(16).run(&nested.clone().load(100..100 + strays))
    };
    assert_eq!([12, 15].map(|strays| event(&run(strays), "broken_reservations")), [1, 2]);
}
