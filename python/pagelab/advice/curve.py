"""The gain against the number of huge pages, when each goes where it gains most."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from pagelab.advice.counts import LayoutCounter
from pagelab.advice.findings import Findings
from pagelab.advice.results import GainCurve, GainPoint
from pagelab.advice.shape import knee, telling_cuts
from pagelab.layouts.generators import Region
from pagelab.layouts.layout import PAGE_2M, PAGE_4K, Layout
from pagelab.models.fitted import ignored_inputs, predict_rows
from pagelab.models.formula import Floats
from pagelab.study.files import data_regions
from pagelab.timing.estimates import Estimate
from pagelab.timing.subject import ALL_2M, ALL_4K

#: Without a budget, the layout has the fewest pages that give this much of the gain.
MOST_OF_THE_GAIN = 0.9
#: Shares of the gain that are not worth another simulation, and more of the budget.
_NEGLIGIBLE, _WORTHLESS = 0.01, 0.001
#: Each round of the search for repeated faults cuts this many stretches into this many parts.
_SEARCH_ROUNDS, _SEARCHED_STRETCHES, _SEARCH_PARTS = 2, 2, 4


@dataclass(frozen=True)
class Options:
    """What a program makes of each number of huge pages, the first being none."""

    pages: list[int]
    runtimes: list[float]
    energies: list[float] | None
    #: Whether the numbers in between can be had too.
    is_divisible: bool


@dataclass(frozen=True)
class Choice:
    curve: GainCurve
    layout: Layout
    point: GainPoint


class PredictedCurve:
    """Ranks the 2 MiB regions. A cut is a number of them, from the best, that are made huge."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._counter = findings, LayoutCounter(findings)
        self._fit = self._counter.fit()
        #: Whether the runs show what misses cost beyond their noise.
        default = self._fit.models[self._fit.default]
        self.is_significant = self._sees_misses(self._fit.default) and not default.is_in_doubt
        self._name = self._fit.default
        # The default drops an effect that may be noise. To choose by, its estimate beats zero.
        line = None if self.is_significant else self._fit.models.get("poly1")
        if line and all(term.coefficient > 0 for term in line.formula.terms):
            self._name = "poly1"
        self._model = self._fit.models[self._name]
        self.beats_constant = self._model.beats_constant is not False
        self._rank({region: float(walks) for region, walks in findings.walks.items()})
        if self._counter.simulates:
            self._weigh_faults()

    def _rank(self, values: dict[Region, float]) -> None:
        # Equal regions stay in address order, which keeps the windows few.
        self._order = sorted(values, key=lambda region: (-values[region], region))
        self._values = [values[region] for region in self._order]
        self._rows = pd.DataFrame()
        self._add(telling_cuts(self._values))

    def _add(self, cuts: Iterable[int]) -> None:
        cuts = sorted({*self._rows.index, *cuts})
        self._rows = pd.DataFrame(self._counter.count(list(map(self._layout, cuts))), index=cuts)
        # Each process takes its own pages, and hugetlb reserves a window even while it is unused.
        self._rows["huge_pages"] = np.maximum.accumulate(np.maximum(self._rows["huge_pages"], cuts))

    def _layout(self, cut: int) -> Layout:
        return self._findings.layout_of(self._order[:cut])

    def _weigh_faults(self) -> None:
        """Ranks anew if memory that faults again and again is worth more than its walks say."""
        walks, none, most = self._findings.walks, self._rows.iloc[0], self._rows.iloc[-1]
        only_faults = none.copy()
        only_faults["faults"] = most["faults"]
        before, between, after = self._model.evaluate(pd.DataFrame([none, only_faults, most]))
        per_fault = max(0.0, before - between) / max(1, none["faults"] - most["faults"])
        # Noise may hide the walks from the model, which must not make cold memory as good as hot.
        simulated = (none["walk_cycles"] - most["walk_cycles"]) / self._findings.study.clock_hz
        per_walk = (between - after if between > after else simulated) / sum(walks.values())
        if per_walk <= 0:
            return
        self._find_repeated_faults(
            _NEGLIGIBLE * (before - after) / per_fault if per_fault else math.inf
        )
        values: dict[Region, float] = {}
        for (start, end), saved in self._faults_saved().items():
            faults = saved / (end - start)
            values |= {
                it: per_walk * walks[it] + per_fault * faults for it in self._order[start:end]
            }
        ranked = [values[region] for region in self._order]
        best = np.cumsum(sorted(ranked, reverse=True))
        if (best - np.cumsum(ranked)).max() > _NEGLIGIBLE * best[-1]:
            self._rank(values)

    def _faults_saved(self) -> dict[tuple[int, int], float]:
        """By the regions between each two cuts."""
        faults = self._rows["faults"]
        return {(start, end): faults[start] - faults[end] for start, end in pairwise(faults.index)}

    def _find_repeated_faults(self, notable: float) -> None:
        """The profile has no faults, so cuts close in on pages that fault more than once."""
        for _ in range(_SEARCH_ROUNDS):
            repeated = {
                (start, end): saved - (end - start) * (PAGE_2M // PAGE_4K)
                for (start, end), saved in self._faults_saved().items()
                if end - start > 1
            }
            most = sorted(repeated, key=lambda it: -repeated[it])[:_SEARCHED_STRETCHES]
            self._add(
                int(cut)
                for stretch in most
                if repeated[stretch] > notable
                for cut in np.linspace(*stretch, _SEARCH_PARTS + 1)
            )

    @property
    def _pages(self) -> list[int]:
        return [int(pages) for pages in self._rows["huge_pages"]]

    def _gain_shares(self) -> Floats | None:
        runtimes = self._model.evaluate(self._rows)
        saved = runtimes[0] - runtimes
        return saved / saved.max() if saved.max() > 0 else None

    def _sees_misses(self, model: str) -> bool:
        return ignored_inputs(self._fit.models[model], self._fit.frame()) is None

    def _merits(self) -> Floats:
        """What cuts are chosen by: the gain, and the misses too if the model sees none in them."""
        shares = self._gain_shares()
        if shares is not None and self._sees_misses(self._name):
            return shares
        sums = np.cumsum([0, *self._values])
        covered: Floats = sums[self._rows.index] / sums[-1]
        merits = covered if shares is None else covered + shares
        return np.asarray(merits / merits.max())

    def options(self) -> Options:
        _, distinct = np.unique(self._pages, return_index=True)
        rows, energy = self._rows.iloc[distinct], self._fit.energy
        return Options(
            pages=[int(pages) for pages in rows["huge_pages"]],
            runtimes=self._model.evaluate(rows).tolist(),
            energies=energy.models[energy.default].evaluate(rows).tolist() if energy else None,
            is_divisible=True,
        )

    def choose(self, most_pages: int | None) -> Choice:
        cut = self._most_of_the_gain() if most_pages is None else self._best_within(most_pages)
        points = self._points()
        shares = [point.gain_share or 0.0 for point in points]
        curve = GainCurve(
            source="predicted",
            model=self._name,
            bloat_source="simulated" if self._counter.simulates else None,
            points=points,
            knee=knee(self._pages, shares),
        )
        return Choice(curve, self._layout(cut), points[list(self._rows.index).index(cut)])

    def _most_of_the_gain(self) -> int:
        merits, cuts = self._merits(), self._rows.index
        first = int((merits >= MOST_OF_THE_GAIN).argmax())
        step = slice(first - 1, first + 1)
        self._add([math.ceil(np.interp(MOST_OF_THE_GAIN, merits[step], cuts[step]))])
        return self._first_with(MOST_OF_THE_GAIN - _NEGLIGIBLE)

    def _best_within(self, most_pages: int) -> int:
        # Where a region takes several pages, a guess may overshoot; the next one is then lower.
        while (cut := int(np.interp(most_pages, self._pages, self._rows.index))) not in (
            self._rows.index
        ):
            self._add([cut])
        best = self._merits()[np.array(self._pages) <= most_pages].max()
        return self._first_with((1 - _WORTHLESS) * best)

    def _first_with(self, merit: float) -> int:
        return int(self._rows.index[self._merits() >= merit][0])

    def _points(self) -> list[GainPoint]:
        predicted, shares = predict_rows(self._fit, self._rows, self._name), self._gain_shares()
        base, resident = predicted["runtime"][0], self._rows.get("resident_bytes")
        points = []
        for at, (cut, row) in enumerate(predicted.iterrows()):
            low, high = (None if math.isnan(it) else it for it in (row["low"], row["high"]))
            runtime = Estimate(value=row["runtime"], low=low, high=high)
            points.append(
                GainPoint(
                    huge_pages=self._pages[at],
                    runtime=runtime,
                    speedup=_speedup(base, runtime) if cut else _NO_CHANGE,
                    gain_share=None if shares is None else shares[at],
                    energy=None if math.isnan(energy := row.get("energy", math.nan)) else energy,
                    bloat_bytes=None if resident is None else resident.iloc[at] - resident[0],
                    extrapolated=row["extrapolated"],
                )
            )
        return points


_NO_CHANGE = Estimate(value=1, low=1, high=1)


def _speedup(base: float, runtime: Estimate) -> Estimate:
    # An interval that reaches a runtime of zero bounds nothing.
    low, high = (
        (base / runtime.high, base / runtime.low) if runtime.low and runtime.high else (None, None)
    )
    return Estimate(value=base / runtime.value, low=low, high=high)


class MeasuredCurve:
    """All or nothing, for a study that cannot tell hot memory from cold."""

    def __init__(self, findings: Findings, speedup: Estimate) -> None:
        """`speedup` is all-2M's, over all-4K."""
        self._findings, base = findings, findings.runtime
        # Windows that end, so that a larger input cannot take more than the size in the name.
        self._regions = sorted(data_regions(findings.runs))
        small, huge = (
            (findings.median(name, "anonymous_bytes") or 0) + findings.shared_bytes(name)
            for name in (ALL_4K, ALL_2M)
        )
        helps = speedup.value > 1
        self._none = GainPoint(
            huge_pages=0,
            runtime=Estimate(value=base, low=None, high=None),
            speedup=_NO_CHANGE,
            gain_share=0.0 if helps else None,
            energy=findings.median(ALL_4K, "energy"),
            bloat_bytes=0,
            extrapolated=False,
        )
        self.all = GainPoint(
            huge_pages=max(1, math.ceil(huge / PAGE_2M), len(self._regions)),
            runtime=_speedup(base, speedup),
            speedup=speedup,
            gain_share=1.0 if helps else None,
            energy=findings.median(ALL_2M, "energy"),
            bloat_bytes=max(0, round(huge - small)),
            extrapolated=False,
        )

    def options(self) -> Options:
        points = [self._none, self.all]
        energies = [point.energy for point in points if point.energy]
        return Options(
            pages=[point.huge_pages for point in points],
            runtimes=[point.runtime.value for point in points],
            energies=energies if len(energies) == len(points) else None,
            is_divisible=False,
        )

    def choose(self, most_pages: int | None) -> Choice:
        points, empty = [self._none, self.all], self._findings.layout_of([])
        curve = GainCurve(
            source="measured", model=None, bloat_source="measured", points=points, knee=None
        )
        if most_pages is not None and most_pages < self.all.huge_pages:
            return Choice(curve, empty, self._none)
        return Choice(curve, self._findings.layout_of(self._regions), self.all)
