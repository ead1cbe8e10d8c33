"""`pagelab advise` on real studies.

Runs of a fraction of a second are mostly noise, so tests of the curve give a copy of the study
times that follow a known law in its simulated counts.
"""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest

import pagelab as library
from marked_lines import line_marked
from pagelab.advice.shape import knee, telling_cuts
from pagelab.models.validation import fit_models
from pagelab.sim.simulator import replay_layouts
from pagelab.study import page as study_page
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import SimulationFile
from pagelab.timing.records import samples_of
from support import BIN, MIB, output_of, pagelab

pytestmark = pytest.mark.usefixtures("thp", "obeyed_tunable")

OPTIONS = {"cpu": "skylake", "layouts": 8, "repeats": 1, "warm_memory": False, "counters": False}
COPIES = []


@pytest.fixture(scope="module", autouse=True)
def _no_study_reports():
    """Their charts take longer than all else here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study_page, "render_report", lambda *_: "")
        yield


@pytest.fixture(scope="module")
def hot_study(c_program, tmp_path_factory, thp):
    """16 MiB of small hot blocks amid 48 MiB of cold ones, and 2 MiB that faults 30 times."""
    directory = tmp_path_factory.mktemp("hot") / "study"
    library.study([c_program("hot_region", "-g"), "churn", "64", "16", "0.3"], directory, **OPTIONS)
    return directory


def law(counts, per_fault):
    """User and system time, in which misses cost about as much as all else."""
    return 1 + counts.walk_cycles * 1e-7, counts.memory.faults * per_fault


def copy_with_law(study, target, per_fault=1e-6, change=lambda run: None, noise=0.003):
    """The copies share the replays of the trace, which do not depend on the times."""
    shutil.copytree(study, target)
    (target / "advice").mkdir()
    earlier = [it / "advice/counts.json" for it in COPIES]
    if kept := [it for it in earlier if it.exists()]:
        shutil.copy(max(kept, key=lambda it: it.stat().st_size), target / "advice")
    COPIES.append(target)
    folder, generator = StudyDirectory(target), random.Random(1)
    counts, lines = SimulationFile.load(folder.simulation).counts, []
    runs = folder.read_runs()
    lines += [run.model_dump_json() + "\n" for run in runs if run.phase == "proof"]
    for original in samples_of(runs):
        for repeat in range(6):
            when = {"repeat": repeat, "round": 10 * original.round + repeat, "sliced": False}
            run = original.model_copy(update=when)
            like = {"native": "all-4k", "glibc tunable": "all-2m"}.get(run.layout, run.layout)
            times = law(counts[like], per_fault)
            run.user_time, run.system_time = (it * generator.gauss(1, noise) for it in times)
            run.runtime = run.user_time + run.system_time
            change(run)
            lines.append(run.model_dump_json() + "\n")
    folder.journal.write_text("".join(lines))
    return target


def true_runtimes(study, layouts, per_fault=1e-6):
    folder = StudyDirectory(study)
    cpu = SimulationFile.load(folder.simulation).cpu
    results = replay_layouts(
        [folder.trace], cpu, dict(zip("abcdef", layouts, strict=False))
    ).results
    return [sum(law(result, per_fault)) for result in results]


def hot_offsets(study):
    """In the brk pool, as the program itself reports them."""
    words = (study / "output/trace.stderr").read_text().split()
    return [int(words[at], 16) - library.Layout().pool_base("brk") for at in (2, 4)]


def covers(layout, pool, start, end):
    return any(it.pool == pool and it.start <= start and end < it.end for it in layout.windows)


def advise(study, **options):
    (program,) = library.advise(study, **{"run": False} | options).programs
    return program


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda chart: "")


def test_a_budget_goes_to_the_hot_memory_which_is_named_run_and_deployed(
    hot_study, tmp_path, monkeypatch, no_charts
):
    study = copy_with_law(hot_study, tmp_path / "a study")
    flags = ["--budget", "20 MB", "--repeats", 2, "--json", "advice.json"]
    done = pagelab("advise", study.name, *flags, cwd=tmp_path)
    (advice,) = json.loads((tmp_path / "advice.json").read_text())["programs"]

    layout = library.read_layout(tmp_path / advice["layout"]["file"])
    assert covers(layout, "brk", *hot_offsets(study))
    assert sum(it.end - it.start for it in layout.windows) <= 20 * MIB
    name = f"malloc at hot_region.c:{line_marked('hot_region.c', 'small')} in allocate_hot"
    assert advice["hot_memory"][0]["name"] == name
    assert advice["hot_memory"][0]["walk_share"] > 0.85
    assert name in done.stdout
    assert set(re.findall(r"Timing ([\w ]+):", done.stderr)) == {"the layout"}
    page = (tmp_path / advice["report"]).read_text()
    assert name in page
    assert f">knee: {2 * advice['curve']['knee']} MiB</text>" in page

    # The kernel's count of faults shows that each run had its own pages.
    faults = {name: it["faults"] for name, it in advice["confirmation"]["timed"].items()}
    assert list(faults) == ["native", "all-4k", "all-2m", "advised"]
    assert faults["all-4k"] - 8 * 511 >= faults["advised"] > 10 * faults["all-2m"]
    axis = re.search(r"titled 'speed-up over all-4K' .*? to ([\d.]+)", page)
    measured = advice["confirmation"]["timed"]["advised"]["over_4k"]["value"]
    assert measured <= float(axis[1]) < 2.5 * max(measured, 2)
    assert (study / "journal.jsonl").read_text().count("confirmation") == 0

    # Without runs, the way to deploy does not depend on noise.
    monkeypatch.chdir(tmp_path)
    unconfirmed = advise(study.name, budget="20M")
    assert (unconfirmed.outcome, unconfirmed.deployment.way) == ("cannot tell", "layout")
    unrationed = advise(study.name).decision
    assert (unrationed.way, name in unrationed.madvise) == ("glibc tunable", True)
    reporting = shlex.join([str(BIN / "pagelab"), "run", "--json", str(tmp_path / "run.json")])
    command = unconfirmed.deployment.command.replace("pagelab run", reporting)
    output_of(["sh", "-c", command], cwd=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["huge_share"] > 0.95


@pytest.mark.usefixtures("no_charts")
class TestTheCurve:
    def test_it_follows_the_law_and_bends_where_the_hot_memory_ends(self, hot_study, tmp_path):
        advice = advise(copy_with_law(hot_study, tmp_path / "study"))
        expected, layout = advice.layout.expected, library.read_layout(advice.layout.file)
        everything = library.build_layout(huge="all")
        small, ours, huge = true_runtimes(hot_study, [library.Layout(), layout, everything])
        assert expected.speedup.low < small / ours < expected.speedup.high < 1.02 * small / ours
        assert expected.gain_share == pytest.approx((small - ours) / (small - huge), abs=0.01)
        assert 0.89 < expected.gain_share < 0.97
        assert 5 <= advice.curve.knee <= 10
        # The kernel's figure, for all-2M.
        measured = json.loads((hot_study / "summary.json").read_text())["layouts"]
        bloat = measured["all-2m"]["anonymous_bytes"] - measured["all-4k"]["anonymous_bytes"]
        assert advice.curve.points[-1].bloat_bytes == pytest.approx(bloat, abs=2 * MIB)
        assert advice.confirmation is None

    @pytest.mark.parametrize(("per_fault", "pool"), [(1e-6, "brk"), (1e-4, "mmap")])
    def test_one_page_goes_to_misses_or_to_faults_by_their_cost(
        self, per_fault, pool, hot_study, tmp_path
    ):
        advice = advise(copy_with_law(hot_study, tmp_path / "study", per_fault), budget="3M")
        assert [(it.pool, it.end - it.start) for it in advice.layout.windows] == [(pool, 2 * MIB)]

    def test_noise_that_hides_the_misses_does_not_hide_the_hot_memory(self, hot_study, tmp_path):
        def hide(run):
            run.user_time = 1.0
            run.runtime = run.user_time + run.system_time

        advice = advise(copy_with_law(hot_study, tmp_path / "study", 1e-5, hide), budget="22M")
        assert covers(advice.layout, "brk", *hot_offsets(hot_study))
        assert "no cost of TLB misses beyond their noise" in " ".join(advice.warnings)

    def test_a_model_no_better_than_a_constant_is_doubted(self, hot_study, tmp_path, monkeypatch):
        def fit_poorly(*arguments, **options):
            fit = fit_models(*arguments, **options)
            fit.models[fit.default].beats_constant = False
            return fit

        monkeypatch.setattr("pagelab.advice.counts.fit_models", fit_poorly)
        advice = advise(copy_with_law(hot_study, tmp_path / "study"))
        assert "no better than a constant" in Path(advice.report).read_text()

    def test_without_the_trace_the_profile_serves(self, hot_study, tmp_path):
        study = copy_with_law(hot_study, tmp_path / "study")
        (study / "program.trace").unlink()
        advice = advise(study, budget="20M")
        assert covers(advice.layout, "brk", *hot_offsets(hot_study))
        small, ours = true_runtimes(
            hot_study, [library.Layout(), library.Layout(advice.layout.windows)]
        )
        assert (
            advice.layout.expected.speedup.low < small / ours < advice.layout.expected.speedup.high
        )
        assert advice.layout.expected.bloat_bytes is None

    def test_a_figure_of_merit_counts_and_not_the_clients_time(self, hot_study, tmp_path):
        timed = advise(copy_with_law(hot_study, tmp_path / "timed"), budget="20M")
        served = advise(copy_with_law(hot_study, tmp_path / "served", change=serve), budget="20M")
        speedups = [it.layout.expected.speedup.value for it in (timed, served)]
        assert speedups[0] == pytest.approx(speedups[1], rel=0.02)

    def test_a_trace_that_describes_no_run_gives_all_or_nothing(self, hot_study, tmp_path):
        def move(run):
            run.placement = [(start + 64 * MIB, end + 64 * MIB) for start, end in run.placement]

        study = copy_with_law(hot_study, tmp_path / "study", change=move)
        with pytest.raises(library.PagelabError, match="describes few of its runs"):
            advise(study, budget="20M")
        advice = advise(study)
        assert (advice.curve.source, len(advice.curve.points)) == ("measured", 2)
        size = sum(it.end - it.start for it in advice.layout.windows)
        assert 64 * MIB <= size <= advice.layout.expected.huge_pages * 2 * MIB


@pytest.mark.usefixtures("no_charts")
def test_studies_share_pages_cores_and_energy(hot_study, tmp_path):
    def meter(watts, slowness):
        def change(run):
            run.runtime, run.user_time, run.system_time = (
                slowness * it for it in (run.runtime, run.user_time, run.system_time)
            )
            run.energy = watts * run.runtime

        return change

    long = copy_with_law(hot_study, tmp_path / "long", change=meter(1, 20))
    hungry = copy_with_law(hot_study, tmp_path / "hungry", change=meter(400, 1))
    programs = []

    def split(**options):
        advice = library.advise([long, hungry], budget="8M", run=False, **options)
        programs[:] = advice.programs
        for share, program in zip(advice.split.shares, advice.programs, strict=True):
            assert (program.layout.expected.huge_pages if program.layout else 0) == share.huge_pages
        return [(share.huge_pages, share.cores) for share in advice.split.shares]

    assert split(objective="energy") == [(0, None), (4, None)]
    assert split(objective="slowdown") == [(2, None), (2, None)]
    # Beyond three threads this law gets slower: (1 - 0.1) / n + 0.1 + 0.1 (n - 1).
    add_sweep(long, {count: 0.9 / count + 0.1 * count for count in (1, 2, 4, 8)})
    assert split(core_budget=8) == [(4, 3), (0, 1)]
    assert "with 3 thread(s), not the study's 8" in programs[0].deployment.reason


def add_sweep(study, seconds, change=lambda run: None):
    folder = StudyDirectory(study)
    fields = [
        {"layout": f"threads-{count}", "threads": count, "runtime": each, "round": 999 + repeat}
        for count, each in seconds.items()
        for repeat in range(3)
    ]
    first = samples_of(folder.read_runs())[0]
    runs = [first.model_copy(update=it | {"phase": "threads"}) for it in fields]
    with folder.journal.open("a") as journal:
        for run in runs:
            change(run)
            journal.write(run.model_dump_json() + "\n")
    stored = json.loads(folder.study_file.read_text())
    stored["subject"]["threads"] = max(seconds)
    folder.study_file.write_text(json.dumps(stored))


def serve(run):
    """As a client that runs for a set time."""
    run.merit, run.runtime = 1000 / run.runtime, 5.0


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize(
    ("seconds", "doubt"),
    [
        ({1: 8, 2: 4, 4: 2}, None),
        ({1: 8, 4: 2}, "two counts of --threads cannot test"),
        ({1: 8, 2: 8, 3: 3, 4: 2}, "the scaling law is off by"),
        ({1: 8, 2: 8}, "may be noise"),
    ],
)
def test_a_server_gets_cores_by_its_merit_with_any_doubt(seconds, doubt, hot_study, tmp_path):
    study = copy_with_law(hot_study, tmp_path / "study", change=serve)
    (study / "program.trace").unlink()
    add_sweep(study, seconds, serve)
    advice = library.advise(study, core_budget=4, run=False)
    assert seconds[advice.split.shares[0].cores] == min(seconds.values())
    doubts = [it for it in advice.programs[0].warnings if "share of the cores" in it]
    assert [doubt in it for it in doubts] == ([True] if doubt else [])


def test_huge_pages_do_not_help_a_compute_bound_program(c_program, tmp_path):
    command = [c_program("hot_region", "-g"), "compute", "0", "0", "100"]
    library.study(command, tmp_path, **OPTIONS)
    advice = advise(tmp_path, budget="40M", run=True)
    assert advice.outcome == "does not help"
    assert (advice.layout, advice.confirmation, advice.deployment.way) == (None, None, "nothing")
    assert "Leave the program as it is" in Path(advice.report).read_text()


@pytest.mark.usefixtures("no_charts")
def test_a_changed_program_is_advised_on_but_not_run(hot_study, tmp_path):
    study = copy_with_law(hot_study, tmp_path / "study")
    stored = json.loads((study / "study.json").read_text())
    stored["inputs"] = dict.fromkeys(stored["inputs"], "another digest")
    (study / "study.json").write_text(json.dumps(stored))
    advice = advise(study, budget="20M", run=True)
    assert (advice.confirmation, advice.hot_memory) == (None, [])
    assert ["has changed since" in warning for warning in advice.warnings] == [True, True]
    assert "no run has confirmed it" in advice.deployment.reason


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": "40"}, "less than one huge page"),
        ({"budget": "lots"}, "not a size"),
        ({"core_budget": 0}, "1 or more"),
        ({"objective": "money"}, "not an objective"),
        ({"repeats": 1}, "2 or more"),
    ],
)
def test_bad_options_are_refused(options, cause, tmp_path):
    with pytest.raises(library.PagelabError, match=cause):
        library.advise(tmp_path, **options)


def test_bad_studies_are_refused(hot_study, tmp_path):
    with pytest.raises(library.PagelabError, match="holds no study"):
        library.advise(tmp_path)
    with pytest.raises(library.PagelabError, match="named twice"):
        library.advise([hot_study, hot_study / "."])
    unmetered = copy_with_law(
        hot_study, tmp_path / "s", change=lambda it: setattr(it, "energy", None)
    )
    with pytest.raises(library.PagelabError, match="has no energy"):
        library.advise(unmetered, objective="energy")
    (unmetered / "journal.jsonl").write_text("")
    with pytest.raises(library.PagelabError, match="no results yet"):
        library.advise(unmetered)


def test_cuts_fall_on_each_step_in_the_values():
    assert telling_cuts([1e6] * 17 + [512] * 400 + [1] * 3000) >= {0, 17, 417, 3417}
    assert telling_cuts([0.0]) == {0, 1}


def test_only_a_bent_curve_has_a_knee():
    assert knee([0, 10, 20, 100], [0, 0.5, 0.9, 1]) == 20
    assert knee([0, 10, 20, 100], [0, 0.15, 0.25, 1]) is None
