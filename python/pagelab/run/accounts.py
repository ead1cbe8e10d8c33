"""The resident memory of some processes by kind, seen from outside."""

import mmap
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from pydantic import BaseModel

from pagelab import _native
from pagelab.layouts.kinds import KIND_NAMES, Held, MemoryKind
from pagelab.layouts.layout import PAGE_2M, PAGE_4K
from pagelab.run.footprint import borrows_memory
from pagelab.run.processes import threads_of
from pagelab.text import as_text

_MOST_FILES, _PLACES = 8, 16
_POPULATE_READ = 22


class Account(BaseModel):
    """Measured bytes. What several of the processes share counts once."""

    kinds: dict[MemoryKind, Held] = {}
    #: The resident code and read-only files in mappings that are large enough for huge pages.
    mappable: dict[MemoryKind, int] = {}
    #: The largest of those files, each with its share on huge pages.
    files: dict[str, float] = {}
    #: The lengths of the largest mapping of shared memory, and of all those on hugetlb.
    largest_shared: int = 0
    hugetlb: int = 0

    @property
    def resident(self) -> int:
        return sum(it.resident for it in self.kinds.values())

    def share(self, *kinds: MemoryKind) -> float:
        """Of these kinds together, the share that is on huge pages."""
        held = [self.kinds[it] for it in kinds if it in self.kinds]
        return sum(it.huge for it in held) / (sum(it.resident for it in held) or 1)


def read_mappings(pid: int, listing: str = "smaps") -> list[_native.Mapping]:
    """Empty if the process has ended, or hides its memory."""
    # One whose first thread has ended shows its memory only through the others.
    for thread in threads_of(pid):
        with suppress(OSError):
            task = Path(f"/proc/{pid}/task/{thread}")
            if text := (task / listing).read_bytes():
                return _native.parse_mappings(text, (task / "exe").stat().st_ino)
    return []


def account_of(pids: Iterable[int]) -> Account:
    # The same memory in several processes: a file's, shared memory, or what a fork passed on.
    views: dict[tuple[object, ...], list[_native.Mapping]] = defaultdict(list)
    for pid in filterfalse(borrows_memory, pids):
        for it in read_mappings(pid):
            where = (it.object, it.offset) if it.object else it.start
            views[it.kind, where].append(it)
    account = Account()
    files: list[_native.Mapping] = []
    sums = {kind: [0.0, 0.0] for kind in KIND_NAMES}
    for alike in views.values():
        fullest = max(alike, key=lambda it: it.resident)
        resident = sum(it.proportional for it in alike)
        # That leaves out hugetlb pages that are shared, and the part that other programs map too.
        if fullest.object or fullest.hugetlb:
            resident = max(resident, fullest.resident)
        kind, length = fullest.kind, fullest.end - fullest.start
        if fullest.object and (kind == "shared" or "w" not in fullest.permissions):
            # The processes are read in turn, so their shares may add up to more than the whole.
            resident = min(resident, max(it.end - it.start for it in alike))
        sums[kind][0] += resident
        sums[kind][1] += (
            resident * sum(it.huge for it in alike) / (sum(it.resident for it in alike) or 1)
        )
        if kind in ("code", "file") and fullest.object and length >= 2 * PAGE_2M:
            is_read_only = "w" not in fullest.permissions
            account.mappable[kind] = account.mappable.get(kind, 0) + resident * is_read_only
            files += [fullest] * (kind == "file" and is_read_only and fullest.resident > 0)
        account.largest_shared = max(account.largest_shared, length * (kind == "shared"))
        account.hugetlb += length * ("ht" in fullest.flags.split())
    account.kinds = {kind: Held(*map(round, it)) for kind, it in sums.items() if it[0]}
    files.sort(key=lambda it: it.resident)
    account.files = {as_text(it.name): it.huge / it.resident for it in files[-_MOST_FILES:]}
    return account


def cached_huge_share(path: str) -> float:
    """Of some places in a file, the share that a plain mapping finds on huge pages."""
    with (
        suppress(OSError, ValueError),
        Path(path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view,
    ):
        view.madvise(mmap.MADV_RANDOM)  # The kernel is not to read ahead.
        frames = len(view) // PAGE_2M
        places = range(0, frames * PAGE_2M, -(-frames // _PLACES) * PAGE_2M)
        for place in places:
            # Unlike a read, this cannot kill us if the file has just shrunk.
            view.madvise(_POPULATE_READ, place, PAGE_4K)
        inode = os.fstat(file.fileno()).st_ino
        own = (it for it in read_mappings(os.getpid()) if it.object and it.object[1] == inode)
        return sum(it.huge for it in own if "rr" in it.flags.split()) / (len(places) * PAGE_2M)
    return 0.0
