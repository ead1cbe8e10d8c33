"""Counting through the kernel. Software events stand in for the PMU's, which need hardware."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pagelab import PagelabError, load_cpu
from pagelab.formats.readings import Reading
from pagelab.host.events import QUANTITIES
from pagelab.run.counters import (
    counting,
    counting_children,
    counting_process,
    plan_counters,
    why_no_counters,
    why_no_kernel_counts,
    why_no_pmu,
)
from pagelab.run.counters.access import why_no_hardware
from pagelab.run.processes import threads_under
from stand_in_pmu import stand_in_cpu
from support import MIB, output_of

#: The pages that known_faults.c touches: in all, after its exec, and through the kernel.
USER_PAGES, EXEC_PAGES, KERNEL_PAGES = 1600, 200, 100
#: Starting a process takes fewer faults than this, and each part of the program more.
START = 150
WAITING = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@pytest.fixture(scope="module")
def program(c_program):
    if reason := why_no_counters():
        pytest.skip(reason)
    return c_program("known_faults", "-static")


@pytest.fixture
def kernel_mode():
    if reason := why_no_kernel_counts():
        pytest.skip(reason)


def count(plan, command):
    readings = []
    for each in plan.passes:
        with counting_children(each) as counter:
            output_of(command)
        readings.append(counter.readings)
    return plan.combine(readings)


def perf_stat(events, *arguments, **streams):
    with tempfile.NamedTemporaryFile("r") as output:
        perf = ["perf", "stat", "-x", ";", "-o", output.name, "-e", ",".join(events), *arguments]
        streams.setdefault("stdout", subprocess.DEVNULL)
        subprocess.run(perf, env=os.environ | {"LC_ALL": "C"}, check=True, **streams)
        values = [float(line.split(";")[0]) for line in output if ";" in line]
    return dict(zip(events, values, strict=True))


def test_counts_are_perf_stats_over_threads_and_children_by_mode(program, kernel_mode):
    events = [it + mode for it in ("page-faults", "minor-faults") for mode in ("", ":u", ":k")]
    counts = count(plan_counters(None, [], [", ".join(events)]), [program])
    ours = {label: reading.value for label, reading in counts.events.items()}
    # Where the stack lands moves a few faults from run to run.
    assert ours == pytest.approx(perf_stat(events, program), abs=12)
    assert ours["page-faults"] == ours["page-faults:u"] + ours["page-faults:k"]
    assert USER_PAGES <= ours["page-faults:u"] < USER_PAGES + START
    assert KERNEL_PAGES <= ours["page-faults:k"] < KERNEL_PAGES + 30


def test_perf_stat_and_we_see_the_same_in_one_run_of_a_running_process(program, kernel_mode):
    events = ["page-faults:u", "page-faults:k", "context-switches", "task-clock"]
    (only,) = plan_counters(None, [], events).passes
    script = f"while echo && read line; do {program} >/dev/null; done"
    with subprocess.Popen(["sh", "-c", script], **WAITING) as it:
        it.stdout.readline()
        for _ in range(2):  # By the second time, the shell sleeps and has all its pages.
            with counting_process(it.pid, only) as counter:
                one_round = ["-p", str(it.pid), "--", "sh", "-c", "echo; read line"]
                theirs = perf_stat(events, *one_round, stdin=it.stdout, stdout=it.stdin)
    ours = {label: reading.value for label, reading in counter.readings.items()}
    assert ours["page-faults:u"] > USER_PAGES
    assert counter.readings["task-clock"].unit == "msec"
    # perf may stop just before the shell is asleep again.
    assert ours.pop("task-clock") == pytest.approx(theirs.pop("task-clock"), rel=0.2)
    assert ours == pytest.approx(theirs, abs=4)


def test_a_clock_is_not_passed_off_as_one_modes(program):
    plan = plan_counters(None, [], ["task-clock:u"])
    assert "does not tell user from kernel" in plan.missing["task-clock:u"]


def test_every_program_of_the_block_is_counted_and_we_are_not(program):
    plan = plan_counters(None, ["faults:u"])
    once = count(plan, [program, "exec"]).quantities["faults:u"]
    affinity = os.sched_getaffinity(0)
    # On one core, the kernel is keenest to swap our events with a child's.
    os.sched_setaffinity(0, [min(affinity)])
    try:
        with counting_children(plan.passes[0]) as counter:
            for _ in range(5):
                output_of([program, "exec"])
                bytearray(2 * MIB).count(1)
    finally:
        os.sched_setaffinity(0, affinity)
    assert once >= EXEC_PAGES
    assert counter.readings["page-faults:u"].value == pytest.approx(5 * once, abs=30)


def test_a_block_that_starts_nothing_counts_null(program):
    plan = plan_counters(None, ["faults:u"])
    with counting_children(plan.passes[0]) as counter:
        pass
    counts = plan.combine([counter.readings])
    assert (counts.quantities, counts.events["page-faults:u"].value) == ({}, None)
    assert "no program started" in counts.missing["faults:u"]


def test_a_running_process_is_counted_with_old_threads_and_children_in_the_block_only(program):
    (only,) = plan_counters(None, ["faults:u"]).passes
    with subprocess.Popen([program, "wait"], **WAITING) as it:
        it.stdout.readline()
        with counting_process(it.pid, only) as idle:
            pass
        with counting_process(it.pid, only) as busy:
            it.communicate(b"\n")
    assert idle.readings["page-faults:u"].value < 20
    assert USER_PAGES <= busy.readings["page-faults:u"].value < USER_PAGES + START
    with pytest.raises(PagelabError, match="no process"), counting_process(it.pid, only):
        pass


def test_more_counters_than_open_files_raise_the_limit_for_a_while(program):
    names = [f"{it}:u" for it in ("faults", "minor-faults", "major-faults", "alignment-faults")]
    (only,) = plan_counters(None, [], names).passes
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with subprocess.Popen([program, "wait"], **WAITING) as it:
        it.stdout.readline()
        tight = (len(list(Path("/proc/self/fd").iterdir())) + 4, limits[1])
        resource.setrlimit(resource.RLIMIT_NOFILE, tight)
        try:
            with counting_process(it.pid, only) as counter:
                it.communicate(b"\n")
            assert resource.getrlimit(resource.RLIMIT_NOFILE) == tight
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert counter.readings["minor-faults:u"].value >= USER_PAGES


def test_several_runs_give_what_one_gives(program, tmp_path):
    wanted = [f"{it}:u" for it in QUANTITIES]
    plans = [plan_counters(load_cpu(stand_in_cpu(tmp_path, it)), wanted) for it in (8, 1)]
    assert [len(plan.passes) for plan in plans] == [1, 3]
    in_one, in_three = (count(plan, [program]).quantities for plan in plans)
    for it in (in_one, in_three):
        assert it["walk_cycles:u"] == 40 * it["walks:u"] >= 40 * USER_PAGES
    assert set(in_one) == set(in_three) == set(wanted)
    steady = [it for it in wanted if not it.startswith("store")]
    assert [in_three[it] for it in steady] == pytest.approx([in_one[it] for it in steady], rel=0.01)


def test_runs_that_did_different_work_get_a_caveat(program, tmp_path):
    plan = plan_counters(load_cpu(stand_in_cpu(tmp_path)), ["instructions:u"])
    alike, unlike = (
        plan.combine([{"minor-faults:u": Reading(value=it)} for it in values])
        for values in ((99, 101), (90, 110))
    )
    assert alike.quantities == unlike.quantities == {"instructions:u": 500 * 100}
    assert not alike.caveats
    assert "differ by 20% in instructions" in unlike.caveats[0]


def test_hardware_events_are_null_with_a_remedy_exactly_where_there_is_no_pmu(program):
    reason = why_no_hardware()
    counts = count(plan_counters(None, ["faults:u"], ["cycles:u"]), [program, "exec"])
    assert list(counts.quantities) == ["faults:u"]
    assert counts.missing.get("cycles:u") == reason
    assert (counts.events["cycles:u"] == Reading(value=None, status="not supported")) == bool(
        reason
    )


def test_a_thread_born_while_we_attach_is_counted_once(program, monkeypatch):
    (only,) = plan_counters(None, ["faults:u"]).passes
    with subprocess.Popen([program, "wait"], **WAITING) as it:
        it.stdout.readline()
        sightings = iter([{it.pid}])
        monkeypatch.setattr(
            counting, "threads_under", lambda pid: next(sightings, None) or threads_under(pid)
        )
        with counting_process(it.pid, only) as counter:
            it.communicate(b"\n")
    assert USER_PAGES <= counter.readings["page-faults:u"].value < USER_PAGES + START


def test_another_user_counts_user_mode_and_gets_no_false_zero(program, unprivileged):
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() != "2":
        pytest.skip("needs kernel.perf_event_paranoid at 2, the privilege for user mode only")
    folder, options = unprivileged
    source = f"""if True:
        import subprocess
        from pagelab import PagelabError
        from pagelab.run.counters import *
        plan = plan_counters(None, ["faults", "faults:u"], ["minor-faults,cs,task-clock"])
        with counting_children(plan.passes[0]) as counter:
            subprocess.run([{shutil.copy(program, folder)!r}, "exec"])
        counts = plan.combine([counter.readings])
        try:
            counting_process({os.getpid()}, plan.passes[0]).__enter__()
        except PagelabError as error:
            counts.caveats.append(str(error))
        print(counts.model_dump_json())
    """
    said = output_of([*options.pop("prefix", []), sys.executable, "-c", source], **options)
    counts = json.loads(said)
    assert list(counts["quantities"]) == ["faults:u"]
    assert counts["events"]["minor-faults:u"]["value"] >= EXEC_PAGES
    assert counts["events"]["task-clock"]["value"] > 0
    assert counts["events"]["cs"]["value"] is None
    assert set(counts["missing"]) == {"faults", "minor-faults", "cs"}
    assert all("perf_event_paranoid=1" in it for it in counts["missing"].values())
    assert any("run as root" in it for it in counts["caveats"]) == (os.geteuid() == 0)


def test_a_program_that_the_kernel_stops_counting_gives_no_partial_count(program, unprivileged):
    """An unreadable executable is treated as a set-user-ID one is."""
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less, the privilege to count")
    folder, options = unprivileged
    Path(shutil.copy("/bin/sh", folder / "open")).chmod(0o555)
    Path(shutil.copy("/bin/sh", folder / "secret")).chmod(0o111)
    source = """if True:
        import subprocess
        from pagelab.run.counters import *
        plan = plan_counters(None, ["faults:u"], ["task-clock"])
        busy = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done"
        for shell in ("./open", "./secret"):
            with counting_children(plan.passes[0]) as counter:
                subprocess.run(["env", shell, "-c", busy], check=True)
            print(plan.combine([counter.readings]).model_dump_json())
        script = f"read go; ./secret -c '{busy}'; echo; read end"
        with subprocess.Popen(["sh", "-c", script], stdin=-1, stdout=-1, bufsize=0) as running:
            with counting_process(running.pid, plan.passes[0]) as counter:
                running.stdin.write(b"\\n")
                running.stdout.readline()
        print(plan.combine([counter.readings]).model_dump_json())
    """
    said = output_of([*options.pop("prefix", []), sys.executable, "-c", source], **options)
    whole, partial, of_a_running_one = map(json.loads, said.splitlines())
    assert of_a_running_one == partial
    assert (list(whole["quantities"]), whole["missing"]) == (["faults:u"], {})
    assert (partial["quantities"], partial["events"]["task-clock"]["value"]) == ({}, None)
    assert all("run pagelab as root" in partial["missing"][it] for it in ("faults:u", "task-clock"))


def test_the_pmu_counts_the_instructions_that_perf_counts(program):
    if reason := why_no_hardware():
        pytest.skip(reason)
    ours = count(plan_counters(None, ["instructions:u"]), [program, "walk"])
    if reason := ours.missing.get("instructions:u"):
        pytest.skip(reason)  # On a hybrid processor, the program ran on an efficiency core.
    theirs = perf_stat(["instructions:u"], program, "walk")
    assert ours.quantities == pytest.approx(theirs, rel=0.02)


def test_the_pmu_counts_a_miss_for_each_step_of_a_stride(program):
    if reason := why_no_pmu():
        pytest.skip(reason)
    wanted = ["cycles:u", "l2_hits:u", "walks:u", "walk_cycles:u"]
    counts = count(plan_counters(None, wanted), [program, "walk"])
    known, steps = counts.quantities, 40 * 8192
    assert {it.running for it in counts.events.values()} == {1}
    # Prefetching and coalescing turn walks into hits, and AMD's L1 holds four pages an entry.
    assert steps / 8 < known["l2_hits:u"] + known["walks:u"] < 3 * steps
    if "walk_cycles:u" in known:
        assert known["walks:u"] < known["walk_cycles:u"] < 2 * known["cycles:u"]
