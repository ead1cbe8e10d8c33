"""Turns runs into what models are fitted to: one point a layout, and the noise around it."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from pagelab.errors import PagelabError

#: H, M and C.
INPUTS = ("l2_hits", "walks", "walk_cycles")

_BASELINE_NAMES = {
    "4k": r"(all|layout)?4ki?b?|none",
    "2m": r"(all|layout)?2mi?b?|thp",
}
_UNIT_NAMES = {"s": "seconds", "sec": "seconds", "second": "seconds", "cycle": "cycles"}


class Noise(BaseModel):
    #: The standard deviation of one run, relative to its layout's mean.
    between_repeats: float
    #: The maximal error that a perfect model would typically show on these medians.
    max_error: float


@dataclass(frozen=True)
class Samples:
    #: Medians, indexed by layout. `kernel_time` is the part of `runtime` that faults explain, and
    #: `target` the rest, which is left to H, M and C.
    points: pd.DataFrame
    inputs: tuple[str, ...]
    runtime_unit: str
    #: Cycles in a unit of runtime, where that is known.
    cycles_per_unit: float | None
    #: The layouts that stand for all-4K and all-2M, under the keys `4k` and `2m`.
    baselines: dict[str, str]
    noise: Noise | None = None
    notes: list[str] = field(default_factory=list)

    def varying_inputs(self) -> list[str]:
        return [name for name in self.inputs if self.points[name].nunique() > 1]

    def without(self, layout: str) -> Self:
        return replace(self, points=self.points.drop(index=layout))


def summarise(runs: pd.DataFrame, clock_hz: float | None, whole_runtime: bool) -> Samples:
    notes: list[str] = []
    # An input that most runs lack would cost more samples than it is worth.
    counts = {name: int(runs[name].count()) for name in INPUTS if name in runs}
    inputs = tuple(name for name, count in counts.items() if count > max(counts.values()) / 2)
    if not inputs:
        raise PagelabError("the samples have no l2_hits, walks or walk_cycles to fit a model to")
    notes += [f"{name} is not used: most rows lack it." for name in counts if name not in inputs]
    complete = runs.dropna(subset=["runtime", *inputs])
    if len(complete) < len(runs):
        notes.append(f"{len(runs) - len(complete)} row(s) with empty cells are left out.")
    runs = complete.assign(layout=_layout_names(complete))
    if runs["layout"].nunique() < 2:
        raise PagelabError("a model needs complete samples of at least two layouts")

    unit = _runtime_unit(runs, notes)
    columns = ["runtime", *inputs]
    kernel_columns = ["user_time", "system_time", "faults"]
    if not whole_runtime and runs.reindex(columns=kernel_columns).notna().all(axis=None):
        runs = runs.assign(kernel_time=_kernel_time(runs, unit))
        columns += ["kernel_time", "faults"]
        notes.append("Faults predict system time; H, M and C predict the rest of the runtime.")
    runs = runs.assign(target=runs["runtime"] - runs.get("kernel_time", 0))
    points = runs.groupby("layout", sort=False)[[*columns, "target"]].median()

    if clock_hz is None and "clock_hz" in runs and runs["clock_hz"].count():
        clock_hz = float(runs["clock_hz"].median())
    rate = {"cycles": 1.0, "seconds": clock_hz}.get(unit)
    if rate and unit == "seconds":
        notes.append(f"Cycles are converted to seconds at {rate / 1e9:.2f} GHz.")
    return Samples(
        points, inputs, unit, rate, _baselines(points, inputs, notes), _noise(runs), notes
    )


def _layout_names(runs: pd.DataFrame) -> list[str]:
    """A row without a layout is a layout of its own."""
    names = runs["layout"] if "layout" in runs else [""] * len(runs)
    return [name or f"{runs.index.name} {row}" for row, name in zip(runs.index, names, strict=True)]


def _runtime_unit(runs: pd.DataFrame, notes: list[str]) -> str:
    stated = {unit.lower() for unit in runs.get("runtime_unit", []) if unit}
    units = {_UNIT_NAMES.get(unit, unit) for unit in stated}
    if len(units) > 1:
        raise PagelabError(f"the samples mix runtime units ({', '.join(sorted(units))}); use one")
    if units:
        return units.pop()
    # A million seconds is 12 days, and a million cycles is under a millisecond.
    unit = "cycles" if runs["runtime"].median() > 1e6 else "seconds"
    notes.append(f"There is no runtime_unit; runtimes are taken as {unit}, going by their size.")
    return unit


def _kernel_time(runs: pd.DataFrame, unit: str) -> "pd.Series[float]":
    """With several threads, CPU time exceeds the runtime, so system time counts by its share."""
    whole = runs["user_time"] + runs["system_time"]
    if unit == "seconds":
        whole = whole.clip(lower=runs["runtime"])
    return (runs["runtime"] * runs["system_time"] / whole).fillna(0.0)


def _baselines(points: pd.DataFrame, inputs: tuple[str, ...], notes: list[str]) -> dict[str, str]:
    walking = points[inputs[-1]]
    extremes = {"4k": ("most", str(walking.idxmax())), "2m": ("fewest", str(walking.idxmin()))}
    found = {}
    for key, pattern in _BASELINE_NAMES.items():
        named = (
            name for name in points.index if re.fullmatch(pattern, re.sub(r"[\W_]", "", name), re.I)
        )
        extreme, fallback = extremes[key]
        found[key] = next(named, "")
        if not found[key]:
            found[key] = fallback
            notes.append(
                f"No layout is named all-{key}; {fallback}, with the {extreme} {inputs[-1]}, "
                "stands in for it."
            )
    return found


def _noise(runs: pd.DataFrame) -> Noise | None:
    by_layout = runs.groupby("layout")["runtime"]
    repeats = by_layout.transform("size")
    deviations = (runs["runtime"] / by_layout.transform("mean") - 1)[repeats > 1]
    if deviations.empty:
        return None
    # A run lies closer to its own layout's mean than to the true one.
    pool = (deviations / np.sqrt(1 - 1 / repeats[repeats > 1])).to_numpy()
    generator = np.random.default_rng(0)
    medians = [np.median(generator.choice(pool, (200, size)), axis=1) for size in by_layout.size()]
    return Noise(
        between_repeats=float(np.sqrt(np.mean(pool**2))),
        max_error=float(np.median(np.abs(medians).max(axis=0))),
    )
