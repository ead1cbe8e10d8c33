"""How far a line through two layouts is off at a third."""

import math
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

import pagelab
from markdown_table import format_table
from reproduce.cells import UNKNOWN, percent
from reproduce.lab import Lab
from reproduce.programs import program_for_1g

_SIZES = {"all-4k": "4K", "all-2m": "2M", "all-1g": "1G"}
_NORMAL_95 = 1.96


@dataclass(frozen=True)
class Point:
    walk_cycles: float
    #: The mean user time, and its standard error.
    time: float
    noise: float


def read_points(runs: pd.DataFrame) -> dict[str, Point]:
    """User time, since faults are no walks. The layouts pool their spread, as each has few runs."""
    runs = runs.dropna(subset=["walk_cycles", "user_time"])
    groups = runs.groupby("layout")
    deviations = runs["user_time"] / groups["user_time"].transform("mean") - 1
    spread = math.sqrt((deviations**2).sum() / max(1, len(runs) - groups.ngroups))
    return {
        str(name): Point(
            rows["walk_cycles"].median(),
            rows["user_time"].mean(),
            rows["user_time"].mean() * spread / math.sqrt(len(rows)),
        )
        for name, rows in groups
    }


def line_error(first: Point, second: Point, third: Point) -> tuple[float, float] | None:
    """The line's relative error at `third`, and the half width of that error's 95% interval."""
    if first.walk_cycles == second.walk_cycles or not third.time:
        return None
    along = (third.walk_cycles - first.walk_cycles) / (second.walk_cycles - first.walk_cycles)
    ratio = ((1 - along) * first.time + along * second.time) / third.time
    noise = math.hypot((1 - along) * first.noise, along * second.noise, ratio * third.noise)
    return ratio - 1, _NORMAL_95 * noise / third.time


def _cell(*points: Point) -> str:
    error = line_error(*points)
    return f"{percent(error[0])} ± {percent(error[1])}" if error else UNKNOWN


def _points_of(lab: Lab, name: str) -> dict[str, Point]:
    return read_points(pd.read_csv(lab.directory(name) / "runs.csv"))


def _on_three_page_sizes(lab: Lab) -> str:
    program = program_for_1g(lab.small)
    name = f"{program.name}-1g"
    try:
        study = lab.study(program, name, validate_1g=True, reserve=lab.may_reserve)
    except pagelab.PagelabError as error:
        return f"The experiment on 1G pages did not run: {error}.\n"
    points = _points_of(lab, name)
    if not (_SIZES.keys() <= points.keys() and study.validation_1g):
        return f"The study in {lab.directory(name)} lacks a page size; its report says why.\n"
    rows = []
    for pair in combinations(_SIZES, 2):
        (third,) = _SIZES.keys() - pair
        cell = _cell(*(points[it] for it in (*pair, third)))
        rows.append([" and ".join(_SIZES[it] for it in pair), _SIZES[third], cell])
    return format_table([f"{program.name}: a line through", "predicts", "error"], rows)


def _from_half_way(lab: Lab, name: str) -> list[str]:
    points = _points_of(lab, name)
    small, huge = points.pop("all-4k", None), points.pop("all-2m", None)
    if not (small and huge and points):
        return [name, UNKNOWN, UNKNOWN, UNKNOWN]
    half = (small.walk_cycles + huge.walk_cycles) / 2
    middle = min(points.values(), key=lambda it: abs(it.walk_cycles - half))
    share = percent(middle.walk_cycles / small.walk_cycles, 0)
    return [name, share, _cell(small, middle, huge), _cell(small, huge, middle)]


def section(lab: Lab) -> str:
    header = ["program", "the mosaic's C ÷ 4K's", "4K and mosaic predict 2M"]
    header += ["4K and 2M predict the mosaic"]
    halves = format_table(header, [_from_half_way(lab, name) for name in lab.studies])
    return (
        "## Two-point extrapolation\n\n"
        "The OPERA report finds that a line through two page sizes misses the third by 42% (from "
        "4K and 2M), 18% (4K and 1G) and 49% (2M and 1G) for GUPS on 32 GB, while a line suffices "
        "on 2 and 8 GB.\n\n"
        "Errors of a line in C, on measured user time, with 95% intervals.\n\n"
        f"{_on_three_page_sizes(lab)}\n"
        f"The same with the mosaic that lies half way in C, which needs no 1G pages:\n\n{halves}"
    )
