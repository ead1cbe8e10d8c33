import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import PolynomialFeatures

import pagelab as library
from pagelab import PagelabError
from support import error_of, pagelab, pagelab_json, published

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
    fit = library.fit(table)
    model = fit.models[f"poly{degree}"]
    assert model.max_error == pytest.approx((fitted / table["runtime"] - 1).abs().max())
    assert model.cv_max_error == pytest.approx((held_out / table["runtime"] - 1).abs().max())
    line = LinearRegression().fit(table[["walks"]], table["runtime"])
    assert fit.r_squared["walks"] == pytest.approx(line.score(table[["walks"]], table["runtime"]))


@pytest.mark.parametrize("seed", range(3))
def test_mosmodel_is_a_lasso_solution_of_at_most_five_terms(seed):
    table = synthetic(seed=seed)
    fit = library.fit(table)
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
    fit = library.fit(runs)
    assert len(fit.points) == 30
    assert fit.noise.between_repeats == pytest.approx(0.02, rel=0.15)
    true_error = (fit.frame()["runtime"].to_numpy() / table["runtime"] - 1).abs().max()
    assert fit.noise.max_error == pytest.approx(true_error, rel=0.4)


@pytest.mark.parametrize("column", INPUTS)
@pytest.mark.parametrize("state", ["absent", "empty", "constant", "zero"])
def test_an_input_may_be_constant_or_missing(column, state):
    table = synthetic(12)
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


def test_intervals_cover_unseen_layouts():
    def line(seed, count):
        table = synthetic(count, noise=0, seed=seed)[["walk_cycles"]]
        noise = np.random.default_rng(seed).normal(1, 0.02, count)
        return table.assign(runtime=(1e11 + table["walk_cycles"]) * noise)

    unseen = line(99, 1000)
    predictions = [library.predict(library.fit(line(seed, 40)), unseen) for seed in range(4)]
    coverage = np.mean([unseen["runtime"].between(it["low"], it["high"]) for it in predictions])
    assert 0.9 < coverage < 0.99


def test_extrapolation_is_flagged_in_range_and_in_mix():
    table = synthetic()
    table["l2_hits"] = 1e9 - table["walk_cycles"] / 60 + table["l2_hits"] / 10
    table["runtime"] += 100 * table["l2_hits"]
    fit = library.fit(table)
    assert not library.predict(fit, table)["extrapolated"].any()
    beyond = table.iloc[[-1]].assign(walk_cycles=9e10)
    unlike = table.iloc[[-1]].assign(l2_hits=table["l2_hits"].max())
    assert library.predict(fit, pd.concat([beyond, unlike]), name="mosmodel")["extrapolated"].all()


def test_fit_and_predict_from_the_command_line(by_hand, tmp_path):
    result, done = pagelab_json("fit", by_hand, "-o", tmp_path / "model.json")
    assert {"max_error", "geomean_error", "cv_max_error"} < set(result["models"][result["default"]])
    assert "poly3 is not fitted: it needs 5 layouts" in done.stdout
    (tmp_path / "rows.csv").write_text("C\n38\n200\n")
    done = pagelab(
        "predict", tmp_path / "model.json", tmp_path / "rows.csv", "--model", "yaniv", "--json", "-"
    )
    inside, beyond = json.loads(done.stdout)["predictions"]
    assert inside["low"] < inside["runtime"] == pytest.approx(1237.5)
    assert (inside["extrapolated"], beyond["extrapolated"]) == (False, True)
    assert "needs walks" in error_of(
        "predict", tmp_path / "model.json", tmp_path / "rows.csv", "--model", "basu"
    )
    assert "not a pagelab-model file" in error_of("predict", by_hand, by_hand)


CLEAN = "layout,runtime,walks\na,1.5,1000000\nb,2.25,2500000\nc,2.75,4000000\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace(".", ",").replace("000000", ".000.000").encode(),
        CLEAN.replace("1000000", '"1,000,000"').replace("\n", "\r\n").encode("utf-8-sig"),
        ("My runs\n\n" + CLEAN.replace(",", "\t").replace("runtime", "Runtime")).encode("utf-16"),
        (CLEAN.replace("walks", "M").replace("4000000", "4E+06") + "d,,7\n,,\n").encode(),
    ],
)
def test_a_table_saved_another_way_reads_the_same(tmp_path, saved):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(saved)
    assert library.fit(tmp_path / "saved.csv").points == library.fit(tmp_path / "clean.csv").points


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("layout,walks\na,1\n", "no header line that names runtime"),
        ("runtime,walks\n", "has no rows"),
        ("runtime,walks\n1,2\n", "at least two layouts"),
        ("runtime,user_time\n1,2\n2,3\n", "no l2_hits, walks, walk_cycles or faults"),
        ("runtime,walks\n1,2\nfast,3\n", "line 3: runtime is 'fast'"),
        ("runtime,walks\n1,2\n0,3\n", "line 3: runtime cannot be 0"),
        ("runtime;walks\n1.500;2\n2.250;3\n", "may or may not be a fraction"),
        ("runtime,runtime_unit,walks\n1,s,2\n2,cycles,3\n", "mix runtime units"),
        ("layout,runtime,walks\na,1,2\nb,2,3\nTotal,3,5\n", "line 4: 'Total' looks like a summary"),
        ("runtime,walks,M\n1,2,3\n", "two columns for walks"),
    ],
)
def test_a_bad_table_is_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(PagelabError, match=cause):
        library.fit(tmp_path / "bad.csv")


def test_a_line_has_the_known_error_on_published_mcf_samples():
    raw = pd.read_csv(published("samples/mcf.csv"))
    cycles = raw["dtlb_load_misses.walk_active"] + raw["dtlb_store_misses.walk_active"]
    table = pd.DataFrame(
        {"layout": raw["layout"], "R": raw["cpu_clk_unhalted.thread_any"], "C": cycles}
    )
    fit = library.fit(table)
    assert fit.baselines == {"4k": "none", "2m": "thp"}
    assert fit.models["poly1"].cv_max_error == pytest.approx(0.011, abs=0.001)


@pytest.mark.parametrize("seed", range(8))
def test_exactly_collinear_inputs_do_not_derail_mosmodel(seed):
    generator = np.random.default_rng(seed)
    walks = generator.integers(1, 10**7, 20).astype(float)
    runtime = (1e9 + 30 * walks) * generator.normal(1, 0.002, 20)
    hits = 2 * walks if seed % 2 else 1e7 - walks
    table = pd.DataFrame({"runtime": runtime, "H": hits, "M": walks, "C": 40 * walks})
    assert library.fit(table).models["mosmodel"].cv_max_error < 0.02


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


def test_a_model_that_only_follows_faults_says_so():
    share = np.linspace(0, 1, 10)
    table = pd.DataFrame({"user_time": 1.0, "system_time": share, "faults": share, "C": share})
    assert "no better than a constant" in " ".join(
        library.fit(table.assign(runtime=1 + share)).notes
    )
