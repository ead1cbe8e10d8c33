"""How much faster one candidate is than another, from the rounds in which both ran."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pagelab.timing.estimates import ERROR_RATE, Estimate, Mean, as_ratio, log_speedup
from pagelab.timing.records import RunRecord, proofs_of, samples_of
from pagelab.timing.subject import NATIVE

Measure = Literal["wall time", "CPU time", "figure of merit"]
Pair = tuple[RunRecord, RunRecord]

#: A program that could run for this much of its time is bound by the CPU.
_LEAST_BUSY_SHARE = 0.75
#: CPU time takes the place of wall time that varies by this much, and this many times more.
_NOISY, _NOISIER = 0.03, 1.5
#: Less is too coarse to compare, and too short to slice.
_LEAST_CPU_SECONDS = 0.1
#: What a stand-in may be off by, beyond its noise: a share of the gain, and of the runtime.
_CPU_TIME_BIAS, _SLICE_BIAS, _LEAST_SLICE_BIAS = 0.15, 0.25, 0.01
#: What cold memory must cost to matter: a share of the runtime, and of the gain.
_NOTABLE_LOSS, _NOTABLE_PART = 0.02, 0.1
#: Runs that all take this nearly the same time were timed by the client.
_SET_TIME_SPREAD = 0.01


def pairs_of(samples: Sequence[RunRecord], before: str, after: str) -> list[Pair]:
    partners = {run.round: run for run in samples if run.layout == before}
    return [
        (partners[run.round], run)
        for run in samples
        if run.layout == after and run.round in partners
    ]


def is_set_time(runtimes: Sequence[float]) -> bool:
    """A tenth of the runs at either end are left out: in a long study, some run always stalls."""
    ordered, left_out = sorted(runtimes), len(runtimes) // 10
    spread = ordered[-1 - left_out] - ordered[left_out]
    return len(ordered) > 3 and spread < _SET_TIME_SPREAD * statistics.median(ordered)


def is_bound_by_cpu(runs: Sequence[RunRecord]) -> bool:
    """Whether the program's CPU time stands for its speed, going by its watched run."""
    today = proofs_of(runs).get(NATIVE)
    if today is None or today.use is None or today.lower_is_better:
        return False
    # A neighbour that holds up a server's client idles the server, so its best run counts too.
    shares = (
        it.cpu_time / it.runtime for it in samples_of(runs) if it.layout == NATIVE and not it.sliced
    )
    busy = max(today.use.busy_share, max(shares, default=0) if today.is_served else 0)
    return busy >= _LEAST_BUSY_SHARE and today.cpu_time >= _LEAST_CPU_SECONDS


def cpu_costs(runs: Sequence[RunRecord]) -> list[float]:
    """CPU time for equal work. A client that runs for a set time gets more done when it can."""
    is_open_ended = all(run.merit for run in runs) and is_set_time([run.runtime for run in runs])
    return [run.cpu_cost * (run.cost if is_open_ended else 1) for run in runs]


def _by_wall(pairs: Sequence[Pair]) -> Mean:
    return log_speedup([old.cost for old, _ in pairs], [new.cost for _, new in pairs])


def _by_cpu(pairs: Sequence[Pair]) -> Mean:
    costs = cpu_costs([run for pair in pairs for run in pair])
    return log_speedup(costs[::2], costs[1::2])


@dataclass(frozen=True)
class Gain:
    """The logarithm of a speed-up, and half the width of its interval."""

    value: float
    margin: float
    #: The standard deviation of one round's value.
    noise: float
    rounds: int
    #: The rounds that were set aside, since one of their runs had stalled.
    stalls: int
    measure: Measure
    #: The part of the margin that more rounds would not remove.
    bias: float = 0.0

    @property
    def speedup(self) -> Estimate:
        return as_ratio(self.value, self.margin)

    def less(self, errors: float) -> float:
        """Its value less so many standard errors, so that a lucky round is not taken for a gain."""
        return self.value - errors * self.noise / math.sqrt(self.rounds)

    @property
    def least(self) -> float:
        """What it is likely to reach. Each round is another chance of luck, so more ask more."""
        return self.less(1.5 + 0.5 * math.log2(max(1, self.rounds / 4)))

    def agrees_with(self, other: "Gain") -> bool:
        return abs(self.value - other.value) <= self.margin + other.margin


@dataclass(frozen=True)
class Gains:
    """At least one of the two is known."""

    sliced: Gain | None
    unsliced: Gain | None
    #: The rounds without warming. They are among the unsliced ones, unless cold memory cost the
    #: candidate much; then they are in `cold` alone.
    plain_rounds: int = 0
    cold: Gain | None = None

    @property
    def overall(self) -> Gain:
        """Each counts by its precision. Where they disagree, the runs without slices are right."""
        sliced, unsliced = self.sliced, self.unsliced
        if not sliced or not unsliced:
            return next(filter(None, (sliced, unsliced)))
        if not sliced.agrees_with(unsliced) or math.isinf(sliced.margin):
            return unsliced
        weights = [max(it.margin, 1e-9) ** -2 for it in (sliced, unsliced)]
        share = weights[0] / sum(weights)
        leading = sliced if share > 0.5 else unsliced
        return Gain(
            value=share * sliced.value + (1 - share) * unsliced.value,
            margin=sum(weights) ** -0.5,
            noise=leading.noise,
            rounds=sliced.rounds + unsliced.rounds,
            stalls=sliced.stalls + unsliced.stalls,
            measure=leading.measure,
        )


def compare(
    pairs: Sequence[Pair],
    may_use_cpu: bool,
    error_rate: Callable[[int], float] = lambda _: ERROR_RATE,
) -> Gains | None:
    """`error_rate` gives the chance of a miss for so many rounds. None if there is no pair."""

    def gain(own: list[Pair], mean: Mean, measure: Measure, bias: float = 0.0) -> Gain:
        margin = math.hypot(mean.margin(error_rate(len(own))), bias)
        return Gain(
            mean.value, margin, mean.deviation, len(own), len(own) - mean.count, measure, bias
        )

    sliced = unsliced = cold = None
    plain = [pair for pair in pairs if pair[0].plain]
    if _pays_for_cold_memory(pairs):
        pairs = [pair for pair in pairs if not pair[0].plain]
        # A run that met cold memory is no outlier here, so none is left out.
        wall = Mean.of([math.log(old.cost / new.cost) for old, new in plain])
        cpu = Mean.of([math.log(old.cpu_cost / new.cpu_cost) for old, new in plain])
        # Cold memory is itself noise in both, so CPU time need only be the steadier.
        is_noisy = wall.deviation > max(_NOISY, cpu.deviation)
        if may_use_cpu and is_noisy and abs(cpu.value - wall.value) <= wall.margin():
            cold = gain(plain, cpu, "CPU time", _CPU_TIME_BIAS * abs(cpu.value))
        else:
            cold = gain(plain, wall, "wall time")
    if own := [pair for pair in pairs if pair[0].sliced]:
        mean = _by_cpu(own)
        sliced = gain(own, mean, "CPU time", _SLICE_BIAS * abs(mean.value) + _LEAST_SLICE_BIAS)
    if own := [pair for pair in pairs if not pair[0].sliced]:
        wall = _by_wall(own)
        unsliced = gain(own, wall, "figure of merit" if own[0][0].merit else "wall time")
        if may_use_cpu and is_steadier(cpu := _by_cpu(own), wall):
            by_cpu = gain(own, cpu, "CPU time", _CPU_TIME_BIAS * abs(cpu.value))
            if by_cpu.margin < unsliced.margin and abs(cpu.value - wall.value) <= wall.margin():
                unsliced = by_cpu
    return Gains(sliced, unsliced, len(plain), cold) if pairs else None


def _pays_for_cold_memory(pairs: Sequence[Pair]) -> bool:
    """Whether the candidate loses more to it than the reference. A fault in the hypervisor counts
    as system time, which the other noise hardly touches."""
    plain, warm = ([pair for pair in pairs if pair[0].plain == it] for it in (True, False))
    if not (plain and warm):
        return False

    def saved(own: list[Pair]) -> list[float]:
        return [(old.system_time - new.system_time) / old.cpu_cost for old, new in own]

    lost = statistics.median(saved(warm)) - statistics.fmean(saved(plain))
    return lost > max(_NOTABLE_LOSS, _NOTABLE_PART * _by_cpu(warm).value)


def is_steadier(cpu: Mean, wall: Mean) -> bool:
    return wall.deviation > max(_NOISY, _NOISIER * cpu.deviation)
