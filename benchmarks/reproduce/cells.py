"""Numbers as they stand in the tables. A dash is a number that cannot be had."""

import statistics
from collections.abc import Iterable

UNKNOWN = "–"


def percent(share: float | None, digits: int = 1) -> str:
    return UNKNOWN if share is None else f"{round(100 * share, digits) + 0:,.{digits}f}%"


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:,.2f}×"


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
