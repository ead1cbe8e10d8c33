"""Adds up an event's rows over intervals, CPUs and threads."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise

from pagelab.formats.perf_stat.names import parse_name
from pagelab.formats.perf_stat.rows import Row
from pagelab.formats.readings import Reading

#: perf takes these from the clock and from `wait4`; they belong to no one CPU or thread.
TOOL_EVENTS = ("duration_time", "user_time", "system_time")


@dataclass
class Totals:
    events: dict[str, Reading]
    #: For each event, the share of its rows' time in which it was enabled but never counted.
    gaps: dict[str, float]


def is_tool_event(event: str) -> bool:
    return parse_name(event).event in TOOL_EVENTS


def number_duplicates(rows: list[Row]) -> list[Row]:
    """An event that was named twice becomes `cycles` and `cycles#2`."""
    seen: Counter[object] = Counter()
    numbered = []
    for row in rows:
        seen[row.key] += 1
        is_first = seen[row.key] == 1
        numbered.append(row if is_first else replace(row, event=f"{row.event}#{seen[row.key]}"))
    return numbered


def add_up(rows: list[Row]) -> Totals:
    times = sorted({row.time for row in rows if row.time})
    lengths = {end: float(end - start) for start, end in pairwise([Decimal(0), *times])}
    if len(times) > 2:  # An excerpt's first interval does not start at 0.
        lengths[times[0]] = min(lengths[times[0]], max(lengths[time] for time in times[1:]))
    by_event = defaultdict(list)
    for row in rows:
        by_event[row.event].append(row)
    totals = Totals({}, {})
    for event, cells in by_event.items():
        if is_tool_event(event):
            cells = list(
                {it.time: it for it in sorted(cells, key=lambda it: it.value or 0)}.values()
            )
        totals.events[event], totals.gaps[event] = _total(cells, lengths)
    return totals


def reading_of(row: Row) -> Reading:
    return _total([row], {})[0]


def _total(cells: list[Row], lengths: dict[Decimal, float]) -> tuple[Reading, float]:
    def weight(row: Row) -> float:
        return lengths.get(row.time or Decimal(0), 1.0)

    counted = [row for row in cells if row.value is not None]
    # A task that slept through an interval is also `<not counted>`, but was enabled for no time.
    gaps = [row for row in cells if row.count == "<not counted>" and row.running < 1]
    if not counted:
        is_supported = any(row.count == "<not counted>" for row in cells)
        status = "not counted" if is_supported else "not supported"
        fields = {"value": None, "unit": cells[0].unit, "status": status, "running": 0.0}
        return Reading.model_validate(fields), 0.0
    total = sum((row.value or 0 for row in counted), Decimal(0))
    gap = sum(map(weight, gaps)) / sum(map(weight, counted + gaps))
    running = counted[0].running
    if any(row.running != running for row in counted):
        times = [row.enabled_nanoseconds or weight(row) for row in counted]
        running = sum(row.running * time for row, time in zip(counted, times, strict=True))
        running /= sum(times)
    value = int(total) if total == int(total) else float(total)
    return Reading(value=value, unit=counted[0].unit, running=running * (1 - gap)), gap
