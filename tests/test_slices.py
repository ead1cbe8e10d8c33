"""Time slices, and what pagelab must have seen before it uses them."""

import os
import random
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import pagelab as library
from pagelab.run.launch import Command, launch
from pagelab.run.observing import launch_observed
from pagelab.run.output import Output
from pagelab.run.processes import processes_under, task_status
from pagelab.run.slices import Copy, run_in_slices
from pagelab.study import page as study_page
from pagelab.study.directory import StudyDirectory
from pagelab.timing import proofs
from support import PAGELAB, wait_until

#: Notes when it runs, for a fifth of a second of CPU time.
WITNESS = """
import time
times = []
while time.process_time() < 0.2: times.append(time.monotonic())
print(*times[::50])
"""
#: Millions of steps, which take a few tenths of a second.
STEPS = "12"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study_page, "render_report", lambda *_: "")


def copy(name, *arguments, timeout=None):
    return Copy(
        Command(list(arguments), os.environ), Output(Path()).streams(name, None, timeout), 1
    )


def test_copies_take_turns_and_each_has_its_own_times():
    exits = run_in_slices(
        [copy(it, sys.executable, "-Sc", WITNESS) for it in "ab"], random.Random(1)
    )
    seen = sorted((float(at), it) for it in "ab" for at in Path(f"{it}.stdout").read_text().split())
    changes = sum(first[1] != second[1] for first, second in pairwise(seen))
    # Side by side on two cores, they would change thousands of times.
    assert 5 < changes < 400
    assert [(it.status, 0.2 <= it.user_time + it.system_time < 0.4) for it in exits] == [
        (0, True)
    ] * 2


def test_a_copy_that_fails_or_hangs_leaves_the_others_their_result():
    copies = [copy("a", "false"), copy("b", "sleep", "60", timeout=0.1), copy("c", "true")]
    failures = [it.failure for it in run_in_slices(copies, random.Random(1))]
    assert failures == ["exited with status 1", "was stopped at the time limit", None]


@pytest.mark.usefixtures("thp")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_stopped_copy_outlives_pagelab(c_program, ending):
    def stopped():
        return [it for it in processes_under(study.pid) if task_status(it)[:1] == [b"T"]]

    command = [PAGELAB, "study", "--quick", "--sliced", "--", c_program("sharer"), "none", "15"]
    with subprocess.Popen(command) as study:
        copies = wait_until(lambda: len(found := stopped()) > 1 and found, "stopped copies")
        study.send_signal(ending)
    wait_until(lambda: all(task_status(it)[:1] in ([], [b"Z"]) for it in copies), "their end", 10)


@pytest.mark.parametrize("flags", [(), ("-static",)])
@pytest.mark.parametrize(
    ("deed", "obstacle"),
    [
        *((it, None) for it in ("none", "null", "temporary", "folder")),
        *((it, "writes HERE/result") for it in ("write", "child", "rename", "kept", "dated")),
        ("lock", "locks a file"),
        ("fifo", "opens the device or pipe HERE/fifo"),
        ("network", "opens a network socket"),
        ("bind", "binds a socket"),
        ("sleep", "sleeps or sets a timer"),
        ("poll", "sleeps or sets a timer"),
        ("clock", "keeps reading the clock"),
        ("deadline", "keeps reading the clock"),
    ],
)
def test_what_copies_would_share_is_seen(c_program, deed, obstacle, flags):
    os.mkfifo("fifo")
    command = Command(
        [c_program("sharer", *flags), deed, "4" if deed == "deadline" else "0"], os.environ
    )
    ended, sharing = launch_observed(command, Output(Path()).streams("run"))
    assert sharing.obstacle == (obstacle and obstacle.replace("HERE", str(Path.cwd())))
    assert (ended.status, Path("run.stdout").read_text()) == (0, "0\n")


def test_an_observed_program_keeps_its_signals_environment_and_status():
    script = 'trap "echo caught" USR1; kill -USR1 $$; env; grep SigIgn /proc/self/status; kill $$'
    command, output = Command(["sh", "-c", script], {"ONE": "1"}), Output(Path())
    plain = launch(command, output.streams("plain"))
    observed, _ = launch_observed(command, output.streams("observed"))
    assert observed.status == plain.status == -signal.SIGTERM
    assert Path("observed.stdout").read_text() == Path("plain.stdout").read_text()


def study(program, deed, **options):
    options = {"quick": True, "repeats": 2, "counters": False, "warm_memory": False} | options
    decision = library.study([program, deed, STEPS], "study", **options).decision
    return decision, StudyDirectory(Path("study")).read_runs()


@pytest.mark.usefixtures("thp")
@pytest.mark.parametrize(
    ("deed", "options", "because"),
    [
        ("temporary", {}, None),
        ("write", {"sliced": True}, None),
        ("write", {}, "the program writes"),
        ("exclusive", {}, "the program writes"),
        ("none", {"prepare": "true"}, "needs --prepare"),
        ("none", {"sliced": False}, "--no-sliced"),
    ],
)
def test_slices_are_on_only_where_they_are_safe_or_vouched_for(c_program, deed, options, because):
    decision, runs = study(c_program("sharer"), deed, **options)
    if any(run.energy for run in runs):
        pytest.skip("this machine meters energy, which rules slices out")
    assert (because or "") in (decision.unsliced_because or "")
    assert any(run.sliced for run in runs) == (because is None)
    assert not any(run.rejected for run in runs)


@pytest.mark.usefixtures("thp")
def test_a_program_that_began_unwatched_is_not_sliced_on_the_word_of_other_runs(c_program):
    program = c_program("sharer")
    study(program, "write", sliced=False, repeats=1)
    tries = [f"{it}=GLIBC_TUNABLES=glibc.malloc.hugetlb=1 -- {program} none 1" for it in "ab"]
    decision, runs = study(program, "write", tries=tries, repeats=1)
    assert not any(run.sliced for run in runs)
    assert decision.unsliced_because


@pytest.mark.usefixtures("thp")
def test_copies_that_do_not_fit_in_memory_are_not_started(c_program, monkeypatch):
    monkeypatch.setattr(proofs, "available_memory", lambda: 150 << 20)
    decision, runs = study(c_program("sharer"), "none", sliced=True)
    assert "do not fit in memory" in decision.unsliced_because
    assert not any(run.sliced for run in runs)


@pytest.mark.usefixtures("thp")
@pytest.mark.parametrize(
    ("deed", "harm"), [("exclusive", "exited with status 3"), ("rdtsc", "did less work")]
)
def test_slices_that_change_what_the_program_does_are_thrown_away(c_program, deed, harm):
    decision, runs = study(c_program("sharer"), deed, sliced=True)
    assert harm in decision.unsliced_because
    assert len({run.round for run in runs if run.sliced}) == 1
    assert {(it.sliced_rounds, it.unsliced_rounds) for it in decision.candidates} == {(0, 2)}


def test_a_server_cannot_be_sliced():
    with pytest.raises(library.PagelabError, match="leave out --sliced"):
        library.study(["true"], "study", client="true", sliced=True)


@pytest.mark.usefixtures("thp")
@pytest.mark.parametrize(
    "options",
    [{}, {"prepare": "sleep 9999"}, {"client": "true"}, {"client": "sleep 9999", "ready": "true"}],
)
def test_time_ends_a_study_inside_any_part_of_a_run(options):
    with pytest.raises(library.PagelabError, match="did not end once within --time"):
        library.study(["sleep", "9999"], "study", time="1s", quick=True, **options)
