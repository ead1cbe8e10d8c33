"""Layouts as text: Mosalloc's CSV file, and the specifications that `--huge` takes."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath, write_text
from pagelab.layouts.layout import ANONYMOUS_POOLS, PAGE_2M, POOLS, Layout, Pool, Window
from pagelab.tables import read_table
from pagelab.units import parse_size

_COLUMNS = ("type", "pageSize", "startOffset", "endOffset")
_POOL_SIZE_ROW = "-1"
_SPEC = re.compile(r"(all|brk|mmap|file)(?::([^:-]+)-([^:-]*))?(?::([^:-]+))?")


def read_layout(path: StrPath) -> Layout:
    """Reads a CSV file with the columns `type,pageSize,startOffset,endOffset`."""
    table = read_table(Path(path), {name: name for name in _COLUMNS}, _COLUMNS)
    windows: list[Window] = []
    sizes: dict[Pool, int] = {}
    for row in table.rows:
        try:
            _add_row(row.cells, windows, sizes)
        except PagelabError as error:
            raise PagelabError(f"{path}, line {row.line}: {error}") from error
    try:
        return Layout(windows, sizes)
    except PagelabError as error:
        raise PagelabError(f"{path}: {error}") from error


def _add_row(cells: dict[str, str], windows: list[Window], sizes: dict[Pool, int]) -> None:
    if empty := [name for name in _COLUMNS if not cells[name]]:
        raise PagelabError(f"{empty[0]} is missing")
    pool = _parse_pool(cells["type"])
    start, end = parse_size(cells["startOffset"]), parse_size(cells["endOffset"])
    if re.fullmatch(r"[-−]1([.,]0+)?([eE]\+?0+)?", cells["pageSize"]):
        if sizes.setdefault(pool, end - start) != end - start:
            raise PagelabError(f"the {pool} pool already has another size")
    elif start != end:  # Mosalloc's generators write empty windows.
        windows.append(Window(pool, start, end, parse_size(cells["pageSize"])))


def _parse_pool(text: str) -> Pool:
    for pool in POOLS:
        if text.lower() == pool:
            return pool
    raise PagelabError(f"{text!r} is not a pool; the pools are brk, mmap and file")


def write_layout(layout: Layout, path: StrPath) -> None:
    rows: list[Iterable[object]] = [_COLUMNS]
    rows += [(pool, _POOL_SIZE_ROW, 0, size) for pool, size in layout.pool_sizes.items()]
    rows += [(each.pool, each.page_size, each.start, each.end) for each in layout.windows]
    write_text(Path(path), "".join(",".join(map(str, row)) + "\n" for row in rows))


def build_layout(layout: Layout | StrPath | None = None, huge: str | Iterable[str] = ()) -> Layout:
    """Starts from a layout, a layout file or nothing, and lays each `huge` specification over it.

    A specification is `all`, `none`, `all:1G`, `brk`, `brk:0-64M`, `mmap:1G-` or `mmap:1G-2G:1G`.
    """
    if not isinstance(layout, Layout):
        layout = Layout() if layout is None else read_layout(layout)
    for spec in [huge] if isinstance(huge, str) else huge:
        try:
            layout = _apply(spec.strip().lower(), layout)
        except PagelabError as error:
            raise PagelabError(f"--huge {spec}: {error}") from error
    return layout


def _apply(spec: str, layout: Layout) -> Layout:
    if spec == "none":
        return Layout((), layout.pool_sizes)
    match = _SPEC.fullmatch(spec)
    if not match:
        raise PagelabError(
            "write all, none, all:1G, or POOL:START-END[:PAGE_SIZE] as in brk:0-64M "
            "or mmap:1G-2G:1G"
        )
    start = parse_size(match[2] or "0")
    page_size = parse_size(match[4]) if match[4] else PAGE_2M
    windows = list(layout.windows)
    for pool in ANONYMOUS_POOLS if match[1] == "all" else [_parse_pool(match[1])]:
        room = layout.pool_size(pool) - start
        end = parse_size(match[3]) if match[3] else start + room - room % max(page_size, 1)
        if end == start and match[1] == "all" and not match[2]:
            continue  # This pool is smaller than one page.
        new = Window(pool, start, end, page_size)
        windows = [part for old in windows for part in _outside(old, new)] + [new]
    return Layout(windows, layout.pool_sizes)


def _outside(old: Window, new: Window) -> list[Window]:
    if old.pool != new.pool:
        return [old]
    parts = ((old.start, min(old.end, new.start)), (max(old.start, new.end), old.end))
    return [replace(old, start=start, end=end) for start, end in parts if start < end]
