"""The presets' policies and prices, and the dependence that the tracer finds."""

import itertools
import json
import os
import random
import statistics
import subprocess
import sys
from dataclasses import replace

import pytest

import pagelab
from pagelab._native import Arena
from pagelab.host.cpu import cpu_for, load_cpu, preset_names, resumed_cpu
from pagelab.host.latencies import measure_latencies, user_time_of_a_fault
from pagelab.host.machine import this_processor
from pagelab.host.probe import adjacent_offsets
from pagelab.host.probe_analysis import Findings, Latencies
from pagelab.sim.estimates import estimates
from pagelab.sim.results import Sampling
from pagelab.stat.analysis.formulas import walk_costs

PAGE, BASE = 4096, 1 << 40
PRESETS = [name for name in preset_names() if name != "host"]

_LOADS = r"""
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#define WORDS (1 << 23)
static uint64_t mix(uint64_t x) { return x * 0x9e3779b97f4a7c15 >> 41; }
int main(int argc, char **argv) {
    volatile uint64_t *table = calloc(WORDS, 8), sum = 0;
    uint64_t at = 0, total = 0;
    if (!strcmp(argv[argc - 1], "chained"))
        for (uint64_t n = 0; n < 300000; n++) at = table[mix(at + n)];
    else if (!strcmp(argv[argc - 1], "checked"))
        for (uint64_t n = 0; n < 300000; n++) {
            if (at > WORDS) abort();
            at = table[mix(at + n)];
            if (at == 77) sum++;
        }
    else if (!strcmp(argv[argc - 1], "nodes"))
        for (uint64_t n = 0; n < 300000; n++) {
            volatile uint64_t *node = table + (mix(at + n) & ~7ul);
            total += node[1];
            at = node[0];
        }
    else if (!strcmp(argv[argc - 1], "backwards"))
        for (uint64_t n = 200ul * WORDS; n > 0; n -= 8) table[n % WORDS]++;
    else
        for (uint64_t n = 0; n < 300000; n++) total += table[mix(n)];
    return (int)(total + at);
}
"""


def loads(tmp_path, pages):
    path = tmp_path / "loads.din"
    path.write_text("".join(f"r {BASE + page * PAGE:x} 8\n" for page in pages))
    return path


def simulate(trace, cpu, **settings):
    return pagelab.simulate(trace, cpu=cpu, designs="4k", settings=settings).results[0]


def warm_walks(result):
    return result.walks - result.cold_walks


def test_skylake_spreads_a_stride_that_the_textbook_does_not(tmp_path):
    trace = loads(tmp_path, [*range(0, 2000, 2)] * 4)
    assert warm_walks(simulate(trace, "skylake")) == 0
    assert warm_walks(simulate(trace, "skylake", textbook=True)) == 3000
    assert warm_walks(simulate(trace, "skylake", textbook=True, **{"l2.index": "xor"})) == 0


def test_any_tlb_takes_any_policy(tmp_path):
    trace, one_set = loads(tmp_path, [*range(65)] * 50), {"l1.ways": "full"}
    misses = {
        policy: simulate(trace, "skylake", **one_set, **{"l1.replacement": policy}).l1_misses
        for policy in ("lru", "fifo", "random")
    }
    assert misses["lru"] == misses["fifo"] == 65 * 50
    assert misses["random"] < 65 * 5
    with pytest.raises(pagelab.PagelabError, match="grouped-plru"):
        simulate(trace, "skylake", **{"l2.replacement": "best"})


def test_zen_5_keeps_part_of_a_ring_that_is_too_large_for_its_l2(tmp_path):
    trace, apart = loads(tmp_path, [*range(6144)] * 21), {"contiguity": "none"}
    # Half, by the timings in docs/cpus.md.
    assert warm_walks(simulate(trace, "zen5", **apart)) == pytest.approx(6144 * 10, rel=0.15)
    assert warm_walks(simulate(trace, "zen5", textbook=True)) == 6144 * 20
    with pytest.raises(pagelab.PagelabError, match="bimodal is for the L2"):
        simulate(trace, "zen5", **{"l1.replacement": "bimodal"})


def test_amd_joins_pages_only_where_the_host_lets_it(tmp_path):
    trace = loads(tmp_path, [*range(200)] * 5)
    joined, joined_by_both, apart, hosted, textbook = (
        simulate(trace, "zen3", **it).l1_misses
        for it in (
            {"contiguity": 1},
            {"contiguity": 1, "host_pages": "4K", "host_contiguity": 1},
            {"contiguity": "none"},
            {"contiguity": 1, "host_pages": "4K"},
            {"textbook": True},
        )
    )
    assert joined == joined_by_both < 300
    assert apart == hosted == textbook == 1000


@pytest.mark.parametrize("cpu", PRESETS)
def test_no_walk_is_cheaper_than_the_bound_that_stat_gives(tmp_path, cpu):
    result = simulate(loads(tmp_path, [*range(0, 18_000, 2)] * 2), cpu, perfect="walk-cache")
    costs = walk_costs(load_cpu(cpu))
    assert result.walk_cycles >= costs.l1 * result.walks > 0
    assert result.exposed_cycles == result.walk_cycles + costs.tlb * result.l1_misses


@pytest.fixture
def loader(tmp_path):
    (tmp_path / "loads.c").write_text(_LOADS)
    subprocess.run(["cc", "-O2", "-o", tmp_path / "loads", tmp_path / "loads.c"], check=True)
    return tmp_path / "loads"


def test_the_intervals_allow_for_pages_that_did_not_fault_in_order(loader):
    whole, sampled = (
        pagelab.simulate_command([loader, "backwards"], cpu="zen5", designs="4k", sample=it)
        for it in (False, True)
    )
    for name in ("l1_misses", "walks"):
        rate = 1000 * getattr(whole.results[0], name) / whole.instructions
        bounds = sampled.results[0].intervals[name]
        assert bounds.rate_low < rate < 1.02 * bounds.rate_high
    assert any("faulted in order" in it for it in sampled.caveats)


@pytest.mark.parametrize(("filled", "low"), [(0.001, 100), (0.5, 30_000), (2, 80_000)])
def test_walks_may_come_from_the_gaps_between_bursts_as_far_as_the_tlb_is_unfilled(filled, low):
    bursts = [{"weight": 100, "walks": 1000}] * 100
    sampling, rate = Sampling.model_construct(measured=1000, covered=1.0), 0.01
    bounds = estimates({"walks": 100_100}, 10**7, bursts, sampling, rate / filled)["walks"]
    assert bounds.low == pytest.approx(low, rel=0.1)


def test_independent_loads_overlap_and_chained_ones_do_not(loader):
    def overlap(kind):
        command, rows = [loader, kind], ["4k:walkers=1", "4k:walkers=4"]
        one, four = pagelab.simulate_command(command, cpu="skylake", designs=rows).results
        return one.walk_cycles / four.walk_cycles

    assert overlap("chained") < 1.05
    assert overlap("checked") < 1.05
    assert overlap("nodes") < 1.05
    assert overlap("independent") > 2.5


def test_a_stride_of_one_page_costs_the_same_in_either_detail(tmp_path):
    trace = loads(tmp_path, [*range(30_000)] * 6)
    pages, lines = (
        pagelab.simulate(trace, cpu="haswell", designs="4k", detail=it).results[0].walk_cycles
        for it in ("pages", "lines")
    )
    assert pages == pytest.approx(lines, rel=0.2)


@pytest.mark.parametrize("detail", ["pages", "lines"])
def test_entries_outlast_a_lap_in_the_last_cache_only_if_others_let_them(tmp_path, detail):
    pages, laps, cpu = range(0, 8 * 20_000, 8), 6, load_cpu("haswell")
    # Each load has a line of entries to itself, and a line of data that is spread over the sets.
    trace, lines = tmp_path / "ring.din", random.Random(1).choices(range(64), k=len(pages))
    lap = (f"r {BASE + page * PAGE + 64 * it:x} 8\n" for page, it in zip(pages, lines, strict=True))
    trace.write_text("".join(lap) * laps)

    def from_memory(lifetime):
        settings = {"last_cache_lifetime": lifetime, "caches.2.size": "128M"}
        result = pagelab.simulate(
            trace, cpu=cpu, designs="4k", detail=detail, settings=settings
        ).results[0]
        return result.caches[-1].walk_refs / result.walks

    def by_hand(lifetime):
        """Each load waits for the L2 TLB, a walk that reads one entry, and its data. A line lasts
        from half to one and a half lifetimes, and the first lap finds none."""
        shares, hit, overhead = [1.0], cpu.caches[2].latency, cpu.l2_tlb_latency + cpu.walk_overhead
        while len(shares) < laps:
            latency = hit + shares[-1] * (cpu.memory_latency - hit)
            shares.append(min(1, max(0, len(pages) * (overhead + 2 * latency) / lifetime - 0.5)))
        return statistics.fmean(shares)

    assert from_memory("none") == pytest.approx(1 / laps, rel=0.1)
    for lifetime in (6 * 10**6, 8 * 10**6, 3 * 10**7):
        assert from_memory(lifetime) == pytest.approx(by_hand(lifetime), abs=0.1)


def test_the_host_takes_the_measured_latencies():
    measured = Latencies(
        caches=[5, 15, 60], memory=500, l2_tlb=6, walk=50, last_cache_lifetime=10**7, fault=900
    )
    guest = replace(this_processor(), hypervisor=True)
    host = cpu_for(guest, Findings(latencies=measured, splinters=True))
    assert [it.latency for it in host.caches] == [5, 15, 60]
    assert (host.last_cache_lifetime, host.fault_overhead) == (10**7, 900)
    assert host.window == cpu_for(guest, Findings(splinters=True)).window
    with_window = Findings(latencies=measured.model_copy(update={"window": 123}), splinters=True)
    assert cpu_for(guest, with_window).window == 123
    assert (host.memory_latency, host.l2_tlb_latency, host.walk_overhead) == (500, 6, 30)


def test_measured_latencies_grow_with_the_distance():
    found = measure_latencies(cpu_for(this_processor()), Findings(), 3e9, 0.01)
    assert found.caches[0] < found.caches[1] < found.memory
    # Any core overlaps some loads, and none has a reorder buffer of 1,000.
    assert 50 < found.window < 1000


def test_a_filler_pushes_lines_out_of_the_nearer_cache_however_often_it_has_been_used():
    """Zen 5's second cache learns to keep its lines against those that are used only once."""
    arena, offsets = Arena(16 << 20, "4k"), adjacent_offsets(256)
    size = min(cpu_for(this_processor()).caches[1].size, 4 << 20)
    timings = [arena.time_aged_chase(offsets, 2 * size, 0) for _ in range(40)]
    nearer = min(arena.time_aged_chase(offsets, size // 4, 0) for _ in range(10))
    assert statistics.median(timings[20:]) > 2 * nearer


def test_a_fault_costs_the_user_time_that_the_kernel_charges_another_program():
    script = (
        "import mmap\n"
        "for _ in range(40):\n"
        "    memory = mmap.mmap(-1, 1 << 26, mmap.MAP_PRIVATE)\n"
        "    memory.madvise(mmap.MADV_NOHUGEPAGE)\n"
        "    memory[::4096] = bytes(1 << 14)\n"
    )
    *_, usage = os.wait4(os.spawnl(os.P_NOWAIT, sys.executable, "python", "-Sc", script), 0)
    expected = usage.ru_utime / usage.ru_minflt
    # The system time of a fault is about five times as much.
    assert expected / 3 < user_time_of_a_fault(1) < expected * 3


def test_each_fault_adds_its_overhead_to_the_exposed_cycles(tmp_path):
    trace = loads(tmp_path, [*range(1024)] * 2)

    def exposed(**settings):
        simulation = pagelab.simulate(trace, cpu="haswell", designs=["4k", "2m"], settings=settings)
        return [it.exposed_cycles for it in simulation.results]

    small, huge = exposed()
    assert exposed(fault_overhead=1000) == [small + 1024 * 1000, huge + 2 * 1000]


@pytest.mark.parametrize(("unpaused", "expected"), [(60, 60), (500, 48)])
def test_the_last_caches_latency_has_no_hits_in_a_nearer_one_and_no_misses(
    monkeypatch, unpaused, expected
):
    class Crowded:
        """A cycle through many lines mostly hits the nearer cache, or else is evicted by others."""

        def __init__(self, *_):
            pass

        def time_chase(self, offsets):
            return 500 if len(offsets) > 16384 else 4

        def time_flushed_chase(self, _):
            return 500

        def measure_window(self, _):
            return 200

        def time_aged_chase(self, _offsets, filler, pause):
            if filler < 2 << 20:
                return 30
            # Other guests are busy at one moment.
            if pause == 500_000 and next(moments) < 2:
                return 500
            return 500 if pause >= 2_000_000 else 300 if pause else unpaused

    moments = itertools.count()

    monkeypatch.setattr("pagelab.host.latencies.Arena", Crowded)
    found = measure_latencies(load_cpu("zen5"), Findings(l1_miss_ns=1e-9), 1e9, 0.01)
    assert (found.caches[-1], found.last_cache_lifetime) == (expected, 2_000_000)


def test_a_cpu_file_without_policies_is_the_textbooks():
    stored = json.loads(load_cpu("skylake").model_dump_json())
    for array in (it for level in ("l1_tlb", "l2_tlb", "l1_itlb") for it in stored[level]):
        del array["index"], array["replacement"]
    for key in ("walk_overhead", "walkers", "window", "contiguity"):
        del stored[key]
    assert pagelab.Cpu.model_validate(stored) == load_cpu("skylake").as_textbook()


def test_a_study_goes_on_with_the_preset_that_it_began_with():
    earlier = load_cpu("skylake").as_textbook()
    assert resumed_cpu("Skylake", earlier) == earlier
    assert resumed_cpu("haswell", earlier) == load_cpu("haswell")
