"""`pagelab study`, end to end."""

import json
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import pagelab as library
from catalogue import PROGRAMS
from pagelab.study.directory import StudyDirectory
from pagelab.timing.records import samples_of
from support import (
    BIN,
    IS_TRACED,
    MIB,
    PAGELAB,
    SMALL_GUPS,
    disable_thp,
    error_of,
    hugetlb_pages,
    output_of,
    pagelab,
    pagelab_json,
    python,
    study_error_here,
    study_here,
)

pytestmark = pytest.mark.usefixtures("thp", "obeyed_tunable")

GUPS = shlex.join(SMALL_GUPS)


def summary_of(directory):
    return json.loads((directory / "summary.json").read_text())


def journal_of(directory):
    path = directory / "journal.jsonl"
    return path.read_text().splitlines() if path.exists() else []


def samples_in(directory, phase):
    """How many each candidate has."""
    runs = samples_of(StudyDirectory(directory).read_runs())
    return Counter(run.layout for run in runs if run.phase == phase)


def test_a_study_leaves_samples_that_follow_its_layouts(gups_study):
    directory, done = gups_study
    runs = pd.read_csv(directory / "runs.csv")
    layouts = {path.stem: library.read_layout(path) for path in directory.glob("layouts/*.csv")}
    assert runs["layout"].value_counts().to_dict() == dict.fromkeys(layouts, 2) | {
        # Twice for the decision, and then beside each of four groups of layouts.
        "all-4k": 6,
        "all-2m": 6,
    }
    assert len(layouts) == 14
    assert len(pd.read_csv(directory / "native.csv")) == 4
    assert set(runs["counts_source"]) == {"simulated"}
    assert runs["energy"].isna().all()

    # Each huge page of the table saves 511 measured faults, and its share of the simulated misses.
    medians = runs.groupby("layout")[["faults", "walks"]].median()
    for name, layout in layouts.items():
        huge = sum(
            max(0, min(w.end, 32 * MIB) - w.start) for w in layout.windows if w.pool == "mmap"
        )
        saved = medians["faults"]["all-4k"] - medians["faults"][name]
        assert saved == pytest.approx(huge / 4096, abs=100)
        assert medians["walks"][name] <= medians["walks"]["all-4k"] * (1 - huge / (32 * MIB)) + 1000

    summary = summary_of(directory)
    assert " ".join(done.stdout.split()).startswith(summary["decision"]["sentence"])
    assert "mosmodel" not in done.stdout
    assert summary["output_unchanged"] is True
    assert len(summary["fit"]["models"]) == 10
    steps = ["Timing the candidates", "today's speed", "Tracing", "Timing layouts"]
    positions = [done.stderr.rindex(step) for step in steps]
    assert positions == sorted(positions)


def test_fit_predict_and_report_take_a_study(gups_study, tmp_path):
    directory = shutil.copytree(gups_study[0], tmp_path / "copy")
    stored = summary_of(directory)
    refitted = library.fit(directory)
    assert refitted.models["poly2"].max_error == pytest.approx(
        stored["fit"]["models"]["poly2"]["max_error"], rel=1e-3
    )
    predicted = library.predict(directory, directory / "runs.csv")
    assert len(predicted) == 36
    assert not predicted["extrapolated"].any()
    (directory / "report.html").unlink()
    rebuilt, done = pagelab_json("report", "--details", directory)
    # If the layout is advised, the copy deploys it from its own folder.
    moved = json.dumps(stored).replace(f"{gups_study[0]}/deploy", f"{directory}/deploy")
    assert (rebuilt, "mosmodel" in done.stdout) == (json.loads(moved), True)
    assert (directory / "report.html").exists()


def test_quick_stops_at_the_decision_and_needs_no_valgrind(tmp_path, monkeypatch):
    arguments = ["-o", tmp_path, "--repeats", 2, "--layouts", 1]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(BIN))
        study_here(*arguments, "--quick", "--", *SMALL_GUPS)
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert sorted(runs["layout"]) == ["all-2m"] * 2 + ["all-4k"] * 2
    assert runs["walks"].isna().all()
    assert summary_of(tmp_path)["fit"] is None

    before = journal_of(tmp_path)
    study_here(*arguments, "--", *SMALL_GUPS)
    assert journal_of(tmp_path)[: len(before)] == before
    assert pd.read_csv(tmp_path / "runs.csv")["walks"].notna().all()


def test_a_study_continues_after_any_kind_of_stop(tmp_path):
    slow_gups = ["--", "sh", "-c", f"sleep 0.05; exec {GUPS}"]
    options = ["-o", str(tmp_path), "--no-warm-memory"]
    arguments = [*options, "--layouts", "4", "--repeats", "2", *slow_gups]
    for runs, stop, status in [
        (2, signal.SIGKILL, -9),
        (8, signal.SIGTERM, 130),
        (18, signal.SIGKILL, -9),
    ]:
        before = journal_of(tmp_path)
        with subprocess.Popen([PAGELAB, "study", *arguments], stderr=subprocess.DEVNULL) as process:
            while len(journal_of(tmp_path)) < runs:
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(stop)
            assert process.wait(60) == status
        assert journal_of(tmp_path)[: len(before)] == before
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('{"layout": "half a li')
    assert "Continuing the study" in study_here(*arguments)
    records = [json.loads(line) for line in journal_of(tmp_path)]
    # Only the rounds that were cut short are run again.
    for phase, names in {"baselines": 3, "layouts": 7}.items():
        counts = samples_in(tmp_path, phase)
        assert len(counts) >= names
        assert {counts[name] for name in counts if name != "native"} <= {2, 3, 4}
    assert len(records) <= 3 + 4 * 2 + 7 * 2 + 8

    assert "another command" in study_error_here(*options, "--", "true")
    assert "--layouts 4" in study_error_here(*options, "--layouts", 5, *slow_gups)
    assert len(journal_of(tmp_path)) == len(records)


def test_a_changed_input_is_not_mixed_with_old_runs(tmp_path):
    (tmp_path / "input").write_text("b\na\n")
    arguments = ["-o", "study", "--quick", "--repeats", 1]
    command = ["--", "sort", "-o", "sorted", "input"]
    study_here(*arguments, *command, cwd=tmp_path)
    (tmp_path / "input").write_text("c\nb\na\n")
    assert "input has changed" in study_error_here(*arguments, *command, cwd=tmp_path)
    (tmp_path / "study" / "notes.txt").write_text("mine")
    study_here(*arguments, "--restart", *command, cwd=tmp_path)
    assert set(samples_in(tmp_path / "study", "baselines").values()) == {1}
    assert (tmp_path / "study" / "notes.txt").exists()


def test_a_default_study_sizes_itself_and_can_grow_to_a_given_size(tmp_path):
    options = {"cpu": "skylake", "warm_memory": False}
    study = library.study(SMALL_GUPS, tmp_path, **options)
    # The trace is a run too.
    assert len(journal_of(tmp_path)) + 1 <= 100
    assert 4 + 2 <= len(study.fit.points) <= 14 + 2
    grown = library.study(SMALL_GUPS, tmp_path, layouts=3, repeats=1, **options)
    assert len(grown.fit.points) == len(study.fit.points) + 3


def test_a_trace_that_outlasts_the_time_costs_the_model_and_not_the_decision(tmp_path):
    command = [
        "sh",
        "-c",
        f"! {IS_TRACED} || [ -e {tmp_path}/fast ] || sleep 900; exec {GUPS}",
    ]
    options = {"cpu": "skylake", "warm_memory": False, "repeats": 1, "layouts": 1}
    study = library.study(command, tmp_path / "study", time=12, **options)
    assert (study.fit, study.decision.candidates[-1].speedup is None) == (None, False)
    assert "To keep within --time, there is no model" in " ".join(study.warnings)
    (tmp_path / "fast").touch()
    assert library.study(command, tmp_path / "study", **options).profile


def test_someone_elses_files_are_left_alone(tmp_path):
    (tmp_path / "layouts").mkdir()
    assert "not part of a study" in study_error_here("-o", tmp_path, "--restart", "--", "true")
    assert [path.name for path in tmp_path.iterdir()] == ["layouts"]


def test_stdin_and_prepare_serve_every_run(tmp_path):
    (tmp_path / "input").write_text("word\n")
    script = 'read line && [ "$line" = word ] && mkdir left-behind'
    options = [
        "--stdin",
        "input",
        "--prepare",
        "rm -rf left-behind",
        "--layouts",
        0,
        "--repeats",
        2,
    ]
    study_here("-o", "study", *options, "--", "sh", "-c", script, cwd=tmp_path)
    result = summary_of(tmp_path / "study")
    assert (result["rejected"], result["layouts"]["all-2m"]["samples"]) == ([], 4)


@pytest.mark.parametrize(
    ("options", "script", "cause"),
    [
        ([], "echo no input >&2; exit 3", "status 3 (it said: no input) when run without pagelab"),
        (
            [],
            '[ -z "$PAGELAB_PLAN" ] || kill -SEGV $$',
            "nor could pagelab: the program was killed by signal 11",
        ),
        (["--prepare", "false"], "true", "--prepare command exited with status 1"),
        (["--timeout", "0.2"], "sleep 60", "time limit"),
        (["--stdin", "absent"], "true", "--stdin absent is not a file"),
    ],
)
def test_a_failing_program_is_explained(tmp_path, options, script, cause):
    assert cause in study_error_here(
        "-o", tmp_path, "--repeats", 1, *options, "--", "sh", "-c", script
    )


def test_failed_runs_and_missed_layouts_never_become_samples(tmp_path):
    """The second and third runs on pools fail; a later all-2M run gets no THP."""
    script = """if True:
        import ctypes, os, pathlib, sys
        count = pathlib.Path("count")
        if "PAGELAB_PLAN" in os.environ:
            count.write_text(count.read_text() + "x")
            if len(count.read_text()) in (2, 3):
                sys.exit(9)
            words = open("/proc/self/smaps_rollup").read().split()
            is_huge = words[words.index("AnonHugePages:") + 1] != "0"
            if is_huge and len(count.read_text()) > 5 and not os.path.exists("missed"):
                pathlib.Path("missed").touch()
                set_thp_disabled(1)
        kept = b"x" * (32 << 20)
    """
    (tmp_path / "count").touch()
    options = ["--quick", "--repeats", 4, "--precision", 0, "--no-sliced", "--", *python(script)]
    stderr = study_here("-o", "study", *options, cwd=tmp_path)
    rejections = [json.loads(line)["rejected"] for line in journal_of(tmp_path / "study")]
    assert sum("status 9" in (reason or "") for reason in rejections) == 2
    assert sum("of touched window memory" in (reason or "") for reason in rejections) == 1
    assert stderr.count("is not a sample") == 3
    runs = pd.read_csv(tmp_path / "study" / "runs.csv")
    assert runs["layout"].value_counts().to_dict() == {"all-4k": 4, "all-2m": 4}
    assert runs["huge_share"].min() > 0.95


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Java", "in or beside files that it maps"),
        ("Python with NumPy", "where guard pages, other protections or NUMA policies divide"),
    ],
)
def test_a_heap_too_small_for_the_2m_baseline_is_explained(tmp_path, name, cause):
    program = PROGRAMS[name](tmp_path, "8")
    study_here("-o", tmp_path / "study", "--repeats", 1, *program.arguments)
    summary = summary_of(tmp_path / "study")
    assert (summary["fit"], "There is no model" in " ".join(summary["warnings"])) == (None, True)
    tried = {it["name"]: it for it in summary["decision"]["candidates"]}
    message = tried["all-2m"]["untimed_because"]
    assert cause in message
    assert "fragmented" not in message


def test_changed_output_and_a_trace_that_does_not_fit_are_reported(tmp_path):
    script = f'[ -z "$PAGELAB_PLAN" ] || echo odd; {IS_TRACED} && more=1; '
    script += GUPS.replace("32M", "${more}32M")
    options = ["--details", "--layouts", 1, "--repeats", 1, "--", "sh", "-c", script]
    stderr, result = study_here("-o", tmp_path, *options), summary_of(tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert runs["walks"].isna().all()
    assert runs["counts_missing_because"].str.contains("lay elsewhere").all()
    assert (result["fit"]["default"], result["output_unchanged"]) == ("guarded", False)
    assert "no simulated counts" in stderr
    assert not any(layout["simulated"] for layout in result["layouts"].values())


def test_thp_switched_off_stops_a_study_and_loses_nothing(tmp_path):
    options = ["-o", tmp_path, "--quick", "--repeats", 1]
    study_here(*options, "--", "true")
    before = journal_of(tmp_path)
    with hugetlb_pages(2 * MIB, 0):
        message = error_of("study", *options, "--restart", "--", "true", preexec_fn=disable_thp)
    assert "transparent huge pages are switched off" in message
    assert journal_of(tmp_path) == before


@pytest.fixture
def small_disk(tmp_path):
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path],
        check=False,
        capture_output=True,
    )
    if mounted.returncode:
        pytest.skip("needs root, to mount a small file system")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.parametrize(
    ("launch", "moment"), [(5, "a baseline"), (12, "the trace"), (16, "a layout")]
)
def test_a_full_disk_gives_one_message_and_loses_no_run(
    small_disk, tmp_path_factory, launch, moment
):
    counter, filler = tmp_path_factory.mktemp("counter") / "launches", small_disk / "filler"
    fill = f"echo >> {counter}; [ $(wc -l < {counter}) != {launch} ] || cat /dev/zero > {filler}; :"
    directory = small_disk / "study"
    arguments = [
        "-o",
        directory,
        "--layouts",
        2,
        "--repeats",
        2,
        "--prepare",
        fill,
        "--",
        *SMALL_GUPS,
    ]
    assert "no space left on the disk" in study_error_here(*arguments)
    finished = journal_of(directory)
    assert len(finished) >= launch - (3 if moment == "a layout" else 2)

    filler.unlink()
    study_here(*arguments)
    assert journal_of(directory)[: len(finished)] == finished
    counts = samples_in(directory, "layouts")
    assert (len(counts), min(counts[name] for name in counts if name != "native")) == (5, 2)


@pytest.mark.parametrize("program", ["sort", "python"])
def test_real_programs_run_through_without_privileges(unprivileged, program):
    folder, options = unprivileged
    generator = random.Random(2)
    # Few and long items fill as many huge pages as many short ones, with far less to trace.
    lines = (f"{generator.random():<600}\n" for _ in range(30_000))
    (folder / "input").write_text("".join(lines))
    script = (
        "table = {n * 7919: str(n) * 80 for n in range(100_000)}\n"
        "print(sum(map(len, table.values())))"
    )
    command = {"sort": ["sort", "input"], "python": ["python", "-c", script]}[program]
    pagelab("study", "-o", "study", "--layouts", 5, "--repeats", 2, "--", *command, **options)
    summary = summary_of(folder / "study")
    assert summary["output_unchanged"] is True
    native = output_of(command, cwd=folder, env=options["env"])
    assert (folder / "study/output/latest.stdout").read_text() == native
    assert len(summary["fit"]["points"]) == 7
    assert summary["layouts"]["all-2m"]["huge_share"] >= 0.95


def test_the_python_page_runs_as_written(tmp_path):
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    printed = output_of([sys.executable, "-c", example], cwd=tmp_path)
    assert "today's speed" in printed
    assert "extrapolated" in printed


def test_a_study_is_not_continued_under_other_conditions(tmp_path, monkeypatch):
    (tmp_path / "input").write_text("data")
    shutil.copy(
        Path(library.__file__).with_name("host") / "presets/skylake.toml", tmp_path / "my.toml"
    )
    arguments = [
        "-o",
        "s",
        "--repeats",
        1,
        "--layouts",
        0,
        "--cpu",
        "my.toml",
        "--",
        "dd",
        "if=input",
    ]
    study_here(*arguments, cwd=tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
        assert "another environment" in study_error_here(*arguments, cwd=tmp_path)
    (tmp_path / "my.toml").write_text((tmp_path / "my.toml").read_text().replace("1536", "3072"))
    assert "the CPU my as it then was" in study_error_here(*arguments, cwd=tmp_path)
    (tmp_path / "s/simulation.json").unlink()
    assert "simulation.json, which defines the layouts" in study_error_here(
        *arguments, cwd=tmp_path
    )
    (tmp_path / "input").write_text("other data")
    assert "input has changed" in study_error_here(*arguments, cwd=tmp_path)


@pytest.mark.parametrize(
    ("options", "reason"),
    [([], "under the tracer the program exited with status 7"), (["--no-trace"], "--no-trace")],
)
def test_a_study_goes_on_without_a_trace_and_says_so(tmp_path, options, reason):
    script = f"! {IS_TRACED} || exit 7; exec {GUPS}"
    options = [*options, "--details", "--layouts", 6, "--repeats", 1, "--", "sh", "-c", script]
    stderr, result = study_here("-o", tmp_path, *options), summary_of(tmp_path)
    for text in (result["untraced_because"], stderr, (tmp_path / "report.html").read_text()):
        assert reason in text
    assert (result["profile"], result["simulated_cpu"]) == (None, None)
    runs = pd.read_csv(tmp_path / "runs.csv").drop_duplicates("layout").set_index("layout")
    assert {name.split("-")[0] for name in runs.index} == {"all", "growing", "random"}
    assert runs["walks"].isna().all()
    # The windows lie over memory that the program touches: each takes faults away.
    for name, faults in runs["faults"].drop(["all-4k", "all-2m"]).items():
        windows = library.read_layout(tmp_path / f"layouts/{name}.csv").windows
        pages = sum(window.end - window.start for window in windows) // 4096
        assert runs["faults"]["all-4k"] - faults == pytest.approx(pages, abs=1100)
    assert list(result["fit"]["models"]) == ["faults", "guarded"]
    assert len(library.predict(tmp_path, tmp_path / "runs.csv").dropna()) >= 8
