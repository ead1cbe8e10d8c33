"""`mosalloc`: a run as Mosalloc makes it, with its analysis files."""

import fcntl
import logging
import os
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.files import StrPath, write_text
from pagelab.host.hugepages import why_no_thp
from pagelab.host.reservation import Need, reserved
from pagelab.layouts.layout import PAGE_2M, Layout, Pool
from pagelab.layouts.specs import build_layout
from pagelab.outputs import require_outputs
from pagelab.run.backing import BackingChoice, choose_backings, hugetlb_shortfall, page_needs
from pagelab.run.evidence import Process
from pagelab.run.on_layout import RunResult, run_on_layout
from pagelab.run.plan import Conditions
from pagelab.run.program import Arguments, as_arguments, require_runnable

_log = logging.getLogger(__name__)

#: Mosalloc's layouts expect glibc's whole heap in the brk pool, growing by just what it needs.
_ONE_HEAP = {"mmap_max": 0, "arena_max": 1, "trim_threshold": (1 << 63) - 1, "top_pad": 0}
_REGIONS: dict[Pool, str] = {"brk": "brk", "mmap": "anon-mmap", "file": "file-mmap"}
_POINTERS = "pools_base_pointers.out"
_POINTER_ORDER: tuple[Pool, ...] = ("mmap", "brk", "file")


def run_like_mosalloc(
    command: Arguments,
    layout: Layout | StrPath,
    *,
    analysis: StrPath | None = None,
    reserve: bool = True,
    target: str | None = None,
) -> RunResult:
    """Runs a command with glibc's whole heap in the brk pool, on hugetlb where pages can be had.

    Mosalloc's analysis files go into the directory `analysis`.
    """
    arguments, placed = as_arguments(command), build_layout(layout)
    require_runnable(arguments)
    if analysis is not None and not os.access(analysis, os.W_OK):
        raise PagelabError(f"cannot write the analysis files in {Path(analysis).absolute()}")
    if analysis is not None:
        inputs = [None if isinstance(layout, Layout) else layout]
        outputs = {"the analysis": Path(analysis, _POINTERS)}
        require_outputs(outputs, command=arguments, inputs=inputs)
    needs = page_needs(placed)
    with reserved(needs if reserve else {}):
        backing = _choose_backing(needs, reserve)
        conditions = Conditions(backing, target=target, malloc=_ONE_HEAP)
        # A full pool would send memory elsewhere, and the analysis would not say what is needed.
        unbounded = Layout(placed.windows, bases=placed.bases)
        result = run_on_layout(arguments, placed if analysis is None else unbounded, conditions)
    if analysis is not None:
        _write_analysis(Path(analysis), result.processes, placed)
    return result


def _choose_backing(needs: dict[int, Need], has_reserved: bool) -> BackingChoice:
    lack = PAGE_2M in needs and hugetlb_shortfall(PAGE_2M, needs[PAGE_2M], has_reserved)
    backing: BackingChoice = "auto" if lack and not why_no_thp() else "hugetlb"
    choose_backings(needs, backing, has_reserved)
    if backing == "auto":
        _log.warning("2M windows are on THP, not on hugetlb as in Mosalloc: %s", lack)
    return backing


def _write_analysis(directory: Path, processes: list[Process], layout: Layout) -> None:
    sizes: dict[int, dict[Pool, int]] = {}
    for process in processes:
        # The programs that one process execs share its file.
        known = sizes.setdefault(process.pid, dict.fromkeys(_REGIONS, 0))
        for pool in _REGIONS:
            known[pool] = max(known[pool], _in_whole_pages(layout, pool, process.extents[pool]))
    for pool in _REGIONS:
        needed = max((known[pool] for known in sizes.values()), default=0)
        if needed > layout.pool_size(pool):
            _log.warning("the %s pool is too small: the program needs %d bytes", pool, needed)
    unfinished = {process.pid for process in processes if not process.has_ended}
    for pid, known in sizes.items():
        if pid in unfinished:
            _log.warning("process %d did not reach its exit, so its sizes are unknown", pid)
            continue
        rows = [f"{region},{known[pool]}\n" for pool, region in _REGIONS.items()]
        text = "region,max-size\n" + "".join(rows)
        write_text(directory / f"mosalloc_hpbrs_sizes.{pid}.csv", text)

    path = directory / _POINTERS
    with file_errors("write", path), path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not file.seek(0, os.SEEK_END):
            names = [f"{_REGIONS[it]}-{end}" for it in _POINTER_ORDER for end in ("start", "end")]
            print("pid", "tid", *names, sep=",", file=file)
        for process in processes:
            if not process.is_forked:
                ends = [
                    hex(layout.pool_base(pool) + offset)
                    for pool in _POINTER_ORDER
                    for offset in (0, max(layout.pool_size(pool), process.extents[pool]))
                ]
                print(process.pid, process.pid, *ends, sep=",", file=file)


def _in_whole_pages(layout: Layout, pool: Pool, extent: int) -> int:
    for window in layout.windows:
        if window.pool == pool and window.start < extent <= window.end:
            return extent + (window.start - extent) % window.page_size
    return extent
