"""Tells runs apart where nothing announces them, and an interval run from its summary."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise

from pagelab.formats.perf_stat.blocks import Block
from pagelab.formats.perf_stat.rows import Row

# Counters that watch whole CPUs are started one after another.
MOST_STAGGER = 0.05
_COUNT_ROUNDING = Decimal("0.01")


@dataclass
class Run:
    block: Block
    rows: list[Row]
    #: The seconds that its intervals cover.
    span: float | None


def find_runs(blocks: list[Block]) -> list[Run]:
    runs: list[Run] = []
    for block in blocks:
        parts = [block.rows] if block.subject is not None else list(_split(block))
        for position, rows in enumerate(filter(None, parts)):
            may_be_a_summary = runs and (position or not block.is_announced)
            if may_be_a_summary and _is_summary(rows, runs[-1].rows):
                runs[-1] = replace(runs[-1], block=block, rows=rows)
            else:
                runs.append(Run(block, rows, _span(rows)))
    return runs


def _split(block: Block) -> Iterator[list[Row]]:
    start = 0
    for position, (before, row) in enumerate(pairwise(block.rows), start=1):
        if bool(before.time) != bool(row.time) or (row.time or 0) < (before.time or 0):
            ended, start = block.rows[start:position], position
            yield from _split_at_repeats(ended, block.is_announced)
            # A summary's counters are read while the task runs, so their times need not agree.
            last = [(None, *it.key[1:]) for it in ended if it.time and it.time == before.time]
            if last == [it.key for it in block.rows[start : start + len(last)]]:
                yield block.rows[start : start + len(last)]
                start += len(last)
    yield from _split_at_repeats(block.rows[start:], block.is_announced)


def _split_at_repeats(rows: list[Row], is_announced: bool) -> Iterator[list[Row]]:
    """An event comes again in the next run, but also in the same one if it was named twice."""
    keys = [row.key for row in rows]
    period = len(set(keys))
    if not is_announced and period > 1 and keys == keys[:period] * (len(keys) // period):
        yield from (rows[start : start + period] for start in range(0, len(rows), period))
        return
    start = 0
    seen: dict[object, Row] = {}
    for position, row in enumerate(rows):
        earlier = seen.get(row.key)
        if earlier and not row.time and not _ran_together(earlier, row, is_announced):
            end = position
            while rows[end - 1] is not earlier and _ran_together(rows[end - 1], row, False):
                end -= 1
            yield rows[start:end]
            start, seen = end, {it.key: it for it in rows[end:position]}
        seen[row.key] = row
    yield rows[start:]


def _ran_together(first: Row, second: Row, is_likely: bool) -> bool:
    is_alike = first.was_enabled_like(second, MOST_STAGGER * is_likely)
    return is_likely if is_alike is None else is_alike


def _is_summary(rows: list[Row], intervals: list[Row]) -> bool:
    """`--summary` prints the totals after the intervals, in most formats without saying so."""
    if rows[0].time or not intervals[0].time:
        return False
    parts = defaultdict(list)
    for row in intervals:
        parts[row.key[1:]].append(row)
    totals = defaultdict(list)
    for row in rows:
        totals[row.key[1:]].append(row)

    def adds_up(whole: list[Row], cells: list[Row]) -> bool:
        if any(row.running < 1 for row in whole):
            return bool(cells)  # Each interval was scaled by itself.
        return bool(cells) and abs(_sum(whole) - _sum(cells)) <= _COUNT_ROUNDING * len(cells)

    agreeing = sum(adds_up(whole, parts[key]) for key, whole in totals.items())
    return 2 * agreeing > len(totals)


def _sum(rows: list[Row]) -> Decimal:
    return sum((row.value for row in rows if row.value), Decimal(0))


def _span(rows: list[Row]) -> float | None:
    times = sorted({row.time for row in rows if row.time})
    if not times:
        return None
    step = max((later - earlier for earlier, later in pairwise(times)), default=0)
    starts_late = len(times) > 2 and 2 * times[0] > 3 * step
    return float(times[-1] - times[0] + step if starts_late else times[-1])
