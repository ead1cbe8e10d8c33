"""Arranges the rows of parameter sweeps as lines over one swept key."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pagelab.sim.results import DesignResult, Value


@dataclass(frozen=True)
class Sweep:
    #: The key on the horizontal axis.
    key: str
    #: Whether its values are all finite numbers; otherwise they are only labels.
    is_numeric: bool
    #: By label: the series, with the values of its other keys.
    lines: dict[str, list[DesignResult]]


def find_sweeps(results: Sequence[DesignResult]) -> list[Sweep]:
    """Series that sweep the same keys go together, so that their lines can be compared."""
    by_keys: dict[frozenset[str], list[DesignResult]] = defaultdict(list)
    for result in results:
        by_keys[frozenset(result.swept)].append(result)
    return [sweep for rows in by_keys.values() if (sweep := _arrange(rows))]


def _arrange(rows: list[DesignResult]) -> Sweep | None:
    values = {key: {row.swept[key] for row in rows} for key in rows[0].swept}
    varying = [key for key in values if len(values[key]) > 1]
    if not varying:
        return None
    is_numeric = {key: all(map(_is_number, values[key])) for key in varying}
    along = max(varying, key=lambda key: (is_numeric[key], len(values[key])))
    lines = defaultdict(list)
    for row in rows:
        others = [f"{key}={row.swept[key]}" for key in varying if key != along]
        lines[", ".join([row.series, *others])].append(row)
    return Sweep(along, is_numeric[along], dict(lines))


def _is_number(value: Value) -> bool:
    return not isinstance(value, bool | str) and math.isfinite(value)
