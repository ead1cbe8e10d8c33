"""What must hold before a running process is touched, and the words for what is left out."""

import errno
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from pagelab.errors import PagelabError
from pagelab.run.in_place.held import MADV_COLLAPSE, Tree
from pagelab.run.in_place.pagemap import can_scan
from pagelab.run.in_place.survey import Memory, Obstacle
from pagelab.study.scope import is_notable
from pagelab.units import describe_size

_AS_ROOT = (
    "run pagelab as root, as in `sudo {}`, or give it CAP_SYS_NICE and CAP_SYS_PTRACE"
).format(Path(sys.executable).with_name("pagelab"))
#: Each follows a size, and gives the cause and any remedy.
_OBSTACLES: dict[Obstacle, str] = {
    "file": "is code and files, whose page cache pagelab leaves as it is",
    "small": "lies in mappings, or at their ends, that are too small for a huge page",
    "unaligned": (
        "is shared memory at an address where no huge page fits, which only a restart changes; "
        "Linux aligns it once /sys/kernel/mm/transparent_hugepage/shmem_enabled is `advise`"
    ),
    "sparse": "is sparse, so huge pages would take much more memory; --sparse allows that",
    "zeros": (
        "has many pages of zeros, which the kernel would free on the way back; --sparse allows that"
    ),
    "no room": "would grow by more than the machine or the cgroup can spare; raise that limit",
    "forked": "is shared between processes since a fork, and each would get a copy",
    "one-way": (
        "is locked, or is shared memory that several processes map, so the kernel would not split "
        "it again; --one-way puts it on huge pages until the service restarts"
    ),
    "MADV_NOHUGEPAGE": (
        "is marked MADV_NOHUGEPAGE by the process; switch that off in its settings or its "
        "allocator's (as with jemalloc's thp:never), and restart it"
    ),
    "PR_SET_THP_DISABLE": (
        "is in a process that has huge pages switched off (PR_SET_THP_DISABLE); switch that off "
        "in its settings (as with Redis's `disable-thp no`) or its parent's, and restart it"
    ),
    "hidden": "is shared memory that only root may look at; run pagelab as root",
    "refused": "got no huge pages from the kernel",
}
#: Less of the resident memory is not worth a sentence.
_NOTABLE_SHARE = 0.05


def require_access(tree: Tree) -> None:
    root = tree.root
    if root.pid == os.getpid():
        raise PagelabError("that PID is pagelab's own; give the service's")
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        raise PagelabError("this kernel has no transparent huge pages; boot one that has them")
    if not can_scan():
        raise PagelabError(
            f"Linux {os.uname().release} cannot show which pages are huge (PAGEMAP_SCAN); use "
            "Linux 6.7 or later, or let `pagelab study` restart the service"
        )
    # An empty range changes nothing, but meets every check of privilege.
    refusal = root.advise(0, 0, MADV_COLLAPSE)
    if refusal == errno.ESRCH:
        raise PagelabError(f"PID {root.pid} has no memory of its own; give the service's PID")
    if refusal in (errno.EPERM, errno.EACCES):
        raise PagelabError(f"changing the pages of PID {root.pid} needs a privilege; {_AS_ROOT}")
    if refusal:
        raise PagelabError(
            f"process_madvise is not available ({os.strerror(refusal)}); in a container, allow it "
            "in the seccomp profile, or run pagelab on the host"
        )
    try:
        first = next(it for it in root.mappings(with_sizes=False) if it.permissions[0] == "r")
        refusal = root.copy_out([(first.start, 1)], (scratch := np.empty(8)).ctypes.data)
        del scratch
    except (OSError, StopIteration):
        refusal = errno.EPERM
    if refusal == errno.EPERM:
        raise PagelabError(f"reading the memory of PID {root.pid} needs a privilege; {_AS_ROOT}")


def require_consent(memory: Memory) -> None:
    """Raises if most of what could go on huge pages is kept off them by the process itself."""
    skipped, reachable = memory.skipped(), sum(it.reachable or 0 for it in memory.mappings)
    for obstacle in ("PR_SET_THP_DISABLE", "MADV_NOHUGEPAGE"):
        if skipped[obstacle] > 10 * reachable:
            raise PagelabError(
                f"{describe_size(skipped[obstacle])} of the memory of PID {memory.tree.root.pid} "
                + _OBSTACLES[obstacle]
            )


def left_out(skipped: Mapping[Obstacle, int], resident: int) -> Iterator[str]:
    """A sentence for each notable part, the largest first."""
    for obstacle, size in sorted(skipped.items(), key=lambda it: -it[1]):
        is_ordinary = obstacle in ("file", "small")
        if is_notable(size, resident) if is_ordinary else size >= _NOTABLE_SHARE * resident:
            yield f"{describe_size(size)} {_OBSTACLES[obstacle]}."
