"""A layout and the rules that make one valid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from types import MappingProxyType
from typing import Literal

from pagelab.errors import PagelabError
from pagelab.units import GIB, KIB, MIB, TIB, format_size

Pool = Literal["brk", "mmap", "file", "shared", "bss", "code"]
POOLS: tuple[Pool, ...] = ("brk", "mmap", "file", "shared", "bss", "code")
#: pagelab chooses their addresses. The others lie wherever the program is loaded.
PLACED_POOLS: tuple[Pool, ...] = ("brk", "mmap", "file", "shared")
ANONYMOUS_POOLS: tuple[Pool, ...] = ("brk", "mmap", "bss")
#: What `--huge all` puts on huge pages.
DATA_POOLS: tuple[Pool, ...] = (*ANONYMOUS_POOLS, "shared")
#: They have only 2M pages, and only those of THP.
READ_ONLY_POOLS: tuple[Pool, ...] = ("file", "code")
#: A huge page can hold several of their mappings, or a part of one, and their bases can shift.
HEAP_POOLS: tuple[Pool, ...] = ("brk", "mmap")
NO_SUCH_POOL = "the pools are brk, mmap, bss, shared, code and file"

PAGE_4K, PAGE_2M, PAGE_1G = 4 * KIB, 2 * MIB, GIB
PAGE_SIZES = (PAGE_4K, PAGE_2M, PAGE_1G)

#: A pool without a given size may grow this far. It costs nothing: no address is reserved.
POOL_CAPACITY = 8 * TIB
#: Clear of the executable, of the kernel's own mmap area in either direction, and of Valgrind.
_POOL_ORIGINS: dict[Pool, int] = {"brk": 32 * TIB, "mmap": 48 * TIB, "file": 64 * TIB}
#: The shared pool takes the first of these that the others leave free.
_SHARED_ORIGINS = [TIB * it for it in (23, *range(68, 0, -1))]
#: An executable that is not position-independent lies below, and pagelab's own code above.
_LOWEST_BASE, _HIGHEST_BASE = 2 * GIB, 68 * TIB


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
            return f"is in no pool; {NO_SUCH_POOL}"
        if self.page_size not in PAGE_SIZES:
            return "has a page size other than 4K, 2M or 1G"
        if self.pool in READ_ONLY_POOLS and self.page_size == PAGE_1G:
            return f"is in the {self.pool} pool, which has only 4K and 2M pages"
        if not 0 <= self.start < self.end:
            return "must end after it starts, at offsets from 0"
        if self.end > POOL_CAPACITY:
            return f"ends beyond the largest pool, {format_size(POOL_CAPACITY)}"
        if self.start % PAGE_4K:
            return "does not start at a multiple of 4K"
        if self.pool not in HEAP_POOLS and self.page_size != PAGE_4K and self.start % PAGE_2M:
            return f"does not start at a multiple of 2M, and the {self.pool} pool cannot shift"
        if self.pool == "shared" and self.start % self.page_size:
            return "does not start at a multiple of 1G, and the shared pool cannot shift"
        if (self.end - self.start) % self.page_size:
            return f"is not a whole number of {format_size(self.page_size)} pages"
        return None

    def __str__(self) -> str:
        end = "" if self.end == POOL_CAPACITY else format_size(self.end)
        return f"{self.pool}:{format_size(self.start)}-{end}:{format_size(self.page_size)}"


class Layout:
    """Huge-page windows, and any sizes and addresses for the pools."""

    def __init__(
        self,
        windows: Iterable[Window] = (),
        *,
        pool_sizes: Mapping[Pool, int] | None = None,
        bases: Mapping[Pool, int] | None = None,
    ) -> None:
        self._pool_sizes, self._origins = dict(pool_sizes or {}), dict(bases or {})
        for pool in {*self._pool_sizes, *self._origins} - {*PLACED_POOLS}:
            raise PagelabError(
                f"only brk, mmap, shared and file take a size or an address, not {pool}"
            )
        for pool, size in self._pool_sizes.items():
            if size % PAGE_4K or not 0 <= size <= POOL_CAPACITY:
                raise PagelabError(
                    f"the {pool} pool cannot have a size of {size}; "
                    f"give a multiple of 4K, up to {format_size(POOL_CAPACITY)}"
                )
        ordered = sorted(windows)
        for first, second in pairwise(ordered):
            if first.pool == second.pool and first.end > second.start:
                raise PagelabError(f"the windows {first} and {second} overlap")
        self._windows = _join([window for window in ordered if window.page_size != PAGE_4K])
        origins = _POOL_ORIGINS | self._origins
        self._bases = {pool: origins.get(pool, 0) + self._shift(pool) for pool in POOLS}
        if "shared" not in origins:
            self._bases["shared"] = next(filter(self._has_room_at, _SHARED_ORIGINS))
        self._check_bases()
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

    @property
    def bases(self) -> Mapping[Pool, int]:
        """The addresses that were asked for."""
        return MappingProxyType(self._origins)

    def with_windows(self, windows: Iterable[Window]) -> "Layout":
        return Layout(windows, pool_sizes=self._pool_sizes, bases=self._origins)

    def pool_size(self, pool: Pool) -> int:
        return self._pool_sizes.get(pool, POOL_CAPACITY)

    def pool_base(self, pool: Pool) -> int:
        """The address of offset 0. For `bss` and `code`, which only a run can locate, it is 0."""
        return self._bases[pool]

    def addresses(self, window: Window) -> tuple[int, int]:
        base = self._bases[window.pool]
        return base + window.start, base + window.end

    def _has_room_at(self, base: int) -> bool:
        end = base + self.pool_size("shared")
        return all(
            end < self._bases[it] or self._bases[it] + self.pool_size(it) < base
            for it in _POOL_ORIGINS
        )

    def _check_bases(self) -> None:
        for pool, base in self._origins.items():
            if base % PAGE_1G or not _LOWEST_BASE <= base <= _HIGHEST_BASE:
                raise PagelabError(
                    f"the {pool} pool cannot start at {format_size(base)}; give a multiple of 1G "
                    f"from {format_size(_LOWEST_BASE)} to {format_size(_HIGHEST_BASE)}"
                )
        for pair in combinations(PLACED_POOLS, 2):
            lower, upper = sorted(pair, key=self.pool_base)
            if self.pool_base(lower) + self.pool_size(lower) > self.pool_base(upper):
                raise PagelabError(
                    f"the {lower} pool, of {format_size(self.pool_size(lower))}, would run into "
                    f"the {upper} pool; put them further apart, or size it in a layout file"
                )

    def _shift(self, pool: Pool) -> int:
        """A window needs only 4K alignment, because the pool's base moves to align it."""
        windows = [window for window in self._windows if window.pool == pool]
        if not windows or pool not in HEAP_POOLS:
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
        return vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._windows)

    def __repr__(self) -> str:
        bases = f", bases={self._origins!r}" if self._origins else ""
        return f"Layout({list(self._windows)!r}, pool_sizes={self._pool_sizes!r}{bases})"


def parse_pool(text: str) -> Pool:
    for pool in POOLS:
        if text.strip().lower() == pool:
            return pool
    raise PagelabError(f"{text!r} is not a pool; {NO_SUCH_POOL}")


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
