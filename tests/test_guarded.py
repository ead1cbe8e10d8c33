"""The default model on layouts that it has not seen; energy; the thread law."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pagelab as library
from model_shapes import CURVED, OTHERS, Shape
from model_tables import BENT, STRAIGHT
from pagelab import PagelabError
from pagelab.formats.samples.table import read_samples
from pagelab.models import candidates, guarded
from pagelab.models.evidence import is_clearly_better
from pagelab.models.samples import summarise
from pagelab.models.threads import fit_thread_law
from pagelab.models.unseen import predict_unseen
from pagelab.models.validation import fit_models, held_out_error
from support import published


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """`formula_for` goes round the limit that `fit` sets."""
    with threadpool_limits(1):
        yield


def fit_guarded(table):
    return fit_models(read_samples(table), names=["poly1", "guarded"])


def formula_for(table):
    return guarded.FAMILY.fit(summarise(read_samples(table), None, whole_runtime=False))


@pytest.mark.parametrize(
    ("name", "line", "most"),
    [("mcf", 0.011, 0.015), ("canneal", 0.052, 0.06), ("memcached", 0.131, 0.06)],
)
def test_published_samples_are_read_as_they_are_and_predicted(name, line, most):
    fit = fit_guarded(published(f"samples/{name}.csv"))
    assert (fit.baselines, len(fit.points)) == ({"4k": "none", "2m": "thp"}, 102)
    assert fit.models["poly1"].cv_max_error == pytest.approx(line, abs=0.001)
    assert fit.models["guarded"].cv_max_error <= most


@pytest.mark.parametrize("name", CURVED)
def test_every_curve_is_followed_on_unseen_layouts(name):
    unseen = CURVED[name].unseen(0)
    predicted = formula_for(CURVED[name].samples(0)).evaluate(unseen)
    assert predicted == pytest.approx(unseen["runtime"], rel=0.03)


def test_held_out_errors_on_curves_are_small_and_their_intervals_cover():
    covered = []
    for seed, (name, shape) in list(enumerate(CURVED.items()))[::4]:
        fit, unseen = fit_guarded(shape.samples(seed)), shape.unseen(seed)
        assert fit.models["poly1"].cv_max_error > 0.08, name
        assert fit.models["guarded"].cv_max_error <= 0.03, name
        predicted = library.predict(fit, unseen)
        covered.append(unseen["runtime"].between(predicted["low"], predicted["high"]).mean())
    assert 0.9 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("name", [*CURVED, *OTHERS])
def test_far_from_the_samples_it_stays_near_a_line_that_never_falls(name):
    table = (CURVED | OTHERS)[name].samples(0)
    formula, inputs = formula_for(table), ["l2_hits", "walks", "walk_cycles"]
    rows = pd.DataFrame(np.random.default_rng(0).uniform(-5, 5, (500, 3)), columns=inputs)
    rows *= table[inputs].max()
    line = formula.model_copy(update={"curves": []})
    assert all(term.coefficient >= 0 for term in line.terms)
    most = np.ptp(formula.evaluate(table) - line.evaluate(table))
    assert np.ptp(formula.evaluate(rows) - line.evaluate(rows)) <= 2.001 * most


COSTS = {"l2_hits": 7.0, "walks": 20.0, "walk_cycles": 0.8, "faults": 3.0}


@pytest.mark.parametrize("inputs", [it for size in range(1, 5) for it in combinations(COSTS, size)])
def test_any_subset_of_the_inputs_gives_back_an_exact_line(inputs):
    table = pd.DataFrame(np.random.default_rng(0).uniform(0, 1e8, (12, len(inputs))), None, inputs)
    formula = formula_for(table.assign(runtime=1e10 + table @ [COSTS[it] for it in inputs]))
    slopes = {next(iter(term.powers)): term.coefficient for term in formula.terms}
    assert (slopes, formula.curves) == (pytest.approx({it: COSTS[it] for it in inputs}), [])


@pytest.mark.parametrize("layouts", [(6, 14), (20, 60)])
@pytest.mark.parametrize("name", STRAIGHT)
def test_noise_outliers_and_clusters_earn_no_bend_and_no_further_input(name, layouts):
    formulas = [formula_for(STRAIGHT[name].runs(seed, layouts)) for seed in range(20)]
    bends = [curve.bend for it in formulas for curve in it.curves if curve.bend]
    assert len(bends) + sum(it.columns() not in ([], ["walk_cycles"]) for it in formulas) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_without_evidence_it_is_poly1_to_the_digit(seed):
    models = fit_guarded(STRAIGHT["a line, one outlying layout"].runs(seed, (10, 14))).models
    assert models["guarded"].cv_max_error == pytest.approx(models["poly1"].cv_max_error)
    assert models["guarded"].max_error == pytest.approx(models["poly1"].max_error)


@pytest.mark.parametrize("name", ["a quadratic", "a knee", "a cost of H"])
def test_a_short_quiet_study_shows_a_real_bend_or_input(name):
    kind = replace(BENT[name], effect=(0.5, 0.6), noise=(0.003, 0.005))
    models = fit_guarded(kind.runs(0, (12, 12))).models
    assert models["guarded"].cv_max_error < models["poly1"].cv_max_error / 2


@pytest.mark.parametrize(("helped", "is_clear"), [(1, False), (2, False), (20, True)])
def test_a_gain_must_not_hinge_on_two_layouts(helped, is_clear):
    ours = np.full(20, 0.01)
    assert is_clearly_better(ours, np.where(np.arange(20) < helped, 0.5, ours), 1) is is_clear


def test_a_marginal_gain_or_a_larger_maximal_error_is_refused_however_many_layouts():
    theirs = np.full(500, 0.01)
    assert is_clearly_better(0.5 * theirs, theirs, 1)
    assert not is_clearly_better(0.9 * theirs, theirs, 1)
    assert not is_clearly_better(np.r_[0.011, 0.5 * theirs[1:]], theirs, 1)


@pytest.mark.parametrize(("slope", "columns"), [(0.004, ["walk_cycles"]), (-0.004, [])])
def test_a_weak_rise_is_kept_a_weak_fall_is_not_and_both_are_doubted(slope, columns):
    share, noise = np.linspace(0, 1, 8), 0.01 * np.array([1, -1, -1, 1, 1, -1, -1, 1])
    fit = fit_guarded(pd.DataFrame({"R": 1 + slope * share + noise, "C": 1e9 * share}))
    model = fit.models["guarded"]
    assert (model.columns(), model.inputs_help) == (columns, False)


def test_an_input_that_only_a_cluster_shows_is_not_carried_far():
    cycles, walks = np.random.default_rng(0).uniform(0.95, 1, (2, 30))
    table = pd.DataFrame({"runtime": 1 + cycles + 2 * walks, "walk_cycles": cycles, "walks": walks})
    formula = formula_for(table)
    assert formula.evaluate(table) == pytest.approx(table["runtime"])
    assert [term.powers for term in formula.terms] == [{"walk_cycles": 1}]
    far = pd.DataFrame({"walk_cycles": [0.97], "walks": [0.0]})
    assert formula.evaluate(far) == pytest.approx(table["runtime"].mean(), rel=0.05)


def test_faults_in_a_cluster_do_not_split_the_cycles_and_are_not_extrapolated():
    generator = np.random.default_rng(0)
    share = np.r_[0, generator.uniform(0.95, 1, 9)]
    user, kernel = 1e9 * (1 + 0.3 * share), generator.normal(1e8, 1e6, 10)
    faults = 1e6 * share * generator.normal(1, 0.01, 10)
    table = pd.DataFrame({"cycles:u": user, "cycles:k": kernel, "faults": faults, "C": 1e8 * share})
    models = fit_guarded(table).models
    assert models["guarded"].kernel_formula is not None
    assert models["guarded"].cv_max_error == pytest.approx(models["poly1"].cv_max_error)
    assert fit_guarded(table[1:]).models["guarded"].kernel_formula is None


def test_a_program_that_huge_pages_slow_down_is_followed():
    shape = Shape(lambda share, _: 1.3 - 0.3 * share, layouts=20)
    unseen = shape.unseen(0)
    predicted = formula_for(shape.samples(0)).evaluate(unseen)
    assert predicted == pytest.approx(unseen["truth"], rel=0.01)


def test_noise_alone_is_reported_as_no_better_than_a_constant():
    fit = fit_guarded(Shape(lambda share, _: 1 + 0 * share, layouts=20, noise=0.02).samples(0))
    assert fit.models["guarded"].beats_constant is False
    assert "no better than a constant" in " ".join(fit.notes)


def test_the_held_out_error_is_that_of_fitting_afresh_without_each_layout():
    table = (
        Shape(CURVED["S-shaped"].runtime, layouts=10).samples(0).assign(layout=list("abcdefghij"))
    )
    runs = pd.concat([table.assign(runtime=table["runtime"] * it) for it in (0.99, 1, 1.02)])
    errors = [
        formula_for(runs[runs["layout"] != name]).evaluate(row)[0] / row["runtime"].iloc[0] - 1
        for name, row in table.groupby("layout")
    ]
    assert fit_guarded(runs).models["guarded"].cv_max_error == pytest.approx(np.abs(errors).max())
    assert held_out_error(read_samples(runs)) == pytest.approx(np.abs(errors).max())
    assert held_out_error(read_samples(table[:2])) is None


@pytest.mark.parametrize("fit", [fit_models, held_out_error])
def test_fitting_takes_one_thread_and_gives_the_others_back(monkeypatch, fit):
    def threads():
        return {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}

    def watched(places, most, spread_out=candidates.spread_out):
        seen.update(threads())
        return spread_out(places, most)

    seen = set()
    monkeypatch.setattr(candidates, "spread_out", watched)
    with threadpool_limits(2):
        before = threads()
        fit(read_samples(OTHERS["straight, 4 layouts"].samples(0)))
        assert (seen, threads()) == ({1}, before)


def test_an_interval_widens_away_from_the_samples_and_covers_a_bend_there():
    shape = Shape(CURVED["convex"].runtime, layouts=30)
    table, unseen = shape.samples(0), shape.unseen(0).sort_values("walk_cycles")
    predicted = library.predict(fit_guarded(table[table["walk_cycles"] > 2e10]), unseen)
    widths = (predicted["high"] - predicted["low"]) / predicted["runtime"]
    assert widths.iloc[0] > 3 * widths.iloc[250]
    assert predicted["extrapolated"].iloc[0]
    assert predicted["low"].iloc[0] < unseen["truth"].iloc[0] < predicted["high"].iloc[0]


def test_an_unseen_layout_has_no_say_in_its_own_prediction():
    table = pd.DataFrame({"layout": list("abcd"), "C": [2, 4, 6, 1], "R": [12, 14, 16, 22]})
    result = predict_unseen(read_samples(table), "d")
    assert (result.fitted_layouts, result.measured, result.extrapolated) == (3, 22, True)
    assert (result.predicted, result.errors["guarded"]) == pytest.approx((11, -0.5))
    with pytest.raises(PagelabError, match="no run of e"):
        predict_unseen(read_samples(table), "e")


def test_a_saved_curve_predicts_the_same_and_a_damaged_one_is_refused(tmp_path):
    table = Shape(CURVED["convex"].runtime, layouts=12).samples(0)
    fit, path = fit_guarded(table), tmp_path / "model.json"
    fit.save(path)
    pd.testing.assert_frame_equal(library.predict(path, table), library.predict(fit, table))
    saved = json.loads(path.read_text())
    saved["models"]["guarded"]["formula"]["curves"][0]["bend"]["weights"].pop()
    path.write_text(json.dumps(saved))
    with pytest.raises(PagelabError, match="damaged"):
        library.predict(path, table)


def test_energy_is_modelled_like_runtime():
    share = np.linspace(0, 1, 8)
    table = pd.DataFrame({"R": 1 + share, "C": 1e9 * share, "energy": 50 + 30 * share**2})
    table.loc[3, "energy"] = 0  # The meter did not tick.
    fit = library.fit(table)
    assert (len(fit.points), len(fit.energy.points)) == (8, 7)
    row = library.predict(fit, pd.DataFrame({"C": [5e8]})).iloc[0]
    assert (row["runtime"], row["energy"]) == pytest.approx((1.5, 57.5), rel=1e-3)
    assert row["energy_low"] < row["energy"] < row["energy_high"]
    assert library.fit(table.assign(energy=np.nan)).energy is None


@pytest.mark.parametrize(("crosstalk", "law"), [(0.0, "amdahl"), (0.004, "universal")])
def test_the_thread_law_is_recovered_despite_a_slow_repeat(crosstalk, law):
    def gunther_speedup(n):
        return n / (1 + 0.1 * (n - 1) + crosstalk * n * (n - 1))

    threads = [2, 2, 2, 4, 8, 16]
    runtimes = [50 / gunther_speedup(count) for count in threads]
    runtimes[0] *= 2
    fitted = fit_thread_law(threads, runtimes)
    assert (fitted.law, fitted.one_thread) == (law, pytest.approx(50))
    assert fitted.relative(32) == pytest.approx(1 / gunther_speedup(32))
    assert [fitted.is_extrapolated(count) for count in (1, 5, 32)] == [True, False, True]


@pytest.mark.parametrize("runtimes", [(10, 6), (10, 10), (10, 12)])
def test_two_counts_of_threads_are_matched_and_claim_no_error(runtimes):
    fitted = fit_thread_law([1, 2], runtimes)
    assert [fitted.one_thread * fitted.relative(it) for it in (1, 2)] == pytest.approx(runtimes)
    assert fitted.cv_max_error is None


def test_runs_that_collapse_with_more_threads_get_a_law_that_owns_up():
    fitted = fit_thread_law([2, 4], [1, 10])
    assert fitted.relative(4) > fitted.relative(2)
    assert fitted.max_error > 0.5


@pytest.mark.parametrize(
    ("threads", "runtimes", "cause"),
    [([2, 2], [1, 1], "two counts"), ([0, 1], [1, 1], "1 or more"), ([1, 2], [1, 0], "positive")],
)
def test_a_thread_law_refuses_bad_runs(threads, runtimes, cause):
    with pytest.raises(PagelabError, match=cause):
        fit_thread_law(threads, runtimes)
