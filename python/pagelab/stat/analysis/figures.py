"""Numbers that carry where they came from, or why they are unknown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

#: From the firmest to the least firm. `converted` is measured seconds times a measured clock rate.
Origin = Literal["measured", "converted", "predicted", "simulated"]


@dataclass(frozen=True)
class Known:
    value: float
    source: Origin = "measured"


@dataclass(frozen=True)
class Unknown:
    reason: str


Figure = Known | Unknown
Figures = Mapping[str, Figure]


def _least_firm(sources: Iterable[Origin]) -> Origin:
    return max(sources, key=get_args(Origin).index)


def derive(formula: Callable[..., float], *inputs: Figure, source: Origin = "measured") -> Figure:
    """The result is no firmer than any input, or than the formula's own `source`."""
    known = []
    for figure in inputs:
        if isinstance(figure, Unknown):
            return figure
        known.append(figure)
    try:
        value = formula(*(it.value for it in known))
    except ZeroDivisionError:
        return Unknown("the count that it divides by is 0")
    return Known(value, _least_firm([source, *(it.source for it in known)]))


def look_up(figures: Figures, name: str) -> Figure:
    return figures.get(name) or Unknown("no event that was counted gives it")


def average(runs: Sequence[Figures]) -> dict[str, Figure]:
    """Each figure's mean over the runs that know it."""
    means: dict[str, Figure] = {}
    for name in dict.fromkeys(name for run in runs for name in run):
        figures = [run[name] for run in runs if name in run]
        known = [it for it in figures if isinstance(it, Known)]
        means[name] = derive(lambda *values: fmean(values), *(known or figures))
    return means
