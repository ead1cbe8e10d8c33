"""The lines of `perf stat`'s default output."""

import re

from pagelab.formats.numbers import GROUPED, PLAIN, plain
from pagelab.formats.perf_stat.names import is_like_an_event
from pagelab.formats.perf_stat.rows import CPU, CPU_GROUP, EVENT, NO_COUNT, THREAD, TIME, UNITS, Row

_START = (
    rf"(?:(?:.*\s)??(?P<time>{TIME})\s+|\s*)"
    rf"(?:(?P<cpus>{CPU})\s+|(?P<group>{CPU_GROUP})\s+\d+\s+|(?P<thread>{THREAD})\s+)??"
)
_ROW = re.compile(
    rf"{_START}(?P<count>{GROUPED}|{NO_COUNT})"
    rf"(?:(?: |\s+(?=(?:{'|'.join(sorted(UNITS))})\s))(?P<unit>[A-Za-z%]+))?\s+"
    rf"(?P<event>{EVENT})(?: \((?P<late_unit>msec)\))?(?:\s+(?P<cgroup>[^\s#(\[]\S*))?"
    r"(?P<notes>\s*[#(\[].*|\s*)"
)
_FURTHER_METRIC = re.compile(rf"{_START}#\s+-?\d.*")
_SHARE = re.compile(rf"[(\[]\s*({PLAIN})%\s*[)\]]")
_METRIC = re.compile(rf"#\s+({PLAIN})[\s%]")
# perf sets counts flush right in 18 bytes, of which a narrow space takes three.
_LEAST_WIDTH = 10


def text_row(number: int, line: str, is_expected: bool) -> Row | None:
    """Where none `is_expected`, a line needs more than the shape of a number and a word."""
    if not (match := _ROW.fullmatch(line)):
        return None
    is_aligned = match.end("count") >= _LEAST_WIDTH and "  " in line[: match.start("event")]
    if not (is_like_an_event(match["event"]) or (is_expected and is_aligned)):
        return None
    cpus = match["cpus"] or match["group"]
    row = Row(
        number,
        match["event"],
        match["count"],
        match["unit"] or match["late_unit"] or "",
        time=plain(match["time"]) if match["time"] else None,
        place=cpus or match["thread"] or "",
        is_of_cpus=bool(cpus),
        cgroup=match["cgroup"] or "",
    )
    _take_notes(row, match["notes"])
    return row


def is_like_a_text_row(line: str) -> bool:
    return bool(re.match(r"[ \d.,]{17}\d +[A-Za-z]", line))


def continues(row: Row, line: str) -> bool:
    """An event with several metrics has its share of the time at the end of the last one."""
    if not _FURTHER_METRIC.fullmatch(line):
        return False
    _take_notes(row, line)
    return True


def _take_notes(row: Row, notes: str) -> None:
    row.is_repeated |= "+-" in notes
    row.decimals += _METRIC.findall(notes)
    if share := _SHARE.search(notes):
        row.running = float(plain(share[1]) / 100)
        row.decimals.append(share[1])
