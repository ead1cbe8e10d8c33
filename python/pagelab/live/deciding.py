"""A trial's decision from its runs, in words for a process that keeps running."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pagelab.layouts.kinds import name_kinds
from pagelab.live.access import left_out
from pagelab.live.results import Trial
from pagelab.run.in_place.survey import Memory
from pagelab.study import decision as decisions
from pagelab.study.decision import Decision, TailLatency, Tried
from pagelab.study.downsides import tail_latency, unpaired_tail_latency
from pagelab.study.scope import Scope
from pagelab.timing.comparison import Gain
from pagelab.timing.contest import NOTABLE_GAIN
from pagelab.timing.estimates import Estimate, as_ratio, describe_interval, describe_speedup
from pagelab.timing.first_flip import UNTOUCHED, FirstFlip
from pagelab.timing.flipping import FLIPPED, Finding
from pagelab.timing.records import RunRecord, proofs_of, samples_of
from pagelab.timing.subject import NATIVE
from pagelab.units import describe_size

_LEAVE_IT = "Leave the process as it is."
_RESTARTS = "`pagelab study --client` on a copy of the service settles it, by restarting that copy."
_CANNOT_TELL = "This trial cannot tell whether huge pages help."
#: With this share of its memory on huge pages, a process has all that it can get.
_NEARLY_ALL = 0.9


@dataclass
class Verdict:
    """Fills in a trial's decision, and the parts of its speed-up."""

    trial: Trial
    memory: Memory
    runs: Sequence[RunRecord]
    #: What `apply` needs to do as the trial did.
    flags: Sequence[str]

    @property
    def _sizes(self) -> tuple[int, int]:
        """The bytes other than files: all, and those that were huge or could be made so."""
        own = [it for it in self.memory.mappings if "file" not in it.skipped]
        left = sum(size for it in own for size in it.skipped.values())
        whole = sum(it.resident for it in own)
        return whole, whole - left

    def reach(self, finding: Finding | None) -> None:
        proofs = proofs_of(self.runs)
        today, changed = (
            decisions.Memory.of(proofs[it].use) if it in proofs else None
            for it in (NATIVE, FLIPPED)
        )
        decision = self.trial.decision
        decision.memory_today = today or decision.memory_today
        whole, covered = self._sizes
        decision.caveats = [f"Left out: {it}" for it in left_out(self.memory.skipped(), whole)]
        if finding is None:
            self._without_runs(decision, whole, covered)
            return
        paired, first = finding.paired, finding.first_flip
        self.trial.over_split = paired.speedup
        self.trial.first_flip = as_ratio(first.value, first.margin) if first else None
        decision.outcome, decision.speedup = finding.outcome, finding.speedup
        decision.candidate, decision.measure = FLIPPED, paired.measure
        tried = Tried(name=FLIPPED, memory=changed, speedup=finding.speedup, stalls=paired.stalls)
        tried.unsliced, tried.unsliced_rounds = paired.speedup, paired.rounds
        tried.varied = sorted({it.mapping.kind for it in self.memory.reachable.values()})
        decision.candidates, decision.scope = [tried], Scope(varied=tried.varied)
        self._word(decision, paired, is_covered=2 * covered > whole)
        decision.memory = changed if decision.outcome == "helps" else None
        if decision.outcome == "helps":
            decision.tail_latency = self._tail_latency(first)
        decision.caveats[:0] = self._about_first_flip(first, paired)

    def _tail_latency(self, first: FirstFlip | None) -> TailLatency | None:
        samples = samples_of(self.runs)
        if first is None:
            return tail_latency(samples, FLIPPED)
        # Split pages are not today's.
        sides = ([it for it in samples if it.layout == name] for name in (UNTOUCHED, FLIPPED))
        return unpaired_tail_latency(*sides)

    def _without_runs(self, decision: Decision, whole: int, covered: int) -> None:
        huge = sum(it.huge for it in self.memory.mappings)
        failure = self.trial.stopped_because or next(
            (it.rejected for it in reversed(self.runs) if it.rejected), None
        )
        if self.memory.reachable or failure:
            reason = failure or "there was no time for a pair of runs"
            decision.sentence = f"{_CANNOT_TELL} It ended too soon, because {reason}."
            decision.action = "Mend that cause, and try again." if failure else "Raise --time."
        elif huge >= _NEARLY_ALL * whole:
            decision.outcome, decision.action = "does not help", _LEAVE_IT
            decision.speedup = Estimate(value=1, low=1, high=1)
            decision.sentence = (
                f"Huge pages have nothing to add: {min(1, huge / whole):.0%} of this process's "
                "memory is on them today."
            )
        else:
            decision.sentence = (
                f"{_CANNOT_TELL} None of the {describe_size(whole - covered)} that this process "
                "has on small pages could safely be flipped."
            )
            decision.action = f"The caveats give the reasons. {_RESTARTS}"

    def _word(self, decision: Decision, paired: Gain, is_covered: bool) -> None:
        kinds = name_kinds(it.mapping.kind for it in self.memory.reachable.values())
        measure = {
            "CPU time": ", by CPU time",
            "figure of merit": ", by the client's figure of merit",
        }.get(paired.measure, "")
        if self.trial.work == "progress":
            measure = ", by work for each CPU second"
        speed = (
            f"With {describe_size(self.trial.flipped)} of its {kinds} on them, this process runs "
            f"at {decision.speedup.value:.2f}× the speed that it had "
            f"({describe_interval(decision.speedup)}{measure})."
        )
        if decision.outcome == "helps":
            decision.sentence = f"Huge pages help. {speed}"
            decision.action = " ".join([f"pagelab apply --pid {self.trial.pid}", *self.flags])
        elif decision.outcome == "does not help" and is_covered:
            decision.sentence = f"Huge pages will not speed this process up. {speed}"
            decision.action = _LEAVE_IT
        elif decision.outcome == "does not help":
            decision.outcome = "cannot tell"
            decision.sentence = f"{_CANNOT_TELL} Most of the memory was out of reach. {speed}"
            decision.action = f"The caveats give the reasons. {_RESTARTS}"
        else:
            decision.sentence = f"{_CANNOT_TELL} {speed}"
            is_blunt = (
                paired.value + paired.margin >= NOTABLE_GAIN and not self.memory.rules.one_way
            )
            longer = f"Try again with --time {math.ceil(self.trial.seconds * 4 / 60)}m. Or "
            decision.action = longer * is_blunt + _RESTARTS

    def _about_first_flip(self, first: FirstFlip | None, paired: Gain) -> list[str]:
        if first is None:
            return [
                "This process's small pages already lay side by side in memory, as they do after "
                "an earlier trial. A restarted service may be slower than this one was, and then "
                "gains more."
            ]
        cause = "Split pages stay side by side in memory, which many CPUs exploit"
        if any(it.is_one_way for it in self.memory.reachable.values()):
            cause = "The memory that --one-way adds stayed on huge pages from the first flip on"
        once = describe_speedup(as_ratio(first.value, first.margin))
        counted = "counts in full" if first.is_shown else "counts as far as its noise allows"
        return [
            f"{cause}. So the flips back and forth gave {describe_speedup(paired.speedup)}, and "
            f"the first flip gave a further {once}, which the process keeps for now. That part "
            f"{counted}. It was measured once, and holds only if the load was steady."
        ]
