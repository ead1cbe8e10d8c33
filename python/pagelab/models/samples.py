"""Turns runs into what models are fitted to: one point a layout, and the noise around it."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.formats.samples.units import SECONDS_IN, guess_unit, unit_name
from pagelab.host.events import TLB_QUANTITIES

INPUTS = TLB_QUANTITIES
LETTERS = dict(zip(INPUTS, "HMC", strict=True))
FAULTS_ALONE = ("faults",)
#: The column that takes the place of `runtime` where a table has it.
LEVELLED = "levelled_runtime"

_RESAMPLINGS = 200
#: Unnamed rows whose main input differs by less than this share of its range may be repeats.
_SCATTER_OF_REPEATS = 0.01
# In order of preference.
_BASELINE_NAMES = {"4k": ("(all|layout)?4ki?b?", "none"), "2m": ("(all|layout)?2mi?b?", "thp")}
_SPLITS = {
    ("user_time", "system_time", "faults"): (
        "Faults predict system time; H, M and C predict the rest of the runtime."
    ),
    ("user_cycles", "system_cycles", "faults"): (
        "In guarded, faults predict the kernel's cycles, and H, M and C the rest, if the faults "
        "vary at least twofold. The published models are fitted to the total."
    ),
}


class Noise(BaseModel):
    #: The standard deviation of one run, relative to its layout's mean.
    between_repeats: float
    #: The maximal error that a perfect model would typically show on these medians.
    max_error: float


@dataclass(frozen=True)
class Samples:
    #: Medians, indexed by layout. `kernel_time` is the part of the response that faults explain,
    #: and `target` the rest, which is left to H, M and C.
    points: pd.DataFrame
    inputs: tuple[str, ...]
    runtime_unit: str
    #: Cycles in a unit of runtime, where that is known.
    cycles_per_unit: float | None
    #: The layouts that stand for all-4K and all-2M, under the keys `4k` and `2m`.
    baselines: dict[str, str]
    noise: Noise | None
    notes: list[str]
    #: What is modelled: `runtime` or `energy`.
    response: str
    #: The columns of the runs that were used.
    columns: list[str]
    #: Whether `guarded` may explain `target` by faults, beside H, M and C.
    faults_are_a_cause: bool
    #: Without, some of the points may be repeats whose counts differ a little.
    has_names: bool

    @property
    def is_split_by_cycles(self) -> bool:
        return "system_cycles" in self.columns

    def varying_inputs(self) -> list[str]:
        return [name for name in self.inputs if self._varies(name)]

    def causes(self) -> list[str]:
        """What may explain `target`, the most direct first."""
        names = [*reversed(self.inputs), *(["faults"] if self.faults_are_a_cause else [])]
        return [name for name in names if self._varies(name)]

    def _varies(self, name: str) -> bool:
        return bool(np.ptp(self.points[name].to_numpy()) > 0)

    def spans(self, name: str) -> bool:
        """Whether the layouts cover at least half of the way to zero, where designs land. Within a
        narrower cluster, a count may follow anything that varies between runs."""
        values = self.points[name].to_numpy()
        return bool(np.ptp(values) >= values.min())

    def groups(self) -> NDArray[np.intp]:
        """Numbers the points from 0, with one number for those that may be repeats."""
        if self.has_names or not self.causes():
            return np.arange(len(self.points))
        values = self.points[self.causes()[0]].to_numpy()
        groups, group, start = np.zeros(len(values), np.intp), -1, -np.inf
        reach = _SCATTER_OF_REPEATS * np.ptp(values)
        for at in np.argsort(values):
            if values[at] > start + reach:
                group, start = group + 1, values[at]
            groups[at] = group
        return groups

    def without(self, layouts: pd.Index) -> Self:
        return replace(self, points=self.points.drop(index=layouts))

    def unsplit(self) -> Self:
        points = self.points.drop(columns="kernel_time").assign(target=self.points[self.response])
        return replace(self, points=points)


def summarise(
    runs: pd.DataFrame, clock_hz: float | None, whole_runtime: bool, response: str = "runtime"
) -> Samples:
    notes: list[str] = []
    inputs = _inputs(runs, notes)
    runs = runs.copy(deep=False)
    runs.attrs = {}  # pandas copies these at every step.
    sees_faults = not whole_runtime and inputs != FAULTS_ALONE and "faults" in runs
    split = _split_columns(runs, notes) if sees_faults else []
    is_levelled = response == "runtime" and runs.get(LEVELLED, pd.Series()).count() > 0
    if is_levelled:
        runs = runs.dropna(subset=LEVELLED)
        notes.append("Runtimes are levelled against the references that were timed beside them.")
    # A meter that did not tick in a short run reads zero, which is no measurement.
    complete = runs[runs[response] > 0].dropna(subset=["runtime", *inputs, *split])
    if len(left_out := runs.index.difference(complete.index)) or len(complete) < len(runs):
        first = f", such as {runs.index.name} {left_out[0]}" if len(left_out) else ""
        notes.append(f"{len(runs) - len(complete)} row(s) with empty cells are left out{first}.")
    columns = [name for name in ("layout", response, *inputs, *split) if name in runs]
    if "layout" in complete and (unnamed := int((complete["layout"] == "").sum())):
        notes.append(f"{unnamed} row(s) name no layout; those with equal inputs count as repeats.")
    elif "layout" not in complete:
        notes.append("No column is named layout, so only rows with equal inputs count as repeats.")
    has_names = "layout" in complete and not unnamed
    runs = complete.assign(layout=_layout_names(complete, inputs))
    if (count := runs["layout"].nunique()) < 2:
        raise PagelabError(
            f"a model needs at least two layouts with {' and '.join([response, *inputs])}, and the "
            f"samples have {count}; rows with one name, or with none and equal inputs, are repeats"
        )

    unit = _runtime_unit(runs, notes)
    fitted = [response, *inputs]
    share = _kernel_share(runs, split, unit, is_levelled) if split else None
    if is_levelled:
        runs = runs.assign(runtime=runs[LEVELLED])
    if share is not None:
        runs = runs.assign(kernel_time=runs[response] * share)
        fitted += ["kernel_time", "faults"]
    elif sees_faults and runs.groupby("layout")["faults"].count().all():
        fitted.append("faults")
        columns.append("faults")
    elif sees_faults and runs["faults"].count():
        notes.append("faults is not used: some layouts lack it.")
    runs = runs.assign(target=runs[response] - runs.get("kernel_time", 0))
    points = runs.groupby("layout", sort=False)[[*fitted, "target"]].median()
    return Samples(
        points=points,
        inputs=inputs,
        runtime_unit=unit,
        cycles_per_unit=_cycles_per_unit(runs, clock_hz, unit, notes),
        baselines=_baselines(points, inputs, notes),
        noise=_noise(runs, response),
        notes=notes,
        response=response,
        columns=columns,
        # Not all of a fault's cost is the kernel's: it also leaves the program cold caches.
        faults_are_a_cause=sees_faults and "faults" in fitted,
        has_names=has_names,
    )


def _inputs(runs: pd.DataFrame, notes: list[str]) -> tuple[str, ...]:
    # An input that most runs lack would cost more samples than it is worth.
    counts = {name: int(runs[name].count()) for name in INPUTS if name in runs}
    inputs = tuple(name for name, count in counts.items() if count > max(counts.values()) / 2)
    if inputs:
        notes += [f"{it} is not used: most rows lack it." for it in counts if it not in inputs]
        return inputs
    if "faults" not in runs or not runs["faults"].count():
        ignored = runs.attrs.get("ignored")
        raise PagelabError(
            "the samples have no l2_hits, walks, walk_cycles or faults to fit a model to; name a "
            "column so, or H, M or C, or by perf's name for its event"
            + (f"; these headings are not known: {ignored}" if ignored else "")
        )
    notes.append(
        "The samples have no H, M or C, so faults stand for all that page size changes. "
        "The model cannot tell hot memory from cold, or predict a translation design."
    )
    return FAULTS_ALONE


def _split_columns(runs: pd.DataFrame, notes: list[str]) -> list[str]:
    """The columns that tell the kernel's part from the program's, if most runs have them."""
    known = [runs.reindex(columns=each).notna().all(axis="columns").mean() for each in _SPLITS]
    for (columns, note), share in zip(_SPLITS.items(), known, strict=True):
        if share > 0.5:
            notes.append(note)
            return list(columns)
    if any(known):
        notes.append("Most rows lack times or faults, so system time is not modelled apart.")
    return []


def _cycles_per_unit(
    runs: pd.DataFrame, clock_hz: float | None, unit: str, notes: list[str]
) -> float | None:
    if unit == "cycles":
        return 1.0
    if clock_hz is None and "clock_hz" in runs and runs["clock_hz"].count():
        clock_hz = float(runs["clock_hz"].median())
    if clock_hz is None or unit not in SECONDS_IN:
        return None
    notes.append(f"Cycles are converted to {unit} at {clock_hz / 1e9:.2f} GHz.")
    return clock_hz * SECONDS_IN[unit]


def _layout_names(runs: pd.DataFrame, inputs: tuple[str, ...]) -> list[str]:
    """Rows without a layout are repeats if their inputs are equal; the first names them."""
    names = runs["layout"] if "layout" in runs else [""] * len(runs)
    first_with: dict[tuple[float, ...], str] = {}
    return [
        name or first_with.setdefault(tuple(values), f"{runs.index.name} {row}")
        for name, (row, *values) in zip(names, runs[list(inputs)].itertuples(), strict=True)
    ]


def _runtime_unit(runs: pd.DataFrame, notes: list[str]) -> str:
    """Any unit will do, such as `seconds per request`, but only a time converts to cycles."""
    units = {unit_name(unit) for unit in set(runs.get("runtime_unit", [])) if unit}
    if len(units) > 1:
        raise PagelabError(f"the samples mix runtime units ({', '.join(sorted(units))}); use one")
    if units:
        return units.pop()
    unit = guess_unit(runs["runtime"])
    notes.append(f"There is no runtime_unit; runtimes are taken as {unit}, going by their size.")
    return unit


def _kernel_share(
    runs: pd.DataFrame, split: list[str], unit: str, is_levelled: bool
) -> "pd.Series[float]":
    """With several threads, CPU time exceeds the runtime, so system time counts by its share."""
    user, system, _ = split
    whole = runs[user] + runs[system]
    if unit in SECONDS_IN and system == "system_time":
        seconds = runs["runtime"] * SECONDS_IN[unit]
        if is_levelled:  # The waiting that levelling removes was not the program's own.
            seconds = whole * (seconds / whole).quantile(0.1)
        whole = whole.clip(lower=seconds)
    return (runs[system] / whole).fillna(0.0)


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


def _noise(runs: pd.DataFrame, response: str) -> Noise | None:
    by_layout = runs.groupby("layout")[response]
    repeats = by_layout.transform("size")
    deviations = (runs[response] / by_layout.transform("mean") - 1)[repeats > 1]
    if deviations.empty:
        return None
    # A run lies closer to its own layout's mean than to the true one.
    pool = (deviations / np.sqrt(1 - 1 / repeats[repeats > 1])).to_numpy()
    generator = np.random.default_rng(0)
    worst = np.zeros(_RESAMPLINGS)
    for size, layouts in Counter(by_layout.size()).items():
        # A large table is resampled a few times at once, to bound the memory.
        for trials in np.array_split(worst, min(_RESAMPLINGS, 1 + size * layouts // 5000)):
            medians = np.median(generator.choice(pool, (layouts, len(trials), size)), axis=2)
            np.maximum(trials, np.abs(medians).max(axis=0), out=trials)
    return Noise(
        between_repeats=float(np.sqrt(np.mean(pool**2))), max_error=float(np.median(worst))
    )
