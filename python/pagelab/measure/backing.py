"""Chooses between THP and hugetlb, and says what is lacking when neither will do."""

from typing import Literal

from pagelab.errors import PagelabError
from pagelab.host import hugepages
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, POOL_CAPACITY, Layout
from pagelab.units import format_size

Backing = Literal["thp", "hugetlb"]
BackingChoice = Literal["auto", "thp", "hugetlb"]


def choose_backings(layout: Layout, choice: BackingChoice) -> dict[int, Backing]:
    """The backing for each page size in the layout. `auto` prefers THP, which needs no root."""
    if choice not in ("auto", "thp", "hugetlb"):
        raise PagelabError(f"{choice!r} is not a backing; choose auto, thp or hugetlb")
    sizes = sorted({window.page_size for window in layout.windows})
    return {size: _choose(layout, size, choice) for size in sizes}


def _choose(layout: Layout, page_size: int, choice: BackingChoice) -> Backing:
    if page_size == PAGE_1G and choice == "thp":
        raise PagelabError("THP has no 1G pages; use --backing auto or --backing hugetlb")
    no_thp = None
    if page_size == PAGE_2M and choice != "hugetlb":
        if (no_thp := hugepages.why_no_thp()) is None:
            return "thp"
        if choice == "thp":
            raise PagelabError(no_thp)
    if shortfall := _hugetlb_shortfall(layout, page_size):
        raise PagelabError(f"{no_thp}. Or use hugetlb: {shortfall}" if no_thp else shortfall)
    return "hugetlb"


def _hugetlb_shortfall(layout: Layout, page_size: int) -> str | None:
    name = format_size(page_size)
    if not hugepages.hugetlb_pool(page_size).exists():
        return f"this machine has no {name} hugetlb pages; choose another page size"
    windows = [window for window in layout.windows if window.page_size == page_size]
    # A window without an end takes pages as the program grows into it.
    bounded = [window for window in windows if window.end + page_size <= POOL_CAPACITY]
    open_ended = len(windows) - len(bounded)
    needed = open_ended + sum((window.end - window.start) // page_size for window in bounded)
    free = hugepages.free_hugetlb_pages(page_size)
    if free >= needed:
        return None
    total = hugepages.hugetlb_count(page_size, "nr") + needed - free
    amount = f"{needed} or more" if open_ended else str(needed)
    return (
        f"the layout needs {amount} hugetlb pages of {name} and {free} are free; reserve them "
        f"with `echo {total} | sudo tee {hugepages.hugetlb_pool(page_size)}/nr_hugepages`"
        + (", or with a number that covers the program's memory" if open_ended else "")
    )
