"""Compares the baselines, round by round, and says the result in words."""

import statistics
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from pagelab.timing.estimates import Estimate, mean_interval, ratio_interval
from pagelab.timing.records import ALL_2M, ALL_4K, NATIVE, RunRecord

#: The paper studies only programs whose runtime changes by this much with huge pages.
SENSITIVITY_THRESHOLD = 0.05
_NOTABLE_GAP = 1.01
#: Seconds. No minor fault costs this much, even if a hypervisor takes one too.
_DEAREST_FAULT = 100e-6
_NOISE_MAY_HIDE = " Noise this large could hide a real change; try more --repeats."

Outcome = Literal["faster", "slower", "no difference", "unknown"]


class Comparison(BaseModel):
    """What moving from one baseline to another does. All of it is measured."""

    pairs: int
    speedup: Estimate
    #: Seconds of system time saved, which is where fewer faults show.
    saved_on_faults: Estimate
    #: Seconds of user time saved, which is where fewer walks show.
    saved_on_walks: Estimate
    #: The mean number of faults that a run is spared.
    fewer_faults: float = 0

    @property
    def faults_explain_saving(self) -> bool:
        """A warm server, for one, hardly faults; its system time is that of its system calls."""
        return self.saved_on_faults.value <= max(0, self.fewer_faults) * _DEAREST_FAULT


class Verdict(BaseModel):
    sentence: str
    outcome: Outcome
    #: All-2M against the program as it runs today.
    over_today: Comparison
    #: All-2M against all-4K.
    over_4k: Comparison
    #: Whether page size changes the runtime by 5% or more; None if noise hides the answer.
    sensitive: bool | None
    sensitivity_sentence: str
    #: Set if all-4K differs from today's run, so that `over_today` is not page size alone.
    gap_sentence: str | None


def compare(runs: Sequence[RunRecord], before: str, after: str) -> Comparison | None:
    samples = {(run.layout, run.phase, run.repeat): run for run in runs if not run.rejected}
    pairs = [
        (run, samples[after, phase, repeat])
        for (layout, phase, repeat), run in samples.items()
        if layout == before and (after, phase, repeat) in samples
    ]
    if not pairs:
        return None
    return Comparison(
        pairs=len(pairs),
        speedup=ratio_interval([old.cost / new.cost for old, new in pairs]),
        saved_on_faults=mean_interval([old.system_time - new.system_time for old, new in pairs]),
        saved_on_walks=mean_interval([old.user_time - new.user_time for old, new in pairs]),
        fewer_faults=statistics.fmean(old.faults - new.faults for old, new in pairs),
    )


def reach_verdict(runs: Sequence[RunRecord]) -> Verdict | None:
    """None until each baseline has a sample."""
    over_today, over_4k = compare(runs, NATIVE, ALL_2M), compare(runs, ALL_4K, ALL_2M)
    pools = compare(runs, NATIVE, ALL_4K)
    if over_today is None or over_4k is None or pools is None:
        return None
    has_gap = pools.speedup.is_above(_NOTABLE_GAP) or pools.speedup.is_below(1 / _NOTABLE_GAP)
    size_matters = over_4k.speedup.is_above(1) or over_4k.speedup.is_below(1)
    speedup = over_today.speedup
    by_merit = ", by the client's figure of merit" if any(run.merit for run in runs) else ""
    outcome: Outcome
    if speedup.low is None:
        outcome = "unknown"
        sentence = (
            f"One pair of runs cannot tell: 2 MiB pages gave {_speed(speedup)} today's speed, "
            "but the noise is unknown without more --repeats."
        )
    elif has_gap and not size_matters:
        baseline = "the speed of 4K pages under pagelab"
        outcome, sentence = _within_noise(over_4k.speedup, baseline, by_merit)
    elif speedup.is_above(1) or speedup.is_below(1):
        outcome = "faster" if speedup.value > 1 else "slower"
        # A client that runs for a set time gets more work done, so CPU times do not compare.
        causes = by_merit or f": {_causes(over_today)}"
        opening = "makes this program run at" if outcome == "faster" else "slows this program to"
        sentence = (
            f"Putting its heap on 2 MiB pages {opening} {_speed(speedup)} today's speed "
            f"({describe_interval(speedup)}){causes}."
        )
    else:
        outcome, sentence = _within_noise(speedup, "today's speed", by_merit)
    sensitive = _is_sensitive(over_4k.speedup)
    finding = {
        True: "The program is sensitive to page size",
        False: "The program is not sensitive to page size",
        None: "These runs cannot tell whether the program is sensitive to page size",
    }[sensitive]
    return Verdict(
        sentence=sentence,
        outcome=outcome,
        over_today=over_today,
        over_4k=over_4k,
        sensitive=sensitive,
        gap_sentence=(
            f"All-4K under pagelab runs at {_speed(pools.speedup)} today's speed "
            f"({describe_interval(pools.speedup)}): the program already gets huge pages, or the "
            "pools themselves change its speed, as they do when it starts many short processes."
            if has_gap
            else None
        ),
        sensitivity_sentence=(
            f"{finding}: all-2M runs at {_speed(over_4k.speedup)} the speed of all-4K "
            f"({describe_interval(over_4k.speedup)}){by_merit}, and the threshold is "
            f"{SENSITIVITY_THRESHOLD:.0%}."
        ),
    )


def _within_noise(speedup: Estimate, baseline: str, by_merit: str) -> tuple[Outcome, str]:
    """Only a narrow interval around 1 shows that there is no difference."""
    found = f"{_speed(speedup)} {baseline} ({describe_interval(speedup)}){by_merit}."
    if _is_sensitive(speedup) is False:
        opening = "Putting its heap on 2 MiB pages makes no difference beyond noise"
        return "no difference", f"{opening}: {found}"
    opening = "These runs cannot tell whether 2 MiB pages help"
    return "unknown", f"{opening}: they gave {found}{_NOISE_MAY_HIDE}"


def _is_sensitive(speedup: Estimate) -> bool | None:
    threshold = 1 + SENSITIVITY_THRESHOLD
    if speedup.is_above(threshold) or speedup.is_below(1 / threshold):
        return True
    return False if speedup.is_below(threshold) and speedup.is_above(1 / threshold) else None


def _speed(speedup: Estimate) -> str:
    return f"{speedup.value:.2f}×"


def describe_interval(speedup: Estimate) -> str:
    if speedup.low is None:
        return "no interval from one pair of runs"
    return f"95% interval {speedup.low:.2f}–{speedup.high:.2f}×"


def _causes(comparison: Comparison) -> str:
    faults, walks = comparison.saved_on_faults, comparison.saved_on_walks
    if faults.is_above(0) and not comparison.faults_explain_saving:
        return (
            f"system time falls by {faults.value:.3g} s, which is too much to come from page "
            f"faults, and {_cause('walks', 'user', walks)}"
        )
    if faults.is_above(0) and walks.is_above(0) and comparison.speedup.value > 1:
        total = faults.value + walks.value
        return (
            f"of the {total:.3g} s of CPU time saved, {faults.value / total:.0%} is fewer page "
            f"faults (system time) and {walks.value / total:.0%} is fewer page walks (user time)"
        )
    return f"{_cause('faults', 'system', faults)}, and {_cause('walks', 'user', walks)}"


def _cause(what: str, kind: str, saved: Estimate) -> str:
    if saved.is_above(0):
        return f"fewer page {what} save {saved.value:.3g} s of {kind} time"
    if saved.is_below(0):
        return f"{kind} time rises by {-saved.value:.3g} s despite any saving in page {what}"
    return f"any saving from fewer page {what} ({kind} time) is within noise"
