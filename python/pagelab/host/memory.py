"""Free memory under a hypervisor that takes it back.

With free page reporting, the guest returns free 2 MiB blocks to the host every few seconds, and
the next touch of one costs a fault in the host. Huge pages come from just those blocks, so a run
pays a random, and often dominant, price that depends on how long ago the last one ended.
"""

import mmap
import os
from contextlib import suppress
from pathlib import Path

_VIRTIO_BALLOONS = Path("/sys/bus/virtio/drivers/virtio_balloon")
_REPORTING_FEATURE = 5
_HYPER_V_BALLOON = Path("/sys/bus/vmbus/drivers/hv_balloon")


def host_reclaims_free_memory() -> bool:
    features = (path.read_text() for path in _VIRTIO_BALLOONS.glob("*/features"))
    return _HYPER_V_BALLOON.exists() or any(bits[_REPORTING_FEATURE] == "1" for bits in features)


def warm_memory_for(peak: int) -> None:
    """For a program that has had this many bytes resident, and may take some more."""
    warm_free_memory(peak + peak // 8)


def warm_free_memory(size: int) -> None:
    """Touches and frees memory. The kernel hands out next what was freed last."""
    # More than is free would evict the program's input from the page cache.
    size = min(size, os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE * 3 // 4)
    with suppress(OSError), mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-size // mmap.PAGESIZE))
