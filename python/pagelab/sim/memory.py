"""The free memory that the OS model starts from."""

import re
from itertools import zip_longest
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.layouts.layout import PAGE_2M, PAGE_4K
from pagelab.tables import read_text

_ZONE = re.compile(r"Node\s+\d+\s*,?\s*zone\s+(\S+)(.*)", re.IGNORECASE)
_LIKE_A_ZONE = re.compile(r"zone\s+\S+\s+\d+\s+\d+|(?:\d+\s+){10}", re.IGNORECASE)
# x86-64 has 11. A wrapped or cut line loses the last, which are the huge pages.
_LEAST_ORDERS, _MOST_ORDERS = 11, 31
_SAVE_AGAIN = "save it with `cat /proc/buddyinfo > FILE`"
_ORDER_2M = 9
#: Without a size, synthetic memory comes in portions of what the program touches, and this much
#: more. Smaller ones would leave a program that scatters its first touches without large pages.
_SPARE_SHARE = 0.1


def read_buddyinfo(path: Path) -> list[int]:
    """The free blocks of each order, summed over the nodes and the zones that programs get."""
    lines = enumerate(read_text(path).splitlines(), start=1)
    zones: dict[str, list[int]] = {}
    for number, line in lines:
        if not (match := _ZONE.search(line)):
            if _LIKE_A_ZONE.search(line):
                raise PagelabError(f"{path}, line {number}: counts without a node; {_SAVE_AGAIN}")
            continue
        name, counts = " ".join(line[match.start() : match.end(1)].split()), match[2].split()
        if not 0 < len(counts) <= _MOST_ORDERS or not all(
            re.fullmatch(r"[0-9]{1,12}", it) for it in counts
        ):
            raise PagelabError(
                f"{path}, line {number}: expected a count of blocks for each order; {_SAVE_AGAIN}"
            )
        if len(counts) < _LEAST_ORDERS:
            raise PagelabError(
                f"{path}, line {number}: only {len(counts)} of {_LEAST_ORDERS} orders, as if the "
                f"line was wrapped or cut; {_SAVE_AGAIN}"
            )
        if name in zones:
            raise PagelabError(f"{path}, line {number}: {name} appears again; keep one snapshot")
        if zones and len(counts) != len(first := next(iter(zones.values()))):
            raise PagelabError(
                f"{path}, line {number}: {len(counts)} orders, where other zones have "
                f"{len(first)}; {_SAVE_AGAIN}"
            )
        zones[name] = [int(count) for count in counts]
    if not zones:
        raise PagelabError(
            f"{path} is not a copy of /proc/buddyinfo: no line names a node and a zone"
        )
    # The kernel keeps the lowest 16 MiB for devices.
    usable = [counts for name, counts in zones.items() if not name.upper().endswith(" DMA")]
    blocks = [sum(counts) for counts in zip_longest(*usable, fillvalue=0)]
    if not any(blocks):
        raise PagelabError(f"{path} shows no free memory")
    return blocks


def _synthetic_blocks(level: float, size: int) -> list[int]:
    """That share lies in blocks below 2M, as much in each size; the rest in the fewest blocks."""
    frames = size // PAGE_4K
    large = round(frames * (1 - level) / (1 << _ORDER_2M)) << _ORDER_2M
    large = min(large, frames >> _ORDER_2M << _ORDER_2M)
    small = [((frames - large) // _ORDER_2M) >> order for order in range(_ORDER_2M)]
    small[0] += frames - large - _frames(small)
    return small + [large >> order & 1 for order in range(_ORDER_2M, large.bit_length())]


def _frames(blocks: list[int]) -> int:
    return sum(count << order for order, count in enumerate(blocks))


def _scaled(blocks: list[int], size: int) -> list[int]:
    frames = size // PAGE_4K
    scaled = [count * frames // _frames(blocks) for count in blocks]
    scaled[0] += frames - _frames(scaled)
    return scaled


def describe_memory(
    size: int | None, fragmentation: float | Path | None, compaction: bool, touched: int = 0
) -> dict[str, object]:
    """In the form that the simulator takes. `touched` is the program's memory on 4K pages."""
    if isinstance(fragmentation, Path):
        blocks = read_buddyinfo(fragmentation)
        blocks = _scaled(blocks, size) if size else blocks
    else:
        portion = (int(touched * (1 + _SPARE_SHARE)) // PAGE_2M + 1) * PAGE_2M
        blocks = _synthetic_blocks(fragmentation, size or portion) if fragmentation else []
    return {
        "contiguous": None if blocks else size,
        "blocks": blocks,
        "refills": size is None,
        "compaction": compaction,
    }
