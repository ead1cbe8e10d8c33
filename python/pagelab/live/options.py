"""The options that `try` and `apply` share."""

from pagelab.errors import PagelabError
from pagelab.layouts.layout import PAGE_2M
from pagelab.units import as_size

#: Our calls take no more than this share of the time either, so they alone cannot exceed it.
MOST_SLOWDOWN = 0.3


def require_slowdown(share: float) -> None:
    if not 0.01 <= share <= 1:
        raise PagelabError("--max-slowdown is a share from 0.01 to 1, such as 0.1 for 10%")


def budget_of(budget: int | str | None) -> int | None:
    size = None if budget is None else as_size(budget)
    if size is not None and size < PAGE_2M:
        raise PagelabError("--budget must be at least one huge page; give 2M or more")
    return size


def flags_of(sparse: bool, one_way: bool) -> list[str]:
    return ["--sparse"] * sparse + ["--one-way"] * one_way
