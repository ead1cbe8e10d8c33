"""Which regions of running processes can safely go on huge pages, and why the others cannot."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from pagelab import _native
from pagelab.host.limits import available_memory
from pagelab.layouts import kinds
from pagelab.layouts.layout import PAGE_2M
from pagelab.run.in_place.held import Held, Tree
from pagelab.run.in_place.pagemap import (
    PAGE,
    PAGES,
    Entries,
    huge_regions,
    splits_free_zeros,
    touched_regions,
)
from pagelab.run.in_place.spaces import (
    Advise,
    PrivateSpace,
    SharedSpace,
    Space,
    key_of_object,
    spans_of,
)
from pagelab.text import as_text

Obstacle = Literal[
    "file",
    "small",
    "unaligned",
    "sparse",
    "zeros",
    "no room",
    "forked",
    "one-way",
    "MADV_NOHUGEPAGE",
    "PR_SET_THP_DISABLE",
    "hidden",
    "refused",
]
#: A region with less of its pages is sparse.
_LEAST_FILL = 0.5
#: Of the resident memory: what filled holes may add, and what may differ after the way back.
_MOST_GROWTH, _MOST_LASTING_CHANGE = 0.1, 0.015
#: Of the memory that the machine and the cgroups have left.
_MOST_OF_THE_ROOM = 0.25
#: Once several processes map this share of an object's regions, the rest is soon to follow.
_CROWDED = 0.25


class Region(NamedTuple):
    """2 MiB of a process's private memory, or of a shared object."""

    space: str
    position: int


class LiveMapping(BaseModel):
    """Measured bytes. Shared memory is listed once, for the first process that has it."""

    pid: int
    start: int
    end: int
    name: str
    kind: kinds.MemoryKind
    resident: int
    huge: int
    #: What `apply` could put on huge pages, in whole ones. None if that cannot be seen.
    reachable: int | None = 0
    #: The resident bytes on small pages that it would leave, by the reason.
    skipped: dict[Obstacle, int] = {}

    def skip(self, obstacle: Obstacle, size: int) -> None:
        if size > 0:
            self.skipped = self.skipped | {obstacle: self.skipped.get(obstacle, 0) + size}


@dataclass
class Reachable:
    mapping: LiveMapping
    #: In the process for which the mapping is listed.
    address: int
    #: The pages that it has, and those of them that hold only zeros.
    pages: int
    zeros: int = 0
    is_one_way: bool = False
    is_contiguous: bool = False


@dataclass(frozen=True)
class Rules:
    sparse: bool = False
    #: Also memory that the kernel would not split again.
    one_way: bool = False
    #: The change is to stay for long, so any process that has shared memory will come to map it.
    is_lasting: bool = False
    #: Whether the memory may be read, to find its pages of zeros.
    may_read: bool = True


@dataclass
class Memory:
    """That of a tree of processes."""

    tree: Tree
    rules: Rules = field(default_factory=Rules)
    advise: Advise = Held.advise
    mappings: list[LiveMapping] = field(default_factory=list)
    reachable: dict[Region, Reachable] = field(default_factory=dict)
    _shared: dict[str, SharedSpace] = field(default_factory=dict)
    _surveyed: set[str] = field(default_factory=set)

    def close(self) -> None:
        for space in self._shared.values():
            space.close()

    def space(self, key: str) -> Space | None:
        """None if it has gone."""
        process = self.tree.get(key)
        return PrivateSpace(process, self.advise) if process else self._shared.get(key)

    def room(self) -> int:
        return min((available_memory(it.pid) for it in self.tree.members()), default=0)

    def find_shared(self) -> None:
        """Renews the users of each shared object that we may open."""
        for space in self._shared.values():
            space.users = []
        for process in self.tree.members():
            with suppress(OSError):
                for mapping in filter(_is_large_and_shared, process.mappings(with_sizes=False)):
                    with suppress(OSError):
                        if (key := key_of_object(mapping)) not in self._shared:
                            self._shared[key] = SharedSpace(process, mapping, self.advise)
                        self._shared[key].users.append((process, mapping))

    def survey(self) -> None:
        """Adds the processes and the shared objects that are new."""
        self.find_shared()
        found: dict[Region, Reachable] = {}
        for process in self.tree.members():
            if process.key not in self._surveyed:
                self._surveyed.add(process.key)
                with suppress(OSError):
                    forbids = process.forbids_thp
                    for mapping in process.mappings():
                        found |= self._survey_mapping(process, mapping, forbids)
        self._admit(found)

    def drop(self, region: Region, obstacle: Obstacle) -> None:
        it = self.reachable.pop(region)
        it.mapping.reachable = (it.mapping.reachable or 0) - PAGE_2M
        it.mapping.skip(obstacle, it.pages * PAGE)

    def listed(self) -> list[LiveMapping]:
        return sorted(self.mappings, key=lambda it: (it.pid, it.start))

    def ranges(self, regions: Iterable[Region]) -> list[tuple[int, int, int]]:
        """Neighbours joined, as the PID, the start and the end."""
        addresses: dict[int, list[int]] = {}
        for it in map(self.reachable.__getitem__, regions):
            addresses.setdefault(it.mapping.pid, []).append(it.address)
        return [(pid, *span) for pid in sorted(addresses) for span in spans_of(addresses[pid])]

    def shared_sizes(self) -> kinds.Held:
        """Of the objects that we may open."""
        self.find_shared()
        resident = huge = 0
        for space in self._shared.values():
            offsets = range(0, space.size, PAGE_2M)
            resident += sum(map(space.pages, offsets)) * PAGE
            huge += len(space.huge(offsets)) * PAGE_2M
        return kinds.Held(resident, huge)

    def has_shared_users(self) -> bool:
        """Whether several processes have some shared memory that is in reach."""
        spaces = (self._shared.get(key) for key in by_space(self.reachable))
        return any(it and it.has_several_users for it in spaces)

    def skipped(self) -> Counter[Obstacle]:
        return sum((Counter(it.skipped) for it in self.mappings), Counter())

    def _survey_mapping(
        self, process: Held, mapping: _native.Mapping, forbids: bool
    ) -> dict[Region, Reachable]:
        is_shared = mapping.kind == "shared"
        # By offset, since an object may be mapped in pieces.
        name = f"{key_of_object(mapping)}+{mapping.offset}"
        if name in self._surveyed or not (mapping.resident or is_shared):
            return {}
        self._surveyed |= {name} if is_shared else set()
        listed = describe_mapping(process.pid, mapping)
        self.mappings.append(listed)
        found: dict[Region, Reachable] = {}
        rest: Obstacle = "small"
        if _is_large_and_shared(mapping) and not mapping.hugetlb:
            rest = "unaligned" if (mapping.start - mapping.offset) % PAGE_2M else rest
            if space := self._shared.get(key_of_object(mapping)):
                found = dict(self._shared_regions(space, mapping, listed))
            elif rest != "unaligned":
                rest, listed.reachable = "hidden", None
        elif mapping.object:
            rest = "small" if is_shared else "file"
        elif not mapping.hugetlb:
            found = dict(self._private_regions(process, mapping, listed))
        counted = sum(it.pages for it in found.values()) * PAGE + sum(listed.skipped.values())
        listed.skip(rest, listed.resident - listed.huge - counted)
        flags = mapping.flags.split()
        if forbids or "nh" in flags:
            obstacle: Obstacle = "PR_SET_THP_DISABLE" if forbids else "MADV_NOHUGEPAGE"
            listed.skip(obstacle, sum(it.pages for it in found.values()) * PAGE)
            return {}
        for it in found.values():
            it.is_one_way |= "lo" in flags  # Locked memory takes no advice that would split it.
        return found

    def _private_regions(
        self, process: Held, mapping: _native.Mapping, listed: LiveMapping
    ) -> Iterator[tuple[Region, Reachable]]:
        start, end = mapping.start + -mapping.start % PAGE_2M, mapping.end // PAGE_2M * PAGE_2M
        if start >= end:
            return
        counts_zeros = self.rules.may_read and splits_free_zeros()
        with process.open("pagemap") as pagemap:
            small = touched_regions(pagemap, start, end) - huge_regions(pagemap, start, end)
            # The kernel tells a page that is shared after a fork from the zero page only here.
            is_forked = mapping.proportional < mapping.resident
            for address in sorted(small):
                entries = Entries(pagemap, address)
                pages, present = int(entries.own.sum()), int(entries.present.sum())
                if is_forked and present - pages > _MOST_LASTING_CHANGE * PAGES:
                    listed.skip("forked", present * PAGE)
                elif pages < _LEAST_FILL * PAGES and not self.rules.sparse:
                    listed.skip("sparse", pages * PAGE)
                else:
                    zeros = _count_zeros(process, address, entries) if counts_zeros else 0
                    found = Reachable(listed, address, pages, zeros)
                    found.is_contiguous = entries.is_contiguous
                    yield Region(process.key, address), found

    def _shared_regions(
        self, space: SharedSpace, mapping: _native.Mapping, listed: LiveMapping
    ) -> Iterator[tuple[Region, Reachable]]:
        end = min(space.size, mapping.offset + mapping.end - mapping.start)
        first = mapping.offset + -mapping.offset % PAGE_2M
        pages = {it: space.pages(it) for it in range(first, end - PAGE_2M + 1, PAGE_2M)}
        huge = space.huge(pages)
        listed.resident = max(listed.resident, sum(pages.values()) * PAGE)
        listed.huge = len(huge) * PAGE_2M
        small = [it for it in pages if pages[it] and it not in huge and any(space.addresses(it))]
        is_crowded = self.rules.is_lasting and space.has_several_users
        crowded = set(small if is_crowded else filter(space.has_several_mappers, small))
        if space.has_several_users:
            # The first visit of another process would keep these huge for good. Where they are
            # many, that one process does all the work.
            mapped = [it for it in small if next(space.mappers(it), None)]
            crowded.update(mapped if len(mapped) <= _CROWDED * len(small) else ())
        for offset in small:
            if pages[offset] < _LEAST_FILL * PAGES and not self.rules.sparse:
                listed.skip("sparse", pages[offset] * PAGE)
                continue
            is_one_way = offset in crowded or len(crowded) > _CROWDED * len(small)
            address = mapping.start + offset - mapping.offset
            found = Reachable(listed, address, pages[offset], is_one_way=is_one_way)
            yield Region(key_of_object(mapping), offset), found

    def _admit(self, found: dict[Region, Reachable]) -> None:
        """The fullest first, for as long as the memory that they add stays small."""
        if not found:
            return
        resident, room = sum(it.resident for it in self.mappings), self.room()
        growth = sum(PAGES - it.pages for it in self.reachable.values()) * PAGE
        lasting = sum(self._lasting_change(*it) for it in self.reachable.items())
        admitted = []
        for region, it in sorted(found.items(), key=lambda pair: pair[1].zeros - pair[1].pages):
            holes, change = (PAGES - it.pages) * PAGE, self._lasting_change(region, it)
            is_strict = not self.rules.sparse
            if it.is_one_way and not self.rules.one_way:
                it.mapping.skip("one-way", it.pages * PAGE)
            elif growth + holes > _MOST_OF_THE_ROOM * room:
                it.mapping.skip("no room", it.pages * PAGE)
            elif is_strict and (
                growth + holes > _MOST_GROWTH * resident
                or lasting + change > _MOST_LASTING_CHANGE * resident
            ):
                it.mapping.skip("zeros" if it.zeros * PAGE > holes else "sparse", it.pages * PAGE)
            else:
                growth, lasting = growth + holes, lasting + change
                it.mapping.reachable = (it.mapping.reachable or 0) + PAGE_2M
                admitted.append(region)
        self.reachable |= {region: found[region] for region in sorted(admitted)}

    def _lasting_change(self, region: Region, it: Reachable) -> int:
        """By how much the resident size would differ after a collapse and a split."""
        is_freed = region.space not in self._shared and splits_free_zeros()
        return 0 if it.is_one_way else (it.zeros if is_freed else PAGES - it.pages) * PAGE


def _is_large_and_shared(mapping: _native.Mapping) -> bool:
    is_hugetlb = mapping.name.startswith("/anon_hugepage")
    return mapping.kind == "shared" and mapping.end - mapping.start >= PAGE_2M and not is_hugetlb


def _count_zeros(process: Held, address: int, entries: Entries) -> int:
    """A split would free these pages, and the program would then read one page for them all."""
    pages = np.flatnonzero(entries.own).tolist()
    contents = np.empty((len(pages), PAGE // 8), np.uint64)
    spans = [(address + it * PAGE, PAGE) for it in pages]
    if process.copy_out(
        [(address, PAGE_2M)] if len(pages) == PAGES else spans, contents.ctypes.data
    ):
        return len(pages)
    return int((contents.max(axis=1) == 0).sum())


def describe_mapping(pid: int, mapping: _native.Mapping) -> LiveMapping:
    return LiveMapping(
        pid=pid,
        start=mapping.start,
        end=mapping.end,
        name=as_text(mapping.name).removesuffix(" (deleted)"),
        kind=mapping.kind,
        resident=mapping.resident,
        huge=mapping.huge,
    )


def by_space(regions: Iterable[Region]) -> dict[str, list[int]]:
    grouped: dict[str, list[int]] = {}
    for space, position in regions:
        grouped.setdefault(space, []).append(position)
    return grouped
