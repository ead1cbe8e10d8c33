"""The schedule of runs and the verdict, on made-up runs whose truth is known."""

import random
from collections import Counter

import pytest
from scipy import stats

from pagelab.run.placement import placement_mismatch
from pagelab.study.verdict import reach_verdict
from pagelab.study.warnings import about_runs
from pagelab.timing.subject import BASELINES
from pagelab.timing.records import RunRecord
from pagelab.timing.subject import Subject
from pagelab.timing.schedule import Schedule, Stability
from support import MIB

LAYOUTS = [*BASELINES, "steady", "noisy", "broken"]


def record(layout, repeat, user, system=0.0, rejected=None):
    times = {"runtime": user + system, "user_time": user, "system_time": system}
    rest = {"phase": "layouts", "finished": "", "faults": round(system * 1e6), "stdout_digest": ""}
    return RunRecord(layout=layout, repeat=repeat, rejected=rejected, **times, **rest)


def play(runs, limit=None, layouts=LAYOUTS):
    schedule = Schedule("layouts", layouts, Stability(6, 0.03), 0, runs)
    while len(runs) != limit and (upcoming := schedule.next_run()):
        name, repeat = upcoming
        runtime = 1 + repeat % 2 if name == "noisy" else 1
        runs.append(record(name, repeat, runtime, rejected="failed" if name == "broken" else None))
        schedule.record(runs[-1])
    return runs


def test_repeats_stop_when_stable_and_baselines_keep_pace():
    runs = play([])
    assert Counter(run.layout for run in runs) == dict.fromkeys(BASELINES, 6) | {
        "steady": 3,
        "noisy": 6,
        "broken": 3,
    }
    assert [run.repeat for run in runs] == sorted(run.repeat for run in runs)
    orders = {tuple(run.layout for run in runs if run.repeat == repeat) for repeat in range(6)}
    assert len(orders) >= 5


@pytest.mark.parametrize("stop", range(1, 27, 4))
def test_a_resumed_schedule_runs_what_an_unbroken_one_would(stop):
    working = LAYOUTS[:-1]
    assert play(play([], stop, working), None, working) == play([], None, working)


def baselines(user_2m, system_2m, noise, rounds=10, seed=1):
    generator = random.Random(seed)
    times = {"native": (1.0, 0.5), "all-4k": (1.0, 0.5), "all-2m": (user_2m, system_2m)}
    return [
        record(name, repeat, *(time * generator.gauss(1, noise) for time in pair))
        for repeat in range(rounds)
        for name, pair in times.items()
    ]


def test_a_gain_is_split_between_faults_and_walks():
    verdict = reach_verdict(baselines(0.9, 0.1, noise=0.0005))
    assert (verdict.outcome, verdict.sensitive) == ("faster", True)
    assert "1.50× today's speed" in verdict.sentence
    assert "80% is fewer page faults" in verdict.sentence
    assert "20% is fewer page walks" in verdict.sentence


@pytest.mark.parametrize("faults_2m", [0, 50, 5000])
def test_system_time_is_not_credited_to_faults_that_were_not_saved(faults_2m):
    runs = baselines(0.9, 0.1, noise=0.0005)
    for run in runs:
        run.faults = faults_2m if run.layout == "all-2m" else 50
    sentence = reach_verdict(runs).sentence
    assert "system time falls by 0.4 s, which is too much to come from page faults" in sentence
    assert "fewer page faults" not in sentence


@pytest.mark.parametrize(
    ("runs", "outcome", "sensitive", "words"),
    [
        (baselines(1.0, 0.5, 0.01), "no difference", False, "no difference beyond noise"),
        (baselines(1.0, 0.5, 0.2), "unknown", None, "could hide a real change"),
        (baselines(0.97, 0.5, 0.002), "faster", False, "faults (system time) is within noise"),
        (baselines(1.0, 1.0, 0.01), "slower", True, "system time rises"),
        (baselines(0.5, 0.1, 0.01, rounds=1), "unknown", None, "cannot tell"),
    ],
)
def test_the_verdict_claims_no_more_than_the_runs_show(runs, outcome, sensitive, words):
    verdict = reach_verdict(runs)
    assert (verdict.outcome, verdict.sensitive) == (outcome, sensitive)
    assert words in verdict.sentence


def test_the_interval_is_a_paired_t_interval_and_rarely_cries_wolf():
    runs = baselines(0.8, 0.4, 0.05)
    native, huge = (
        [run.user_time for run in runs if run.layout == name] for name in ("native", "all-2m")
    )
    saved = reach_verdict(runs).over_today.saved_on_walks
    assert (saved.low, saved.high) == pytest.approx(
        stats.ttest_rel(native, huge).confidence_interval()
    )
    outcomes = [reach_verdict(baselines(1.0, 0.5, 0.1, seed=seed)).outcome for seed in range(400)]
    assert 0.92 < (outcomes.count("no difference") + outcomes.count("unknown")) / 400 < 0.98


@pytest.mark.parametrize(
    ("run", "matches"),
    [
        ([(0, 100), (100, 1100)], True),
        ([(1, 101), (101, 1101)], True),
        ([(0, 100), (100, 1100), (1200, 1202)], True),
        # Small beside the second mapping, but not beside the part of it that is touched.
        ([(0, 100), (120, 1120)], False),
        ([(1000, 1100), (0, 1000)], False),
        ([(0, 100), (100, 1100), (1100, 1200)], False),
        ([(0, 100)], False),
        ([], False),
    ],
)
def test_placement_tolerates_only_small_drift_of_touched_memory(run, matches):
    traced, touched = [(0, 100 * MIB), (100 * MIB, 1100 * MIB)], range(0, 140 * MIB, 2 * MIB)
    mismatch = placement_mismatch(traced, touched, [(start * MIB, end * MIB) for start, end in run])
    assert (mismatch is None) == matches


def test_the_cost_of_the_pools_is_not_blamed_on_page_size():
    runs = baselines(1.0, 0.5, 0.01)
    runs = [
        run.model_copy(update={"runtime": run.runtime * (0.7 if run.layout == "native" else 1)})
        for run in runs
    ]
    verdict = reach_verdict(runs)
    assert verdict.outcome == "no difference"
    assert "0.70× today's speed" in verdict.gap_sentence


@pytest.mark.parametrize("native_factor", [1, 0.3])
@pytest.mark.parametrize(("noise", "opening"), [(0.01, "Putting"), (0.2, "These runs cannot tell")])
def test_only_a_narrow_interval_is_called_no_difference(native_factor, noise, opening):
    runs = baselines(1.0, 0.5, noise)
    for run in runs:
        run.runtime *= native_factor if run.layout == "native" else 1
    verdict = reach_verdict(runs)
    assert bool(verdict.gap_sentence) == (native_factor != 1)
    assert verdict.sentence.startswith(opening)
    assert ("no difference" in verdict.sentence) == (verdict.sensitive is False)
    assert verdict.outcome == ("no difference" if verdict.sensitive is False else "unknown")


def test_a_run_that_is_deleted_is_repeated_in_its_own_round():
    runs = play([], None, BASELINES)
    deleted = runs.pop(1)
    assert play(runs, None, BASELINES)[-1] == deleted


@pytest.mark.parametrize(("disturbed", "warnings"), [(15, 0), (16, 1)])
def test_load_that_met_most_runs_is_a_warning(disturbed, warnings):
    runs = baselines(0.9, 0.1, 0.01)
    for run in runs[:disturbed]:
        run.disturbances = {"load": "other tasks took 80% of the time"}
    found = about_runs(Subject.model_construct(warm_memory=False), runs)
    # Python's callers and campaigns see the warning alone, so it must hold the cause.
    parts = (f"in {disturbed} of 30 runs", "other tasks took 80%")
    assert [all(part in it for part in parts) for it in found] == [True] * warnings
