"""The presets' events against libpfm4."""

import ctypes
import shutil
from fractions import Fraction
from pathlib import Path

import pytest

from pagelab import PagelabError, load_cpu
from pagelab.formats.perf_stat import quantities_of
from pagelab.host.cpu import preset_names
from pagelab.run.counters import (
    encode,
    libpfm,
    plan_counters,
)
from pagelab.run.counters.encoding import split_mode
from stand_in_pmu import stand_in_cpu

RAW = 4
SIDES = {"load": "DTLB_LOAD_MISSES", "store": "DTLB_STORE_MISSES", "fetch": "ITLB_MISSES"}


def intel(walk_cycles, stalls, retired=None, **others):
    masks = {"l2_hits": "STLB_HIT", "walks": "WALK_COMPLETED", "walk_cycles": walk_cycles}
    return {
        **{f"{side}_{it}": f"{SIDES[side]}:{masks[it]}" for side in SIDES for it in masks},
        "backend_stalls": f"CYCLE_ACTIVITY:{stalls}",
        "l1d_misses": "L1D:REPLACEMENT",
        "l2_misses": f"{retired}:L2_MISS" if retired else "L2_LINES_IN:ANY",
        "llc_misses": f"{retired}:L3_MISS" if retired else "LONGEST_LAT_CACHE:MISS",
        **others,
    }


def amd(fills, sources, fetch_sizes="IF4K:IF2M:IF1G:COALESCED4K", **others):
    """`sources` are where the L1 is filled from: the L2, then the L3, then all beyond."""
    data = "L1_DTLB_MISS:TLB_RELOAD_4K_L2_{0}:TLB_RELOAD_2M_L2_{0}:TLB_RELOAD_1G_L2_{0}"
    data += ":TLB_RELOAD_COALESCED_PAGE_{0}"
    return {
        "l2_hits": data.format("HIT"),
        "walks": data.format("MISS"),
        "fetch_l2_hits": "L1_ITLB_MISS_L2_ITLB_HIT",
        "fetch_walks": f"L1_ITLB_MISS_L2_ITLB_MISS:{fetch_sizes}",
        **{
            f"{cache}_misses": ":".join([fills, *sources.split()[level:]])
            for level, cache in enumerate(["l1d", "l2", "llc"])
        },
        **others,
    }


SKYLAKE = intel("WALK_ACTIVE", "STALLS_TOTAL", "MEM_LOAD_RETIRED")
ZEN4 = amd(
    "DEMAND_DATA_CACHE_FILLS_FROM_SYSTEM",
    "LCL_L2 LOCAL_CCX NEAR_CACHE_NEAR_FAR DRAM_IO_NEAR FAR_CACHE_NEAR_FAR DRAM_IO_FAR "
    "ALT_MEM_NEAR_FAR",
    backend_stalls="DISPATCH_STALLS_1:BE_STALLS",
)
#: libpfm4's name for each preset's PMU, and for the event that each quantity should count.
IN_LIBPFM = {
    "sandybridge": ("snb", intel("WALK_DURATION", "CYCLES_NO_DISPATCH", llc_misses="LLC_MISSES")),
    "ivybridge": ("ivb", intel("WALK_DURATION", "CYCLES_NO_EXECUTE")),
    "haswell": ("hsw", intel("WALK_DURATION", "CYCLES_NO_EXECUTE")),
    "broadwell": ("bdw", intel("WALK_DURATION:c=1", "STALLS_TOTAL", "MEM_LOAD_UOPS_RETIRED")),
    "skylake": ("skl", SKYLAKE),
    "icelake": ("icx", SKYLAKE),
    "sapphirerapids": ("spr", SKYLAKE),
    "tigerlake": ("icl", SKYLAKE),
    "rocketlake": ("icl", SKYLAKE),
    # libpfm4 4.13 predates these three, for which Intel lists the codes of Sapphire Rapids.
    "alderlake": ("spr", SKYLAKE),
    "meteorlake": ("spr", SKYLAKE),
    "graniterapids": ("spr", SKYLAKE),
    "zen2": (
        "amd64_fam17h_zen2",
        amd(
            "DATA_CACHE_REFILLS_FROM_SYSTEM",
            "MABRESP_LCL_L2 LS_MABRESP_LCL_CACHE LS_MABRESP_LCL_DRAM LS_MABRESP_RMT_CACHE "
            "LS_MABRESP_RMT_DRAM",
            "IF4K:IF2M:IF1G",
        ),
    ),
    "zen3": (
        "amd64_fam19h_zen3",
        amd(
            "DEMAND_DATA_CACHE_FILLS_FROM_SYSTEM",
            "LCL_L2 INT_CACHE EXT_CACHE_LCL MEM_IO_LCL EXT_CACHE_RMT MEM_IO_RMT",
        ),
    ),
    "zen4": ("amd64_fam19h_zen4", ZEN4),
    # libpfm4 4.13 predates Zen 5, whose preset has Zen 4's codes.
    "zen5": ("amd64_fam19h_zen4", ZEN4),
}
#: libpfm4 holds their tables only when it is built for Arm.
ARM = ["neoverse-n1", "neoverse-v2"]


@pytest.fixture
def libpfm_for(tmp_path, monkeypatch):
    """Has libpfm4 take this CPU for another. It decides that once, so each PMU loads a copy."""

    def force(pmu):
        ctypes.CDLL("libpfm.so.4")
        mapped = Path("/proc/self/maps").read_text().split()
        library = next(it for it in mapped if "/libpfm.so" in it)
        monkeypatch.setenv("LIBPFM_FORCE_PMU", pmu)
        monkeypatch.setattr(libpfm, "_LIBRARY", str(shutil.copy(library, tmp_path / pmu)))

    return force


def test_every_preset_is_checked():
    assert sorted([*IN_LIBPFM, *ARM, "sierraforest", "host"]) == sorted(preset_names())


@pytest.mark.parametrize("preset", IN_LIBPFM)
def test_a_presets_events_are_libpfm4s(preset, libpfm_for):
    pmu, expected = IN_LIBPFM[preset]
    libpfm_for(pmu)
    events = load_cpu(preset).events
    ours = {it: [encode(name, events) for name in events.terms(it)] for it in events.quantities}
    assert ours == {it: [libpfm.encode(name)] for it, name in expected.items()}
    assert len(events.precise) == (0 if "zen" in preset else 2)
    for name in events.precise:
        assert encode(name, events) == libpfm.encode(name)


@pytest.mark.parametrize("preset", IN_LIBPFM)
def test_saved_counts_may_have_libpfm4s_names(preset):
    pmu, names = IN_LIBPFM[preset]
    cpu = load_cpu(preset)
    for quantity, name in names.items():
        (factor,) = cpu.events.terms(quantity).values()
        # The second is how libpfm4 writes a name in full.
        for spelling, mode in ((name, ""), (f"{pmu}::{name}:k=0:u=1:e=0:i=0:t=0:mg=0:mh=1", ":u")):
            assert quantities_of({spelling: 48}, cpu).quantities[quantity + mode] == 48 * factor


def test_sierra_forest_has_the_codes_of_intels_list():
    """Event, unit mask and counter mask, from version 1.18 of sierraforest_core.json."""
    sides = {"load": 0x08, "store": 0x49, "fetch": 0x85}
    masks = {"l2_hits": (0x20, 0), "walks": (0x0E, 0), "walk_cycles": (0x10, 1)}
    listed = {f"{side}_{it}": (sides[side], *masks[it]) for side in sides for it in masks} | {
        "backend_stalls": (0x74, 0, 0),
        "l1d_misses": (0xD1, 0x40, 0),
        "l2_misses": (0xD1, 0x80, 0),
        "llc_misses": (0x2E, 0x41, 0),
    }
    events = load_cpu("sierraforest").events
    ours = {it: [encode(name, events) for name in events.terms(it)] for it in events.quantities}
    terms = "cpu/event={},umask={},cmask={}/"
    assert ours == {it: [encode(terms.format(*fields))] for it, fields in listed.items()}


@pytest.mark.parametrize(
    ("ours", "libpfms"),
    [
        ("cpu/event=0x08,umask=0x0e/", "DTLB_LOAD_MISSES:WALK_COMPLETED"),
        ("cpu_core/umask=16,event=8,cmask=1,name=busy/", "DTLB_LOAD_MISSES:WALK_ACTIVE"),
        ("cpu/event=8,umask=0x10,cmask=2,inv,edge/", "DTLB_LOAD_MISSES:WALK_PENDING:c=2:i:e"),
        ("cpu/dtlb_load_misses.walk_completed_4k/", "DTLB_LOAD_MISSES:WALK_COMPLETED_4K"),
    ],
)
def test_extra_events_may_have_perfs_terms(ours, libpfms, libpfm_for):
    libpfm_for("skl")
    expected = libpfm.encode(libpfms)
    assert encode(ours) == expected
    for ending in (":u", ":upp", *["u"] * ours.endswith("/")):
        assert split_mode(ours + ending) == (ours, ":u")


def test_extra_events_are_named_as_the_vendor_or_perf_names_them(libpfm_for):
    for name in ("cycles", "ref-cycles", "major-faults", "dTLB-load-misses", "LLC-stores"):
        assert encode(name) == libpfm.encode(f"perf::{name}")
    assert encode("cpu/cpu-cycles/") == libpfm.encode("perf::cycles")
    assert encode("d-tlb-read-miss") == libpfm.encode("perf::dTLB-load-misses")
    assert encode("r1001008") == (RAW, 0x1001008, 0, 0)
    with pytest.raises(PagelabError, match="guests apart"):
        encode("perf::cycles:mg=1")
    libpfm_for("skl")
    assert encode("dtlb_load_misses.walk_completed_2m_4m") == (RAW, 0x0408, 0, 0)
    assert encode("FRONTEND_RETIRED:STLB_MISS") == (RAW, 0x01C6, 0x15, 0)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_such_event", "libpfm4 has no event 'no_such_event'"),
        ("cpu_atom/event=0x08,umask=0x0e/", "cannot count 'cpu_atom/"),
        ("cpu/event=0xcd,umask=1,ldlat=3/", "the terms event, umask"),
        ("perf::cycles:u=1", "at the very end"),
    ],
)
def test_a_bad_extra_event_is_refused_by_cause(name, cause):
    with pytest.raises(PagelabError, match=cause):
        plan_counters(None, [], [name])


def test_only_the_vendors_names_need_libpfm4(monkeypatch):
    monkeypatch.setattr(libpfm, "_LIBRARY", "libabsent.so")
    for events in (load_cpu(it).events for it in [*IN_LIBPFM, *ARM]):
        names = [name for it in events.quantities for name in events.terms(it)]
        assert {encode(name, events).type for name in names + events.precise} == {RAW}
    with pytest.raises(PagelabError, match="apt install libpfm4"):
        encode("dtlb_load_misses.walk_pending")


@pytest.mark.parametrize(
    ("formulas", "cause"),
    [({"walks": "a * b"}, "not a sum"), ({"walks": "a:u"}, "without :u"), ({"x": "a"}, "none of")],
)
def test_a_bad_formula_is_refused_by_cause(tmp_path, formulas, cause):
    with pytest.raises(PagelabError, match=cause):
        load_cpu(stand_in_cpu(tmp_path, **formulas))


def test_amds_stalled_slots_become_cycles():
    for preset, width in (("zen4", 6), ("zen5", 8)):
        assert list(load_cpu(preset).events.terms("backend_stalls").values()) == [
            Fraction(1, width)
        ]
