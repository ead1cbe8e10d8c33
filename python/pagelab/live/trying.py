"""`try`: whether huge pages speed up a process that is already running, and which memory pays."""

import logging
import math
import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from threading import Event
from time import monotonic

from pagelab.errors import PagelabError
from pagelab.files import scratch_directory
from pagelab.layouts.layout import PAGE_2M
from pagelab.live.access import left_out, require_access, require_consent
from pagelab.live.deciding import Verdict
from pagelab.live.heat import Heat, measure_heat
from pagelab.live.lasting import lasting_setting
from pagelab.live.ledger import Ledger, describe_leftover, ledger_of
from pagelab.live.loads import ClientLoad, Guard, ProgressLoad, Stopped
from pagelab.live.options import MOST_SLOWDOWN, budget_of, flags_of, require_slowdown
from pagelab.live.paying import Search
from pagelab.live.results import Trial
from pagelab.run.in_place.flips import NoRoom
from pagelab.run.in_place.held import holding
from pagelab.run.in_place.survey import Memory, Rules
from pagelab.run.output import Output
from pagelab.run.service import Service
from pagelab.study import decision as decisions
from pagelab.threads import in_background
from pagelab.timing.engine import Engine, OutOfTime, Progress
from pagelab.timing.estimates import Estimate
from pagelab.timing.flipping import FLIPPED, FlipContest, FlipExecutor, use_of
from pagelab.timing.journal import Journal
from pagelab.timing.subject import NATIVE
from pagelab.units import describe_size, parse_duration

_log = logging.getLogger(__name__)

#: Of `--time`: the seconds that are kept for starting and for the way back, and at most this share.
_RESERVED_SECONDS, _RESERVED_SHARE = 8, 0.2
#: The longest run with --progress, and the runs that `--time` should have room for.
_RUN_SECONDS, _RUNS = 1.0, 80
#: The most seconds for finding which memory is in use.
_HEAT_SECONDS = 8
#: With a budget, this share of the time is kept for finding its best use.
_SEARCH_SHARE = 0.35


def try_process(
    pid: int,
    *,
    client: str | None = None,
    progress: str | None = None,
    merit: str | None = None,
    lower_is_better: bool = False,
    time: float | str = "2m",
    budget: int | str | None = None,
    max_slowdown: float = MOST_SLOWDOWN,
    sparse: bool = False,
    one_way: bool = False,
    seed: int = 0,
    on_progress: Callable[[Progress], None] | None = None,
) -> Trial:
    """Flips a running process and its descendants between today's pages and huge ones, decides
    whether those help, and puts the pages back.

    The arguments are the flags of `pagelab try`. Messages go to the `pagelab` logger.
    """
    started = monotonic()
    seconds = parse_duration(time, "90s or 5m") if isinstance(time, str) else time
    service = _check(client, progress, merit, lower_is_better, seconds)
    require_slowdown(max_slowdown)
    most_bytes, rules = budget_of(budget), Rules(sparse, one_way)
    deadline = started + seconds - min(_RESERVED_SECONDS, _RESERVED_SHARE * seconds)
    with holding(pid) as tree, closing(Memory(tree, rules)) as memory:
        require_access(tree)
        with ledger_of(tree) as ledger, scratch_directory() as scratch:
            # A client that is still going at the deadline may use up half of the reserve.
            output = Output(scratch, (deadline + started + seconds) / 2)
            common = tree, output, Guard(max_slowdown)
            load = (
                ClientLoad(*common, service=service)
                if service
                else ProgressLoad(
                    *common, command=progress or "", seconds=min(_RUN_SECONDS, seconds / _RUNS)
                )
            )
            flipper = ledger.flipper(memory, duty=max_slowdown)
            flipper.on_pause = load.keep_watch
            executor = FlipExecutor(flipper, load, deadline)
            engine = Engine(executor, Journal(), seed, on_progress)
            job = _Job(memory, ledger, load, executor, engine, started)
            return job.run(most_bytes)


def _check(
    client: str | None, progress: str | None, merit: str | None, is_lower: bool, seconds: float
) -> Service | None:
    if (client is None) == (progress is None):
        raise PagelabError(
            "give one of --client, a command that does a set amount of work, and --progress, a "
            "command that prints how much work the service has done"
        )
    if not 0 < seconds < math.inf:
        raise PagelabError("--time must be above 0, as in 90s or 5m")
    if client is None:
        if merit is not None or is_lower:
            raise PagelabError("--merit and --lower-is-better describe a client; give --client")
        return None
    service = Service(client=client, merit=merit, lower_is_better=is_lower)
    service.check()
    return service


@dataclass
class _Job:
    memory: Memory
    ledger: Ledger
    load: ClientLoad | ProgressLoad
    executor: FlipExecutor
    engine: Engine
    started: float

    def run(self, budget: int | None) -> Trial:
        memory, flipper, root = self.memory, self.executor.flipper, self.memory.tree.root
        unknown = Estimate(value=1, low=None, high=None)
        trial = Trial(
            pid=root.pid,
            name=root.name,
            decision=decisions.Decision(
                outcome="cannot tell", action="", speedup=unknown, sentence=""
            ),
            work="client" if isinstance(self.load, ClientLoad) else "progress",
        )
        contest, search = FlipContest(self.engine, self.executor), None
        try:
            self._survey()
            if memory.reachable:
                deadline = self.executor.deadline
                contest.run(deadline - _SEARCH_SHARE * (deadline - monotonic()) * bool(budget))
                finding, has_time = contest.finding(), deadline - monotonic() > _HEAT_SECONDS
                if budget or (finding and finding.outcome == "helps" and has_time):
                    gain = math.log(finding.speedup.value) if finding else 0
                    search = Search(self.engine, self.executor, memory, self._heat())
                    search.run(gain, budget, deadline)
        except Stopped as reason:
            trial.stopped_because = str(reason)
        except NoRoom:
            trial.stopped_because = "the machine or the cgroup ran short of memory"
        except OutOfTime:
            pass
        finally:
            trial.left_huge = self.ledger.restore(flipper)
            if trial.left_huge and not root.has_ended:
                _log.warning("%s", describe_leftover(trial.left_huge, root.pid))
        if search and (ranking := search.ranking()):
            self.ledger.save(ranking=ranking)
            trial.parts, trial.budget = search.parts(), search.best_use()
        return self._conclude(trial, contest)

    def _survey(self) -> None:
        """After a first run, which shows who maps the shared memory under this load."""
        self.engine.prove(NATIVE)
        if not self.engine.journal.runs:
            raise PagelabError("the first run did not end within --time; raise it")
        self.memory.survey()
        require_consent(self.memory)
        if size := len(self.memory.reachable) * PAGE_2M:
            _log.info("Trying %s on huge pages.", describe_size(size))
            resident = sum(it.resident for it in self.memory.mappings)
            for sentence in left_out(self.memory.skipped(), resident):
                _log.info("Left out: %s", sentence)

    def _heat(self) -> Heat:
        """On small pages, which show their use one by one, and under the load."""
        self.executor.flip(NATIVE)
        left = self.executor.deadline - monotonic()
        deadline, heat = monotonic() + min(_HEAT_SECONDS, left / 4), Heat()
        _log.info("Looking for the memory that pays.")
        if isinstance(self.load, ProgressLoad):
            self.load.seconds /= 3
            return measure_heat(self.memory, deadline)
        is_done = False

        def measure(stop: Event) -> None:
            nonlocal is_done
            try:
                heat.update(measure_heat(self.memory, deadline, stop.is_set))
            finally:
                is_done = True

        with in_background(measure):
            while not is_done:
                self.load.measure(NATIVE, "proof")
        return heat

    def _conclude(self, trial: Trial, contest: FlipContest) -> Trial:
        memory, runs, flips = self.memory, self.engine.journal.runs, self.executor.flip_seconds
        use = use_of(memory)
        trial.flipped, trial.stalls = len(memory.reachable) * PAGE_2M, self.executor.flipper.stalls
        trial.flip_seconds = statistics.median(flips) if flips else None
        trial.memory_afterwards, trial.mappings = decisions.Memory.of(use), memory.listed()
        trial.seconds = monotonic() - self.started
        flags = flags_of(memory.rules.sparse, memory.rules.one_way or memory.has_shared_users())
        Verdict(trial, memory, runs, flags).reach(contest.finding())
        if trial.stopped_because and trial.decision.candidate == FLIPPED:
            trial.decision.caveats.insert(
                0, f"The trial stopped early, because {trial.stopped_because}."
            )
        if trial.decision.outcome == "helps":
            trial.lasting = lasting_setting(memory, use)
        return trial
