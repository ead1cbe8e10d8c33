"""From the names of events to quantities."""

import re
from itertools import cycle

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
        ("cpu/dtlb_load_misses.stlb_hit,period=0x1e8483,cmask=0,percore/", "load_l2_hits"),
        ("cpu/event=dtlb_load_misses.stlb_hit/:k", "load_l2_hits:k"),
        ("CPU/Instructions/", "instructions"),
        ("default_core/cycles/", "cycles"),
        ("cycles:u [armv9_neoverse_v2]", "cycles:u"),
        ("armv8_pmuv3_0/event=0x34,long=1/", "walks"),
        ("software/config=2/", "faults"),
        ("perf::PERF_COUNT_HW_CACHE_L1D:MISS:READ", "l1d_misses"),
        ("L1-data-read-miss:u", "l1d_misses:u"),
        ("cycles [arm_dsu_0]", None),
        ("cpu/dtlb_load_misses.walk_active,inv/", None),
        ("cpu/cycles,any=1/", None),
        ("INST_RETIRED:ANY_P:k=0", None),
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


def printed(names, form):
    """As perf prints a count of 48 for each of them."""
    row = {
        "text": "                48      {}",
        "csv": "48,,{},4000000,100.00,,",
        "json": '{{"counter-value" : "48.000000", "unit" : "", "event" : "{}", '
        '"event-runtime" : 4000000, "pcnt-running" : 100.00}}',
    }[form]
    rows = "\n".join(map(row.format, names))
    return f" Performance counter stats for 'x':\n{rows}\n" if form == "text" else rows


def spellings(name, code, is_arm):
    """Each with the mode that it counts."""
    pmu = "armv8_pmuv3_0" if is_arm else "cpu"
    event = f"event={code >> 24 & 0xF00 | code & 0xFF:#x}"
    terms = event if is_arm else f"umask={code >> 8 & 0xFF},{event},cmask={code >> 24 & 0xFF}"
    inner = name.replace(":c=", ",cmask=")
    yield from ((it, "") for it in (name, f"r{code:04X}", f"{name}:ukH", f"{name} [{pmu}]"))
    yield from ((it, "") for it in (f"{pmu}/{terms}/", f"{pmu}/config={code},period=9/"))
    yield from ((it, ":u") for it in (f"{name}:u", f"{pmu}/{inner}/u", f"{pmu}/r{code:#x}/upp"))
    yield from ((it, ":k") for it in (f"r{code:x}:k", f"{pmu}/{terms}/:k", f"{pmu}/{inner}:k/"))
    if not re.fullmatch(r"r[\da-f]+", name):
        yield name.upper(), ""


@pytest.mark.parametrize("preset", preset_names()[:-1])
def test_every_spelling_of_a_presets_events_in_every_format(preset):
    cpu, is_arm = load_cpu(preset), preset.startswith("neoverse")
    clocks = (0x11, 0x08) if is_arm else (0x76, 0xC0) if "zen" in preset else (0x3C, 0xC0)
    codes = cpu.events.codes | dict(zip(("cycles", "instructions"), clocks, strict=True))
    sums = {it: cpu.events.terms(it) for it in [*cpu.events.quantities, "cycles", "instructions"]}
    names = dict.fromkeys(name for terms in sums.values() for name in terms)
    each = (spellings(it, codes.get(it) or int(it[1:], 16), is_arm) for it in names)
    for alike, form in zip(zip(*each, strict=False), cycle(("csv", "text", "json"))):
        (counts,) = parse_perf_stat(printed((name for name, _ in alike), form), "perf.out", cpu)
        expected = {it + alike[0][1]: 48 * sum(terms.values()) for it, terms in sums.items()}
        assert counts.quantities.items() >= expected.items(), alike


@pytest.mark.parametrize(
    ("preset", "events", "expected"),
    [
        ("skylake", {"r0208": 1, "r0408": 2, "r0808": 4}, {"load_walks": 7}),
        ("haswell", {"r2049": 1, "r4049": 2}, {"store_l2_hits": 3}),
        ("icelake", {"dTLB-load-misses": 5}, {"load_walks": 5}),
        ("zen3", {"rff45": 9, "rf045": 2}, {"l2_hits": 7, "walks": 2}),
        ("zen3", {"r1045": 1, "r2045": 2, "r4045": 4, "r8045": 8}, {"walks": 15}),
        ("zen4", {"dTLB-loads": 9, "dTLB-load-misses": 2}, {"l2_hits": 7, "walks": 2}),
        ("zen5", {"iTLB-loads": 3, "iTLB-load-misses": 1}, {"fetch_l2_hits": 3, "fetch_walks": 1}),
        (None, {"ex_ret_instr": 4, "dTLB-load-misses": 2}, {"instructions": 4, "walks": 2}),
        ("neoverse-n1", {"dTLB-load-misses": 9}, {}),
        (None, {"dTLB-load-misses": 9, "dtlb_walk": 2}, {"l2_hits": 7, "walks": 2}),
        (None, {"armv8_pmuv3_0/cycles/": 9, "iTLB-load-misses": 2}, {"cycles": 9}),
    ],
)
def test_parts_and_generic_names_mean_what_they_do_on_the_cpu(preset, events, expected):
    counts = quantities_of(events, preset and load_cpu(preset))
    assert (counts.quantities, counts.caveats) == (expected, [])


def test_a_generic_name_counts_started_walks_on_haswell():
    assert "started" in quantities_of({"dTLB-load-misses": 5}, load_cpu("haswell")).caveats[0]


@pytest.mark.parametrize(
    ("preset", "event", "quantity", "advice"),
    [
        ("ivybridge", "cycles", "walk_cycles", "count dtlb_load_misses.walk_duration and dtlb_st"),
        ("zen4", "cycles", "walks", "count ls_l1_d_tlb_miss.all_l2_miss$"),
        ("zen4", "cycles:u", "walk_cycles:u", "no event for it on AMD"),
        ("neoverse-v2", "cycles", "l2_hits", "count l1d_tlb_refill and dtlb_walk$"),
        (None, "armv8_cortex_a76/cycles/", "walks", "on Arm, count dtlb_walk$"),
        (None, "ls_not_halted_cyc", "l2_hits", "on AMD, count ls_l1_d_tlb_miss.all and"),
        (None, "apple_firestorm_pmu/cycles/", "walks", "no event for it on Apple"),
        (None, "cycles", "walks", "on Intel, or .* on AMD, or dtlb_walk on Arm"),
    ],
)
def test_the_advice_on_a_missing_event_fits_the_cpu(preset, event, quantity, advice):
    assert re.search(
        advice, quantities_of({event: 1}, preset and load_cpu(preset)).missing[quantity]
    )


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


@pytest.mark.parametrize("spelling", ["{}/cycles/", "cycles [{}]", "{}/cpu-cycles/uk"])
@pytest.mark.parametrize(
    "pmus",
    [
        ("armv8_cortex_a55", "armv8_cortex_a76"),
        ("armv8_pmuv3_0", "armv8_pmuv3_1"),
        ("armv9_cortex_a510", "armv9_cortex_a715", "armv9_cortex_x3"),
        ("apple_icestorm_pmu", "apple_firestorm_pmu"),
        ("cpu_core", "cpu_atom", "cpu_lowpower"),
    ],
)
def test_every_kind_of_core_is_in_the_total(pmus, spelling):
    # 3000 cycles in three quarters of the time, 500 in the rest, and none on a third kind.
    cells = zip(pmus, (4000, 2000, "<not counted>"), (75, 25, 0), strict=False)
    rows = (f"{it},,{spelling.format(pmu)},{share}0000,{share}.00,," for pmu, it, share in cells)
    (counts,) = parse_perf_stat("\n".join(rows), "perf.out")
    assert counts.quantities == {"cycles": 3500}
    assert counts.caveats[0].startswith("hybrid")


def test_a_performance_cores_code_is_not_taken_from_an_efficiency_core():
    def quantities(core, atom):
        rows = [
            f"{count if share else '<not counted>'},,cpu_{kind}/{event}/,{share}0000,{share}.00,,"
            for event in ("r3c", "r0e12")
            for kind, count, share in (("core", 4000, core), ("atom", 2000, atom))
        ]
        return parse_perf_stat("\n".join(rows), "perf.out", load_cpu("alderlake"))[0].quantities

    assert quantities(100, 0) == {"cycles": 4000, "load_walks": 4000}
    assert quantities(75, 25) == {"cycles": 3500}
    assert quantities(0, 100) == {"cycles": 2000}


def test_passes_are_merged():
    first = quantities_of({"cycles": 100, f"{LOADS}.walk_completed": 7, "instructions": None})
    second = quantities_of({"cycles": 110, f"{STORES}.walk_completed": 2, "instructions": 50})
    first.runtime, second.runtime, second.energy = 1.0, 2.0, 8.0
    second.energy_zones = {"package": 8.0}
    merged = merge_passes([first, second])
    assert merged.quantities.items() >= {"cycles": 105, "walks": 9, "instructions": 50}.items()
    assert not merged.missing.keys() & merged.quantities.keys()
    assert (merged.events["cycles"].value, merged.runtime, merged.energy) == (105, 1.5, 8)
