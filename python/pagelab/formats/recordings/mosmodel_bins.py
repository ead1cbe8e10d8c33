"""Reads Mosmodel's miss profile, `mem_bins_2mb.csv`."""

import re
from collections import Counter
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.formats.recordings.recording import Recording
from pagelab.layouts.layout import PAGE_2M, PAGE_4K, Pool
from pagelab.tables import parse_table

BINS_HEADER = re.compile(r"page.?number.*num.?accesses|num.?accesses.*page.?number", re.IGNORECASE)
_COLUMNS = ("PAGE_NUMBER", "PAGE_TYPE", "NUM_ACCESSES")
_POOLS: dict[str, Pool] = {"brk": "brk", "anon": "mmap", "file": "file"}
_WHOLE_NUMBER = re.compile(r"(\d{1,20})(?:\.0)?")


def read_bins(path: Path, text: str) -> Recording:
    # Its sibling with 4K bins differs only in its name.
    bin_size = PAGE_4K if "4kb" in path.name.lower() else PAGE_2M
    misses: Counter[tuple[Pool, int]] = Counter()
    outside = 0
    for row in parse_table(path, text, {name: name for name in _COLUMNS}, _COLUMNS).rows:
        page, kind, count = (row.cells[name].lower() for name in _COLUMNS)
        where = f"{path}, line {row.line}"
        samples = _count(count, f"{where}: NUM_ACCESSES")
        if kind == "unknown":
            outside += samples
        elif kind in _POOLS:
            offset = _count(page, f"{where}: PAGE_NUMBER") * bin_size
            misses[_POOLS[kind], offset - offset % PAGE_2M] += samples
        else:
            raise PagelabError(f"{where}: PAGE_TYPE is {kind!r}, not brk, anon, file or unknown")
    if not misses.total():
        raise PagelabError(f"{path} has no miss in any pool; have Mosmodel record it again")
    caveats = [
        "Mosmodel's bins are offsets under Mosalloc, which keeps the whole heap in brk; they fit "
        "only runs that do the same."
    ]
    if outside:
        share = outside / (outside + misses.total())
        caveats.append(f"{share:.1%} of the samples in {path} are in no pool, and are left out.")
    return Recording(
        samples=misses.total(),
        by_pool_offset=+misses,
        why_no_regions=f"{path} holds offsets in pools, not addresses; use `pool_regions`",
        caveats=caveats,
    )


def _count(cell: str, what: str) -> int:
    number = _WHOLE_NUMBER.fullmatch(cell)
    if not number:
        raise PagelabError(f"{what} is {cell!r}; write a whole number from 0, without separators")
    return int(number[1])
