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
FAULTS_ALONE = ("faults",)

# In order of preference.
_BASELINE_NAMES = {"4k": ("(all|layout)?4ki?b?", "none"), "2m": ("(all|layout)?2mi?b?", "thp")}
_UNIT_NAMES = {"s": "seconds", "sec": "seconds", "second": "seconds", "cycle": "cycles"}
_SECONDS_IN = {"seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_KERNEL_COLUMNS = ["user_time", "system_time", "faults"]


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
    if inputs:
        notes += [
            f"{name} is not used: most rows lack it." for name in counts if name not in inputs
        ]
    elif "faults" in runs and runs["faults"].count():
        inputs, whole_runtime = FAULTS_ALONE, True
        notes.append(
            "The samples have no H, M or C, so faults stand for all that page size changes. "
            "The model cannot tell hot memory from cold, or predict a translation design."
        )
    else:
        raise PagelabError(
            "the samples have no l2_hits, walks, walk_cycles or faults to fit a model to"
        )
    has_kernel_times = runs.reindex(columns=_KERNEL_COLUMNS).notna().all(axis="columns")
    splits_off_faults = not whole_runtime and has_kernel_times.mean() > 0.5
    if has_kernel_times.any() and not whole_runtime and not splits_off_faults:
        notes.append("Most rows lack times or faults, so H, M and C predict the whole runtime.")
    complete = runs.dropna(
        subset=["runtime", *inputs, *(_KERNEL_COLUMNS if splits_off_faults else [])]
    )
    if len(complete) < len(runs):
        notes.append(f"{len(runs) - len(complete)} row(s) with empty cells are left out.")
    runs = complete.assign(layout=_layout_names(complete, inputs))
    if runs["layout"].nunique() < 2:
        raise PagelabError(
            "a model needs complete samples of at least two layouts, with other names or inputs"
        )

    unit = _runtime_unit(runs, notes)
    columns = ["runtime", *inputs]
    if splits_off_faults:
        runs = runs.assign(kernel_time=_kernel_time(runs, unit))
        columns += ["kernel_time", "faults"]
        notes.append("Faults predict system time; H, M and C predict the rest of the runtime.")
    runs = runs.assign(target=runs["runtime"] - runs.get("kernel_time", 0))
    points = runs.groupby("layout", sort=False)[[*columns, "target"]].median()

    if clock_hz is None and "clock_hz" in runs and runs["clock_hz"].count():
        clock_hz = float(runs["clock_hz"].median())
    rate = 1.0 if unit == "cycles" else None
    if clock_hz and unit != "cycles":
        rate = clock_hz * _SECONDS_IN[unit]
        notes.append(f"Cycles are converted to {unit} at {clock_hz / 1e9:.2f} GHz.")
    return Samples(
        points, inputs, unit, rate, _baselines(points, inputs, notes), _noise(runs), notes
    )


def _layout_names(runs: pd.DataFrame, inputs: tuple[str, ...]) -> list[str]:
    """Rows without a layout are repeats if their inputs are equal; the first names them."""
    names = runs["layout"] if "layout" in runs else [""] * len(runs)
    first_with: dict[tuple[float, ...], str] = {}
    return [
        name or first_with.setdefault(tuple(values), f"{runs.index.name} {row}")
        for name, (row, *values) in zip(names, runs[list(inputs)].itertuples(), strict=True)
    ]


def _runtime_unit(runs: pd.DataFrame, notes: list[str]) -> str:
    stated = {unit.lower() for unit in runs.get("runtime_unit", []) if unit}
    units = {_UNIT_NAMES.get(unit, unit) for unit in stated}
    if len(units) > 1:
        raise PagelabError(f"the samples mix runtime units ({', '.join(sorted(units))}); use one")
    if unknown := units - {*_SECONDS_IN, "cycles"}:
        raise PagelabError(
            f"{unknown.pop()!r} is not a runtime_unit; use cycles, seconds, ms, us or ns"
        )
    if units:
        return units.pop()
    # A million seconds is 12 days, and a million cycles is under a millisecond.
    unit = "cycles" if runs["runtime"].median() > 1e6 else "seconds"
    notes.append(f"There is no runtime_unit; runtimes are taken as {unit}, going by their size.")
    return unit


def _kernel_time(runs: pd.DataFrame, unit: str) -> "pd.Series[float]":
    """With several threads, CPU time exceeds the runtime, so system time counts by its share."""
    whole = runs["user_time"] + runs["system_time"]
    if unit != "cycles":
        whole = whole.clip(lower=runs["runtime"] * _SECONDS_IN[unit])
    return (runs["runtime"] * runs["system_time"] / whole).fillna(0.0)


def _baselines(points: pd.DataFrame, inputs: tuple[str, ...], notes: list[str]) -> dict[str, str]:
    walking = points[inputs[-1]]
    extremes = {"4k": ("most", str(walking.idxmax())), "2m": ("fewest", str(walking.idxmin()))}
    found = {}
    plain = {name: re.sub(r"[\W_]", "", name).lower() for name in points.index}
    for key, patterns in _BASELINE_NAMES.items():
        named = (
            name for pattern in patterns for name in plain if re.fullmatch(pattern, plain[name])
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
