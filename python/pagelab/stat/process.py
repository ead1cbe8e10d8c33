"""`stat` for a process that is already running."""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.formats.readings import Counts, Reading
from pagelab.host import isolation
from pagelab.host.cpu import Cpu, load_cpu
from pagelab.run.counters import CounterPlan, counting_process, why_no_pmu
from pagelab.run.energy import metering
from pagelab.run.footprint import footprint_of_process
from pagelab.run.in_place.listing import list_mappings
from pagelab.run.processes import Usage, task_status, usage_under
from pagelab.run.sampling import sampling_process, why_no_sampling
from pagelab.stat.options import (
    add_energy,
    counts_walk_cycles,
    describe_disturbances,
    other_cpu_caveats,
    plan_for,
    read_samples,
    require_counts,
)
from pagelab.stat.results import Stat
from pagelab.stat.rounds import observe_in_rounds
from pagelab.stat.setups import prepared
from pagelab.stat.summary import Observation, Series, summarise
from pagelab.text import as_text

_log = logging.getLogger(__name__)
#: Passes take several turns, so that each sees every phase of the load.
_SHORTEST_TURN, _MOST_ROUNDS = 0.2, 20
_SAMPLED_SHARE = 0.25

#: How long a pass counted, and what.
Turn = tuple[float, dict[str, Reading]]


def stat_process(
    pid: int,
    duration: float,
    *,
    configs: Mapping[str, str] | None = None,
    cleanup: str | None = None,
    repeats: int = 1,
    events: str | Iterable[str] = (),
    cpu: StrPath | Cpu = "host",
    functions: int = 10,
    samples: StrPath | None = None,
) -> Stat:
    """Watches a running process and its descendants for `duration` seconds, and leaves them be."""
    require_counts(repeats, functions)
    if not 0 < duration < 1e7:
        raise PagelabError("--duration must be a number of seconds above 0, such as 10")
    process, preset = _Process.find(pid), load_cpu(cpu)
    plan, used = plan_for(preset, events), sorted(os.sched_getaffinity(pid))
    recorded, caveats = read_samples(samples, functions)
    no_sampling = why_no_sampling(preset)
    wants_functions = functions > 0 and samples is None
    sampled = _SAMPLED_SHARE * duration if wants_functions and not no_sampling else 0
    if why_no_pmu(preset, cores=()) or not counts_walk_cycles(plan):
        caveats.append(
            "A running process cannot be simulated in the place of missing counters; for that, "
            "start it with `pagelab stat -- COMMAND`."
        )
    if wants_functions and no_sampling:
        caveats.append(f"The functions that miss most are unknown: {no_sampling}.")
    with prepared(configs, cleanup) as setups:
        series = {setup: Series(setup or f"PID {pid}") for setup in setups.scripts}
        first, *others = series.values()
        for each in others:
            each.baseline = first.label
        _log.info("Watching PID %d for %g s.", pid, len(series) * (repeats * duration + sampled))
        before = process.usage()
        setup_of = {each.label: setup for setup, each in series.items()}

        def observe(label: str) -> Observation:
            each = series[setup_of[label]]
            with setups.applied(setup_of[label]), footprint_of_process(pid) as each.footprint:
                return _watch_for(process, plan, duration)

        with isolation.watching(used) as watch:
            observe_in_rounds(list(series.values()), repeats, observe)
        spent = process.usage().since(before)
        seen = watch.disturbances(spent.user_time + spent.system_time)
        for setup, each in series.items() if sampled else ():
            with setups.applied(setup), sampling_process(pid, preset) as sampler:
                process.wait(sampled)
            each.functions = sampler.recording.functions(functions)
            caveats += [f"{each.label}: {it}" for it in sampler.recording.caveats]
    caveats += other_cpu_caveats(preset)
    # --cores cannot move a process that is already running.
    caveats += [it.replace("--cores", "taskset -apc") for it in describe_disturbances(used, seen)]
    subject = f"PID {pid} ({process.name}) for {duration:g} s"
    result = summarise(subject, list(series.values()), preset, caveats, is_same_work=False)
    result.recording, result.mappings = recorded, list_mappings(pid)
    return result


@dataclass(frozen=True)
class _Process:
    pid: int
    name: str
    #: It tells the process from a later one with the same PID.
    start_time: bytes

    @classmethod
    def find(cls, pid: int) -> "_Process":
        with suppress(OSError):
            if cls._is_alive(fields := task_status(pid)):
                name = os.fsdecode(Path(f"/proc/{pid}/comm").read_bytes()).strip()
                return cls(pid, as_text(name), fields[19])
        raise PagelabError(f"no running process has the PID {pid}; find it with `pgrep -a NAME`")

    @staticmethod
    def _is_alive(fields: list[bytes]) -> bool:
        return bool(fields) and (fields[0] not in b"ZX" or int(fields[17]) > 1)

    def wait(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            time.sleep(min(left, 0.5))
            self._require_alive()

    def _require_alive(self) -> None:
        own = task_status(self.pid)
        if not self._is_alive(own) or own[19] != self.start_time:
            raise PagelabError(
                f"PID {self.pid} ended while it was watched; give a shorter --duration, or start "
                "it with `pagelab stat -- COMMAND`"
            )

    def usage(self) -> Usage:
        used = usage_under(self.pid)
        self._require_alive()
        return used


def _watch_for(process: _Process, plan: CounterPlan, duration: float) -> Observation:
    count = len(plan.passes)
    rounds = 1 if count == 1 else min(math.ceil(duration / count / _SHORTEST_TURN), _MOST_ROUNDS)
    turns: list[list[Turn]] = [[] for _ in plan.passes]
    before, started = process.usage(), time.perf_counter()
    with metering() as meter:
        for _ in range(rounds):
            for each, taken in zip(plan.passes, turns, strict=True):
                with counting_process(process.pid, each) as counter:
                    began = time.perf_counter()
                    process.wait(duration / rounds / count)
                    seconds = time.perf_counter() - began
                taken.append((seconds, counter.readings))
    elapsed, after = time.perf_counter() - started, process.usage()
    counts = join_turns(plan, turns, elapsed) if count > 1 else plan.combine([counter.readings])
    counts.runtime = elapsed
    user, system, faults = after.since(before)
    if min(user, system, faults) >= 0:
        counts.user_time, counts.system_time, counts.quantities["faults"] = user, system, faults
    else:
        counts.missing |= dict.fromkeys(("user_time", "system_time"), "a descendant left the tree")
    add_energy(counts, [meter])
    if not user + system:
        counts.caveats.append("The process was all but idle; watch it while it is under load.")
    return Observation(counts)


def join_turns(plan: CounterPlan, turns: list[list[Turn]], period: float) -> Counts:
    """Scales each pass up to the period. An event's `running` is the share that it was seen for."""
    seen: dict[str, float] = defaultdict(float)
    scaled: list[dict[str, Reading]] = []
    for taken in turns:
        share = sum(seconds for seconds, _ in taken) / period
        scaled.append({})
        for name in taken[0][1]:
            readings = [each[name] for _, each in taken]
            worst = min(readings, key=lambda it: (it.value is not None, it.running))
            total = None if worst.value is None else sum(it.value or 0 for it in readings) / share
            scaled[-1][name] = worst.model_copy(update={"value": total})
            seen[name] += share
    counts = plan.combine(scaled)
    for name, share in seen.items():
        counts.events[name].running *= share
    counts.caveats.append(
        f"The counters took turns in {len(turns)} passes, so each count is scaled up from its part "
        "of the period, as if the load were steady."
    )
    return counts
