"""Predicted runtimes of designs, from studies of a made-up machine whose true times are known."""

import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from design_results import memory, misses, result
from pagelab.designs.runtime import StudyBasis
from pagelab.errors import PagelabError
from pagelab.host.cpu import load_cpu
from pagelab.host.machine import this_machine
from pagelab.models.formula import Formula, linear
from pagelab.models.modelling import fit
from pagelab.study.files import SimulationFile, StudyFile
from pagelab.timing.subject import Subject

HITS, WALKS, FAULTS, FEWEST_FAULTS = 40_000_000, 20_000_000, 250_000, 1000
CYCLE = 0.4e-9
BASELINE = result("4k", HITS, WALKS, FAULTS)
PERFECT = result("perfect", faults=FAULTS)


def true_user_time(l2_hits, walks):
    return 1 + CYCLE * (7 * (l2_hits + walks) + 50 * walks)


def true_system_time(faults):
    return 0.1 + 4e-6 * faults


def samples(noise=0.0, user_time=true_user_time):
    """Misses fall ahead of faults, as they do where hot memory goes on huge pages first."""
    generator = np.random.default_rng(1)
    rows = []
    for step, name in enumerate(["all-4k", *"abcd", "all-2m"]):
        small = 1 - step / 5
        missing = 0.05 + 0.95 * small**2
        hits, walks = HITS * missing, WALKS * missing
        faults = FEWEST_FAULTS + (FAULTS - FEWEST_FAULTS) * small
        for _ in range(3):
            user = user_time(hits, walks) * (1 + noise * generator.standard_normal())
            system = true_system_time(faults)
            rows.append([name, user + system, user, system, hits, walks, 50 * walks, faults])
    columns = ["layout", "runtime", "user_time", "system_time", "H", "M", "C", "faults"]
    return pd.DataFrame(rows, columns=columns).assign(runtime_unit="seconds")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("study")
    machine = asdict(this_machine())
    machine["processor"]["hypervisor"] = False
    subject = Subject(
        command=["gups", "1G"],
        working_directory="/",
        stdin=None,
        prepare=None,
        environment={},
        backing="thp",
        strict=False,
        target=None,
        bases={},
        warm_memory=False,
        machine=machine,
    )
    StudyFile(subject=subject, inputs={}, clock_hz=2e9).save(path / "study.json")
    SimulationFile(
        cpu=load_cpu("haswell"),
        layout_count=4,
        seed=0,
        trace=None,
        untraced_because=None,
        trace_stdout_digest=None,
        layouts={},
        profile=[],
        counts={},
        caveats=[],
    ).save(path / "simulation.json")
    fit(samples()).save(path / "model.json")
    return path


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


@pytest.fixture
def basis(finished):
    """Each test has its own, and may change its model."""
    return StudyBasis.open(finished)


def predict(basis, design, baseline=BASELINE):
    _, (prediction,), caveats = basis.predict(baseline, [design])
    return prediction, " ".join(caveats)


def default_model(basis):
    return basis.fit.models[basis.fit.default]


def test_a_study_gives_its_cpu_command_and_trace(study):
    basis = StudyBasis.open(str(study))
    assert (basis.cpu, basis.command, basis.trace) == (load_cpu("haswell"), ["gups", "1G"], None)
    (study / "program.trace").touch()
    assert StudyBasis.open(study).trace == study / "program.trace"


def test_what_is_no_finished_study_is_refused(study):
    for path in (study / "missing", study / "model.json", study.parent):
        with pytest.raises(PagelabError, match=r"holds no study.*pagelab study"):
            StudyBasis.open(path)
    (study / "model.json").unlink()
    with pytest.raises(PagelabError, match=r"has no model.*without --quick"):
        StudyBasis.open(study)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (samples().drop(columns=["H", "M", "C"]), "page faults alone cannot"),
        (samples().drop(columns="system_time").iloc[[0, -1]], "whole runtime.*pagelab report"),
        (samples().iloc[[3, -1]], "none of the study's all-4K runs"),
    ],
)
def test_a_model_that_would_mislead_is_refused(study, runs, message):
    fit(runs).save(study / "model.json")
    with pytest.raises(PagelabError, match=message):
        StudyBasis.open(study)


def test_a_design_among_the_samples_gets_its_true_time(basis):
    design = result("half", HITS // 2, WALKS // 2, FAULTS // 4)
    origin, (prediction,), _ = basis.predict(BASELINE, [design])
    user, system = true_user_time(HITS / 2, WALKS / 2), true_system_time(FAULTS / 4)
    on_4k = true_user_time(HITS, WALKS) + true_system_time(FAULTS)
    assert (prediction.user_time, prediction.system_time) == pytest.approx((user, system))
    assert prediction.runtime == pytest.approx(user + system)
    assert prediction.speedup == pytest.approx(on_4k / (user + system))
    assert not prediction.extrapolated
    assert origin.measured_runtime == pytest.approx(on_4k)
    assert origin.scales == {"l2_hits": 1, "walks": 1, "walk_cycles": 1, "faults": 1}


def test_the_baseline_of_a_sound_study_has_no_caveat(basis):
    prediction, caveats = predict(basis, BASELINE)
    assert (prediction.speedup, caveats) == (1, "")


def test_a_perfect_tlb_leaves_system_time_exactly_unchanged(basis):
    baseline = result("4k", 1234, 567, faults=89)
    _, (plain, perfect), caveats = basis.predict(baseline, [baseline, result("ideal", faults=89)])
    assert perfect.system_time == plain.system_time == perfect.three_part.system
    assert perfect.user_time == pytest.approx(true_user_time(0, 0))
    assert (plain.extrapolated, perfect.extrapolated) == (False, True)
    assert any("The counts of ideal are unlike" in caveat for caveat in caveats)


def test_a_tenth_of_the_trace_predicts_the_whole_run_with_a_caveat(basis):
    tenth = result("4k", HITS // 10, WALKS // 10, FAULTS // 10)
    prediction, caveats = predict(basis, result("x", HITS // 20, WALKS // 20, FAULTS // 20), tenth)
    truth = true_user_time(HITS / 2, WALKS / 2) + true_system_time(FAULTS / 2)
    assert prediction.runtime == pytest.approx(truth)
    assert "walks 2,000,000 against 20,000,000" in caveats


def test_faults_that_every_layout_kept_stay(basis):
    prediction, _ = predict(basis, result("eager", HITS, WALKS, faults=0))
    assert prediction.system_time == pytest.approx(true_system_time(FEWEST_FAULTS))


def test_a_baseline_of_zeros_earns_no_design_anything(basis):
    prediction, caveats = predict(basis, result("x"), baseline=result("4k"))
    assert (prediction.speedup, prediction.three_part) == (1, None)
    assert "no design is credited" in caveats
    assert "no three-part estimate, because the simulation makes no walks" in caveats


def test_the_interval_of_a_noisy_study_holds_the_truth(basis):
    noisy = replace(basis, fit=fit(samples(noise=0.02)))
    prediction, _ = predict(noisy, result("half", HITS // 2, WALKS // 2, FAULTS))
    truth = true_user_time(HITS / 2, WALKS / 2) + true_system_time(FAULTS)
    assert 0.9 * truth < prediction.low < truth < prediction.high < 1.1 * truth


def test_a_mix_that_no_layout_had_is_extrapolated_even_for_a_model_in_c_alone(basis):
    """A larger L2 TLB keeps the hits of 4K pages with the walks of 2M pages; each is in range."""
    basis.fit.default = "poly1"
    prediction, caveats = predict(basis, result("large-l2", HITS, WALKS // 8, FAULTS))
    assert prediction.user_time < 0.95 * true_user_time(HITS, WALKS / 8)
    assert prediction.extrapolated
    assert "no term in H" in caveats


def test_the_three_parts_are_those_of_the_machine(basis):
    """A range TLB removes walks and no L1 miss, a mix that no layout has."""
    parts = predict(basis, result("rmm", HITS + WALKS - 100_000, 100_000, FAULTS))[0].three_part
    assert parts.ideal == pytest.approx(1)
    assert parts.l1_misses == pytest.approx(CYCLE * 7 * (HITS + WALKS))
    assert parts.walks == pytest.approx(CYCLE * 50 * 100_000)
    truth = true_user_time(HITS + WALKS - 100_000, 100_000) + true_system_time(FAULTS)
    assert parts.runtime == pytest.approx(truth)


def test_the_walks_part_follows_references_and_not_cycles(basis):
    parts = predict(basis, result("x", HITS, WALKS, FAULTS, walk_refs=WALKS))[0].three_part
    assert parts.walks == pytest.approx(CYCLE * 50 * WALKS / 2)


def test_time_that_faults_saved_is_not_credited_to_a_tlb(basis):
    insensitive = replace(basis, fit=fit(samples(noise=0.002, user_time=lambda *_: 1.0)))
    prediction, caveats = predict(insensitive, PERFECT)
    assert prediction.speedup == pytest.approx(1, abs=0.01)
    assert prediction.three_part is None
    assert "saved no user time beyond noise" in caveats


def test_a_gain_that_translation_cannot_explain_is_doubted(basis):
    assert "times as many user cycles" not in predict(basis, PERFECT)[1]
    steep = samples(user_time=lambda hits, walks: true_user_time(10 * hits, 10 * walks))
    # The made-up machine takes 0.4 ns for a simulated cycle, and runs at 2 GHz.
    assert "8.0 times as many user cycles" in predict(replace(basis, fit=fit(steep)), PERFECT)[1]


def test_two_layouts_give_no_interval(basis):
    prediction, caveats = predict(replace(basis, fit=fit(samples().iloc[[0, -1]])), PERFECT)
    assert (prediction.low, prediction.high) == (None, None)
    assert "the error of the predictions is unknown" in caveats


def test_a_model_no_better_than_the_faults_alone_says_so(basis):
    assert "not clearly better" not in predict(basis, BASELINE)[1]
    default_model(basis).inputs_help = False
    assert "not clearly better than a line in the page faults alone" in predict(basis, BASELINE)[1]


def test_system_time_does_not_hide_a_negative_user_time(basis):
    default_model(basis).formula = linear(-0.5, walk_cycles=2e-9)
    prediction, caveats = predict(basis, PERFECT)
    assert {prediction.runtime, prediction.low, prediction.user_time, prediction.speedup} == {None}
    assert "no prediction, for perfect" in caveats


def test_system_time_is_never_negative(basis):
    default_model(basis).kernel_formula = linear(-0.1, faults=4e-6)
    prediction, _ = predict(basis, result("eager", HITS, WALKS))
    assert prediction.system_time == 0
    assert prediction.runtime == pytest.approx(true_user_time(HITS, WALKS))


@pytest.mark.parametrize(
    ("part", "formula", "caveat"),
    [
        ("formula", Formula(intercept=1), "found no effect of H, M or C"),
        ("formula", linear(2, walks=-1e-8), "more user time to x than to 4K"),
        ("kernel_formula", Formula(intercept=1), "change in faults of x is not priced"),
    ],
)
def test_what_the_model_cannot_see_is_a_caveat(basis, part, formula, caveat):
    setattr(default_model(basis), part, formula)
    assert caveat in predict(basis, result("x"))[1]


@pytest.mark.parametrize(
    ("changes", "caveat"),
    [
        ({"memory": memory(FAULTS, bloat=0.5)}, "which favours {x}"),
        ({"memory": memory(FAULTS, events={"merges": 9})}, "which favours {x}"),
        ({"shootdowns": 9}, "which favours {x}"),
        ({"fetches": misses(walks=WALKS)}, "instruction walks of {x}"),
        ({"sibling": misses()}, "without an SMT sibling"),
    ],
)
def test_a_cost_outside_the_model_is_a_caveat(basis, changes, caveat):
    assert caveat in predict(basis, result("{x}", HITS, WALKS, FAULTS, **changes))[1]
