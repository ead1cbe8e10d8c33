"""What a recipe is: the guests to boot, and how to read what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from pagelab.big.guest.results import GuestRun
from pagelab.errors import file_errors

Row = dict[str, str | bool | int | float | None]
SIMULATED, MEASURED = "simulated", "measured"


@dataclass(frozen=True)
class Guest:
    #: Also the name of the folder for its files.
    name: str
    script: str
    memory: int
    programs: tuple[str, ...] = ()
    paged: bool = True
    timed: bool = True


@dataclass(frozen=True)
class Outcome:
    run: GuestRun
    folder: Path

    def text(self, name: str) -> str:
        with file_errors("read", self.folder / name):
            return (self.folder / name).read_text(errors="replace")

    def table(self, name: str) -> pd.DataFrame:
        with file_errors("read", self.folder / name):
            return pd.read_csv(self.folder / name)

    def growth(self, phase: str, counter: str) -> int | None:
        """Of a counter in /proc/vmstat, over a command that the script ran with `counted`."""
        before, after = (
            dict(map(str.split, self.text(f"{phase}.{moment}.vmstat").splitlines())).get(counter)
            for moment in ("before", "after")
        )
        return None if before is None or after is None else int(after) - int(before)


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    #: A tail has a row a latency, and shows the share of events that took at least as long.
    kind: Literal["tail", "lines", "areas", "bars"]
    #: The columns are the series, x and y, in that order; `labels` describe the last two.
    data: pd.DataFrame
    labels: tuple[str, str]
    logarithmic: bool = False


@dataclass(frozen=True)
class Findings:
    #: The first cell of each names it, and `source` says where its numbers come from.
    rows: list[Row]
    plots: list[Plot]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    title: str
    #: What was done, and what the numbers leave out.
    method: str
    default_memory: int
    guests: Callable[[int], list[Guest]]
    analyse: Callable[[Mapping[str, Outcome]], Findings]
    #: Whether it is about evicted pages, and so has nothing to show without them.
    needs_eviction: bool = False
