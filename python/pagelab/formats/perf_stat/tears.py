"""Mends the rows of intervals that the program's own output has torn.

perf writes a row to standard error field by field, so other output can land between any two. A torn
row has a head, which starts with its time, and perhaps a tail on a later line. Since every interval
has the same events, the whole rows show what the two must add up to.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

from pagelab.formats.numbers import plain
from pagelab.formats.perf_stat.rows import Row

#: perf pads the time to 16 columns. In `-j` it follows its key.
_HEAD = re.compile(r'(?:(?=[ \d]{6}\.) +|\{"interval" : )(\d+[.,]\d{9})(?!\d| seconds)')
#: After the time and the place, a line for a further metric has no count.
_FURTHER_METRIC = re.compile(r'\s#\s+-?\d|([^\w ])\1{3}|"metric-value"')
_FIELD_END = re.compile(r"(?<=\W)(?=\w)|(?<=[^\w\s])|(?<=\s)(?=\S)|(?<=\d[.,]\d\d)|$")
#: It starts with padding or a separator, or else has a share of the time or a padded name.
_TAIL = re.compile(r"\W|.*(?:\d[.,]\d\d|[A-Za-z/]\s\s)")
_SHARE_ALONE = re.compile(r"\s*(?:#.*)?\(\s*[\d.,]+%\)\s*")
#: Bounds on the search, for a program that prints much.
_LONGEST_HEAD, _MOST_TAILS = 300, 8

_Parser = Callable[[int, str], Row | None]


@dataclass
class Mended:
    #: By their numbers, the lines to read in place of the file's.
    lines: dict[int, str] = field(default_factory=dict)
    #: The times of the rows that are beyond repair, by their lines.
    lost: dict[int, Decimal] = field(default_factory=dict)


def mend(lines: list[str], rows: list[Row], parse: _Parser) -> Mended:
    """`rows` are those that `parse` has found in the `lines` as they are."""
    timed, mended = [row for row in rows if row.time], Mended()
    starts = [0, *(at for at, (a, b) in enumerate(pairwise(timed), 1) if _end(b) < _end(a))]
    for start, stop in pairwise([*starts, len(timed)]) if timed else ():
        first = timed[start - 1].line + 1 if start else 1
        last = timed[stop].line - 1 if stop < len(timed) else len(lines)
        _Intervals(lines, timed[start:stop], parse).mend(range(first, last + 1), mended)
    return mended


def _end(row: Row) -> Decimal:
    return row.time or Decimal(0)


def _shape(row: Row) -> tuple[str, str, str, bool, bool]:
    return row.event, row.unit, row.cgroup, bool(row.place), row.run_nanoseconds is None


class _Intervals:
    """Those of one run."""

    def __init__(self, lines: list[str], rows: list[Row], parse: _Parser) -> None:
        self._lines, self._parse = lines, parse
        seen = Counter(shape for shape, _ in {(_shape(row), row.time) for row in rows})
        most = max(seen.values())
        self._shapes = {shape for shape, times in seen.items() if 2 * times >= most}
        self._whole = {row.line: row for row in rows if _shape(row) in self._shapes}
        self._numbers = list(self._whole)
        self._times = {row.time for row in self._whole.values()}

    def mend(self, numbers: range, mended: Mended) -> None:
        heads = [it for it in numbers if it in self._whole or _HEAD.search(self._lines[it - 1])]
        for number, end in pairwise([*heads, numbers.stop]):
            if number in mended.lines:
                continue
            after = range(number + 1, end)
            if number in self._whole:
                self._fetch_share(number, after, mended)
            elif (head := _HEAD.search(self._lines[number - 1])) and self._fits(number, head):
                self._join(number, head, after, mended)

    def _fits(self, number: int, head: re.Match[str]) -> bool:
        """Whether it starts a row of this run, and is no output of the program, nor a metric."""
        at, time = bisect_left(self._numbers, number), plain(head[1])
        before = _end(self._whole[self._numbers[at - 1]]) if at else 0
        is_last = at == len(self._numbers)
        if time < before or not (is_last or time <= _end(self._whole[self._numbers[at]])):
            return False
        rest = head.string[head.end() :]
        return not _FURTHER_METRIC.search(rest) or any(it[0] in rest for it in self._shapes)

    def _fetch_share(self, number: int, after: range, mended: Mended) -> None:
        """A row of text is whole but for its share of the time."""
        row = self._whole[number]
        if row.run_nanoseconds is None and row.running == 1:
            for tail in (it for it in after if _SHARE_ALONE.fullmatch(self._lines[it - 1])):
                mended.lines |= {
                    number: f"{self._lines[number - 1]} {self._lines[tail - 1]}",
                    tail: "",
                }
                return

    def _join(self, number: int, head: re.Match[str], after: range, mended: Mended) -> None:
        start = head.string[head.start() :][:_LONGEST_HEAD]
        tails = list(self._tails(after))[:_MOST_TAILS]
        found = [
            (*it, tail) for tail in tails for it in self._rows(number, start, self._lines[tail - 1])
        ]
        if len({(row.key, row.count) for row, _, _ in found}) == 1:
            _, text, tail = min(found, key=lambda it: it[0].running)
            # Output that ends in the middle of a number would have become the count's first digits.
            has_numbers = any(self._lines[it - 1].isdigit() for it in range(number + 1, tail))
            if not (has_numbers and self._lines[tail - 1][:1].isdigit()):
                mended.lines |= {number: text, tail: ""}
                return
        mended.lines[number] = ""
        mended.lost[number] = plain(head[1])
        for tail in (it for it in tails if self._parse(it, self._lines[it - 1])):
            if plain(head[1]) in self._times or after.stop <= self._numbers[-1] or found:
                mended.lines[tail] = ""  # Or it would pass for another run.
            return

    def _tails(self, after: range) -> Iterator[int]:
        for number in after:
            line = self._lines[number - 1]
            if "Performance counter" in line or "# started on" in line:
                return
            if len(line) <= _LONGEST_HEAD and _TAIL.match(line):
                yield number

    def _rows(self, number: int, head: str, tail: str) -> Iterator[tuple[Row, str]]:
        """Of the head, perf has written whole fields, of which the last may be the event."""
        ends = {it.start() for it in _FIELD_END.finditer(head)}
        ends |= {head.find(it[0]) + len(it[0]) for it in self._shapes if it[0] in head}
        for start in (head[:end] for end in ends):
            row = self._parse(number, start + tail)
            is_in_one_piece = row and (row.count in start or row.count in tail)
            if row and row.time and is_in_one_piece and _shape(row) in self._shapes:
                yield row, start + tail
