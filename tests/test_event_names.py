"""From the names of events to quantities."""

import re

import pytest

from pagelab import load_cpu
from pagelab.formats.perf_stat import merge_passes, parse_perf_stat, quantities_of
from pagelab.host.cpu import preset_names

LOADS, STORES = "dtlb_load_misses", "dtlb_store_misses"


@pytest.mark.parametrize(
    ("name", "quantity"),
    [
        ("cpu-cycles:ppp", "cycles"),
        ("cycles:uk", "cycles"),
        ("cycles:ku", "cycles"),
        ("cycles:upp", "cycles:u"),
        ("cpu/instructions/k", "instructions:k"),
        ("armv8_pmuv3_0/dtlb_walk/", "walks"),
        ("DTLB_LOAD_MISSES.WALK_COMPLETED", "load_walks"),
        ("skl::DTLB_LOAD_MISSES:WALK_COMPLETED:u=0:k=1", "load_walks:k"),
        ("DTLB_STORE_MISSES:STLB_HIT:u", "store_l2_hits:u"),
        ("cpu/itlb_misses.walk_pending,cmask=0x1/u", "fetch_walk_cycles:u"),
        ("itlb_misses.walk_pending/cmask=1/", "fetch_walk_cycles"),
        ("DTLB_LOAD_MISSES:WALK_COMPLETED:c=2", None),
        ("dtlb_load_misses.walk_completed_4k", None),
        ("cycles:G", None),
        ("cycles:h", None),
        ("arm_cmn_0/cycles/", None),
        ("uncore_imc/event=0x08,umask=0x0e/", None),
        ("ref-cycles", None),
        ("r0e08", None),
    ],
)
def test_spellings(name, quantity):
    counts = quantities_of({name: 5})
    assert counts.quantities == ({quantity: 5} if quantity else {})
    assert not counts.caveats


def test_the_best_event_is_taken_and_a_poorer_one_flagged():
    masks = {"walk_active": 10, "walk_duration": 20, "walk_pending": 30}
    for caveat in ("^$", "Broadwell", "all busy walkers"):
        counts = quantities_of({f"{it}.{m}": masks[m] for it in (LOADS, STORES) for m in masks})
        assert counts.quantities["walk_cycles"] == 2 * masks.pop(next(iter(masks)))
        assert re.search(caveat, " ".join(counts.caveats))
    started = quantities_of({f"{LOADS}.miss_causes_a_walk": 7, "dTLB-store-misses": 2})
    assert started.quantities["walks"] == 9
    assert re.search("started.*generic", " ".join(started.caveats))


def test_a_part_is_not_the_whole():
    counts = quantities_of(
        {f"{LOADS}.stlb_hit": 7, f"{STORES}.stlb_hit": None, "cycles:u": 9, "faults:u": 3}
        | {"faults:k": 1, "l1i_tlb_refill": 4, "itlb_walk": 5}
    )
    assert counts.quantities.keys() & {"l2_hits", "cycles", "fetch_l2_hits"} == set()
    assert (counts.quantities["load_l2_hits"], counts.quantities["faults"]) == (7, 4)
    assert f"{STORES}.stlb_hit was not counted" in counts.missing["l2_hits"]
    assert "cycles:k is not" in counts.missing["cycles"]
    assert "negative" in counts.missing["fetch_l2_hits"]


@pytest.mark.parametrize("preset", preset_names()[:-1])
def test_the_events_of_every_preset(preset):
    cpu = load_cpu(preset)
    for quantity in cpu.events.quantities:
        terms = cpu.events.terms(quantity)
        events = {name: 480 // position for position, name in enumerate(terms, 1)}
        expected = sum(events[name] * terms[name] for name in terms)
        codes = {
            f"r{cpu.events.codes[it]:04x}" if it in cpu.events.codes else it: events[it]
            for it in events
        }
        assert quantities_of(events, cpu).quantities[quantity] == expected
        assert quantities_of(codes, cpu).quantities[quantity] == expected
        if not re.search(r"\br[\da-f]+\b|\*", cpu.events.quantities[quantity]):
            assert quantities_of(events).quantities[quantity] == expected


def test_a_raw_code_means_what_it_does_on_the_named_cpu():
    events = {"cpu/event=0x08,umask=0x10/": 5}
    assert quantities_of(events, load_cpu("sandybridge")).quantities == {"load_l2_hits": 5}
    assert quantities_of(events, load_cpu("haswell")).quantities == {"load_walk_cycles": 5}


def hybrid(*slices):
    """Each slice has, for each kind, the printed count, its share and the time it was enabled."""
    rows = [
        f" {second}.000000000,{count},,cpu_{kind}/cycles/,{enabled * share // 100},{share}.00,,"
        for second, kinds in enumerate(slices, 1)
        for kind, (count, share, enabled) in zip(("core", "atom"), kinds, strict=False)
    ]
    return parse_perf_stat("\n".join(rows), "perf.out")[0]


NONE = ("<not counted>", 0, 1000)


@pytest.mark.parametrize(
    ("slices", "cycles"),
    [
        ([[(4000, 100, 1000), NONE]], 4000),
        ([[(4000, 60, 1000), NONE]], 4000),
        # 3000 cycles in three quarters of the time, and 500 in the rest.
        ([[(4000, 75, 1000), (2000, 25, 1000)]], 3500),
        ([[(4000, 75, 1000), (2000, 25, 1000)], [NONE, (2000, 100, 1000)]], 5500),
        ([[(4000, 79, 1000), (2000, 1, 1000)]], 3975),
        ([[(4000, 30, 1000), (2000, 30, 1000)]], None),
        ([[(4000, 60, 1000)]], None),
        # Whole CPUs.
        ([[(4000, 100, 1000), (2000, 100, 1000)]], 6000),
        ([[(4000, 50, 12000), (2000, 50, 8000)]], 6000),
    ],
)
def test_kinds_of_core_are_joined_only_where_that_is_sound(slices, cycles):
    counts = hybrid(*slices)
    assert counts.quantities.get("cycles") == cycles
    assert ("taskset" in counts.missing.get("cycles", "")) == (cycles is None)
    assert "cycles" not in counts.events
    assert counts.caveats[0].startswith("hybrid")


def test_passes_are_merged():
    first = quantities_of({"cycles": 100, f"{LOADS}.walk_completed": 7, "instructions": None})
    second = quantities_of({"cycles": 110, f"{STORES}.walk_completed": 2, "instructions": 50})
    first.runtime, second.runtime, second.energy = 1.0, 2.0, 8.0
    merged = merge_passes([first, second])
    assert merged.quantities.items() >= {"cycles": 105, "walks": 9, "instructions": 50}.items()
    assert not merged.missing.keys() & merged.quantities.keys()
    assert (merged.events["cycles"].value, merged.runtime, merged.energy) == (105, 1.5, 8)
