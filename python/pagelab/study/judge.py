"""Reaches a decision from the runs of some candidates, and puts it in words."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pagelab.layouts.kinds import MemoryKind, name_kinds
from pagelab.layouts.layout import PAGE_2M
from pagelab.run.accounts import Account
from pagelab.study.actions import as_variables, shell_command, system_commands, systemd_drop_in
from pagelab.study.beyond_data import is_whole_pools, whole_kinds
from pagelab.study.decision import LEAVE_IT, Decision, InPlace, Memory, Tried
from pagelab.study.downsides import tail_latency
from pagelab.study.scope import Scope
from pagelab.timing.comparison import Gain, is_bound_by_cpu
from pagelab.timing.contest import NOTABLE_GAIN, Standings
from pagelab.timing.engine import MOST_REJECTIONS
from pagelab.timing.estimates import Estimate, describe_interval
from pagelab.timing.proofs import changed_kinds, why_unproved
from pagelab.timing.records import RunRecord, proofs_of
from pagelab.timing.subject import ALL_2M, NATIVE, Candidate, Subject
from pagelab.units import describe_duration

#: With this share on huge pages, a program has all that it can get.
_NEARLY_ALL = 0.9
_NAMES = {
    "glibc tunable": "glibc's tunable",
    "jemalloc option": "jemalloc's option",
    "mimalloc option": "mimalloc's option",
    "JVM flag": "the JVM's flag",
    "PYTHONMALLOC": "PYTHONMALLOC=malloc and glibc's tunable",
}


@dataclass
class Judge:
    subject: Subject
    #: From the simplest to deploy.
    candidates: Sequence[Candidate]
    #: The whole journal, and the samples of it that count here.
    runs: Sequence[RunRecord]
    samples: Sequence[RunRecord]
    #: Where an advised layout is to be exported.
    deployed: Path
    #: The files of layouts other than all-2M.
    layout_files: dict[str, Path] = field(default_factory=dict)
    needs_plain: bool = False
    #: The page walks on 4K pages, if there is a miss profile.
    walks: Mapping[MemoryKind, int] = field(default_factory=dict)
    #: It takes the place of the samples.
    in_place: InPlace | None = None

    def decide(self) -> Decision:
        proofs = proofs_of(self.runs)
        untimed = {it.name: self._why_untimed(it.name) for it in self.candidates}
        names = [name for name, reason in untimed.items() if reason is None]
        standings = Standings.of(self.samples, names, is_bound_by_cpu(self.runs), self.needs_plain)
        found = self.in_place
        outcome, name = (found.outcome, found.candidate) if found else standings.decide()
        timed = name if name in standings.gains else None
        today = Memory.of(proofs[NATIVE].use) if NATIVE in proofs else None
        decision = Decision(
            outcome=outcome,
            action=LEAVE_IT,
            speedup=standings.speedup(timed) if timed else Estimate(value=1, low=None, high=None),
            sentence="",
            candidate=name,
            measure=(standings.gains[timed].cold or standings[timed]).measure if timed else None,
            memory_today=today,
            candidates=[self._tried(it, standings, untimed[it]) for it in untimed],
            scope=self._scope([found.candidate] if found else standings.gains),
        )
        if found:
            _take_over(decision, found)
        nearest = next((it for it in self.candidates if it.name == name), None)
        if nearest and outcome == "helps":
            self._advise(decision, nearest)
        elif not (names or found) and self._is_nothing_left():
            decision.outcome, decision.speedup = "does not help", Estimate(value=1, low=1, high=1)
            decision.sentence = f"Huge pages have nothing to add: {_what_it_has(today)}."
        elif (
            nearest and outcome == "does not help" and (found or self._has_covered_heap(standings))
        ):
            varied = decision.scope.varied if decision.scope else []
            decision.sentence = (
                f"Huge pages for its {name_kinds(varied or ['heap'])} will not speed this program "
                f"up. With the best candidate, {describe(nearest, decision)}, it "
                f"{_speed(decision)}."
            )
        else:
            self._admit_doubt(decision, nearest, standings)
        return decision

    def _account(self, name: str) -> Account | None:
        proof = proofs_of(self.runs).get(name)
        if proof is None or proof.rejected:
            return None
        # A run on a layout also knows itself from inside, however short it was.
        inside = Account(kinds=proof.memory) if proof.memory else None
        return (proof.use and proof.use.account) or inside

    def _scope(self, names: Iterable[str]) -> Scope | None:
        if (today := self._account(NATIVE)) is None:
            return None
        timed = [account for name in names if (account := self._account(name))]
        return Scope.of(today, timed, self.walks, proofs_of(self.runs)[NATIVE].cpu_time)

    def _why_untimed(self, name: str) -> str | None:
        own = [run for run in self.runs if run.layout == name]
        # Before there were watched runs, only layouts were timed, and they prove themselves.
        is_older = name == ALL_2M and name not in proofs_of(self.runs)
        reason = None if is_older else why_unproved(self.runs, name)
        candidate = next(it for it in self.candidates if it.name == name)
        needs_pages = candidate.hugetlb_pages is not None and not candidate.is_stand_in
        if reason and needs_pages and own and not any(it.rejected for it in own):
            return "it needs hugetlb pages; reserve some, or run the study as root with --reserve"
        latest = [run.rejected for run in own if not run.harmed_by_slices][-MOST_REJECTIONS:]
        if not reason and len(latest) == MOST_REJECTIONS and all(latest):
            return latest[-1]
        if reason or any(run.layout == name for run in self.samples):
            return reason
        return (latest[-1] if latest else None) or "there was no time for it"

    def _tried(self, name: str, standings: Standings, untimed_because: str | None) -> Tried:
        proof = proofs_of(self.runs).get(name)
        memory = Memory.of(proof.use) if proof and not proof.rejected else None
        today, account = self._account(NATIVE), self._account(name)
        varied = changed_kinds(today, account) if today and account else []
        if (gains := standings.gains.get(name)) is None:
            reason = untimed_because or "there was no time for it"
            return Tried(name=name, memory=memory, varied=varied, untimed_because=reason)
        return Tried(
            name=name,
            memory=memory,
            varied=varied,
            is_stand_in=any(it.is_stand_in for it in self.candidates if it.name == name),
            speedup=standings.speedup(name),
            cold=gains.cold.speedup if gains.cold else None,
            warm=gains.overall.speedup if gains.cold else None,
            sliced=gains.sliced and gains.sliced.speedup,
            unsliced=gains.unsliced and gains.unsliced.speedup,
            sliced_rounds=gains.sliced.rounds if gains.sliced else 0,
            unsliced_rounds=sum(it.rounds for it in (gains.unsliced, gains.cold) if it),
            stalls=gains.overall.stalls,
        )

    def _is_nothing_left(self) -> bool:
        """Whether even all-2M, which ran as it should, changed nothing."""
        proof = proofs_of(self.runs).get(ALL_2M)
        is_candidate = any(it.name == ALL_2M for it in self.candidates)
        return bool(
            is_candidate and proof and not proof.rejected and why_unproved(self.runs, ALL_2M)
        )

    def _has_covered_heap(self, standings: Standings) -> bool:
        """Only memory that was varied can be said not to matter."""
        proofs = proofs_of(self.runs)
        layouts = [it.name for it in self.candidates if it.windows is not None]
        uses = (proofs[it].use for it in (NATIVE, *standings.gains) if it in proofs)
        return (
            any(it in standings.gains for it in layouts)
            or self._is_nothing_left()
            or any(use and use.huge_share >= _NEARLY_ALL for use in uses)
        )

    def _advise(self, decision: Decision, advised: Candidate) -> None:
        proof = proofs_of(self.runs).get(advised.name)
        if advised.is_stand_in:
            advised = advised.model_copy(update={"windows": None})
        pasted: Candidate | None = advised
        command = shell_command(self.subject, advised, self.layout_files.get(advised.name))
        if advised.windows is not None:
            decision.with_proof, pasted = (
                command,
                as_variables(self.subject, advised, self.deployed),
            )
        decision.way, decision.systemd = advised.way, systemd_drop_in(pasted or advised)
        decision.action = shell_command(self.subject, pasted) if pasted else command
        decision.memory = Memory.of(proof.use) if proof else None
        decision.tail_latency = decision.tail_latency or tail_latency(self.samples, advised.name)
        decision.setting, account = advised.setting, self._account(advised.name)
        if advised.hugetlb_pages is not None:
            mapped = math.ceil(account.hugetlb / PAGE_2M) if account else 0
            decision.hugetlb_pages = advised.hugetlb_pages or mapped
        first = system_commands(advised, decision.hugetlb_pages)
        decision.action = " && ".join([*first, decision.action])
        is_ours = advised.way != "own candidate"
        decision.sentence = (
            f"{'Huge pages help' if is_ours else 'Your candidate helps'}. "
            f"With {describe(advised, decision)}, this program {_speed(decision)}."
        )

    def _admit_doubt(
        self, decision: Decision, nearest: Candidate | None, standings: Standings
    ) -> None:
        was_ruled_out, decision.outcome = decision.outcome == "does not help", "cannot tell"
        opening = "These runs cannot tell whether huge pages help."
        failed = [it for it in decision.candidates if it.name == ALL_2M and it.untimed_because]
        if failed and (was_ruled_out or nearest is None) and (run := self._last(ALL_2M)).rejected:
            decision.sentence = f"{opening} The heap could not be put on them: {run.rejected}."
            decision.action = "Mend that cause, and give the same command again."
            return
        decision.sentence = opening + (
            f" With {describe(nearest, decision)}, the program {_speed(decision)}."
            if nearest
            else ""
        )
        gains = standings.gains[nearest.name] if nearest else None
        seconds = self._seconds_to_settle(gains.cold or gains.overall if gains else None)
        minutes = max(1, math.ceil(seconds / 60))
        decision.action = (
            f"Continue the study: add --time {minutes}m to the same command, without --repeats or "
            f"--restart. About {describe_duration(seconds)} more should settle it, and less on a "
            "quieter machine."
        )

    def _last(self, name: str) -> RunRecord:
        return next((it for it in reversed(self.runs) if it.layout == name), self.runs[0])

    def _seconds_to_settle(self, gain: Gain | None) -> float:
        run_seconds = 1.5 * statistics.median(run.runtime for run in self.runs)
        rounds = 10.0
        if gain and math.isfinite(gain.noise):
            # The interval must leave out either no gain or a notable one.
            distance = max(abs(gain.value), abs(NOTABLE_GAIN - gain.value))
            rounds = max(rounds, (4 * gain.noise / distance) ** 2 - gain.rounds)
        return 10 + rounds * (1 + len(self.candidates)) * run_seconds


def _take_over(decision: Decision, found: InPlace) -> None:
    decision.in_place, decision.speedup, decision.measure = found, found.speedup, found.measure
    decision.tail_latency = found.tail_latency if found.outcome == "helps" else None
    for tried in decision.candidates:
        if tried.name == found.candidate:
            tried.speedup, tried.unsliced_rounds = found.speedup, found.pairs
            tried.untimed_because = None
        elif tried.untimed_because in ("it has not been run", "there was no time for it"):
            tried.untimed_because = "the flips decided without it; --no-in-place times it"


def _what_it_has(today: Memory | None) -> str:
    shared = today.kinds.get("shared") if today else None
    if today and shared and shared.huge > today.anonymous / 2:
        return (
            f"{shared.huge / shared.resident:.0%} of this program's shared memory is on them today"
        )
    if today and today.huge_share:
        return f"{today.huge_share:.0%} of this program's heap is on them today"
    return "this program has next to no heap to put on them"


def describe(candidate: Candidate, decision: Decision) -> str:
    """`decision` is about that candidate."""
    if candidate.way == "layout":
        if not is_whole_pools(candidate.name):
            return "the layout for this budget"
        kinds = whole_kinds(decision.tried.varied if decision.tried else [])
        return f"its {kinds} on 2 MiB pages through pagelab's library"
    return _NAMES.get(candidate.way, candidate.name)


def _speed(decision: Decision) -> str:
    speedup = decision.speedup
    notes = [describe_interval(speedup, bool(decision.tried and decision.tried.is_range))]
    notes += {
        "CPU time": ["by CPU time"],
        "figure of merit": ["by the client's figure of merit"],
    }.get(decision.measure or "", [])
    return f"runs at {speedup.value:.2f}× today's speed ({', '.join(notes)})"
