"""`stat` on commands and on running processes."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

import pagelab as library
from pagelab import PagelabError
from pagelab.cli.stat_text import describe_stat
from pagelab.formats.readings import Counts
from pagelab.run.counters import why_no_counters, why_no_kernel_counts
from pagelab.sim.recording import TraceInfo
from pagelab.stat import runs
from pagelab.stat.analysis.figures import Known
from pagelab.stat.simulation import stand_in_for_pmu, stops_by_the_clock
from pagelab.stat.summary import Observation, Series, summarise
from stand_in_pmu import stand_in_cpu
from support import IS_TRACED, MIB, WORKLOAD, pagelab

UPDATES = 100 << 10
GUPS = [WORKLOAD, "gups", "--size", "64M", "--updates", str(UPDATES)]
QUICK = {"repeats": 1, "functions": 0}
MEASURED_ONLY = QUICK | {"simulate": False, "cpu": "skylake"}
#: Takes page faults in user mode at a gentle pace, beside 32 MiB, until its input closes.
SERVER = [
    sys.executable,
    "-SIc",
    """if True:
    import mmap, select
    held = b"x" * (32 << 20)
    print(flush=True)
    while not select.select([0], [], [], 0.002)[0]:
        with mmap.mmap(-1, 50 << 12) as pages:
            pages[::4096] = bytes(50)
    """,
]


@pytest.fixture(scope="module")
def counters():
    if reason := why_no_counters():
        pytest.skip(reason)


@pytest.fixture
def kernel_counts():
    if reason := why_no_kernel_counts():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def server():
    with subprocess.Popen(SERVER, stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield process


def by_label(items):
    return {it.label: it for it in items}


@pytest.mark.usefixtures("thp", "no_pmu")
def test_without_a_pmu_a_command_is_simulated_and_marked():
    result = library.stat(GUPS, pages="4K,2M", cpu="skylake", repeats=2, detail="lines")
    small, huge = result.configurations
    # Filling and summing each walk every page. Updates walk, but for the 1,536 pages in the TLB.
    assert small.metrics["walks"] == approx(2 * 16384 + UPDATES * (1 - 1536 / 16384), rel=0.02)
    assert small.metrics["cold_walk_share"] == approx(16384 / small.metrics["walks"], rel=0.03)
    assert huge.metrics["walks"] < 1000
    # The rest of the updates hit the L2 TLB, but for the 64 pages in the L1.
    assert small.metrics["l2_hits"] == approx(UPDATES * (1536 - 64) / 16384, rel=0.2)
    assert (small.scope, small.metrics["walks_pki:k"]) == ("user", None)
    for name in ("walks", "walks_pki", "cycles_per_walk", "fetch_walks_pki", "l2_hits_pki"):
        assert small.sources[name] == "simulated"
    assert small.metrics["l1d_misses"] > small.metrics["l2_misses"] > 64 * MIB / 64
    assert small.sources["runtime"] == "measured"
    assert not any("walk" in name for run in result.runs for name in run.events if "." not in name)
    assert result.caveats[0].startswith("Walks are simulated")
    assert (small.functions[0].module, small.functions[0].source) == (WORKLOAD, "simulated")

    (comparison,) = result.comparisons
    assert (comparison.baseline, comparison.sources["speedup"]) == ("4K", "measured")
    assert comparison.metrics["faults_saved"] > 0.9
    assert all(run.huge_share >= 0.95 for run in result.runs if run.label == "2M")
    assert "simulated" in describe_stat(result).partition("walks per 1,000")[2].splitlines()[0]


@pytest.mark.usefixtures("no_pmu")
def test_a_program_that_does_other_work_under_the_tracer_gets_no_simulated_counts():
    command = ["sh", "-c", f"if {IS_TRACED}; then echo gave up; fi"]
    result = library.stat(command, pages="4K", cpu="skylake", repeats=1)
    assert "printed something else" in result.caveats[0]
    assert (result.runs[0].metrics["walks"], result.configurations[0].functions) == (None, [])


@pytest.mark.usefixtures("thp", "kernel_counts")
def test_with_a_pmu_everything_is_measured(tmp_path):
    """The stand-in's walk is a page fault, and 40 of its 1,000 cycles."""
    cpu = stand_in_cpu(tmp_path)
    result = library.stat(GUPS, cpu=cpu, repeats=2, events="context-switches")
    assert [run.label for run in result.runs] == ["native"] * 2 + ["4K"] * 2 + ["2M"] * 2
    assert not any("simulated" in run.sources.values() for run in result.runs)
    assert all("context-switches" in run.events for run in result.runs)
    _, small, huge = result.configurations
    assert small.metrics["walks"] == approx(16384, rel=0.02)
    expected = {"walk_share": 0.04, "walks_pki": 2, "cycles_per_walk": 40, "ipc": 0.5}
    expected |= {"fetch_cycles_per_walk": 20, "walk_share:u": 0.04, "llc_misses_pki": 4}
    expected |= {"l2_hits_pki": 6, "fetch_l2_hits_pki": 1}
    assert {name: small.metrics[name] for name in expected} == approx(expected, rel=0.01)
    assert 0 < small.metrics["kernel_share_of_walks"] < 0.01
    assert small.sources["cold_walk_share"] == "predicted"
    assert (small.functions[0].source, small.functions[0].share > 0.9) == ("measured", True)

    comparison = by_label(result.comparisons)["2M"]
    left = huge.metrics["walks"] / small.metrics["walks"]
    assert left < 0.05
    assert comparison.metrics["cycles_speedup"] == approx(1 / left, rel=0.01)  # Paired, by round.
    assert comparison.metrics["expected_speedup"] == approx(1 / (0.96 + 0.04 * left))
    assert comparison.metrics["l2_misses_saved"] == approx(1 - left, abs=0.001)
    low, high = comparison.intervals["speedup"]
    assert low < comparison.metrics["speedup"] < high


@pytest.mark.usefixtures("counters")
def test_on_a_hybrid_the_program_is_kept_on_the_cores_that_count(tmp_path, monkeypatch, capfd):
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("this needs two cores")
    (tmp_path / "devices/cpu_core").mkdir(parents=True)
    (tmp_path / "devices/cpu_core/cpus").write_text(str(first))
    monkeypatch.setenv("PAGELAB_SYSFS", str(tmp_path))
    options = MEASURED_ONLY | {"cpu": stand_in_cpu(tmp_path), "pages": "native"}
    result = library.stat(["grep", "Cpus_allowed_list", "/proc/self/status"], **options)
    assert capfd.readouterr().out.split() == ["Cpus_allowed_list:", str(first)]
    assert result.caveats[0].startswith(f"The program ran on the performance core {first},")
    assert result.runs[0].metrics["walks"] > 0


@pytest.mark.usefixtures("kernel_counts")
def test_few_counters_mean_more_runs_and_the_kernels_functions_are_ranked(tmp_path):
    script = f"echo >> {tmp_path}/runs; exec dd if=/dev/zero of=/dev/null bs=1M count=1 status=none"
    cpu = stand_in_cpu(tmp_path, counters=2)
    result = library.stat(["sh", "-c", script], cpu=cpu, pages="native", repeats=1)
    (run,) = result.runs
    assert len((tmp_path / "runs").read_text()) > 2 + 1
    assert run.flags == {}
    assert run.metrics["kernel_share_of_walks"] == approx(256 / run.metrics["walks"], rel=0.1)
    assert result.configurations[0].functions[0].module == "[kernel]"


@pytest.mark.usefixtures("counters")
def test_walks_that_the_cpu_cannot_time_are_priced_by_the_simulator(tmp_path):
    cpu = stand_in_cpu(tmp_path, without="walk_cycles")
    result = library.stat(GUPS, cpu=cpu, pages="4K", **QUICK)
    simulated = library.simulate_command(GUPS, cpu=cpu, designs=["4k"]).results[0]
    (run,) = result.runs
    price = simulated.walk_cycles / simulated.walks
    assert run.metrics["cycles_per_walk"] == approx(price, rel=0.1)
    assert (run.sources["walks_pki"], run.sources["walk_share"]) == ("measured", "simulated")
    assert "cannot count walk cycles" in result.caveats[0]


def test_simulated_walks_are_set_against_the_best_cycles_at_hand():
    def analyse(is_partial=False, **counted):
        observation = Observation(Counts(user_time=2, quantities=counted))
        simulated = {"walk_cycles:u": 6e8, "walks:u": 1e7, "instructions:u": 1e9}
        figures = {name: Known(it, "simulated") for name, it in simulated.items()}
        stand_in_for_pmu(observation, figures, 3e9, is_partial)
        return summarise("", [Series("", [observation])], None, []).runs[0]

    run = analyse()
    assert (run.metrics["walk_share"], run.sources["cycles"]) == (0.1, "converted")
    run = analyse(**{"cycles": 9e9, "cycles:u": 4e9, "instructions:u": 2e9})
    assert (run.metrics["walk_share"], run.sources["walk_share"]) == (0.15, "simulated")
    assert (run.metrics["ipc"], run.sources["ipc"]) == (0.5, "measured")

    def stops(native, traced, instructions):
        info = TraceInfo.model_construct(user_time=traced, instructions=instructions)
        return stops_by_the_clock(native, info)

    assert stops(9, 9.7, 10e9)
    assert not stops(9, 20, 10e9)
    # Where memory sets the pace, the tracer's work is hidden, and so does no harm.
    assert not stops(9, 9, 1e9)
    assert not stops(0.1, 0.1, 1e9)
    run = analyse(is_partial=True, **{"cycles:u": 4e9, "instructions:u": 2e9})
    assert (run.metrics["walk_share"], run.metrics["walks_pki"]) == (None, 10)
    assert "stop by the clock" in run.missing["walk_share"]


def test_configurations_take_turns_and_are_cleaned_up(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEPT", "kept")
    Path("input").write_text("read\n")
    configs = {"off": "echo off > switch", "on": "echo on > switch; export MODE=fast PATH=/nowhere"}
    script = 'read a; read b < switch; echo "$a $b $KEPT ${MODE-plain}" >> log; echo shown'
    options = MEASURED_ONLY | {"repeats": 2, "stdin": "input", "cleanup": "rm switch"}
    result = library.stat(["/bin/sh", "-c", script], configs=configs, **options)
    log = Path("log").read_text().splitlines()
    # With a PMU, a repeat is several runs.
    turns = [line for at, line in enumerate(log) if [line] != log[at - 1 : at]]
    assert turns == ["read off kept plain", "read on kept fast"] * 3
    assert [(it.label, it.baseline) for it in result.comparisons] == [("on", "off")]
    assert capfd.readouterr().out == "shown\n"
    assert not Path("switch").exists()
    assert "MODE" not in os.environ


def test_a_setups_locale_is_not_mistaken_for_the_one_that_python_sets(capfd):
    configs = {"unicode": "export LC_CTYPE=C.UTF-8"}
    library.stat(["printenv", "LC_CTYPE"], configs=configs, **MEASURED_ONLY)
    assert capfd.readouterr().out == "C.UTF-8\n"


@pytest.mark.usefixtures("thp")
def test_page_sizes_are_compared_within_each_configuration():
    result = library.stat(GUPS, configs={"a": "", "b": ""}, pages="2mb, 4KiB", **MEASURED_ONLY)
    pairs = {it.label: it.baseline for it in result.comparisons}
    assert pairs == {"a 2M": "a 4K", "b 2M": "b 4K", "b 4K": "a 4K"}


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (["sh", "-c", "echo why >&2; exit 3"], {}, r"status 3 \(it said: why\) in a run of native"),
        (["true"], {"configs": {"off": "echo denied >&2; false"}}, "the setup of off .* denied"),
    ],
)
def test_a_failure_stops_it_after_the_cleanup(tmp_path, command, options, message):
    with pytest.raises(PagelabError, match=message):
        library.stat(command, cleanup=f"touch {tmp_path}/clean", **MEASURED_ONLY, **options)
    assert (tmp_path / "clean").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pages": "4K,8K"}, "--pages takes"),
        ({"repeats": 0}, "--repeats of 1 or more"),
        ({"stdin": "/dev/zero"}, "is not a file"),
        ({"events": ["no-such-event"]}, "no-such-event"),
        ({"configs": {" ": "true"}}, "needs a label"),
        ({"cores": "9999"}, "no core"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, options, message):
    with pytest.raises(PagelabError, match=message):
        library.stat(["touch", tmp_path / "ran"], **(MEASURED_ONLY | options))
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("counters")
def test_a_running_process_is_watched_and_left_running(tmp_path, server):
    cpu = stand_in_cpu(tmp_path, counters=12)  # So that none has to take turns.
    result = library.stat_process(server.pid, 0.6, cpu=cpu, configs={"a": "", "b": ""})
    first = result.configurations[0]
    assert first.metrics["cycles_per_walk"] == approx(40)
    # The faults come from /proc, over a slightly longer window; those of its start are in neither.
    assert 0 < first.metrics["walks"] <= first.metrics["faults"]
    assert first.functions[0].source == "measured"
    assert 32 * MIB < first.metrics["resident_bytes"] * first.metrics["anonymous_share"] < 44 * MIB
    assert result.comparisons[0].metrics["speedup"] is None
    assert result.comparisons[0].metrics["cycles_per_walk_ratio"] == approx(1)
    assert server.poll() is None

    assert "█" in describe_stat(result).partition("Memory of a over")[2]
    library.write_stat_report(result, tmp_path / "stat.html")
    chart = (tmp_path / "stat.html").read_text().partition('<figure id="memory-chart"><svg')[2]
    assert ">anonymous</text>" in chart  # The legend.


@pytest.mark.usefixtures("kernel_counts")
def test_counters_that_took_turns_on_a_process_are_flagged(tmp_path, server):
    cpu = stand_in_cpu(tmp_path, counters=2)
    (run,) = library.stat_process(server.pid, 0.3, cpu=cpu, functions=0).runs
    assert run.flags["page-faults:u"] == ["multiplexed"]
    assert "took turns" in run.caveats[-1] or "took turns" in run.caveats[-2]


def test_a_process_that_is_not_there_or_ends():
    with subprocess.Popen(["cat"], stdin=-1) as process:
        with pytest.raises(PagelabError, match="--duration must be"):
            library.stat_process(process.pid, float("nan"))
        threading.Timer(0.2, process.stdin.close).start()
        with pytest.raises(PagelabError, match=r"ended while it was watched|no (running )?process"):
            library.stat_process(process.pid, 100, cpu="skylake")
    with pytest.raises(PagelabError, match="no running process has the PID"):
        library.stat_process(process.pid, 1)


@pytest.mark.usefixtures("counters")
def test_a_user_without_privileges_gets_user_mode(unprivileged):
    folder, options = unprivileged
    flags = ["--cpu", stand_in_cpu(folder), "--pages", "4K", "--repeats", 1, "--json", "-"]
    done = pagelab("stat", *flags, "--", *GUPS, **options)
    (run,) = json.loads(done.stdout)["runs"]
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    assert "checksum" in done.stderr
    if paranoid <= 2:
        assert run["metrics"]["walks"] == approx(16384, rel=0.02)
    if paranoid >= 2:
        assert (run["scope"], run["metrics"]["walks_pki:k"]) == ("user", None)
    if paranoid == 2:
        assert "sysctl kernel.perf_event_paranoid=1" in run["missing"]["walks_pki:k"]


@pytest.mark.usefixtures("thp")
@pytest.mark.parametrize(
    ("options", "warmings"),
    [({"pages": "4K"}, 0), ({"pages": "4K,2M"}, 1), ({"pages": "4K", "configs": {"a": ":"}}, 1)],
)
def test_memory_is_warmed_unless_the_run_before_has_freed_it(monkeypatch, options, warmings):
    warmed = []
    monkeypatch.setattr(runs, "host_reclaims_free_memory", lambda: True)
    monkeypatch.setattr(runs, "warm_memory_for", warmed.append)
    held = [sys.executable, "-SIc", "import time; held = b'x' * (64 << 20); time.sleep(0.1)"]
    library.stat(held, **MEASURED_ONLY, **options)
    assert [size > 64 * MIB for size in warmed] == [True] * warmings
