"""Huge pages by the size of an allocation, in place of its address."""

from dataclasses import KW_ONLY, dataclass

from pagelab.errors import PagelabError
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, POOL_CAPACITY


@dataclass(frozen=True)
class SizeRule:
    """Allocations of more than `above` bytes start with up to `max_pages` huge pages each."""

    above: int
    _: KW_ONLY
    max_pages: int | None = None
    page_size: int = PAGE_2M

    def __post_init__(self) -> None:
        if self.page_size not in (PAGE_2M, PAGE_1G):
            raise PagelabError("--page-size must be 2M or 1G")
        if not 0 <= self.above <= POOL_CAPACITY:
            raise PagelabError("--above must be a size from 0 to 8T")
        if self.max_pages is not None and self.max_pages < 0:
            raise PagelabError("--max-pages must be 0 or more")
