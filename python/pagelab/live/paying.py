"""Which memory pays: groups of regions, each timed alone on huge pages."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from pagelab.layouts.kinds import name_kinds
from pagelab.layouts.layout import PAGE_2M
from pagelab.live.heat import IDLE, Heat
from pagelab.live.results import BudgetUse, Part
from pagelab.run.in_place.survey import Memory, Region
from pagelab.timing.comparison import Gain, compare, is_bound_by_cpu, pairs_of
from pagelab.timing.contest import LEAST_GAIN
from pagelab.timing.engine import Engine
from pagelab.timing.flipping import FLIPPED, FlipExecutor
from pagelab.timing.records import samples_of
from pagelab.timing.subject import NATIVE
from pagelab.timing.survey import Survey

_MOST_GROUPS, _PARTS, _REPEATS, _BUDGET_REPEATS = 8, 4, 4, 6
#: A group is divided if it gains this many times its share, and has more regions than this.
_STANDS_OUT, _SMALLEST = 2, 8
#: Without a budget, the least memory is sought that has this share of the gain.
_MOST_OF_THE_GAIN = 0.9
_BUDGET = "the best use of the budget"


@dataclass
class _Group:
    name: str
    regions: list[Region]
    #: The gain that its use leads one to expect, and how far off that may be.
    expected: float
    doubt: float
    gain: Gain | None = None

    @property
    def worth(self) -> float:
        """What was measured, drawn towards what was expected by as much as it is noisy."""
        if self.gain is None or math.isinf(self.gain.margin):
            return self.expected
        trust = self.doubt**2 / (self.doubt**2 + (self.gain.margin / 2) ** 2 + 1e-12)
        return max(0.0, self.expected + trust * (self.gain.value - self.expected))


@dataclass
class Search:
    engine: Engine
    executor: FlipExecutor
    memory: Memory
    heat: Heat
    groups: list[_Group] = field(default_factory=list)
    _chosen: list[Region] = field(default_factory=list)

    def run(self, whole_gain: float, budget: int | None, deadline: float) -> None:
        regions = [region for region, it in self.memory.reachable.items() if not it.is_one_way]
        if not regions:
            return
        self.groups = self._named(self._first_groups(regions), max(whole_gain, LEAST_GAIN))
        timed = self.groups if len(self.groups) > 1 else []
        while timed:
            reserve = 3 * _BUDGET_REPEATS * self.engine.run_seconds * bool(self._choice(budget))
            if not self._time(timed, deadline - reserve):
                break
            timed = self._divide(timed, whole_gain / len(regions))
        self._chosen = self._choice(budget)
        if self._chosen:
            self.executor.groups[_BUDGET] = self._chosen
            survey = Survey("confirmation", [_BUDGET, FLIPPED], _BUDGET_REPEATS, [NATIVE])
            self.engine.time("confirmation", survey, deadline)

    def _choice(self, budget: int | None) -> list[Region]:
        """Without a budget, none unless half of the memory has most of the gain."""
        ranking = self.ranking()
        chosen = ranking[: budget // PAGE_2M if budget else self._enough()]
        return chosen if budget or 2 * len(chosen) <= len(ranking) else []

    @property
    def _mean_heat(self) -> float:
        """Shared memory is taken to be used this much."""
        return max(IDLE, statistics.fmean(self.heat.values())) if self.heat else 1.0

    def _first_groups(self, regions: Sequence[Region]) -> list[list[Region]]:
        """By how much they are used, then by mapping, and then by address."""
        usual = self._mean_heat
        uses = {it: self.heat.get(it, usual) for it in regions}
        top = max(uses.values(), default=0)
        classes: dict[tuple[int, object], list[Region]] = {}
        for region, use in uses.items():
            level = 0 if use >= top / 3 else 1 if use >= min(IDLE, top / 20) else 2
            mapping = self.memory.reachable[region].mapping
            is_large = level < 2 and (mapping.reachable or 0) * _MOST_GROUPS >= len(uses) * PAGE_2M
            classes.setdefault((level, is_large and (mapping.pid, mapping.start)), []).append(
                region
            )
        return [own for _, own in sorted(classes.items(), key=lambda it: it[0][0])]

    def _named(self, parts: Sequence[list[Region]], gain: float) -> list[_Group]:
        """Divides a gain among the parts by their use. One part alone is halved twice."""
        if len(parts) == 1 and len(parts[0]) > _SMALLEST:
            size = math.ceil(len(parts[0]) / _PARTS)
            parts = [parts[0][first : first + size] for first in range(0, len(parts[0]), size)]
        usual = self._mean_heat
        uses = [sum(self.heat.get(it, usual) + 1e-6 for it in part) for part in parts]
        groups = []
        for part, use in zip(parts, uses, strict=True):
            name, expected = f"part {len(self.executor.groups) + 1}", gain * use / sum(uses)
            self.executor.groups[name] = part
            groups.append(_Group(name, part, expected, doubt=math.sqrt(expected * gain) / 2))
        return groups

    def _time(self, groups: Sequence[_Group], deadline: float) -> bool:
        survey = Survey("parts", [it.name for it in groups], _REPEATS, [NATIVE])
        is_done = self.engine.time("parts", survey, deadline)
        for group in groups:
            group.gain = self._gain_of(group.name, "parts")
        return is_done

    def _gain_of(self, name: str, phase: str) -> Gain | None:
        runs = self.engine.journal.runs
        pairs = pairs_of([it for it in samples_of(runs) if it.phase == phase], NATIVE, name)
        gains = compare(pairs, is_bound_by_cpu(runs))
        return gains.overall if gains else None

    def _divide(self, groups: Sequence[_Group], usual: float) -> list[_Group]:
        """Those whose gain is far beyond what their use explains."""
        parts = []
        for group in groups:
            fair = max(group.expected, usual * len(group.regions))
            least = group.gain.value - group.gain.margin if group.gain else 0
            if len(group.regions) > _SMALLEST and least > _STANDS_OUT * fair:
                self.groups.remove(group)
                parts += self._named([group.regions], group.worth)
        self.groups += parts
        return parts

    def _worths(self) -> dict[Region, float]:
        worths: dict[Region, float] = {}
        usual = self._mean_heat
        for group in self.groups:
            uses = [self.heat.get(it, usual) + 1e-6 for it in group.regions]
            scale = group.worth / sum(uses)
            worths |= {it: scale * use for it, use in zip(group.regions, uses, strict=True)}
        return worths

    def ranking(self) -> list[Region]:
        worths = self._worths()
        return sorted(worths, key=lambda it: (-worths[it], -self.heat.get(it, 0)))

    def _enough(self) -> int:
        sums = list(itertools.accumulate(sorted(self._worths().values(), reverse=True)))
        return 1 + sum(it < _MOST_OF_THE_GAIN * sums[-1] for it in sums) if sums else 0

    def parts(self) -> list[Part]:
        ordered = sorted(self.groups, key=lambda it: -it.worth / len(it.regions))
        return [self._part(it.regions, it.gain) for it in ordered] if len(ordered) > 1 else []

    def best_use(self) -> BudgetUse | None:
        if _BUDGET not in self.executor.groups:
            return None
        whole = self._gain_of(FLIPPED, "confirmation")
        part = self._part(self._chosen, self._gain_of(_BUDGET, "confirmation"))
        return BudgetUse(**dict(part), speedup_of_all=whole and whole.speedup)

    def _part(self, regions: Sequence[Region], gain: Gain | None) -> Part:
        known = [self.heat[it] for it in regions if it in self.heat]
        return Part(
            what=name_kinds(self.memory.reachable[it].mapping.kind for it in regions),
            size=len(regions) * PAGE_2M,
            ranges=self.memory.ranges(regions),
            used=statistics.fmean(known) if known else None,
            speedup=gain.speedup if gain and gain.speedup.low else None,
        )
