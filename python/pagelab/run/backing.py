"""Chooses between THP and hugetlb, and says what is lacking when neither will do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pagelab.errors import PagelabError
from pagelab.host import hugepages, numa
from pagelab.host.limits import hugetlb_room
from pagelab.host.reservation import Need, may_reserve, reserved
from pagelab.layouts.layout import (
    HEAP_POOLS,
    PAGE_1G,
    PAGE_2M,
    POOL_CAPACITY,
    READ_ONLY_POOLS,
    Layout,
)
from pagelab.layouts.rule import SizeRule
from pagelab.units import format_size

Backing = Literal["thp", "hugetlb"]
BackingChoice = Literal["auto", "thp", "hugetlb"]


def page_needs(layout: Layout, rule: SizeRule | None = None) -> dict[int, Need]:
    """What each page size in a layout would take of hugetlb."""
    if rule:
        # A 2M pool can grow on demand; for 1G, expect one allocation that takes all it may.
        pages = rule.max_pages if rule.page_size == PAGE_1G else None
        return {rule.page_size: Need(1 if pages is None else pages, is_open_ended=True)}
    needs, backed = {}, [it for it in layout.windows if it.pool not in READ_ONLY_POOLS]
    for size in sorted({window.page_size for window in backed}):
        windows = [window for window in backed if window.page_size == size]
        bounded = [window for window in windows if window.end + size <= POOL_CAPACITY]
        # A window without an end takes pages as the program grows. Most have only heaps.
        growing = [it for it in windows if it.end + size > POOL_CAPACITY and it.pool in HEAP_POOLS]
        pages = len(growing) + sum((window.end - window.start) // size for window in bounded)
        needs[size] = Need(pages, is_open_ended=len(bounded) < len(windows))
    return needs


@contextmanager
def pages_at_hand(
    needs: dict[int, Need], choice: BackingChoice, reserve: bool
) -> Iterator[BackingChoice]:
    """Reserves pages for the block if asked to, and yields the backing that this implies."""
    if reserve and choice == "thp":
        raise PagelabError("--reserve is for hugetlb; leave out either it or --backing thp")
    with reserved(needs if reserve else {}):
        choice = "hugetlb" if reserve else choice
        choose_backings(needs, choice, has_reserved=reserve)
        yield choice


def choose_backings(
    needs: dict[int, Need], choice: BackingChoice, has_reserved: bool = False
) -> dict[int, Backing]:
    """The backing for each page size. `auto` prefers THP, which needs no root."""
    if choice not in ("auto", "thp", "hugetlb"):
        raise PagelabError(f"{choice!r} is not a backing; choose auto, thp or hugetlb")
    return {size: _choose(size, need, choice, has_reserved) for size, need in needs.items()}


def _choose(page_size: int, need: Need, choice: BackingChoice, has_reserved: bool) -> Backing:
    if page_size == PAGE_1G and choice == "thp":
        raise PagelabError("THP has no 1G pages; use --backing auto or --backing hugetlb")
    no_thp = None
    if page_size == PAGE_2M and choice != "hugetlb":
        if (no_thp := hugepages.why_no_thp()) is None:
            return "thp"
        if choice == "thp":
            raise PagelabError(no_thp)
    if shortfall := hugetlb_shortfall(page_size, need, has_reserved):
        raise PagelabError(f"{no_thp}. Or use hugetlb: {shortfall}" if no_thp else shortfall)
    return "hugetlb"


def thp_fallbacks() -> int:
    """The faults since boot for which the kernel had no THP."""
    found = re.search(r"^thp_fault_fallback (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def hugetlb_shortfall(page_size: int, need: Need, has_reserved: bool = False) -> str | None:
    name = format_size(page_size)
    if not hugepages.hugetlb_pool(page_size).exists():
        return f"this machine has no {name} hugetlb pages; choose another page size"
    amount = f"{need.pages} or more" if need.is_open_ended else str(need.pages)
    needs = f"the layout needs {amount} hugetlb pages of {name}"
    free = hugepages.free_hugetlb_pages(page_size)
    if free < need.pages:
        return f"{needs} and {free} are free; {_remedy(page_size, need, free, has_reserved)}"
    if (room := hugetlb_room(page_size)) and room[0] < need.pages:
        return f"{needs} and {free} are free, but this cgroup may take {room[0]}; raise {room[1]}"
    return None


def _remedy(page_size: int, need: Need, free: int, has_reserved: bool) -> str:
    if has_reserved and may_reserve():
        return (
            "the kernel found no more free memory in one piece. Free some, run "
            "`echo 1 | sudo tee /proc/sys/vm/compact_memory`, or reserve the pages at boot with "
            f"`hugepagesz={format_size(page_size)} hugepages={need.pages}`"
        )
    homes = numa.home_nodes()
    is_confined = len(homes) == 1 and (numa.NODES / "node1").exists()
    pool = hugepages.hugetlb_pool(page_size, homes[0] if is_confined else None)
    total = int((pool / "nr_hugepages").read_text()) + need.pages - free
    return (
        f"run as root with --reserve (`mosalloc` without -d), or reserve them with "
        f"`echo {total} | sudo tee {pool}/nr_hugepages`"
        + (", or with a number that covers the program's memory" if need.is_open_ended else "")
    )
