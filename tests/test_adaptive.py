"""Adaptive layouts, and the validation on 1G pages."""

import json

import numpy as np
import pandas as pd
import pytest

import pagelab as library
from pagelab.host.cpu import load_cpu
from pagelab.layouts.adaptive import GapFiller
from pagelab.layouts.generators import generate_layouts, layout_of
from pagelab.layouts.layout import PAGE_2M
from pagelab.sim.simulator import replay_layouts
from pagelab.study.modelling import has_stopped_improving
from support import GIB, SMALL_GUPS, WORKLOAD, hugetlb_pages, study_here


def largest_gaps(walks, cycles, seed=0):
    """As shares of the range: that of 20 adaptive layouts, and that of the paper's 54."""
    ends = [layout_of([]), layout_of(sorted(walks))]
    known = dict(zip(ends, cycles(ends), strict=True))
    papers = [*known.values(), *cycles(list(generate_layouts(walks, 54, seed).values()))]
    filler = GapFiller(walks, cycles, seed)
    for size in (6, 4, 4, 4, 2):
        chosen = filler.choose(known, size, 22 - len(known))
        known |= zip(chosen, cycles(chosen) if chosen else [], strict=True)
    assert len(known) <= 22
    return [np.diff(sorted(it)).max() / np.ptp(it) for it in (list(known.values()), papers)]


SHAPES = {
    "uniform": lambda random: np.ones(200),
    "a hot span": lambda random: np.r_[np.ones(120), np.full(16, 200), np.ones(64)],
    "Zipf, in order": lambda random: 1 / np.arange(1, 301),
    "Zipf, scattered": lambda random: random.permutation(1 / np.arange(1, 301)),
    "lognormal": lambda random: random.lognormal(0, 1.5, 100),
    "one region with half": lambda random: np.r_[np.ones(30), 60, np.ones(30)],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bend", [0.6, 1, 2.5])
def test_20_adaptive_layouts_leave_no_larger_gap_than_the_papers_54(shape, bend):
    for seed in range(2):
        weights = SHAPES[shape](np.random.default_rng(seed))
        walks = {("mmap", at * PAGE_2M): round(it * 1e4) for at, it in enumerate(weights)}

        def cycles(layouts, weights=weights):
            huge = [
                sum(weights[it.start // PAGE_2M : it.end // PAGE_2M].sum() for it in each.windows)
                for each in layouts
            ]
            return [max(0, 1 - covered / weights.sum()) ** bend for covered in huge]

        ours, papers = largest_gaps(walks, cycles, seed)
        assert ours <= papers


def test_that_holds_for_a_simulated_program(tmp_path):
    trace, cpu = tmp_path / "trace", load_cpu("skylake")
    library.trace([WORKLOAD, "gups", "--size", "96M", "--updates", "60K"], trace)
    profile = replay_layouts([trace], cpu, {"4k": layout_of([])}, profile=True).results[0].profile

    def cycles(layouts):
        named = {str(at): layout for at, layout in enumerate(layouts)}
        return [it.walk_cycles for it in replay_layouts([trace], cpu, named).results]

    walks = {(it.area, it.offset): it.walks for it in profile if it.offset is not None}
    ours, papers = largest_gaps(walks, cycles)
    assert ours <= papers


@pytest.mark.parametrize(
    ("errors", "stops"),
    [
        ([0.2, 0.3], False),
        ([0.2, 0.3, 0.19], True),
        ([0.2, 0.3, 0.1], False),
        ([None, 0.2, 0.2], False),
        ([0.2, 0.1, 0.11, 0.1], True),
    ],
)
def test_two_batches_without_improvement_end_the_search(errors, stops):
    assert has_stopped_improving(errors) == stops


@pytest.mark.usefixtures("obeyed_tunable")
def test_an_adaptive_study_fills_gaps_and_can_be_continued(tmp_path, thp):
    flags = ["-o", tmp_path, "--cpu=skylake", "--adaptive", "--layouts", 8, "--repeats", 1]
    study_here(*flags, "--", *SMALL_GUPS)
    runs = pd.read_csv(tmp_path / "runs.csv")
    cycles = runs.groupby("layout")["walk_cycles"].first().sort_values()
    assert set(cycles.index) == {"all-4k", "all-2m", *(f"adaptive-{at}" for at in range(1, 9))}
    assert cycles.diff().max() < 0.2 * np.ptp(cycles)
    summary = json.loads((tmp_path / "summary.json").read_text())
    errors, fit = summary["held_out_errors"], summary["fit"]
    assert list(errors) == ["6", "8"]
    assert errors["8"] == pytest.approx(fit["models"]["guarded"]["cv_max_error"])
    study_here(*flags, "--", *SMALL_GUPS)
    assert len(pd.read_csv(tmp_path / "runs.csv")) == len(runs)


@pytest.mark.usefixtures("obeyed_tunable")
def test_the_1g_layout_is_run_and_predicted_by_models_that_never_saw_it(tmp_path, thp):
    options = {"cpu": "skylake", "layouts": 4, "repeats": 1, "warm_memory": False}
    with hugetlb_pages(GIB, 0), pytest.raises(library.PagelabError, match="pages of 1G"):
        library.study(SMALL_GUPS, tmp_path / "none", validate_1g=True, **options)
    assert not (tmp_path / "none").exists()
    with hugetlb_pages(GIB, 2):
        study = library.study(SMALL_GUPS, tmp_path, validate_1g=True, **options)
    assert {
        it.page_size for it in library.read_layout(tmp_path / "layouts/all-1g.csv").windows
    } == {GIB}
    runs = pd.read_csv(tmp_path / "runs.csv").set_index("layout").loc[["all-1g"]]
    assert runs["huge_share"].min() > 0.95
    assert "all-1g" not in study.fit.frame().index
    check = study.validation_1g
    assert check.measured == pytest.approx(runs["runtime"].median())
    assert check.predicted == pytest.approx(
        library.predict(tmp_path / "model.json", runs)["runtime"].iloc[0]
    )
    assert "On 1G pages the program took" in (tmp_path / "report.html").read_text()
