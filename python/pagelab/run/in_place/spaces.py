"""The two places where a region can lie: a process's private memory, and a shared object."""

import ctypes
import errno
import mmap
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pagelab import _native
from pagelab.layouts.layout import PAGE_2M
from pagelab.run.in_place.held import (
    MADV_COLD,
    MADV_COLLAPSE,
    MADV_POPULATE_READ,
    Held,
    libc,
)
from pagelab.run.in_place.pagemap import PAGE, PAGES, Entries, huge_regions, own_pagemap

#: Gives a process advice on an address and a length, and returns the error's number or 0.
Advise = Callable[[Held, int, int, int], int]
_MAP_FIXED = 0x10
_size, _pointer = ctypes.c_size_t, ctypes.c_void_p


class Space(Protocol):
    """A position is an address in private memory, and an offset in a shared object."""

    def huge(self, positions: Collection[int]) -> set[int]: ...

    def pages(self, position: int) -> int:
        """Those that a collapse would reuse. It has to allocate the rest."""

    def collapse(self, position: int) -> int:
        """Returns the error's number, or 0."""

    def split(self, position: int) -> None: ...


class PrivateSpace:
    def __init__(self, process: Held, advise: Advise) -> None:
        self.process, self._advise = process, advise

    def huge(self, positions: Collection[int]) -> set[int]:
        with suppress(OSError), self.process.open("pagemap") as pagemap:
            found = (huge_regions(pagemap, *span) for span in spans_of(positions))
            return set[int]().union(*found)
        return set()

    def pages(self, position: int) -> int:
        with suppress(OSError), self.process.open("pagemap") as pagemap:
            return int(Entries(pagemap, position).own.sum())
        return 0

    def collapse(self, position: int) -> int:
        return self._advise(self.process, position, PAGE_2M, MADV_COLLAPSE)

    def split(self, position: int) -> None:
        # Advice for a part of a huge page splits it, unless another process maps it.
        self._advise(self.process, position, PAGE, MADV_COLD)


def spans_of(positions: Collection[int]) -> list[tuple[int, int]]:
    """Neighbouring regions joined, as (start, end)."""
    spans: list[tuple[int, int]] = []
    for position in sorted(positions):
        start = spans.pop()[0] if spans and spans[-1][1] == position else position
        spans.append((start, position + PAGE_2M))
    return spans


def key_of_object(mapping: _native.Mapping) -> str:
    """A System V segment's inode is its identifier, which another object's inode may equal."""
    device, inode = mapping.object or (0, 0)
    return f"{'segment' if mapping.name.startswith('/SYSV') else 'object'}-{device}-{inode}"


class SharedSpace:
    """The object is seen through a mapping of ours, since no process need have touched it all.

    A collapse goes through one of the processes, so that their cgroup pays for the page.
    """

    def __init__(self, process: Held, mapping: _native.Mapping, advise: Advise) -> None:
        """Raises OSError without the right to open the object."""
        #: The processes that have it in their address space, parents first.
        self.users: list[tuple[Held, _native.Mapping]] = []
        self._advise = advise
        #: The pages that a process had mapped before a collapse, which unmaps them.
        self._mapped: dict[int, tuple[Held, int, NDArray[np.bool_]]] = {}
        with process.open(f"map_files/{mapping.start:x}-{mapping.end:x}") as file:
            self.size = file.seek(0, 2) // PAGE_2M * PAGE_2M
            self._room = mmap.mmap(-1, self.size + PAGE_2M, mmap.MAP_PRIVATE, mmap.PROT_READ)
            start = np.frombuffer(self._room, np.uint8).ctypes.data
            self._base = start + -start % PAGE_2M
            how = mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), _size(0)
            if self.size and libc.mmap(_pointer(self._base), _size(self.size), *how) == -1:
                raise OSError(ctypes.get_errno(), "cannot map shared memory")

    def close(self) -> None:
        self._room.close()

    @property
    def has_several_users(self) -> bool:
        return len({process for process, _ in self.users}) > 1

    def _advise_view(self, position: int, length: int, advice: int) -> None:
        libc.madvise(_pointer(self._base + position), _size(length), advice)

    def _resident(self, position: int) -> NDArray[np.bool_]:
        flags = np.zeros(PAGES, np.uint8)
        if position < self.size:
            libc.mincore(_pointer(self._base + position), _size(PAGE_2M), flags.ctypes)
        return np.asarray(flags & 1 == 1)

    def pages(self, position: int) -> int:
        return int(self._resident(position).sum())

    def huge(self, positions: Collection[int]) -> set[int]:
        found = set()
        with own_pagemap() as pagemap:
            # Reading a hole would fill it.
            for position in (it for it in positions if self._resident(it).all()):
                self._advise_view(position, PAGE, MADV_POPULATE_READ)
                if huge_regions(pagemap, self._base + position, self._base + position + PAGE_2M):
                    found.add(position)
                self._advise_view(position, PAGE_2M, mmap.MADV_DONTNEED)
        return found

    def addresses(self, position: int) -> Iterator[tuple[Held, int]]:
        """Where processes have the region whole, and aligned as a huge page needs."""
        for process, mapping in self.users:
            address = mapping.start + position - mapping.offset
            if address % PAGE_2M == 0 and mapping.start <= address <= mapping.end - PAGE_2M:
                yield process, address

    def mappers(self, position: int) -> Iterator[tuple[Held, int, Entries]]:
        """The processes that have a page of the region in their page tables."""
        for process, address in self.addresses(position):
            with suppress(OSError), process.open("pagemap") as pagemap:
                if (entries := Entries(pagemap, address)).present.any():
                    yield process, address, entries

    def has_several_mappers(self, position: int) -> bool:
        """Processes outside the tree count too."""
        mappers = self.mappers(position)
        first = next(mappers, None)
        if next(mappers, None) or (first and (first[2].present != first[2].own).any()):
            return True
        for page in np.flatnonzero(self._resident(position))[::16].tolist():
            self._advise_view(position + page * PAGE, PAGE, MADV_POPULATE_READ)
        with own_pagemap() as pagemap:
            ours = Entries(pagemap, self._base + position)
        self._advise_view(position, PAGE_2M, mmap.MADV_DONTNEED)
        elsewhere = ours.present & ~ours.own
        return bool((elsewhere & ~first[2].present if first else elsewhere).any())

    def collapse(self, position: int) -> int:
        """Through a process that maps it already, since a second mapper would prevent a split."""
        if first := next(self.mappers(position), None):
            process, address, entries = first
            self._mapped[position] = process, address, entries.present
        elif user := next(self.addresses(position), None):
            process, address = user
        else:
            return errno.ESRCH
        return self._advise(process, address, PAGE_2M, MADV_COLLAPSE)

    def split(self, position: int) -> None:
        if first := next(self.mappers(position), None):
            process, address, entries = first
            if not self.has_several_users:  # An earlier pagelab may have collapsed it.
                self._mapped.setdefault(position, (process, address, entries.present))
            self._advise(process, address, PAGE, MADV_COLD)
        elif self._resident(position).all():
            for advice in (MADV_POPULATE_READ, MADV_COLD):
                self._advise_view(position, PAGE, advice)
            self._advise_view(position, PAGE_2M, mmap.MADV_DONTNEED)
        if position in self._mapped:  # Or else today's runs would pay for faults of our making.
            process, address, present = self._mapped.pop(position)
            spans = [(address + it * PAGE, 1) for it in np.flatnonzero(present).tolist()]
            scratch = np.empty(PAGES, np.uint8)
            process.copy_out(spans, scratch.ctypes.data)
