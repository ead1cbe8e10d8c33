"""The timing engine, against a simulated machine whose truth is known."""

import math
import random
import statistics
import time
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from pagelab.errors import PagelabError
from pagelab.timing.comparison import compare, pairs_of
from pagelab.timing.contest import Contest, Standings
from pagelab.timing.engine import Engine, OutOfTime
from pagelab.timing.estimates import paired_speedup
from pagelab.timing.journal import Journal
from pagelab.timing.levelling import levelled_runtimes
from pagelab.timing.records import RunRecord, samples_of
from pagelab.timing.survey import Survey
from simulated_machine import SimulatedMachine, decide

LAYOUTS = {f"layout-{at}": 1 + at / 50 for at in range(20)}
REFERENCES = ["all-4k", "all-2m"]


def studies(speedups, count, **options):
    copies = options.pop("copies", 0)
    return [decide(SimulatedMachine(speedups, seed, **options), copies) for seed in range(count)]


def share(answers, condition):
    return sum(map(condition, answers)) / len(answers)


def test_a_candidate_without_effect_is_rarely_said_to_help():
    answers = studies({"idle": 1}, 300)
    assert share(answers, lambda it: it.outcome == "helps") <= 0.05
    assert share(answers, lambda it: it.covers(1)) >= 0.93
    assert max(len(it.journal) for it in answers) <= 85


def test_a_gain_of_a_tenth_is_found_through_drift_noise_and_stalls():
    answers = studies({"useful": 1.1}, 400)
    assert share(answers, lambda it: it.outcome == "helps") >= 0.9
    assert share(answers, lambda it: it.covers(1.1)) >= 0.93


def test_a_clear_gain_stops_the_runs_and_they_go_to_the_candidate_that_matters():
    for answer in studies({"idle": 1, "useful": 1.3, "harmful": 0.8}, 20, noise=0.02, stalls=0):
        runs = Counter(run.layout for run in samples_of(answer.journal))
        assert (answer.outcome, answer.candidate) == ("helps", "useful")
        assert runs["idle"] == runs["harmful"] == 2 < runs["useful"]
        assert len(answer.journal) <= 25


@pytest.mark.parametrize(("simple", "advised"), [(1.28, "simple"), (1.1, "intricate")])
def test_the_simpler_candidate_wins_unless_it_gains_much_less(simple, advised):
    answers = studies({"simple": simple, "intricate": 1.3}, 20, noise=0.01, stalls=0)
    assert {it.candidate for it in answers} == {advised}


def test_slices_settle_what_noise_hides_and_are_confirmed_without():
    for truth, outcome in ((1, "does not help"), (1.06, "helps")):
        answers = studies({"only": truth}, 40, copies=8)
        assert share(answers, lambda it, outcome=outcome: it.outcome == outcome) >= 0.9
        for answer in (it for it in answers if it.outcome == outcome):
            whole = [run for run in samples_of(answer.journal) if not run.sliced]
            assert len(pairs_of(whole, "native", "only")) >= 3


def test_a_gain_that_only_slices_show_is_not_advised():
    # Under slices the speed-up is 1.2; without them there is next to none.
    answers = studies({"only": 1.0001}, 40, copies=8, noise=0.03, slice_bias=1820)
    assert share(answers, lambda it: it.outcome == "helps") <= 0.05


def test_the_interval_allows_for_the_bias_of_slices():
    answers = studies({"only": 1.3}, 40, copies=8, sliced_noise=0.001, slice_bias=1.2)
    assert share(answers, lambda it: it.covers(1.3)) >= 0.93


@pytest.mark.parametrize("copies", [0, 8])
def test_a_gain_is_what_is_left_of_it_on_cold_memory(copies):
    options = {"copies": copies, "noise": 0.03, "stalls": 0}
    lost = studies({"only": 1.2}, 60, cold_cost=0.7, **options)
    assert share(lost, lambda it: it.outcome == "helps") <= 0.15
    lessened = studies({"only": 1.6}, 60, cold_cost=0.7, **options)
    assert share(lessened, lambda it: it.outcome == "helps") >= 0.9
    assert share(lessened, lambda it: it.covers(1.6 / math.sqrt(1.7)) and it.covers(1.6)) >= 0.8


def test_without_stalls_the_interval_is_the_paired_t_interval():
    generator = np.random.default_rng(1)
    before, after = (np.exp(generator.normal(mean, 0.02, 12)) for mean in (0.2, 0))
    ours = paired_speedup(before, after)
    theirs = stats.ttest_rel(np.log(before), np.log(after)).confidence_interval()
    assert (ours.low, ours.high) == pytest.approx(np.exp(theirs))


@pytest.mark.parametrize("side", [0, 1])
def test_one_slow_run_moves_neither_the_estimate_nor_its_interval(side):
    times = [[0.44, 0.445, 0.438, 0.442, 0.44, 0.441], [0.34, 0.341, 0.338, 0.342, 0.34, 0.343]]
    times[side][2] *= 2
    found = paired_speedup(*times)
    assert 1.27 < found.low < found.high < 1.32


def timed(name, number, wall, cpu):
    times = {"runtime": wall, "user_time": cpu, "system_time": 0, "faults": 0}
    return RunRecord(layout=name, phase="baselines", round=number, **times)


@pytest.mark.parametrize(
    ("waiting", "is_bound", "measure"),
    [(0.6, True, "CPU time"), (0.6, False, "wall time"), (0.01, True, "wall time")],
)
def test_cpu_time_stands_in_only_for_noisy_wall_time_of_a_busy_program(waiting, is_bound, measure):
    generator, runs = random.Random(1), []
    for number in range(12):
        for name, cpu in (("today", 1.2), ("new", 1)):
            cpu *= generator.gauss(1, 0.01)
            runs.append(timed(name, number, cpu * (1 + generator.uniform(0, waiting)), cpu))
    gain = compare(pairs_of(runs, "today", "new"), is_bound).overall
    assert gain.measure == measure
    assert gain.speedup.low < 1.2 < gain.speedup.high


def test_cpu_time_is_not_believed_against_the_wall_clock():
    """As where the change makes threads spin less and wait more."""
    generator, runs = random.Random(1), []
    for number in range(12):
        runs.append(timed("today", number, generator.gauss(1, 0.06), 2))
        runs.append(timed("new", number, generator.gauss(1, 0.06), 1.4))
    assert compare(pairs_of(runs, "today", "new"), True).overall.measure == "wall time"


def survey(machine, journal, **options):
    policy = Survey("layouts", list(LAYOUTS), **{"repeats": 3, "references": REFERENCES} | options)
    Engine(machine, journal).time("layouts", policy)
    return journal.runs


@pytest.mark.parametrize("copies", [0, 2, 3, 6, 100])
def test_every_round_has_a_reference_and_fits_in_memory(copies):
    runs = survey(SimulatedMachine(LAYOUTS, 1), Journal(), most_copies=lambda _: copies)
    counts = Counter(run.layout for run in runs)
    assert {counts[name] for name in LAYOUTS} == {3}
    assert min(counts[name] for name in REFERENCES) >= 3
    rounds = {run.round: [it.layout for it in runs if it.round == run.round] for run in runs}
    assert all("all-4k" in it and len(it) <= (copies or 11) for it in rounds.values())
    assert len({it.index("all-4k") for it in rounds.values()}) > 1
    assert {run.sliced for run in runs} == {copies > 0}


@pytest.mark.parametrize(("noise", "repeats"), [(0.002, 3), (0.2, 6)])
def test_a_survey_repeats_until_it_is_precise(noise, repeats):
    machine = SimulatedMachine(LAYOUTS, 1, sliced_noise=noise)
    runs = survey(machine, Journal(), repeats=6, precision=0.03, most_copies=lambda _: 20)
    assert statistics.mode(Counter(run.layout for run in runs).values()) == repeats


class Killed(SimulatedMachine):
    left = math.inf

    def run(self, name, phase, plain=False):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt
        return super().run(name, phase)


@pytest.mark.parametrize("stop", [1, 2, 9, 30])
def test_a_round_that_was_cut_short_is_never_continued(tmp_path, stop):
    machine = Killed(LAYOUTS, 1)
    machine.left = stop
    with pytest.raises(KeyboardInterrupt):
        survey(machine, Journal(tmp_path / "journal"))
    survey(Killed(LAYOUTS, 2), Journal(tmp_path / "journal"))
    runs = Journal(tmp_path / "journal").runs
    assert runs[stop - 1].round < runs[stop].round
    assert {Counter(run.layout for run in runs[1:])[name] for name in LAYOUTS} <= {2, 3}


@pytest.mark.parametrize("stop", range(1, 9))
def test_a_reference_that_fell_behind_catches_up_beside_a_partner(stop):
    policy, journal = Survey("threads", ["two", "four"], 3, ["one"]), Journal()
    machine = Killed({}, 1)
    machine.left = stop
    with pytest.raises(KeyboardInterrupt):
        Engine(machine, journal).time("threads", policy)
    assert Engine(Killed({}, 1), journal).time("threads", policy, most_runs=20)


@pytest.mark.parametrize("copies", [0, 8])
def test_a_gain_gets_its_confirming_rounds_however_few_repeats_are_allowed(copies):
    contest = Contest("baselines", ["a"], 85, 3, most_copies=lambda _: copies, needs_plain=True)
    engine = Engine(SimulatedMachine({"a": 2}, 1, noise=0.005, stalls=0), Journal())
    engine.time("baselines", contest)
    standings = Standings.of(contest.samples(engine.journal.runs), ["a"], False, needs_plain=True)
    assert standings.decide() == ("helps", "a")


def test_a_failing_candidate_is_given_up_and_a_failing_reference_is_an_error():
    class Failing(SimulatedMachine):
        def run(self, name, phase, plain=False):
            run = super().run(name, phase)
            return run.model_copy(update={"rejected": "it crashed" if name == "broken" else None})

    engine = Engine(Failing({"fine": 1.5}, 1, noise=0.01), Journal())
    engine.time("baselines", Contest("baselines", ["broken", "fine"], 85, 40))
    assert engine.given_up == {"broken": "it crashed"}
    assert sum(run.layout == "broken" for run in engine.journal.runs) == 3
    engine = Engine(Failing({}, 1), Journal(), essential={"broken"})
    with pytest.raises(PagelabError, match="no sample in 3 tries: it crashed"):
        engine.time("baselines", Contest("baselines", ["broken"], 85, 40))


def test_the_deadline_ends_the_runs_between_rounds_or_inside_one():
    class Late(SimulatedMachine):
        def run(self, name, phase, plain=False):
            raise OutOfTime

    contest = Contest("baselines", ["any"], 85, 40)
    for machine, deadline in (
        (SimulatedMachine({}, 1), time.monotonic() - 1),
        (Late({}, 1), math.inf),
    ):
        engine = Engine(machine, Journal())
        assert engine.time("baselines", contest, deadline) is False
        assert engine.journal.runs == []


def test_a_busy_period_and_a_quiet_one_are_joined_through_the_references():
    """The baselines ran in both, and the layouts only in the quiet one."""
    truth, generator, runs = (
        {"all-4k": 1.5, "all-2m": 1.0, "a": 1.4, "b": 1.1},
        random.Random(1),
        [],
    )
    for number in range(14):
        pace, names = (1.6, REFERENCES) if number < 10 else (1, truth)
        for name in names:
            seconds = pace * truth[name] * generator.gauss(1, 0.005)
            runs.append(timed(name, number, seconds, seconds))
    runs[-1].runtime *= 2
    *levelled, stalled = levelled_runtimes(runs, may_use_cpu=False)
    assert stalled is None
    scales = [it / truth[run.layout] for run, it in zip(runs, levelled, strict=False)]
    assert max(scales) / min(scales) < 1.03
