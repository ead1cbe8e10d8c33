"""A layout and the rules that make one valid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from types import MappingProxyType
from typing import Literal

from pagelab.errors import PagelabError
from pagelab.units import GIB, KIB, MIB, TIB, format_size

Pool = Literal["brk", "mmap", "file"]
POOLS: tuple[Pool, ...] = ("brk", "mmap", "file")
ANONYMOUS_POOLS: tuple[Pool, ...] = ("brk", "mmap")

PAGE_4K, PAGE_2M, PAGE_1G = 4 * KIB, 2 * MIB, GIB
PAGE_SIZES = (PAGE_4K, PAGE_2M, PAGE_1G)

#: A pool without a given size may grow this far. It costs nothing: no address is reserved.
POOL_CAPACITY = 8 * TIB
#: Clear of the executable, of the kernel's own mmap area in either direction, and of Valgrind.
_POOL_ORIGINS: dict[Pool, int] = {"brk": 32 * TIB, "mmap": 48 * TIB, "file": 64 * TIB}


@dataclass(frozen=True, order=True)
class Window:
    """Offsets `start` up to `end` of a pool, on pages of `page_size` bytes."""

    pool: Pool
    start: int
    end: int
    page_size: int = PAGE_2M

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise PagelabError(f"the window {self} {problem}")

    def _problem(self) -> str | None:
        if self.pool not in POOLS:
            return "is in no pool; the pools are brk, mmap and file"
        if self.page_size not in PAGE_SIZES:
            return "has a page size other than 4K, 2M or 1G"
        if self.pool == "file" and self.page_size != PAGE_4K:
            return "is in the file pool, which has only 4K pages; use brk or mmap"
        if not 0 <= self.start < self.end:
            return "must end after it starts, at offsets from 0"
        if self.end > POOL_CAPACITY:
            return f"ends beyond the largest pool, {format_size(POOL_CAPACITY)}"
        if self.start % PAGE_4K:
            return "does not start at a multiple of 4K"
        if (self.end - self.start) % self.page_size:
            return f"is not a whole number of {format_size(self.page_size)} pages"
        return None

    def __str__(self) -> str:
        end = "" if self.end == POOL_CAPACITY else format_size(self.end)
        return f"{self.pool}:{format_size(self.start)}-{end}:{format_size(self.page_size)}"


class Layout:
    """Huge-page windows, and the sizes of those pools that are not to size themselves."""

    def __init__(
        self, windows: Iterable[Window] = (), pool_sizes: Mapping[Pool, int] | None = None
    ) -> None:
        self._pool_sizes = dict(pool_sizes or {})
        for pool, size in self._pool_sizes.items():
            if pool not in POOLS or size % PAGE_4K or not 0 <= size <= POOL_CAPACITY:
                raise PagelabError(
                    f"the {pool} pool cannot have a size of {size}; "
                    f"give a multiple of 4K, up to {format_size(POOL_CAPACITY)}"
                )
        ordered = sorted(windows)
        for first, second in pairwise(ordered):
            if first.pool == second.pool and first.end > second.start:
                raise PagelabError(f"the windows {first} and {second} overlap")
        self._windows = _join([window for window in ordered if window.page_size != PAGE_4K])
        self._bases = {pool: _POOL_ORIGINS[pool] + self._shift(pool) for pool in POOLS}
        for window in self._windows:
            if window.end > self.pool_size(window.pool):
                raise PagelabError(
                    f"the window {window} ends beyond its pool, "
                    f"whose size is {format_size(self.pool_size(window.pool))}"
                )

    @property
    def windows(self) -> tuple[Window, ...]:
        """In address order. Adjacent windows of one page size are joined."""
        return self._windows

    @property
    def pool_sizes(self) -> Mapping[Pool, int]:
        return MappingProxyType(self._pool_sizes)

    def pool_size(self, pool: Pool) -> int:
        return self._pool_sizes.get(pool, POOL_CAPACITY)

    def pool_base(self, pool: Pool) -> int:
        """The address of offset 0."""
        return self._bases[pool]

    def addresses(self, window: Window) -> tuple[int, int]:
        base = self._bases[window.pool]
        return base + window.start, base + window.end

    def _shift(self, pool: Pool) -> int:
        """A window needs only 4K alignment, because the pool's base moves to align it."""
        windows = [window for window in self._windows if window.pool == pool]
        if not windows:
            return 0
        largest = max(windows, key=lambda window: window.page_size)
        shift = -largest.start % largest.page_size
        for window in windows:
            if (shift + window.start) % window.page_size:
                raise PagelabError(
                    f"the windows {largest} and {window} cannot both be aligned; their starts "
                    f"must differ by a multiple of {format_size(window.page_size)}"
                )
        return shift

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        return (self._windows, self._pool_sizes) == (other._windows, other._pool_sizes)

    def __hash__(self) -> int:
        return hash(self._windows)

    def __repr__(self) -> str:
        return f"Layout({list(self._windows)!r}, {self._pool_sizes!r})"


def _join(ordered: list[Window]) -> tuple[Window, ...]:
    joined: list[Window] = []
    for window in ordered:
        last = joined[-1] if joined else None
        if last and (last.pool, last.end, last.page_size) == (
            window.pool,
            window.start,
            window.page_size,
        ):
            joined[-1] = replace(last, end=window.end)
        else:
            joined.append(window)
    return tuple(joined)
