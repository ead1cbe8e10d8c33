"""Why shared memory, code or a file in a window stayed on 4K pages."""

from dataclasses import dataclass
from typing import Literal

from pagelab.layouts.kinds import KIND_NAMES, KIND_OF_POOL
from pagelab.layouts.layout import Pool
from pagelab.units import describe_size

#: The fields of `Declined` in `crates/inject/pool`.
Cause = Literal["sparse", "unsupported", "contended", "unrecorded", "unreadable", "starved"]

_REASONS: dict[Cause | tuple[Cause, Pool], str] = {
    "sparse": (
        "huge pages would fill all of it at once, which needs more than half of the free memory or "
        "of its tmpfs, or more than 1 GiB of a mapping with MAP_NORESERVE; with `advise` in "
        "/sys/kernel/mm/transparent_hugepage/shmem_enabled, only what is touched is filled"
    ),
    ("sparse", "file"): "it does not fit in the free memory; give a window for a part of it",
    "unsupported": (
        "the kernel refused MADV_POPULATE_READ or MADV_COLLAPSE for it, which need Linux 6.1 and a "
        "`shmem_enabled` other than `deny`; anonymous and System V memory can use --backing "
        "hugetlb, and only whole, aligned gigabytes of anonymous memory can have 1G pages"
    ),
    ("unsupported", "file"): (
        "the kernel has no huge pages for this file system's cache; that needs MADV_POPULATE_READ "
        "and large folios (XFS from Linux 5.18, ext4 from 6.16), or a copy of the file in /dev/shm "
        "and MADV_COLLAPSE (Linux 6.1)"
    ),
    ("unsupported", "code"): (
        "the kernel refused memory for its copy, or refused to make that executable, as SELinux's "
        "deny_execmem and systemd's MemoryDenyWriteExecute do"
    ),
    "contended": (
        "another process, or an earlier mapping, has pages of the file mapped, which could not be "
        "put back afterwards; end that process, or give this program a copy of the file"
    ),
    "unrecorded": (
        "the program could not note the change for pagelab to undo, as in a chroot or under a low "
        "`ulimit -f`"
    ),
    "unreadable": "it was closed, or beyond the end of its file, when the program mapped it",
    "starved": (
        "the kernel had no free huge page, or could not move pages that were pinned or being "
        "written; free some memory, or run `sync`"
    ),
}


@dataclass(frozen=True)
class OutOfReach:
    pool: Pool
    cause: Cause
    #: Touched bytes of the pool's windows that were on 4K pages.
    size: int

    def __str__(self) -> str:
        reason = _REASONS.get((self.cause, self.pool)) or _REASONS[self.cause]
        kind = KIND_NAMES[KIND_OF_POOL[self.pool]]
        return f"{describe_size(self.size)} of {kind} stayed on 4K pages, because {reason}"
