"""The specifications that `--huge` and `--base` take."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pagelab.errors import PagelabError, errors_at
from pagelab.files import StrPath
from pagelab.layouts.formats import read_layout
from pagelab.layouts.layout import ANONYMOUS_POOLS, PAGE_2M, Layout, Pool, Window, parse_pool
from pagelab.units import parse_size

_SPEC = re.compile(r"(all|brk|mmap|file|bss)(?::([^:-]+)-([^:-]*))?(?::([^:-]+))?")


def build_layout(
    layout: Layout | StrPath | None = None,
    *,
    huge: str | Iterable[str] = (),
    bases: Mapping[Pool, int] | None = None,
) -> Layout:
    """Starts from a layout, a layout file or nothing, and lays each `huge` specification over it.

    A specification is `all`, `none`, `all:1G`, `brk`, `brk:0-64M`, `mmap:1G-` or `mmap:1G-2G:1G`.
    `bases` moves pools to other addresses.
    """
    if not isinstance(layout, Layout):
        layout = Layout() if layout is None else read_layout(layout)
    if bases:
        layout = Layout(
            layout.windows, pool_sizes=layout.pool_sizes, bases={**layout.bases, **bases}
        )
    for spec in [huge] if isinstance(huge, str) else huge:
        with errors_at(f"--huge {spec}"):
            layout = layout.with_windows(_apply(spec.strip().lower(), layout))
    return layout


def _apply(spec: str, layout: Layout) -> list[Window]:
    if spec == "none":
        return []
    match = _SPEC.fullmatch(spec)
    if not match:
        raise PagelabError(
            "write all, none, all:1G, or POOL:START-END[:PAGE_SIZE] as in brk:0-64M "
            "or mmap:1G-2G:1G"
        )
    start = parse_size(match[2] or "0")
    page_size = parse_size(match[4]) if match[4] else PAGE_2M
    windows = list(layout.windows)
    for pool in ANONYMOUS_POOLS if match[1] == "all" else [parse_pool(match[1])]:
        room = layout.pool_size(pool) - start
        end = parse_size(match[3]) if match[3] else start + room - room % max(page_size, 1)
        if end == start and match[1] == "all" and not match[2]:
            continue  # This pool is smaller than one page.
        if pool == "bss" and match[1] == "all" and match[2]:
            continue  # Offsets that suit both heaps say nothing of static data.
        new = Window(pool, start, end, page_size)
        windows = [part for old in windows for part in _outside(old, new)] + [new]
    return windows


def _outside(old: Window, new: Window) -> list[Window]:
    if old.pool != new.pool:
        return [old]
    parts = ((old.start, min(old.end, new.start)), (max(old.start, new.end), old.end))
    return [replace(old, start=start, end=end) for start, end in parts if start < end]


def parse_bases(specs: Iterable[str]) -> dict[Pool, int]:
    """Reads specifications such as `mmap:2G`."""
    bases = {}
    for spec in specs:
        pool, _, address = spec.replace("=", ":").partition(":")
        try:
            bases[parse_pool(pool)] = parse_size(address)
        except PagelabError as error:
            raise PagelabError(f"--base {spec}: {error}; an example is mmap:2G") from error
    return bases
