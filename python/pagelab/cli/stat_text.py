"""The result of `stat` as text that fits 100 columns."""

import textwrap
from bisect import bisect_left
from collections.abc import Iterator

from pagelab.stat.results import Configuration, Stat
from pagelab.stat.tables import Part, absences, parts_of, scope_note
from pagelab.text import printable
from pagelab.units import describe_size

_WIDTH, _NAME_WIDTH, _CELL_WIDTH, _LONGEST_LABEL = 100, 44, 14, 20
_BARS, _BAR_COUNT = "▁▂▃▄▅▆▇█", 40
#: Each is drawn as a share of the peak of resident memory.
_DRAWN = {
    "resident": "resident",
    "anonymous": "anonymous",
    "huge": "on huge pages",
    "referenced": "used within ¼ s",
}


def describe_stat(stat: Stat) -> str:
    labels = [printable(it.label) for it in stat.configurations]
    is_long = any(len(label) > _LONGEST_LABEL for label in labels)
    numbers = {label: f"[{at}]" for at, label in enumerate(labels, start=1) if is_long}
    headers = numbers if len(labels) > 1 else dict.fromkeys(labels, "")
    heading = [printable(stat.subject + (f", on {stat.cpu}" if stat.cpu else "")), scope_note(stat)]
    heading += [f"{number} {label}" for label, number in numbers.items() if len(labels) > 1]
    blocks = ["\n".join(map(_wrap, filter(None, heading)))]
    for part in parts_of(stat):
        if part.key == "mappings":
            table = textwrap.indent(str(part.table), "  ")
            blocks.append("\n".join([part.title, table, *(_wrap(it, "  ") for it in part.notes)]))
            continue
        columns = [headers.get(it, it) for it in part.table.header[1:]]
        blocks.append("\n".join(_lay_out(part, columns)))
        if part.key == "memory":
            blocks += filter(None, ("\n".join(_over_time(it)) for it in stat.configurations))
    if missing := absences(stat):
        lines = (f"{', '.join(topics)}: {reason}" for reason, topics in missing.items())
        blocks.append("\n".join(["Unknown", *(_wrap(it, "  ", "    ") for it in lines)]))
    return "\n\n".join(blocks)


def _wrap(text: str, indent: str = "", later: str | None = None) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=later or indent,
        break_on_hyphens=False,
    )


def _shorten(text: str, width: int) -> str:
    """Keeps both ends, since names of files and functions differ at either."""
    half = (width - 1) // 2
    return text if len(text) <= width else f"{text[: width - 1 - half]}…{text[-half:]}"


def _lay_out(part: Part, columns: list[str]) -> Iterator[str]:
    """Names give way to the numbers, and columns that still do not fit continue below."""
    rows = zip(part.table.rows, part.table.tags, strict=True)
    lines = [
        (part.title, columns, ""),
        *((f"  {name}", cells, ", ".join(tags)) for (name, *cells), tags in rows),
    ]
    width = max(_CELL_WIDTH, *(len(cell) + 2 for _, cells, _ in lines for cell in cells))
    room = _WIDTH - 2 - max(len(tags) for *_, tags in lines)
    longest = max(len(name) for name, *_ in lines)
    step = min(len(columns), max(1, (room - min(longest, _NAME_WIDTH)) // width))
    name_width = min(max(longest, _NAME_WIDTH + step * (_CELL_WIDTH - width)), room - step * width)
    for first in range(0, len(columns), step):
        for name, cells, tags in lines:
            numbers = "".join(cell.rjust(width) for cell in cells[first : first + step])
            yield f"{_shorten(name, name_width).ljust(name_width)}{numbers}  {tags}".rstrip()
    yield from (_wrap(note, "  ") for note in part.notes)


def _over_time(configuration: Configuration) -> Iterator[str]:
    footprint = configuration.footprint
    if footprint is None or footprint.peak is None or len(footprint.samples) < 2:
        return
    end, top = footprint.samples[-1].time, footprint.peak.resident
    moments = [end * (at / _BAR_COUNT) for at in range(1, _BAR_COUNT + 1)]
    label = printable(configuration.label)
    yield _wrap(f"Memory of {label} over {end:,.2f} s, from 0 to {describe_size(top)}")
    for field, name in _DRAWN.items():
        known = [it for it in footprint.samples if getattr(it, field) is not None]
        places = (bisect_left(known, moment, key=lambda it: it.time) for moment in moments)
        sizes = [min(getattr(known[at], field), top) if at < len(known) else 0 for at in places]
        if any(sizes):
            bars = (_BARS[round(it / top * (len(_BARS) - 1))] if it else " " for it in sizes)
            yield f"  {name}".ljust(_NAME_WIDTH + 2) + "".join(bars) + "  measured"
