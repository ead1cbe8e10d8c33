"""The plans that each CPU gets, and their counts, on a model of the kernel and its PMU."""

import errno
import functools
import os

import pytest

from pagelab import _native, load_cpu
from pagelab.formats.readings import Reading
from pagelab.host.cpu import preset_names
from pagelab.host.events import QUANTITIES
from pagelab.host.machine import Processor
from pagelab.run.counters import (
    access,
    counting_children,
    encoding,
    plan_counters,
    planning,
    why_no_pmu,
)
from pagelab.run.sampling import why_no_sampling

HARDWARE, SOFTWARE, RAW = 0, 1, 4
ARM = [it for it in preset_names() if it.startswith("neoverse")]
X86 = [it for it in preset_names() if it not in [*ARM, "host"]]


class Pmu:
    """Stands for the kernel, which multiplexes whenever it cannot give every event a counter."""

    def __init__(self, counters, fixed, watchdog, is_confined):
        self.counters, self.fixed, self.is_confined = counters, fixed, is_confined
        self.events = [(HARDWARE, 0)] if watchdog else []
        self.ever_opened = set()
        self.counts_raw_events = True
        self.refusal = None

    def is_oversubscribed(self):
        takers = [it for it in self.events if it[0] != SOFTWARE]
        spared = len(set(takers) & self.fixed)
        confined = sum(kind == RAW and self.is_confined(code & 0xFF) for kind, code in takers)
        return len(takers) - spared > self.counters or confined > 4


class ModelledCounter:
    """Counts ten times its code and ten in user mode, and a tenth of that in the kernel."""

    def __init__(self, pmu, kind, config, user, kernel, _thread):
        if pmu.refusal:
            raise OSError(pmu.refusal, os.strerror(pmu.refusal))
        self.pmu, self.event = pmu, (kind, config[0])
        self.value = (config[0] + 1) * (10 * user + kernel)
        if kind == RAW and not pmu.counts_raw_events:
            self.value = 0
        pmu.events.append(self.event)
        pmu.ever_opened.add(self.event)

    def read(self):
        if self.event[0] != SOFTWARE and self.pmu.is_oversubscribed():
            return self.value // 2, 100, 50
        return self.value, 100, 100

    def close(self):
        self.pmu.events.remove(self.event)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Makes this a machine of the preset's kind, or without a preset an unknown one."""

    def become(preset, counters, watchdog=True, hypervisor=False, paranoid=1, large=None):
        processor = Processor("", "GenuineIntel", 6, 0xFF, hypervisor)
        if match := preset and load_cpu(preset).match:
            first = match.models[0]
            model = first[0] if isinstance(first, tuple) else first
            processor = Processor("", match.vendor, match.family, model, hypervisor)
        for module in (access, encoding, planning):
            monkeypatch.setattr(module, "this_processor", lambda: processor)
        (tmp_path / "nmi_watchdog").write_text(str(int(watchdog)))
        (tmp_path / "perf_event_paranoid").write_text(str(paranoid))
        monkeypatch.setattr("pagelab.host.machine._SETTINGS", tmp_path)
        monkeypatch.setenv("PAGELAB_SYSFS", str(tmp_path))
        if large := large or (match and load_cpu(preset).hybrid and "0-1023"):
            (tmp_path / "devices/cpu_core").mkdir(parents=True)
            (tmp_path / "devices/cpu_core/cpus").write_text(large)
        is_intel = processor.vendor == "GenuineIntel"
        fixed = {(HARDWARE, 0), (HARDWARE, 1)} if is_intel else set()
        pmu = Pmu(
            counters,
            fixed,
            watchdog,
            lambda code: is_intel and code != 0xA3 and preset != "sierraforest",
        )
        monkeypatch.setattr(_native, "EventCounter", functools.partial(ModelledCounter, pmu))
        return pmu

    return become


def count(plan):
    readings = []
    for each in plan.passes:
        with counting_children(each) as counter:
            pass
        readings.append(counter.readings)
    return plan.combine(readings)


@pytest.mark.parametrize(
    ("preset", "counters", "runs"),
    [("skylake", 4, 2), ("skylake", 2, 4), ("icelake", 8, 2), ("zen3", 6, 1), ("zen3", 3, 2)],
)
def test_a_program_is_rerun_as_often_as_the_free_counters_require(machine, preset, counters, runs):
    machine(preset, counters)
    wanted = ["cycles:u", "instructions:u", "l2_hits:u", "walks:u", "walk_cycles:u"]
    plan = plan_counters(None, wanted)
    counts = count(plan)
    assert len(plan.passes) == runs
    assert {it.running for it in counts.events.values()} == {1}
    walks = 0xF046 if preset == "zen3" else 0x0E09 + 0x0E4A
    assert counts.quantities["walks:u"] == 10 * walks


@pytest.mark.parametrize("preset", X86)
def test_every_quantity_is_counted_whole_and_by_mode_or_has_a_reason(machine, preset):
    machine(preset, load_cpu(preset).events.counters)
    wanted = [it + mode for it in QUANTITIES for mode in ("", ":u", ":k")]
    counts = count(plan_counters(None, wanted))
    known = counts.quantities
    assert sorted([*known, *counts.missing]) == sorted(wanted)
    assert ({it.running for it in counts.events.values()}, counts.caveats) == ({1}, [])
    for whole in set(QUANTITIES) & set(known):
        assert known[whole] == pytest.approx(11 * known[f"{whole}:k"])
        assert known[f"{whole}:u"] == pytest.approx(10 * known[f"{whole}:k"])
    if "zen" in preset:
        assert "no event for the cycles of walks; the simulator" in counts.missing["walk_cycles"]
        assert "loads and stores apart" in counts.missing["load_walks"]
    else:
        assert not counts.missing
        assert known["walk_cycles"] == known["load_walk_cycles"] + known["store_walk_cycles"]


@pytest.mark.parametrize("preset", ARM)
def test_arm_has_no_walk_cycles_and_subtracts_within_one_run(machine, preset):
    machine("zen3", counters=2, watchdog=False)
    cpu = load_cpu(preset).model_copy(update={"match": load_cpu("zen3").match})
    plan = plan_counters(cpu, ["cycles", "walks", "l2_hits", "walk_cycles", "fetch_walk_cycles"])
    assert set(plan.missing) == {"walk_cycles", "fetch_walk_cycles"}
    assert [{it.name for it in each.events} for each in plan.passes] == [
        {"l1d_tlb_refill", "dtlb_walk"},
        {"cycles"},
    ]
    for refills, hits in ((700, 400), (200, None)):
        readings = {"l1d_tlb_refill": Reading(value=refills), "dtlb_walk": Reading(value=300)}
        assert plan.combine([readings]).quantities.get("l2_hits") == hits


@pytest.mark.parametrize("asked", [None, "skylake"])
def test_an_unknown_cpu_is_not_guessed_at(machine, asked):
    pmu = machine(None, counters=8)
    cpu = asked and load_cpu(asked)
    counts = count(plan_counters(cpu, QUANTITIES))
    assert set(counts.quantities) == {"cycles", "instructions", "faults"}
    assert "no preset has the events of this CPU" in why_no_pmu(cpu)
    assert "no event is known" in why_no_sampling(cpu)
    assert RAW not in {kind for kind, _ in pmu.ever_opened}


def test_the_events_are_this_cpus_whichever_cpu_is_simulated(machine):
    machine("haswell", counters=4)
    counts = count(plan_counters(load_cpu("sandybridge"), ["load_l2_hits:k"]))
    assert counts.quantities == {"load_l2_hits:k": 0x6008 + 1}


def test_a_profiler_that_comes_later_leaves_no_estimate_among_the_quantities(machine):
    pmu = machine("skylake", counters=4)
    plan = plan_counters(None, ["walks", "faults"])
    pmu.counters = 1
    counts = count(plan)
    assert list(counts.quantities) == ["faults"]
    assert "had a counter for 50.0% of the time" in counts.missing["walks"]
    assert counts.events["dtlb_load_misses.walk_completed"].running == 0.5
    assert "scaled up" in counts.caveats[0]


def test_a_hybrid_counts_only_a_program_that_stays_on_its_performance_cores(machine):
    pmu = machine("alderlake", counters=8, large="0-3")
    assert why_no_pmu(cores=[0, 3]) is None
    assert "may run on cores 4-5; pass --cores 0-3" in why_no_pmu(cores=[3, 4, 5])
    plan = plan_counters(None, ["walks"])
    pmu.counters = 0  # As on an efficiency core, the events are enabled but do not run.
    counts = count(plan)
    assert not counts.quantities
    assert "keep the program on 0-3" in counts.missing["walks"]


@pytest.mark.parametrize(("hypervisor", "remedy"), [(True, "bare metal"), (False, "a kernel")])
def test_no_code_runs_on_a_hybrid_whose_kinds_of_core_are_hidden(
    machine, tmp_path, hypervisor, remedy
):
    pmu = machine("meteorlake", counters=8, hypervisor=hypervisor)
    if not hypervisor:
        (tmp_path / "devices/cpu_core/cpus").unlink()
    counts = count(plan_counters(None, QUANTITIES))
    assert set(counts.quantities) == {"cycles", "instructions", "faults"}
    assert f"cannot tell them from the others; use {remedy}" in why_no_pmu()
    assert why_no_sampling()
    assert RAW not in {kind for kind, _ in pmu.ever_opened}


def test_a_hypervisors_zeros_are_no_counts(machine):
    pmu = machine("skylake", counters=4, hypervisor=True)
    assert why_no_pmu() is None
    pmu.counts_raw_events = False
    counts = count(plan_counters(None, QUANTITIES, ["r0408", "branches"]))
    assert set(counts.quantities) == {"cycles", "instructions", "faults"}
    assert (counts.events["r0408"].value, counts.events["branches"].value) == (None, 55)
    assert "hypervisor" in counts.missing["r0408"]
    assert "hypervisor" in why_no_pmu()
    assert "hypervisor" in counts.missing["llc_misses"]


@pytest.mark.parametrize(
    ("refusal", "paranoid", "remedy"),
    [(errno.EACCES, 4, "perf_event_paranoid=2"), (errno.EPERM, 2, "--cap-add PERFMON")],
)
def test_a_kernel_that_forbids_counting_is_not_said_to_lack_counters(
    machine, refusal, paranoid, remedy
):
    machine("skylake", counters=4, paranoid=paranoid).refusal = refusal
    counts = count(plan_counters(None, ["faults"], ["cycles"]))
    assert (counts.quantities, counts.events["cycles"].value) == ({}, None)
    for reason in (counts.missing["faults"], why_no_pmu(), why_no_sampling()):
        assert remedy in reason
