"""What counters yield, whether they ran here or their output was imported."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

Source = Literal["measured", "simulated"]


class Reading(BaseModel):
    """One event's count."""

    #: None unless it was counted.
    value: int | float | None
    unit: str = ""
    status: Literal["counted", "not counted", "not supported"] = "counted"
    #: The share of the time that it had a counter. Below 1, `value` is an estimate, scaled up.
    running: float = 1.0


class Counts(BaseModel):
    """The counts of one run, or of the passes that stand for one."""

    label: str = ""
    #: By the names that `perf` gives them.
    events: dict[str, Reading] = {}
    #: What the events amount to, such as `walks` and `walks:u`; only those that are known.
    quantities: dict[str, float] = {}
    #: Why a quantity that was asked for is unknown.
    missing: dict[str, str] = {}
    #: Seconds.
    runtime: float | None = None
    user_time: float | None = None
    system_time: float | None = None
    #: Joules, with no zone counted twice.
    energy: float | None = None
    #: What `energy` is the sum of, such as `package-0` and `package-0/dram`.
    energy_zones: dict[str, float] = {}
    caveats: list[str] = []


def mean_by_zone(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each over the runs that have it."""
    zones = dict.fromkeys(zone for run in runs for zone in run)
    return {zone: fmean(run[zone] for run in runs if zone in run) for zone in zones}


class FunctionMisses(BaseModel):
    function: str
    #: The file that holds its code, or `[kernel]`.
    module: str
    #: Of all walks, or of all samples of them.
    share: float
    source: Source
