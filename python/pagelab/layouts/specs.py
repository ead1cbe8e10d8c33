"""The specifications that `--huge` and `--base` take."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pagelab.errors import PagelabError, errors_at
from pagelab.files import StrPath
from pagelab.layouts.formats import read_layout
from pagelab.layouts.layout import (
    DATA_POOLS,
    HEAP_POOLS,
    PAGE_2M,
    PAGE_4K,
    POOLS,
    Layout,
    Pool,
    Window,
    parse_pool,
)
from pagelab.units import parse_size

_SPEC = re.compile(rf"(all|{'|'.join(POOLS)})(?::([^:-]+)-([^:-]*))?(?::([^:-]+))?")


def build_layout(
    layout: Layout | StrPath | None = None,
    *,
    huge: str | Iterable[str] = (),
    bases: Mapping[Pool, int] | None = None,
) -> Layout:
    """Starts from a layout, a layout file or nothing, and lays each `huge` specification over it.

    A specification is `all`, `none`, `all:1G`, `code`, `brk:0-64M`, `mmap:1G-` or `mmap:1G-2G:1G`.
    `bases` moves pools to other addresses.
    """
    if not isinstance(layout, Layout):
        layout = Layout() if layout is None else read_layout(layout)
    if bases:
        layout = Layout(
            layout.windows, pool_sizes=layout.pool_sizes, bases={**layout.bases, **bases}
        )
    specs, windows = [huge] if isinstance(huge, str) else list(huge), list(layout.windows)
    for spec in specs:
        with errors_at(f"--huge {spec}"):
            _apply(spec.strip().lower(), layout, windows)
    with errors_at(f"--huge {specs[0]}" if len(specs) == 1 else "--huge"):
        return layout.with_windows(windows) if specs else layout


def _apply(spec: str, layout: Layout, windows: list[Window]) -> None:
    """Changes `windows`, which stay in order."""
    if spec == "none":
        windows.clear()
        return
    match = _SPEC.fullmatch(spec)
    if not match:
        raise PagelabError(
            "write all, none, all:1G, or POOL:START-END[:PAGE_SIZE] as in brk:0-64M "
            "or mmap:1G-2G:1G"
        )
    start = parse_size(match[2] or "0")
    page_size = parse_size(match[4]) if match[4] else PAGE_2M
    for pool in DATA_POOLS if match[1] == "all" else [parse_pool(match[1])]:
        room = layout.pool_size(pool) - start
        end = parse_size(match[3]) if match[3] else start + room - room % max(page_size, 1)
        if end == start and match[1] == "all" and not match[2]:
            continue  # This pool is smaller than one page.
        if pool not in HEAP_POOLS and match[1] == "all" and match[2]:
            continue  # Offsets that suit both heaps say nothing of the other pools.
        _lay_over(windows, Window(pool, start, end, page_size))


def _lay_over(windows: list[Window], new: Window) -> None:
    first = bisect_right(windows, (new.pool, new.start), key=lambda it: (it.pool, it.end))
    last = bisect_left(windows, (new.pool, new.end), key=lambda it: (it.pool, it.start))
    covered = windows[first:last]
    windows[first:last] = [
        *(replace(it, end=new.start) for it in covered[:1] if it.start < new.start),
        *([new] if new.page_size != PAGE_4K else []),
        *(replace(it, start=new.end) for it in covered[-1:] if it.end > new.end),
    ]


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
