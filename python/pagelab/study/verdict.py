"""The decision in brief, and what page size itself does to the program."""

import statistics
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from pagelab.study.decision import Decision
from pagelab.timing.comparison import Pair, compare, pairs_of
from pagelab.timing.estimates import Estimate, Mean, describe_interval, undisturbed
from pagelab.timing.records import RunRecord
from pagelab.timing.subject import ALL_2M, ALL_4K, NATIVE

#: The paper studies only programs whose runtime changes by this much with huge pages.
SENSITIVITY_THRESHOLD = 0.05
_NOTABLE_GAP = 1.03
#: Seconds. No minor fault costs this much, even if a hypervisor takes one too.
_DEAREST_FAULT = 100e-6

Outcome = Literal["faster", "slower", "no difference", "unknown"]


class Comparison(BaseModel):
    """What moving from one baseline to another does. All of it is measured."""

    pairs: int
    speedup: Estimate
    #: Seconds of system time saved, which is where fewer faults show.
    saved_on_faults: Estimate
    #: Seconds of user time saved, which is where fewer walks show.
    saved_on_walks: Estimate
    #: The faults that a run is typically spared.
    fewer_faults: float = 0

    @property
    def faults_explain_saving(self) -> bool:
        """A warm server, for one, hardly faults; its system time is that of its system calls."""
        return self.saved_on_faults.value <= max(0, self.fewer_faults) * _DEAREST_FAULT


class Verdict(BaseModel):
    #: These two restate the decision.
    sentence: str
    outcome: Outcome
    #: All-2M against the program as it runs today, and against all-4K; None if it did not run.
    over_today: Comparison | None
    over_4k: Comparison | None
    #: Whether page size changes the runtime by 5% or more; None if noise hides the answer.
    sensitive: bool | None
    sensitivity_sentence: str
    #: Set if all-4K differs from today's run, so that `over_today` is not page size alone.
    gap_sentence: str | None


def compare_baselines(
    samples: Sequence[RunRecord], before: str, after: str, may_use_cpu: bool
) -> Comparison | None:
    pairs = pairs_of(samples, before, after)
    if not (gains := compare(pairs, may_use_cpu)):
        return None
    return Comparison(
        pairs=len(pairs),
        speedup=gains.overall.speedup,
        saved_on_faults=_saved(pairs, lambda run: run.system_time),
        saved_on_walks=_saved(pairs, lambda run: run.user_time),
        fewer_faults=statistics.median(old.faults - new.faults for old, new in pairs),
    )


def _saved(pairs: Sequence[Pair], seconds: Callable[[RunRecord], float]) -> Estimate:
    kept = undisturbed(*([it.cpu_cost for it in side] for side in zip(*pairs, strict=True)))
    differences = [seconds(old) - seconds(new) for old, new in pairs]
    return Mean.of(
        [it for it, is_kept in zip(differences, kept, strict=True) if is_kept]
    ).estimate()


def reach_verdict(samples: Sequence[RunRecord], decision: Decision, may_use_cpu: bool) -> Verdict:
    over_today, over_4k, pools = (
        compare_baselines(samples, *names, may_use_cpu)
        for names in ((NATIVE, ALL_2M), (ALL_4K, ALL_2M), (NATIVE, ALL_4K))
    )
    outcomes: dict[str, Outcome] = {
        "helps": "faster",
        "does not help": "slower" if decision.speedup.is_below(1) else "no difference",
        "cannot tell": "unknown",
    }
    sensitive = _is_sensitive(over_4k.speedup) if over_4k else None
    gap = pools and pools.speedup
    return Verdict(
        sentence=decision.sentence,
        outcome=outcomes[decision.outcome],
        over_today=over_today,
        over_4k=over_4k,
        sensitive=sensitive,
        sensitivity_sentence=_describe_sensitivity(over_4k, sensitive, samples),
        gap_sentence=(
            f"All-4K under pagelab runs at {gap.value:.2f}× today's speed "
            f"({describe_interval(gap)}): the program already gets huge pages, or the "
            "pools themselves change its speed, as they do when it starts many short processes."
            if gap and (gap.is_above(_NOTABLE_GAP) or gap.is_below(1 / _NOTABLE_GAP))
            else None
        ),
    )


def _describe_sensitivity(
    over_4k: Comparison | None, sensitive: bool | None, samples: Sequence[RunRecord]
) -> str:
    if over_4k is None:
        return "The program has not been timed on both 4K and 2M pages."
    speedup = over_4k.speedup
    text = (
        f"On 2M pages the program runs at {speedup.value:.2f}× its speed on 4K pages "
        f"({describe_interval(speedup)})"
    )
    if sensitive is not None:
        size = "at least" if sensitive else "less than"
        text += f", so page size changes its runtime by {size} {SENSITIVITY_THRESHOLD:.0%}"
    # A client that runs for a set time gets more work done, so CPU times do not compare.
    if speedup.is_above(1) and not any(run.merit for run in samples):
        text += _causes(over_4k)
    return f"{text}."


def _is_sensitive(speedup: Estimate) -> bool | None:
    threshold = 1 + SENSITIVITY_THRESHOLD
    if speedup.is_above(threshold) or speedup.is_below(1 / threshold):
        return True
    return False if speedup.is_below(threshold) and speedup.is_above(1 / threshold) else None


def _causes(comparison: Comparison) -> str:
    """Only the savings that stand out from the noise."""
    faults, walks = comparison.saved_on_faults, comparison.saved_on_walks
    causes = []
    if faults.is_above(0):
        causes.append(
            f"fewer page faults save {faults.value:.2g} s of system time"
            if comparison.faults_explain_saving
            else f"system time falls by {faults.value:.2g} s, too much to come from page faults"
        )
    if walks.is_above(0):
        causes.append(f"fewer page walks save {walks.value:.2g} s of user time")
    text = ", and ".join(causes)
    return text and f". {text[0].upper()}{text[1:]}"
