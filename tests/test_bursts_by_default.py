"""`study`, `stat` and `advise` on bursts, on racing allocations, and on their fallback."""

import pandas as pd
import pytest

import pagelab as library
from marked_lines import line_marked
from pagelab.errors import PagelabError
from pagelab.run.placement import placement_mismatch
from pagelab.sim import bursts
from support import MIB

pytestmark = pytest.mark.usefixtures("thp", "no_pmu", "obeyed_tunable")
SMALL = {"cpu": "skylake", "layouts": 4, "repeats": 2, "warm_memory": False, "counters": False}
STEPS = 8_000_000


@pytest.fixture(autouse=True)
def _short_programs_are_long(monkeypatch):
    monkeypatch.setattr(bursts, "_MOST_TIME_TRACED_WHOLE", -1)
    monkeypatch.setattr(bursts, "_TRACED_WHOLE", 1000)


@pytest.fixture
def program(c_program):
    """Its steps go to random places in 4,096 pages, of which Skylake's TLB holds 1,536."""
    return [c_program("hot_region", "-g"), "large", "48", "16", str(STEPS / 1e6)]


def test_a_study_of_bursts_gives_advice_and_later_takes_a_whole_trace(
    program, tmp_path, no_drawing
):
    study = library.study(program, tmp_path, **SMALL)
    estimate = study.layouts["all-4k"].simulated
    assert study.sampling.bursts > 3
    (advice,) = library.advise(tmp_path, budget="20M", repeats=2).programs
    if advice.layout:  # A busy machine's runs may show no gain.
        assert advice.hot_memory[0].walk_share > 0.7
        assert line_marked("hot_region.c", "large") in [
            it.line for it in advice.hot_memory[0].stack
        ]
    with pytest.raises(PagelabError, match="first touch"):
        library.simulate(tmp_path / "program.trace", designs="tps")

    exact, _ = library.simulate(study=tmp_path, designs=["4k", "tps"]).results
    assert exact.prediction.runtime > 0
    assert estimate.walks == pytest.approx(exact.walks, rel=0.15)
    assert exact.walks == pytest.approx(STEPS * (1 - 1536 / 4096), rel=0.05)
    assert library.build_report(tmp_path).sampling is None


def test_stat_labels_its_estimates_and_names_functions_in_the_same_run(program, caplog):
    options = {"pages": "4K", "cpu": "skylake", "repeats": 1}
    with caplog.at_level("INFO", "pagelab"):
        sampled = library.stat(program, **options)
    assert "then 1 under a tracer" in caplog.text
    (ours,), (exact,) = (
        sampled.configurations,
        library.stat(program, whole_trace=True, **options).configurations,
    )
    assert any("every count is an estimate" in it for it in sampled.caveats)
    interval = ours.simulated_intervals["walks"]
    assert interval.low <= exact.metrics["walks"] <= interval.high
    assert (ours.functions[0].function, exact.simulated_intervals) == (
        exact.functions[0].function,
        {},
    )


@pytest.mark.parametrize(
    "varies_after", ["count", "study/output/trace.stdout", "study/simulation.json"]
)
def test_mappings_that_lie_elsewhere_in_each_run_still_get_counts(
    program, tmp_path, no_drawing, varies_after
):
    """From the start, from the first trace on, or only in the layouts' runs."""
    count = tmp_path / "count"
    count.write_text("0")
    # Once that file exists, the cold memory before the hot part has another size each time.
    script = f"read n <{count}; test -e {tmp_path / varies_after} && n=$((n + 1)); "
    script += f"echo $n >{count}; "
    script += f"exec {program[0]} large $((32 + n % 3 * 24)) 16 1"
    study = library.study(["sh", "-c", script], tmp_path / "study", **SMALL)
    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert runs["walks"].notna().all()
    assert any("mean over 3 traces" in it for it in study.warnings)
    each = [
        library.simulate(tmp_path / f"study/program{it}.trace", cpu="skylake").results[0].walks
        for it in ("", "-2", "-3")
    ]
    assert study.layouts["all-4k"].simulated.walks == round(sum(each) / 3)


@pytest.mark.parametrize(("start", "is_described"), [(100, True), (135, True), (170, False)])
def test_several_traces_describe_a_run_that_differs_as_they_do(start, is_described):
    traced = [[(at * MIB, (at + 100) * MIB)] for at in (100, 110, 120)]
    regions, run = range(0, 400 * MIB, 2 * MIB), [(start * MIB, (start + 100) * MIB)]
    assert (placement_mismatch(traced, regions, run) is None) == is_described


def test_valgrind_takes_over_where_the_native_tracer_cannot_follow(monkeypatch, c_program):
    monkeypatch.setattr(bursts, "_MOST_TIME_TRACED_WHOLE", 60)
    command = [c_program("translated"), "sandboxed"]
    with pytest.raises(PagelabError, match="--tracer valgrind"):
        library.simulate_command(command)
    result = library.stat(command, pages="4K", cpu="skylake", repeats=1)
    assert result.configurations[0].metrics["walks"] > 0
    assert any("Valgrind does not tell" in it for it in result.caveats)
