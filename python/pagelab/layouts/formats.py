"""Layout files: the forms that Mosalloc and mosalloc-rs use, told apart by their contents."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath, write_text
from pagelab.layouts.flags import has_flags, layout_of_flags, split_flags
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, POOLS, Layout, Pool, Window, parse_pool
from pagelab.tables import DELIMITERS, column_key, parse_table, read_text
from pagelab.units import parse_size

_log = logging.getLogger(__name__)

_COLUMNS = ("type", "pageSize", "startOffset", "endOffset")
_SYNONYMS = {"pool": "type", "start": "startOffset", "end": "endOffset"}
_POOL_SIZE_ROW = "-1"
#: The columns of page numbers and of their offset, for each page size. The spelling is Mosalloc's.
_RANGE_COLUMNS = {
    PAGE_2M: ("ragions_list_2mb", "offset_2mb"),
    PAGE_1G: ("ragions_list_1gb", "offset_1gb"),
}

_Cells = dict[str, str]


def read_layout(path: StrPath) -> Layout:
    """Reads a layout file. Of a file that holds several, `FILE:3` names the third."""
    name, number = str(path), None
    if not Path(name).exists() and (match := re.fullmatch(r"(.+):(\d{1,9})", name)):
        name, number = match[1], int(match[2])
    layouts = read_layouts(name)
    if number is None and len(layouts) > 1:
        _log.warning(
            "%s holds %d layouts, of which this is the first; name another as %s:2",
            *(name, len(layouts), name),
        )
    if number is not None and not 1 <= number <= len(layouts):
        raise PagelabError(f"{name} holds {len(layouts)} layout(s), so it has no number {number}")
    return layouts[(number or 1) - 1]


def read_layouts(path: StrPath) -> list[Layout]:
    """Every layout in a file: a CSV file holds one, and a file of flags one on each line."""
    file = Path(path)
    text = re.sub(r"(^|[ \t])#.*", "", read_text(file), flags=re.MULTILINE)
    if has_flags(text) and not re.search(rf"^\W*({'|'.join(POOLS)})\W", text, re.I | re.M):
        return _read_flags(file, text)
    # A unit stays with its number, and a list in its cell, whatever separates the cells.
    text = re.sub(r"(?<=\d)[ \xa0](?=[kmgt]i?b?\b|b\b)", "", text, flags=re.IGNORECASE)
    text = re.sub(r"\[[^]\n]*\]", lambda found: _compact_list(found[0]), text)
    if "poolsize" in column_key(text) and "offset2mb" in column_key(text):
        names = ["pool_type", "pool_size", *(n for pair in _RANGE_COLUMNS.values() for n in pair)]
        spellings = {each: name for name in names for each in (name, name.replace("rag", "reg"))}
        return [_read_rows(file, text, spellings, names[:2], _add_range_row)]
    spellings = {name: name for name in _COLUMNS} | _SYNONYMS
    return [_read_rows(file, text, spellings, _COLUMNS, _add_row)]


@contextmanager
def _errors_at(place: object) -> Iterator[None]:
    try:
        yield
    except PagelabError as error:
        raise PagelabError(f"{place}: {error}") from error


def _read_flags(file: Path, text: str) -> list[Layout]:
    lines: dict[int, _Cells] = {}
    pending = ""
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        pending += " " + line.strip().removesuffix("\\")
        if not line.strip().endswith("\\"):
            if has_flags(pending):
                with _errors_at(f"{file}, line {number}"):
                    lines[number] = split_flags(pending)
            pending = ""
    merged = {flag: value for values in lines.values() for flag, value in values.items()}
    if len(merged) == sum(map(len, lines.values())):  # No flag repeats: one layout, folded.
        lines = {min(lines): merged}
    layouts = []
    for number, values in lines.items():
        with _errors_at(f"{file}, line {number}"):
            layouts.append(layout_of_flags(values))
    return layouts


def _read_rows(
    file: Path,
    text: str,
    spellings: dict[str, str],
    required: Iterable[str],
    add: Callable[[_Cells, list[Window], dict[Pool, int]], None],
) -> Layout:
    lacks_header = re.match(rf"\W*({'|'.join(POOLS)})\W+\d", text, re.IGNORECASE)
    table = parse_table(
        file, text, spellings, list(required), DELIMITERS + " ", _COLUMNS if lacks_header else None
    )
    windows: list[Window] = []
    sizes: dict[Pool, int] = {}
    for row in table.rows:
        with _errors_at(f"{file}, line {row.line}"):
            if empty := [name for name in required if not row.cells[name]]:
                raise PagelabError(f"{empty[0]} is missing")
            add(row.cells, windows, sizes)
    if any(re.search(r"\d\s*[-–]", cell) for row in table.rows for cell in row.cells.values()):
        _log.info("%s: as in Mosalloc, a range of pages leaves out its end; 0-3 is 3 pages.", file)
    with _errors_at(file):
        return Layout(windows, sizes)


def _set_size(sizes: dict[Pool, int], pool: Pool, size: int) -> None:
    if sizes.setdefault(pool, size) != size:
        raise PagelabError(f"the {pool} pool already has another size")


def _add_row(cells: _Cells, windows: list[Window], sizes: dict[Pool, int]) -> None:
    pool = parse_pool(cells["type"])
    start, end = parse_size(cells["startOffset"]), parse_size(cells["endOffset"])
    if re.fullmatch(r"[-−–]1([.,]0+)?([eE]\+?0+)?|\(1([.,]0+)?\)", cells["pageSize"]):
        _set_size(sizes, pool, end - start)
    elif start != end:  # Mosalloc's generators write empty windows.
        windows.append(Window(pool, start, end, parse_size(cells["pageSize"])))


def _compact_list(text: str) -> str:
    return "[" + "&".join(_list_items(text)) + "]"


def _list_items(text: str) -> list[str]:
    return re.findall(r"[^][,;&'\s]+", re.sub(r"\s*[-–]\s*", "-", text))


def _add_range_row(cells: _Cells, windows: list[Window], sizes: dict[Pool, int]) -> None:
    pool = parse_pool(cells["pool_type"])
    _set_size(sizes, pool, parse_size(cells["pool_size"]))
    for page_size, (pages, offset) in _RANGE_COLUMNS.items():
        shift = parse_size(cells.get(offset) or "0")
        for first, end in _page_ranges(cells.get(pages, "")):
            windows.append(
                Window(pool, shift + first * page_size, shift + end * page_size, page_size)
            )


def _page_ranges(text: str) -> list[tuple[int, int]]:
    """Sorted and disjoint; a page may be listed twice."""
    ranges = []
    for item in _list_items(text):
        match = re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise PagelabError(f"{item!r} is not a page number or a range, as in [0-3,7]")
        ranges.append((int(match[1]), max(int(match[2] or 0), int(match[1]) + 1)))
    merged: list[tuple[int, int]] = []
    for first, end in sorted(ranges):
        if merged and first <= merged[-1][1]:
            first, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((first, end))
    return merged


def write_layout(layout: Layout, path: StrPath) -> None:
    """Writes Mosalloc's main form, which has no place for the pools' addresses."""
    rows: list[Iterable[object]] = [_COLUMNS]
    rows += [(pool, _POOL_SIZE_ROW, 0, size) for pool, size in layout.pool_sizes.items()]
    rows += [(each.pool, each.page_size, each.start, each.end) for each in layout.windows]
    write_text(Path(path), "".join(",".join(map(str, row)) + "\n" for row in rows))
