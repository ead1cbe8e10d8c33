"""The result of `stat` as text that fits 100 columns."""

import textwrap
from collections.abc import Iterator

from pagelab.models.mmu.results import Stat
from pagelab.report.stat.tables import Table, absences, printable, scope_note, tables_of

_WIDTH, _NAME_WIDTH, _LONGEST_CELL = 100, 46, 28


def describe_stat(stat: Stat) -> str:
    heading = printable(stat.subject + (f", on {stat.cpu}" if stat.cpu else ""))
    blocks = ["\n".join(map(_wrap, filter(None, [heading, scope_note(stat)])))]
    blocks += ["\n".join(_lay_out(table)) for table in tables_of(stat)]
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


def _lay_out(table: Table) -> Iterator[str]:
    """Columns that do not fit continue below."""
    name_width = _NAME_WIDTH + (30 if table.key.startswith("functions") else 0)
    lines = [
        (table.title, [_shorten(it, _LONGEST_CELL) for it in table.columns], ""),
        *((f"  {row.name}", row.cells, ", ".join(row.tags)) for row in table.rows),
    ]
    width = max(11, *(len(cell) for _, cells, _ in lines for cell in cells)) + 2
    room = _WIDTH - name_width - 2 - max(len(tags) for *_, tags in lines)
    step = max(1, room // width)
    for first in range(0, len(table.columns), step):
        for name, cells, tags in lines:
            numbers = "".join(cell.rjust(width) for cell in cells[first : first + step])
            yield f"{_shorten(name, name_width).ljust(name_width)}{numbers}  {tags}".rstrip()
    yield from (_wrap(note, "  ") for note in table.notes)
