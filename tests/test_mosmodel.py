"""Mosmodel's result folders as samples."""

import shutil

import pandas as pd
import pytest

import pagelab
from pagelab import PagelabError

EXPERIMENTS = {
    "single_page_size": {"layout4kb": 1000, "layout2mb": 10},
    "random_window_2m": {"layout1": 200, "layout2": 400, "layout10": 500},
    "sliding_window/window_20": {"layout1": 600, "layout2": 800},
    "memory_footprint": {"layout4kb": 3000},
}
TIMES = {"seconds-elapsed": 2.5, "user-time-seconds": 2.0, "kernel-time-seconds": 0.25}


def events(walks, repeat):
    """Runtime is 10⁹ cycles and twice those of the walks, which take 40,000 for each of `walks`."""
    counts = {"cpu-cycles": 10**9 + 80_000 * walks + repeat - 2, "instructions": 10**9}
    for side, share in (("load", 3), ("store", 1)):
        masks = {
            "stlb_hit": 500,
            "walk_completed": 250,
            "walk_active": 10**4,
            "walk_pending": 10**5,
        }
        counts |= {f"dtlb_{side}_misses.{it}": share * walks * masks[it] for it in masks}
    return counts


@pytest.fixture
def project(tmp_path):
    for name, layouts in EXPERIMENTS.items():
        rows = []
        for layout, repeat in ((it, repeat) for it in layouts for repeat in (1, 2, 3)):
            counts = events(layouts[layout], repeat)
            folder = tmp_path / "experiments" / name / layout / f"repeat{repeat}"
            folder.mkdir(parents=True)
            lines = [f"{counts[it]},,{it},1000000,50.00,," for it in counts]
            (folder / "perf.out").write_text("\n".join(["# started on Monday", "", *lines]))
            (folder / "time.out").write_text("".join(f"{it},{TIMES[it]}\n" for it in TIMES))
            rows.append({"layout": layout, **counts, **TIMES, "repeat": repeat})
        for copy in ("results", "analysis"):
            (results := tmp_path / copy / name).mkdir(parents=True)
            table = pd.DataFrame(rows).set_index("layout")
            table.to_csv(results / "all_repeats.csv")
            table.groupby("layout").mean().to_csv(results / "mean.csv")
    return tmp_path


def test_a_project_is_fitted_with_its_experiments_apart(project, caplog):
    fit = pagelab.fit(project)
    assert fit.baselines == {"4k": "layout4kb", "2m": "layout2mb"}
    assert (len(fit.points), fit.runtime_unit, fit.counts_source) == (7, "cycles", "measured")
    point = fit.points["sliding_window/window_20/layout1"]
    assert [point[it] for it in ("runtime", "l2_hits", "walks", "walk_cycles")] == [
        1_048_000_000,
        1_200_000,
        600_000,
        24_000_000,
    ]
    assert fit.points["layout4kb"]["walks"] == 1_000_000
    assert fit.models["yaniv"].max_error < 1e-9
    assert "memory_footprint" in fit.notes[0]
    assert "50%" in fit.notes[1]
    assert not caplog.records


def test_every_form_of_the_results_gives_the_same_samples(project):
    def samples(path):
        table = pagelab.import_mosmodel(project / path).drop(columns="origin")
        return table.sort_values(["layout", "runtime"], ignore_index=True)

    whole, one = samples("."), samples("experiments/random_window_2m")
    assert (len(whole), whole["system_time"][0]) == (21, 0.25)
    assert set(one["layout"]) == {"layout1", "layout2", "layout10", "layout4kb", "layout2mb"}
    pd.testing.assert_frame_equal(samples("experiments"), whole)
    shutil.rmtree(project / "experiments")
    pd.testing.assert_frame_equal(samples("."), whole)
    pd.testing.assert_frame_equal(samples("results/random_window_2m"), one)
    means = project / "results/random_window_2m/mean.csv"
    edited = (
        pd.read_csv(means).iloc[:, ::-1].rename(columns=lambda it: it.replace("-", " ").title())
    )
    edited.to_csv(means, sep=";", decimal=",", index=False, encoding="utf-16")
    point = pagelab.fit(means).points["layout10"]
    assert (point["runtime"], point["walks"]) == (1_040_000_000, 500_000)
    edited.assign(**{"Cpu Cycles": -1}).to_csv(means, index=False)
    with pytest.raises(pagelab.PagelabError, match=r"line 2: Cpu_Cycles cannot be -1"):
        pagelab.fit(means)


def test_broken_and_missing_repeats_are_reported(project, caplog):
    folder = project / "experiments/random_window_2m"

    def replace(repeat, old, new):
        file = folder / repeat / "perf.out"
        file.write_text(file.read_text().replace(old, new))

    (folder / "layout1/repeat1/perf.out").write_text("# started on Monday\n")
    (folder / "layout1/repeat2/time.out").write_text("Command terminated by signal 9\n")
    (folder / "layout1/repeat3/time.out").unlink()
    shutil.rmtree(folder / "layout2/repeat2")
    (folder / "layout2/repeat3/time.out").write_text("seconds-elapsed,2.5\nuser-time-seconds,")
    replace("layout2/repeat1", "100000,,dtlb_store", "<not counted>,,dtlb_store")
    replace("layout2/repeat3", "1000000000,,instructions", "500000000,,instructions")
    (folder / "layout10").rename(folder / "layout10.outlier.2024")
    (folder / "layouts").mkdir()
    (folder / "layouts/layout11.csv").touch()
    table = pagelab.import_mosmodel(folder)
    assert list(table["layout"]) == ["layout1", "layout2", *["layout2mb"] * 3, *["layout4kb"] * 3]
    expected = [
        "layout10.outlier",
        "layout1/repeat1/perf.out has no counts",
        "layout1/repeat2/time.out says that the program terminated by signal 9",
        "layout1/repeat3/time.out is missing",
        "layout2 lacks repeat2",
        "layout2/repeat3/time.out gives no number for user-time-seconds, kernel-time-seconds",
        "no runs of layout11",
        "layout2/repeat1, which has no walks: load_walks is known, but store_walks is not: "
        "dtlb_store_misses.walk_completed was not counted",
        "layout2/repeat3 ran 0.50 times the usual instructions",
    ]
    assert [it in line for it, line in zip(expected, caplog.messages, strict=True)] == [True] * 9


def test_user_mode_cycles_have_no_system_time_taken_out(project):
    for file in project.glob("experiments/**/perf.out"):
        file.write_text(file.read_text().replace(",1000000,50.00", ":u,1000000,50.00"))
    table = pagelab.import_mosmodel(project)
    assert table["system_time"].isna().all()
    assert table["runtime"].min() == 1_000_799_999


def test_other_folders_are_refused(project, tmp_path_factory):
    several = tmp_path_factory.mktemp("several")
    with pytest.raises(PagelabError, match="neither layoutN/repeatK"):
        pagelab.import_mosmodel(several)
    for program in ("gups", "mcf"):
        shutil.copytree(project / "results", several / program / "results")
    with pytest.raises(PagelabError, match=r"2 Mosmodel projects.*gups"):
        pagelab.fit(several)
