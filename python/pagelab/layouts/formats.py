"""Layout files: the forms that Mosalloc and mosalloc-rs use, told apart by their contents."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pagelab.errors import PagelabError, errors_at
from pagelab.files import StrPath, write_text
from pagelab.layouts.flags import group_flags, has_flags, layout_of_flags
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, POOLS, Layout, Pool, Window, parse_pool
from pagelab.tables import DELIMITERS, column_key, parse_table, read_text
from pagelab.units import MIB, parse_size

_log = logging.getLogger(__name__)

_COLUMNS = ("type", "pageSize", "startOffset", "endOffset")
_SYNONYMS = {"pool": "type", "start": "startOffset", "end": "endOffset"}
_POOL_SIZE_ROW = "-1"
#: Room for a million windows.
_MOST_BYTES = 64 * MIB
#: The columns of page numbers and of their offset, for each page size. The spelling is Mosalloc's.
_RANGE_COLUMNS = {
    PAGE_2M: ("ragions_list_2mb", "offset_2mb"),
    PAGE_1G: ("ragions_list_1gb", "offset_1gb"),
}

#: The start of a row in either CSV form.
_ROW = rf"""(?i)^(?:[^\S\n]|[,;|"'])*({"|".join(POOLS)})[\s,;|"']+[-−–(]?\d"""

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
    text = re.sub(r"(^|[ \t])#.*", "", read_text(file, _MOST_BYTES), flags=re.MULTILINE)
    if has_flags(text) and not re.search(_ROW, text, re.MULTILINE):
        return _read_flags(file, text)
    # A unit stays with its number, and a list in its cell, whatever separates the cells.
    text = re.sub(r"(?<=\d)[ \xa0](?=[kmgt]i?b?\b|b\b)", "", text, flags=re.IGNORECASE)
    text = re.sub(r"\[[^][\n]*\]", lambda found: _compact_list(found[0]), text)
    is_listing = re.search(_ROW + r".*\[", text, re.MULTILINE)
    if is_listing or all(word in column_key(text) for word in ("pooltype", "poolsize")):
        names = ["pool_type", "pool_size", *(n for pair in _RANGE_COLUMNS.values() for n in pair)]
        spellings = {
            name.replace("ragions", word): name
            for name in names
            for word in ("ragions", "regions", "region", "ranges", "range")
        }
        return [_read_rows(file, text, spellings, names, _add_range_row)]
    spellings = {name: name for name in _COLUMNS} | _SYNONYMS
    return [_read_rows(file, text, spellings, _COLUMNS, _add_row)]


def _read_flags(file: Path, text: str) -> list[Layout]:
    try:
        lines = group_flags(text)
    except PagelabError as error:
        raise PagelabError(f"{file}, {error}") from error
    layouts = []
    for number, values in lines.items():
        with errors_at(f"{file}, line {number}"):
            layouts.append(layout_of_flags(values))
    return layouts


def _read_rows(
    file: Path,
    text: str,
    spellings: dict[str, str],
    columns: Sequence[str],
    add: Callable[[_Cells, list[Window], dict[Pool, int]], None],
) -> Layout:
    implied = columns if re.match(_ROW, text.lstrip(",;|\"' \t\n\xa0")) else None
    table = parse_table(file, text, spellings, columns, DELIMITERS + " ", implied)
    if table.repeats_its_header:
        _log.warning("%s repeats its header; all its rows are read as one layout.", file)
    windows: list[Window] = []
    sizes: dict[Pool, int] = {}
    for row in table.rows:
        with errors_at(f"{file}, line {row.line}"):
            add(row.cells, windows, sizes)
    if any(re.search(r"\w[-–]\d", cell) for row in table.rows for cell in row.cells.values()):
        _log.info("%s: as in Mosalloc, a range of pages leaves out its end; 0-3 is 3 pages.", file)
    with errors_at(file):
        return Layout(windows, pool_sizes=sizes)


def _require(cells: _Cells, *names: str) -> None:
    if empty := [name for name in names if not cells[name]]:
        raise PagelabError(f"{empty[0]} is missing")


def _set_size(sizes: dict[Pool, int], pool: Pool, size: int) -> None:
    if sizes.setdefault(pool, size) != size:
        raise PagelabError(f"the {pool} pool already has another size")


def _add_row(cells: _Cells, windows: list[Window], sizes: dict[Pool, int]) -> None:
    _require(cells, *_COLUMNS)
    pool = parse_pool(cells["type"])
    start, end = parse_size(cells["startOffset"]), parse_size(cells["endOffset"])
    if re.fullmatch(r"[-−–]1([.,]0+)?([eE]\+?0+)?|\(1([.,]0+)?\)", cells["pageSize"]):
        _set_size(sizes, pool, end - start)
    elif start != end:  # Mosalloc's generators write empty windows.
        windows.append(Window(pool, start, end, parse_size(cells["pageSize"])))


def _compact_list(text: str) -> str:
    return "[" + "&".join(_list_items(text)) + "]"


def _list_items(text: str) -> list[str]:
    return re.findall(r"[^][,;&'\s]+", re.sub(r" ?[-–] ?", "-", " ".join(text.split())))


def _add_range_row(cells: _Cells, windows: list[Window], sizes: dict[Pool, int]) -> None:
    _require(cells, "pool_type", "pool_size")
    pool = parse_pool(cells["pool_type"])
    _set_size(sizes, pool, parse_size(cells["pool_size"]))
    for page_size, (pages, offset) in _RANGE_COLUMNS.items():
        shift = parse_size(cells[offset] or "0")
        for first, end in _page_ranges(cells[pages]):
            windows.append(
                Window(pool, shift + first * page_size, shift + end * page_size, page_size)
            )


def _page_ranges(text: str) -> list[tuple[int, int]]:
    """Mosalloc joins the items that touch or overlap, and then leaves out each range's end."""
    items = []
    for item in _list_items(text):
        match = re.fullmatch(
            r"(\d{1,12}|0x[\da-f]{1,10})(?:-(\d{1,12}|0x[\da-f]{1,10}))?", item.lower()
        )
        first, last = map(parse_size, (match[1], match[2] or match[1])) if match else (1, 0)
        if last < first:
            raise PagelabError(f"{item!r} is not a page number or a range, as in [0-3,7]")
        items.append((first, last))
    joined: list[tuple[int, int, bool]] = []
    for first, last in sorted(items):
        has_range = first < last
        if joined and first <= joined[-1][1] + 1:
            first, earlier_last, had_range = joined.pop()
            last, has_range = max(last, earlier_last), has_range or had_range
        joined.append((first, last, has_range))
    for first, last, has_range in joined:
        if first < last and not has_range:
            _log.warning("Pages %d to %d are all huge; Mosalloc would drop the last.", first, last)
    return [(first, last + (not has_range)) for first, last, has_range in joined]


def write_layout(layout: Layout, path: StrPath) -> None:
    """Writes Mosalloc's main form, which has no place for the pools' addresses."""
    rows: list[Iterable[object]] = [_COLUMNS]
    rows += [(pool, _POOL_SIZE_ROW, 0, size) for pool, size in layout.pool_sizes.items()]
    rows += [(each.pool, each.page_size, each.start, each.end) for each in layout.windows]
    write_text(Path(path), "".join(",".join(map(str, row)) + "\n" for row in rows))
