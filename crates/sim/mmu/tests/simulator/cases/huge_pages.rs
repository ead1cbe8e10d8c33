//! Linux's and FreeBSD's huge pages.

use serde_json::json;

use crate::script::*;
use crate::setup::{Setup, event, l1_misses, pages};

#[test]
fn thp_takes_2m_for_one_touch_but_only_where_it_fits_in_the_heap() {
    let script = Script::with_heap(1..1100).map(2048..2560, FILE).map(3072..3584, STACK);
    let outcome = Setup::plain("thp").run(&script.load([1, 600, 1030, 2048, 3072]));
    assert_eq!(pages(&outcome), [(4, 4), (2048, 1)]);
    assert_eq!((outcome.memory.resident_bytes, outcome.memory.touched_bytes), (516 * K4, 5 * K4));
}

#[test]
fn only_a_collapse_makes_a_partly_mapped_range_huge() {
    let script = Script::with_heap(0..3).load(0..3).map(3..512, ANONYMOUS).load([3]);
    assert_eq!(pages(&Setup::plain("thp").run(&script)), [(4, 4)]);
    let collapsed = Setup::new("thp", json!({ "collapse": true })).run(&script);
    assert_eq!((pages(&collapsed), event(&collapsed, "migrated_bytes")), (vec![(2048, 1)], 3 * K4));
}

#[test]
fn small_folios_save_faults_and_with_a_contiguous_bit_misses() {
    let counts = |contiguous: u64| {
        let setup = Setup::new("mthp", json!({ "contiguous": contiguous }));
        let outcome = setup.run(&Script::with_heap(0..52).load(0..52));
        assert_eq!(pages(&outcome), [(16, 1), (64, 1), (128, 1)]);
        (outcome.memory.faults, l1_misses(outcome.data))
    };
    assert_eq!([counts(K4), counts(64 << 10)], [(3, 52), (3, 3 + 4)]);
}

#[test]
fn a_reservation_becomes_one_page_at_the_512th() {
    let run =
        |touched| Setup::plain("reservation").run(&Script::with_heap(0..512).load(0..touched));
    let (before, after) = (run(511), run(512));
    assert_eq!((pages(&before), event(&before, "reserved_bytes")), (vec![(4, 511)], K4));
    assert_eq!((pages(&after), event(&after, "promotions")), (vec![(2048, 1)], 1));
    assert_eq!(after.memory.faults, 512);
}

#[test]
fn a_reservation_may_overrun_a_heap_that_then_grows_but_not_a_file() {
    let sizes = |flags| {
        let script = Script::default().map(0..10, flags).load(0..10).map(10..512, flags);
        pages(&Setup::plain("reservation").run(&script.load(10..512)))
    };
    assert_eq!([sizes(ANONYMOUS), sizes(FILE)], [[(2048, 1)], [(4, 512)]]);
}

#[test]
fn a_heap_is_promoted_whether_it_grows_by_mapping_or_by_opening() {
    let closed = Script::with_heap(0..1024).protect(0..1024, 0);
    let by_mapping =
        |script: Script, page: u64| script.map(page..page + 1, ANONYMOUS).store([page]);
    let by_opening =
        |script: Script, page: u64| script.protect(page..page + 1, READ_WRITE).store([page]);
    for script in [(0..512).fold(Script::default(), by_mapping), (0..512).fold(closed, by_opening)]
    {
        for setup in [Setup::plain("reservation"), Setup::new("colt", json!({ "huge": true }))] {
            assert_eq!(pages(&setup.run(&script)), [(2048, 1)], "{}", setup.design);
        }
    }
}

#[test]
fn eager_paging_holds_all_that_is_mapped_and_takes_no_fault() {
    let setup = Setup::new("eager", json!({ "huge": true }));
    let outcome = setup.run(&Script::with_heap(500..1030).load([500, 600, 700]));
    assert_eq!((outcome.memory.resident_bytes, outcome.memory.faults), (530 * K4, 0));
    assert_eq!(pages(&outcome), [(4, 1), (2048, 1)]);
}
