"""What the kernel offers: transparent huge pages and hugetlb pools."""

import re
from pathlib import Path

from pagelab.host import numa
from pagelab.units import KIB

_HUGETLB = Path("/sys/kernel/mm/hugepages")
THP = Path("/sys/kernel/mm/transparent_hugepage")
_THP_2M = "hugepages-2048kB/enabled"


def thp_setting(name: str) -> str | None:
    """The choice in a file under `THP`; None if this kernel lacks it."""
    file = THP / name
    match = re.search(r"\[(\w+)\]", file.read_text()) if file.exists() else None
    return match[1] if match else None


def thp_switch() -> str:
    """The setting that decides on 2M pages."""
    return "enabled" if thp_setting(_THP_2M) in (None, "inherit") else _THP_2M


def thp_mode() -> str:
    """`always`, `madvise` or `never`, for 2M pages."""
    return thp_setting(thp_switch()) or "never"


def smaller_thp_sizes() -> dict[int, str]:
    """The sizes of multi-size THP, each with its setting."""
    found = (str(it.relative_to(THP)) for it in THP.glob("hugepages-*kB/enabled"))
    sizes = ((int(re.sub(r"\D", "", it)) * KIB, it) for it in found if it != _THP_2M)
    return dict(sorted(sizes))


def smaller_thp_bytes() -> int:
    """What the faults of all processes have put on those sizes since boot (Linux 6.10)."""
    counters = {
        size: (THP / name).with_name("stats") / "anon_fault_alloc"
        for size, name in smaller_thp_sizes().items()
    }
    return sum(size * int(it.read_text()) for size, it in counters.items() if it.exists())


def why_no_thp() -> str | None:
    """The cause and the remedy, if our children cannot get transparent huge pages."""
    if not THP.exists():
        return "this kernel was built without transparent huge pages; boot one that has them"
    if thp_mode() == "never":
        return (
            "transparent huge pages are switched off; "
            f"switch them on with `echo madvise | sudo tee {THP / thp_switch()}`"
        )
    if re.search(rb"^THP_enabled:\s+0", Path("/proc/self/status").read_bytes(), re.MULTILINE):
        return (
            "transparent huge pages are switched off for this process (PR_SET_THP_DISABLE); "
            "start pagelab from a shell or service that allows them"
        )
    return None


def thp_comes_unasked() -> bool:
    """Whether memory may get huge pages of any size without `MADV_HUGEPAGE`."""
    settings = ["enabled", _THP_2M, *smaller_thp_sizes().values()]
    return any(thp_setting(setting) == "always" for setting in settings)


def hugetlb_pool(page_size: int, node: int | None = None) -> Path:
    parent = _HUGETLB if node is None else numa.NODES / f"node{node}/hugepages"
    return parent / f"hugepages-{page_size // KIB}kB"


def _count(pool: Path, name: str) -> int:
    counter = pool / f"{name}_hugepages"
    return int(counter.read_text()) if counter.exists() else 0


def unclaimed_hugetlb_pages(page_size: int, nodes: list[int]) -> int:
    """Free pages on these nodes, or anywhere without NUMA, that no mapping has reserved."""
    pool = hugetlb_pool(page_size)
    anywhere = _count(pool, "free") - _count(pool, "resv")
    there = sum(_count(hugetlb_pool(page_size, node), "free") for node in nodes)
    return min(anywhere, there) if nodes else anywhere


def free_hugetlb_pages(page_size: int) -> int:
    """Pages that a new mapping could reserve, counting those that the pool may grow by."""
    pool = hugetlb_pool(page_size)
    room = max(0, _count(pool, "nr_overcommit") - _count(pool, "surplus"))
    return unclaimed_hugetlb_pages(page_size, numa.allowed_nodes()) + room
