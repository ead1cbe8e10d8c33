"""A study's runs, which pick up where an earlier start left off."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.host.isolation import disturbances
from pagelab.run.counters import CounterPlan
from pagelab.study.beyond_data import code_and_files
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import SimulationFile, StudyFile
from pagelab.study.identity import REMEDY, finding_inputs, resumed_study
from pagelab.study.in_place import Flips
from pagelab.study.servers import server_settings
from pagelab.study.switches import PYTHON_MALLOC, TUNABLE, switches_for
from pagelab.timing.contest import Contest
from pagelab.timing.engine import Engine, OutOfTime, Progress
from pagelab.timing.proofs import most_copies, why_no_slices, why_unproved
from pagelab.timing.records import RunRecord, proofs_of
from pagelab.timing.runner import Runner
from pagelab.timing.subject import ALL_2M, ALL_4K, NATIVE, Candidate, Subject, Way
from pagelab.timing.survey import Survey

_log = logging.getLogger(__name__)

#: A default study takes at most so many runs, or their time. The decision may take most of them.
MOST_RUNS, MOST_DECIDING_RUNS = 100, 85
#: Once the outcome is clear, the decision narrows its interval up to so many runs.
QUICK_RUNS, SHARPENING_RUNS = 20, 40
#: Where time is the only limit.
MOST_ROUNDS = 400
#: The rounds of whatever is repeated a set number of times.
USUAL_REPEATS = 8
#: Once the tunable alone puts this share on huge pages, Python's own allocator holds too little.
_MOST_OF_THE_HEAP = 0.85


@dataclass(frozen=True)
class Effort:
    """What a start of a study may spend."""

    repeats: int | None = None
    precision: float = 0.03
    #: On the monotonic clock.
    deadline: float = math.inf
    timeout: float | None = None
    sliced: bool | None = None
    seed: int = 0
    on_progress: Callable[[Progress], None] | None = None
    is_quick: bool = False
    #: The user has asked for warm memory, and so for a decision on that alone.
    is_warm_wanted: bool = False
    #: Whether to flip a server's pages in place; None does so if it is slow to start.
    in_place: bool | None = False


class StudyInProgress:
    def __init__(
        self,
        folder: StudyDirectory,
        subject: Subject,
        effort: Effort,
        counters: CounterPlan | None = None,
        uncounted_because: str | None = None,
        tries: Sequence[Candidate] = (),
    ) -> None:
        self.folder, self.subject, self.effort = folder, subject, effort
        self.started = time.monotonic()
        stored = resumed_study(folder, subject, tries)
        journal = folder.open_journal()
        self.runs: Sequence[RunRecord] = journal.runs
        self.simulation = folder.read_simulation()
        if not self.simulation and any(run.phase == "layouts" for run in self.runs):
            raise PagelabError(
                f"{folder.simulation}, which defines the layouts, is missing; {REMEDY}"
            )
        folder.prepare_for_runs()
        observes = effort.sliced is None and not subject.service and not subject.prepare
        self.runner = Runner(
            subject, folder.output, self.runs, effort.timeout, counters, observes, effort.deadline
        )
        self.runner.add(Candidate.on_layout(*it) for it in subject.baselines().items())
        self.engine = Engine(self.runner, journal, effort.seed, effort.on_progress, {NATIVE})
        if self.runs:
            _log.info("Continuing the study in %s after %d runs.", folder.path, len(self.runs))
        first, self._flips = None, Flips(self.runner, self.engine, bool(effort.in_place))
        if stored is None:
            flip = None if effort.in_place is False else self._flips.time
            with finding_inputs(subject) as inputs, self.runner.going_on_with(flip):
                first = self._run_today()
            node = subject.pinning.node if subject.pinning else None
            stored = StudyFile(
                subject=subject,
                inputs=inputs,
                clock_hz=_native.clock_rate(),
                disturbances=list(map(str, disturbances(subject.cpus, node))),
                uncounted_because=uncounted_because,
            )
        elif NATIVE not in proofs_of(self.runs):
            first = self._run_today()
        self.study = stored
        needs_plain = subject.warm_memory and not subject.service and not effort.is_warm_wanted
        self.note(
            is_deciding=True, needs_plain=needs_plain, sliced=effort.sliced, cut_short_because=None
        )
        if first:
            first.round = journal.next_round()
            journal.append(first)

    def note(self, **facts: object) -> None:
        self.study = self.study.model_copy(update=facts)
        self.study.save(self.folder.study_file)

    def keep(self, simulation: SimulationFile) -> None:
        self.simulation = simulation
        simulation.save(self.folder.simulation)

    def _run_today(self) -> RunRecord:
        _log.info("Running the program once, untimed, to see what it uses.")
        try:
            run = self.runner.run(NATIVE, "proof")
        except OutOfTime:
            raise PagelabError("the program did not end once within --time; raise it") from None
        if run.rejected and self.subject.service:
            raise PagelabError(f"in a run without pagelab, {run.rejected}")
        if run.rejected:
            remedy = "make it work first (--stdin and --prepare give it input and a clean start)"
            remedy = "raise --timeout" if "time limit" in run.rejected else remedy
            raise PagelabError(f"{run.rejected} when run without pagelab; {remedy}")
        return run

    def most_copies(self, runs: Sequence[RunRecord]) -> int:
        return most_copies(self.subject, runs, self.effort.sliced)

    def decide(self, tries: Sequence[Candidate] = (), deadline: float = math.inf) -> None:
        """Proves the candidates, and times them against today until one can be advised."""
        is_new = bool(self.study.in_place) or not any(it.phase == "baselines" for it in self.runs)
        self._gather_candidates(tries)
        if self._decide_in_place():
            return
        deadline = min(deadline, self.effort.deadline)
        self._prove()
        if is_new:
            self._gather_candidates(self._beyond_data())
            self._prove(again=False)
        names = [it.name for it in self.study.candidates if not why_unproved(self.runs, it.name)]
        failure = proofs[ALL_2M].rejected if ALL_2M in (proofs := proofs_of(self.runs)) else None
        if failure and not names:
            raise PagelabError(
                f"no switch gave the program huge pages, and nor could pagelab: {failure}"
            )
        timed = [run.layout for run in self.runs if run.phase == "baselines"]
        # A new candidate gets a budget of its own.
        most_runs = MOST_DECIDING_RUNS + (len(timed) if set(names) - set(timed) else 0)
        is_unbounded = self.effort.repeats or math.isfinite(deadline)
        never_stops = self.effort.precision == 0
        contest = Contest(
            "baselines",
            names,
            most_runs=2**31 if is_unbounded or never_stops else most_runs,
            most_rounds=self.effort.repeats or (USUAL_REPEATS if never_stops else MOST_ROUNDS),
            bystanders=[it for it in (ALL_4K, ALL_2M) if it not in names and self.has_layouts],
            precision=self.effort.precision,
            sharpening_runs=QUICK_RUNS if self.effort.is_quick else SHARPENING_RUNS,
            most_copies=self.most_copies,
            needs_plain=self.study.needs_plain,
        )
        if not self.engine.time("baselines", contest, deadline) and not contest.samples(self.runs):
            self.engine.time("baselines", contest, self.effort.deadline)
        self.note(
            is_deciding=False,
            unsliced_because=why_no_slices(self.subject, self.runs, self.effort.sliced),
        )

    def _decide_in_place(self) -> bool:
        found = None if self.effort.in_place is False else self.study.in_place
        if not found and NATIVE in proofs_of(self.runs):
            found = self._flips.confirm(self.study.candidates, bool(self._beyond_data()))
        self.note(in_place=found, is_deciding=not found)
        if found and not self.effort.is_quick and not self.has_layouts:
            self.engine.prove(ALL_2M)
        return bool(found)

    @property
    def has_layouts(self) -> bool:
        """Whether the program runs on them as it should."""
        proof = proofs_of(self.runs).get(ALL_2M)
        return (
            bool(proof and not proof.rejected)
            and not {ALL_4K, ALL_2M} & self.engine.given_up.keys()
        )

    def _gather_candidates(self, tries: Sequence[Candidate]) -> None:
        known = {it.name: it for it in self.study.candidates}
        if not known:
            use = proofs_of(self.runs)[NATIVE].use
            switches = switches_for(self.subject, use.modules if use else [])
            settings = (
                server_settings(self.subject, use, self.subject.can_have_hugetlb) if use else []
            )
            known = {it.name: it for it in (*switches, *settings, self.runner.candidates[ALL_2M])}
        for it in tries:
            if known.setdefault(it.name, it) != it:
                raise PagelabError(
                    f"{self.folder.path} holds a study with another --try {it.name}; give the new "
                    f"one another label, {REMEDY}"
                )
        ordered = sorted(known.values(), key=lambda it: get_args(Way).index(it.way))
        self.note(candidates=ordered)
        self.runner.add(ordered)

    def _beyond_data(self) -> list[Candidate]:
        use, known = proofs_of(self.runs)[NATIVE].use, {it.name for it in self.study.candidates}
        found = (
            code_and_files(self.subject, use.account, self.has_layouts)
            if use and use.account
            else []
        )
        return [it for it in found if it.name not in known]

    def _prove(self, again: bool = True) -> None:
        for candidate in self.study.candidates:
            proofs = proofs_of(self.runs)
            tunable = proofs[TUNABLE].use if TUNABLE in proofs else None
            if (
                candidate.name == PYTHON_MALLOC
                and tunable
                and tunable.huge_share > _MOST_OF_THE_HEAP
            ):
                self.note(candidates=[it for it in self.study.candidates if it != candidate])
            elif candidate.name not in proofs or (again and proofs[candidate.name].rejected):
                self.engine.prove(candidate.name)

    def sweep(self, candidates: Sequence[Candidate]) -> None:
        self.runner.add(candidates)
        *others, fewest = (it.name for it in reversed(candidates))
        repeats, precision = self.effort.repeats or USUAL_REPEATS, self.effort.precision
        survey = Survey("threads", others, repeats, [fewest], precision=precision)
        self.engine.time("threads", survey, self.effort.deadline)
