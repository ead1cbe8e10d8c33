"""What backs each 2 MiB region of an address space, from its `pagemap`."""

import ctypes
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from pagelab.layouts.layout import PAGE_2M
from pagelab.run.in_place.held import MADV_COLD, MADV_COLLAPSE

PAGE = mmap.PAGESIZE
PAGES = PAGE_2M // PAGE
_PAGEMAP_SCAN = 0xC0606610
_IS_PRESENT, _IS_ZERO, _IS_HUGE = 1 << 3, 1 << 5, 1 << 6
_PRESENT, _EXCLUSIVE, _FRAME = np.uint64(1 << 63), np.uint64(1 << 56), np.uint64((1 << 55) - 1)
_MOST_SPANS = 4096
#: A scan holds up the process's mapping calls, so it ends after this many pages.
_MOST_PAGES = 1 << 16


def own_pagemap() -> BinaryIO:
    return Path("/proc/self/pagemap").open("rb", buffering=0)


def _scan(pagemap: BinaryIO, start: int, end: int, wanted: int) -> Iterator[int]:
    """The regions, perhaps repeated, that have a page of that category other than the zero page."""
    spans = np.zeros((_MOST_SPANS, 3), np.uint64)
    while start < end:
        fields = (96, 0, start, end, 0, spans.ctypes.data, _MOST_SPANS, _MOST_PAGES)
        request = bytearray(struct.pack("12Q", *fields, _IS_ZERO, wanted | _IS_ZERO, 0, wanted))
        for first, last, _ in spans[: fcntl.ioctl(pagemap, _PAGEMAP_SCAN, request)].tolist():
            yield from range(first - first % PAGE_2M, last, PAGE_2M)
        start = struct.unpack("12Q", request)[4]


def touched_regions(pagemap: BinaryIO, start: int, end: int) -> set[int]:
    return set(_scan(pagemap, start, end, _IS_PRESENT))


def huge_regions(pagemap: BinaryIO, start: int, end: int) -> set[int]:
    return set(_scan(pagemap, start, end, _IS_HUGE))


class Entries:
    """Those of one region's pages."""

    def __init__(self, pagemap: BinaryIO, address: int) -> None:
        data = os.pread(pagemap.fileno(), 8 * PAGES, address // PAGE * 8)
        self._entries = np.frombuffer(data.ljust(8 * PAGES, b"\0"), np.uint64)

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self._entries & _PRESENT != 0)

    @property
    def own(self) -> NDArray[np.bool_]:
        """Present, and mapped nowhere else."""
        return np.asarray(self.present & (self._entries & _EXCLUSIVE != 0))

    @property
    def is_contiguous(self) -> bool:
        """As a split huge page is. Only root is shown the frames."""
        frames = (self._entries & _FRAME).astype(np.int64)
        return bool(np.mean(np.diff(frames) == 1) > 0.9 and frames[0] % PAGES == 0)


@cache
def can_scan() -> bool:
    """Since Linux 6.7."""
    try:
        with own_pagemap() as pagemap:
            touched_regions(pagemap, PAGE_2M, 2 * PAGE_2M)
    except OSError:
        return False
    return True


@cache
def splits_free_zeros() -> bool:
    """Whether splitting a private huge page frees its pages of zeros, as since Linux 6.12. If that
    cannot be tried, the kernel's version answers."""
    with mmap.mmap(-1, 2 * PAGE_2M, mmap.MAP_PRIVATE) as memory, own_pagemap() as pagemap:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        first = -address % PAGE_2M
        memory[first] = 1
        try:
            memory.madvise(MADV_COLLAPSE, first, PAGE_2M)
        except OSError:
            return tuple(map(int, os.uname().release.split("-")[0].split(".")[:2])) >= (6, 12)
        memory.madvise(MADV_COLD, first, PAGE)
        return int(Entries(pagemap, address + first).own.sum()) < PAGES
