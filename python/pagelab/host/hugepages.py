"""What the kernel offers: transparent huge pages and hugetlb pools."""

import re
from pathlib import Path

from pagelab.host import numa
from pagelab.units import KIB

_HUGETLB = Path("/sys/kernel/mm/hugepages")
_THP = Path("/sys/kernel/mm/transparent_hugepage")
_THP_2M = _THP / "hugepages-2048kB/enabled"


def _choice(setting: Path) -> str | None:
    match = re.search(r"\[(\w+)\]", setting.read_text()) if setting.exists() else None
    return match[1] if match else None


def _deciding_setting() -> Path:
    return _THP / "enabled" if _choice(_THP_2M) in (None, "inherit") else _THP_2M


def thp_mode() -> str:
    """`always`, `madvise` or `never`, for 2M pages."""
    return _choice(_deciding_setting()) or "never"


def why_no_thp() -> str | None:
    """The cause and the remedy, if our children cannot get transparent huge pages."""
    if not _THP.exists():
        return "this kernel was built without transparent huge pages; boot one that has them"
    if thp_mode() == "never":
        return (
            "transparent huge pages are switched off; "
            f"switch them on with `echo madvise | sudo tee {_deciding_setting()}`"
        )
    if re.search(rb"^THP_enabled:\s+0", Path("/proc/self/status").read_bytes(), re.MULTILINE):
        return (
            "transparent huge pages are switched off for this process (PR_SET_THP_DISABLE); "
            "start pagelab from a shell or service that allows them"
        )
    return None


def thp_comes_unasked() -> bool:
    """Whether memory may get huge pages of any size without `MADV_HUGEPAGE`."""
    settings = [_THP / "enabled", *_THP.glob("hugepages-*/enabled")]
    return any(_choice(setting) == "always" for setting in settings)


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
