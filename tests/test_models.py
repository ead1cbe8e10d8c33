import json

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import PolynomialFeatures

import pagelab as library
from pagelab.cli.fit import describe_fit
from pagelab.formats.samples.table import read_samples
from pagelab.models.validation import fit_models
from support import error_of, pagelab, pagelab_json

INPUTS = ["l2_hits", "walks", "walk_cycles"]
# The two baselines have the runtime, walk cycles and misses of the paper's table 7, in billions.
BY_HAND = """layout,runtime,runtime_unit,l2_hits,walks,walk_cycles
all-4k,1320,cycles,3,2,76
mixed,1250,cycles,4,1,40
all-2m,1155,cycles,5,0,0
"""


@pytest.fixture
def by_hand(tmp_path):
    (tmp_path / "samples.csv").write_text(BY_HAND)
    return tmp_path / "samples.csv"


def synthetic(count=54, noise=0.002, seed=0):
    """Runtime is curved in C and also depends on H."""
    generator = np.random.default_rng(seed)
    share = np.linspace(0, 1, count)
    hits = generator.uniform(0, 1, count)
    runtime = 1e11 * (1 + 0.2 * share + 0.5 * share**2 + 0.1 * hits)
    return pd.DataFrame(
        {
            "runtime": runtime * generator.normal(1, noise, count),
            "l2_hits": 1e9 * hits,
            "walks": 1e9 * share * generator.normal(1, 0.05, count),
            "walk_cycles": 6e10 * share,
        }
    )


@pytest.mark.parametrize(
    ("name", "at_4k", "mixed", "at_2m"),
    [
        ("basu", 1320, 38 * 1 + 1244, 1244),
        ("gandhi", 38 * 2 + 1155, 38 * 1 + 1155, 1155),
        ("pham", 1320, 7 * 4 + 40 + 1223, 7 * 5 + 1223),
        ("alam", 76 + 1155, 40 + 1155, 1155),
        ("yaniv", 1320, 165 / 76 * 40 + 1155, 1155),
    ],
)
def test_the_linear_models_match_the_papers_formulas(by_hand, name, at_4k, mixed, at_2m):
    fit = library.fit(by_hand)
    assert list(library.predict(fit, by_hand, name=name)["runtime"]) == pytest.approx(
        [at_4k, mixed, at_2m]
    )
    errors = [abs(at_4k / 1320 - 1), abs(mixed / 1250 - 1), abs(at_2m / 1155 - 1)]
    inexact = [error for error in errors if error]
    assert fit.models[name].max_error == pytest.approx(max(errors))
    assert fit.models[name].geomean_error == pytest.approx(np.prod(inexact) ** (1 / len(inexact)))


def test_seconds_need_a_clock_for_the_models_that_subtract_cycles(by_hand):
    cycles = pd.read_csv(by_hand)
    seconds = cycles.assign(runtime=cycles["runtime"] / 2e9, runtime_unit="seconds")
    assert set(library.fit(seconds).models) == {"yaniv", "poly1", "mosmodel", "guarded"}
    assert "--clock" in library.fit(seconds).skipped["basu"]
    converted, direct = library.fit(seconds, clock_hz=2e9), library.fit(cycles)
    for name, model in direct.models.items():
        assert converted.models[name].max_error == pytest.approx(model.max_error)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_polynomials_and_their_validation_match_scikit_learn(degree):
    table = synthetic()
    features = PolynomialFeatures(degree).fit_transform(table[["walk_cycles"]] / 1e10)
    fitted = LinearRegression().fit(features, table["runtime"]).predict(features)
    held_out = cross_val_predict(LinearRegression(), features, table["runtime"], cv=LeaveOneOut())
    fit = fit_models(read_samples(table), names=[f"poly{degree}"])
    model = fit.models[f"poly{degree}"]
    assert model.max_error == pytest.approx((fitted / table["runtime"] - 1).abs().max())
    assert model.cv_max_error == pytest.approx((held_out / table["runtime"] - 1).abs().max())
    line = LinearRegression().fit(table[["walks"]], table["runtime"])
    assert fit.r_squared["walks"] == pytest.approx(line.score(table[["walks"]], table["runtime"]))


@pytest.mark.parametrize("seed", range(2))
def test_mosmodel_is_a_lasso_solution_of_at_most_five_terms(seed):
    table = synthetic(36, seed=seed)
    fit = fit_models(read_samples(table), names=["poly3", "mosmodel"])
    model = fit.models["mosmodel"]
    assert 2 <= len(model.formula.terms) <= 5
    assert model.cv_max_error < 0.03 < fit.models["poly3"].cv_max_error

    # Coordinate descent, at the penalty that the residuals imply, must find the same fit.
    cubic = PolynomialFeatures(3, include_bias=False).fit_transform(table[INPUTS])
    features = (cubic - cubic.mean(axis=0)) / cubic.std(axis=0)
    target = table["runtime"] / 1e11
    predicted = library.predict(fit, table, name="mosmodel")["runtime"] / 1e11
    penalty = np.abs(features.T @ (target - predicted)).max() / len(table)
    lasso = Lasso(alpha=penalty, tol=1e-10, max_iter=10**6).fit(features, target)
    assert list(predicted) == pytest.approx(lasso.predict(features), rel=1e-4)


def test_repeats_count_as_one_layout_and_give_the_noise():
    generator = np.random.default_rng(1)
    table = synthetic(30, noise=0).assign(layout=[f"layout{n}" for n in range(30)])
    runs = pd.concat(
        table.assign(runtime=table["runtime"] * generator.normal(1, 0.02, 30)) for _ in range(5)
    )
    fit = fit_models(read_samples(runs), names=["poly1"])
    assert len(fit.points) == 30
    assert fit.noise.between_repeats == pytest.approx(0.02, rel=0.15)
    true_error = (fit.frame()["runtime"].to_numpy() / table["runtime"] - 1).abs().max()
    assert fit.noise.max_error == pytest.approx(true_error, rel=0.4)


@pytest.mark.parametrize("column", INPUTS)
@pytest.mark.parametrize("state", ["absent", "empty", "constant", "zero"])
def test_an_input_may_be_constant_or_missing(column, state):
    table = synthetic(5)
    table[column] = {"constant": 5e8, "zero": 0.0}.get(state, np.nan)
    fit = library.fit(table.drop(columns=column) if state == "absent" else table)
    assert fit.r_squared[column] is None
    assert column not in fit.models["mosmodel"].formula.columns()
    assert len(fit.models) + len(fit.skipped) == 10
    json.dumps(fit.to_dict(), allow_nan=False)


def test_with_nothing_to_learn_from_the_fit_says_so():
    fit = library.fit(
        synthetic(12).assign(l2_hits=1.0, walks=2.0, walk_cycles=3.0, layout=list("abcdefghijkl"))
    )
    assert any("no better than a constant" in note for note in fit.notes)


def test_removing_walks_earns_no_credit_for_faults():
    share = np.linspace(0, 1, 10)
    user, system = 1 + 0.2 * share, 0.1 + 0.9 * share
    table = pd.DataFrame(
        {
            "runtime": user + system,
            "user_time": user,
            "system_time": system,
            "faults": 1e5 * share,
            "walk_cycles": 1e9 * share,
        }
    )
    rows = pd.DataFrame({"walk_cycles": [0.0, 0.0], "faults": [np.nan, 0.0]})
    assert list(library.predict(library.fit(table), rows)["runtime"]) == pytest.approx([2.0, 1.1])
    whole = library.fit(table, whole_runtime=True)
    assert list(library.predict(whole, rows)["runtime"]) == pytest.approx([1.1, 1.1])


def test_extrapolation_is_flagged_in_range_and_in_mix():
    table = synthetic()
    table["l2_hits"] = 1e9 - table["walk_cycles"] / 60 + table["l2_hits"] / 10
    table["runtime"] += 100 * table["l2_hits"]
    fit = fit_models(read_samples(table), names=["poly1"])
    assert not library.predict(fit, table)["extrapolated"].any()
    beyond = table.iloc[[-1]].assign(walk_cycles=9e10)
    unlike = table.iloc[[-1]].assign(l2_hits=table["l2_hits"].max())
    assert library.predict(fit, pd.concat([beyond, unlike]))["extrapolated"].all()
    # Both counts are within their range, and the model uses neither.
    both_high = pd.DataFrame({"H": [0.9e9], "M": [0.9e9], "C": [3e10]})
    assert library.predict(fit, both_high)["extrapolated"].all()


def test_a_mix_inside_an_arc_of_samples_is_flagged_and_a_gap_along_it_is_not():
    def arc(share):
        return pd.DataFrame({"R": 1 + share, "H": 4e9 * share * (1 - share), "M": 1e9 * share})

    fit = fit_models(read_samples(arc(np.linspace(0, 1, 15))), names=["guarded"])
    assert not library.predict(fit, arc(np.linspace(0, 1, 50)))["extrapolated"].any()
    assert library.predict(fit, pd.DataFrame({"H": [4e8], "M": [5e8]}))["extrapolated"].all()


def test_fit_and_predict_from_the_command_line(by_hand, tmp_path):
    result, done = pagelab_json("fit", by_hand, "-o", tmp_path / "model.json")
    assert {"max_error", "geomean_error", "cv_max_error"} < set(result["models"][result["default"]])
    assert "Baselines: all-4k for 4K pages, all-2m for 2M pages" in done.stdout
    assert "poly3 is not fitted: it needs 5 layouts" in done.stdout
    (tmp_path / "rows.csv").write_text("C\n38\n200\n")
    done = pagelab(
        "predict", tmp_path / "model.json", tmp_path / "rows.csv", "--model", "yaniv", "--json", "-"
    )
    inside, beyond = json.loads(done.stdout)["predictions"]
    assert inside["low"] < inside["runtime"] == pytest.approx(1237.5)
    assert (inside["extrapolated"], beyond["extrapolated"]) == (False, True)
    with pytest.raises(library.PagelabError, match="needs walks"):
        library.predict(tmp_path / "model.json", tmp_path / "rows.csv", name="basu")
    assert "not a pagelab-model file" in error_of("predict", by_hand, by_hand)


@pytest.mark.parametrize("seed", range(4))
def test_exactly_collinear_inputs_derail_no_model(seed):
    generator = np.random.default_rng(seed)
    walks = generator.integers(1, 10**7, 20).astype(float)
    runtime = (1e9 + 30 * walks) * generator.normal(1, 0.002, 20)
    hits = 2 * walks if seed % 2 else 1e7 - walks
    table = pd.DataFrame({"runtime": runtime, "H": hits, "M": walks, "C": 40 * walks})
    fit = fit_models(read_samples(table), names=["mosmodel", "guarded"])
    assert [model.cv_max_error < 0.02 for model in fit.models.values()] == [True, True]


def test_unnamed_repeats_are_held_out_together():
    table = synthetic(4, noise=0.04)
    fit = library.fit(pd.concat([table] * 3, ignore_index=True))
    assert fit.models == library.fit(table).models


def test_a_baselines_own_name_beats_an_alias():
    table = synthetic(4).assign(layout=["thp", "all-2m", "none", "all-4k"])
    assert library.fit(table).baselines == {"4k": "all-4k", "2m": "all-2m"}


def test_the_split_survives_an_empty_cell_and_another_unit():
    share = np.linspace(0, 1, 10)
    table = pd.DataFrame(
        {"user_time": 1 + share, "system_time": share, "faults": share, "C": share}
    )
    table = table.assign(runtime=1000 * (3 + 2 * share), runtime_unit="ms")
    table.loc[4, "faults"] = np.nan
    predicted = library.predict(library.fit(table), pd.DataFrame({"C": [0.0]}))
    assert predicted["runtime"][0] == pytest.approx(4000)


def only_faults_matter():
    share = np.linspace(0, 1, 10)
    table = pd.DataFrame({"user_time": 1.0, "system_time": share, "faults": share, "C": share})
    return table.assign(runtime=1 + share)


def test_a_model_that_only_follows_faults_says_so():
    fit = library.fit(only_faults_matter())
    model, text = fit.models["guarded"], describe_fit(fit)
    assert (model.beats_constant, model.inputs_help) == (True, False)
    assert "not clearly better than a line in the page faults alone" in text
    assert "a line in the page faults alone is off by 0.00%" in text
    assert "than a constant" not in text


def test_the_constant_has_no_input():
    table = only_faults_matter()
    means = cross_val_predict(DummyRegressor(), table, table["runtime"], cv=LeaveOneOut())
    error = (means / table["runtime"] - 1).abs().max()
    fit = library.fit(table)
    assert fit.constant_cv_max_error == pytest.approx(error)
    assert f"A constant is off by {error:.2%}" in describe_fit(fit)


def test_a_file_whose_constant_had_the_faults_is_not_said_to_have_a_constant(tmp_path, caplog):
    table = only_faults_matter()
    saved = library.fit(table.assign(runtime=table["runtime"] + table["C"])).to_dict()
    del saved["without_inputs_cv_max_error"]
    for model in saved["models"].values():
        del model["inputs_help"]
        model["beats_constant"] = False
    (tmp_path / "model.json").write_text(json.dumps(saved))
    library.predict(tmp_path / "model.json", table)
    assert "not clearly better than a line in the page faults alone" in caplog.text
    assert "constant" not in caplog.text
