"""A third TLB level behind the L2, written in Python. It counts as the built-in `l3-tlb` does.

pagelab sim TRACE --design 4k --design examples/third_level.py --sweep entries=8K,64K
"""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

import pagelab

PAGE = 4096


class ThirdLevel(pagelab.Design):
    base = "4k"

    def __init__(self, entries: int = 65536, ways: int = 8) -> None:
        self.set_count, self.ways = entries // ways, ways
        # For each process, core and set: its pages, from the least to the most recently used.
        self.sets: dict[tuple[int, int, int], list[int]] = defaultdict(list)

    def serve(self, misses: pagelab.MissBatch) -> NDArray[np.bool_]:
        served = misses.l2_hit.copy()
        asked = np.flatnonzero(~served)
        columns = (misses.process[asked], misses.core[asked], misses.address[asked] // PAGE)
        served[asked] = list(map(self.hits, *(column.tolist() for column in columns)))
        return served

    def hits(self, process: int, core: int, page: int) -> bool:
        pages = self.sets[process, core, page % self.set_count]
        hit = page in pages
        if hit:
            pages.remove(page)
        pages.append(page)
        del pages[: -self.ways]
        return hit

    def invalidate(self, process: int, start: int, end: int) -> None:
        for (owner, _, _), pages in self.sets.items():
            if owner == process:
                pages[:] = [page for page in pages if not start <= page * PAGE < end]
