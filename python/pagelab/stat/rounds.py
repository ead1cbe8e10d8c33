"""`stat`'s configurations, taken through the timing engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pagelab.stat.summary import Observation, Series
from pagelab.timing.engine import Engine
from pagelab.timing.journal import Journal
from pagelab.timing.records import Phase, RunRecord
from pagelab.timing.survey import Survey


@dataclass
class _Executor:
    series: dict[str, Series]
    observe: Callable[[str], Observation]

    def run(self, name: str, phase: Phase, plain: bool = False) -> RunRecord:
        seen = self.observe(name)
        self.series[name].observations.append(seen)
        seen.run = RunRecord(
            layout=name,
            phase=phase,
            rejected=seen.rejected,
            runtime=seen.counts.runtime or 0,
            user_time=seen.counts.user_time or 0,
            system_time=seen.counts.system_time or 0,
            faults=round(seen.counts.quantities.get("faults", 0)),
        )
        return seen.run

    def run_sliced(self, names: Sequence[str], phase: Phase) -> list[RunRecord]:
        raise AssertionError("slices would add misses to those that are counted")


def observe_in_rounds(
    series: Sequence[Series], repeats: int, observe: Callable[[str], Observation]
) -> None:
    """Gives each series its observations. `observe` takes a label."""
    by_label = {it.label: it for it in series}
    engine = Engine(_Executor(by_label, observe), Journal())
    engine.time("baselines", Survey("baselines", list(by_label), repeats))
