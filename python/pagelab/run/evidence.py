"""Sums the records of a run's processes into its proof."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import cast, get_args

from pagelab import _native
from pagelab.host.limits import describe_mapping_limits
from pagelab.layouts.kinds import KIND_NAMES, KIND_OF_POOL, Held, MemoryKind
from pagelab.layouts.layout import HEAP_POOLS, POOLS, Pool
from pagelab.run.log import Log, Record, read_log
from pagelab.run.placement import Span
from pagelab.run.plan import Plan
from pagelab.run.proof import REQUIRED_HUGE_SHARE, Proof, WindowProof
from pagelab.run.reach import Cause, OutOfReach
from pagelab.units import MIB

#: A process that forks and has no more than this in windows is a shell or the like.
_LAUNCHER_BYTES = 8 * MIB
#: The pools whose pages several processes map.
_COMMON_POOLS = ("shared", "file", "code")

#: Whole 2 MiB regions of shared memory, of a file or of code: their pool, their start and end
#: addresses, and their offset in the pool. Of those pools, a window gets only these.
Frames = tuple[Pool, int, int, int]


@dataclass(frozen=True, slots=True)
class Process:
    """One program, or one forked child, that had pools."""

    pid: int
    is_forked: bool
    #: It reached its exit or an exec, so what follows is complete.
    has_ended: bool
    #: Each pool's addresses, and the highest offset that was mapped in it.
    pools: dict[Pool, Span]
    extents: dict[Pool, int]
    #: The offsets of the 2 MiB regions that held memory at its largest look.
    touched: dict[Pool, list[Span]]
    frames: list[Frames]


@dataclass(frozen=True)
class Evidence:
    proof: Proof
    #: Where the large mappings and the heaps lay.
    placement: list[Span]
    processes: list[Process]
    #: The CPU seconds that looking took, and the seconds that certainly delayed the command's end.
    looking_cpu_time: float
    delay: float


def largest_bss(processes: Iterable[Process]) -> Span | None:
    """The addresses of the largest pool of static data, if any program had one."""
    spans = [it.pools["bss"] for it in processes if "bss" in it.pools]
    start, end = max(spans, key=lambda span: span[1] - span[0], default=(0, 0))
    return (start, end) if start < end else None


def read_evidence(plan: Plan, command_pid: int) -> Evidence:
    log = read_log(plan.log)
    records = log.records
    looking = sum(record["looking_cpu_ns"] for record in records) / 1e9
    injecting = sum(record["delay_ns"] for record in log.injections) / 1e9
    stalls = [(record["pid"], record["stalled_ns"]) for record in records]
    stalls += [(record["pid"], record["delay_ns"]) for record in log.injections]
    delay = sum(stall for pid, stall in stalls if pid == command_pid) / 1e9
    return Evidence(
        _prove(log, plan, command_pid, max(0.0, looking + injecting - delay)),
        sorted((start, end) for record in records for start, end in record["placement"]),
        [_process(record) for record in records if record["pools"]],
        looking,
        delay,
    )


def _prove(log: Log, plan: Plan, command_pid: int, residual_overhead: float) -> Proof:
    records = log.records
    # Forking splits a launcher's few huge pages, which says nothing about the work.
    workers = [record for record in records if not _is_launcher(record)]
    if not any(record["windows"] for record in workers):
        workers = records

    def total(name: str) -> int:
        return sum(record[name] for record in records)

    def incidents(name: str, pools: tuple[Pool, ...] = POOLS) -> int:
        return sum(_incidents(record, name, pools) for record in records)

    windows = _window_proofs(workers, plan)
    touched = sum(window.touched_bytes for window in windows)
    huge = sum(window.touched_bytes * (window.huge_share or 0) for window in windows)
    anonymous = total("anonymous_bytes")
    denied = [it for it in records if _incidents(it, "denials") or _incidents(it, "shortages")]
    limits = {(record["address_space_limit"], record["data_limit"]) for record in denied}
    programs = [record for record in records if not record["forked"]]
    return Proof(
        method=next((record["method"] for record in records if record["method"]), None),
        anonymous_bytes=anonymous,
        pool_share=total("pooled_bytes") / anonymous if anonymous else None,
        huge_share=huge / touched if touched else None,
        huge_share_before_fork=_share_before_fork(workers),
        windows=windows,
        beside_file_bytes=round(sum(_part("file", *it["windows"]) for it in workers)),
        divided_bytes=round(sum(_part("divided", *it["windows"]) for it in workers)),
        stray_huge_bytes=total("stray_huge_bytes"),
        overflow_bytes={
            pool: size
            for pool in plan.layout.pool_sizes
            if (size := incidents("overflow", (pool,)))
        },
        placed_programs=len(programs),
        unplaced_programs=len(log.unplaced),
        injected_programs=len(log.injections),
        refusals=list(dict.fromkeys(log.refusals.values())),
        other_programs=list(dict.fromkeys(log.bystanders)),
        left_the_pools=command_pid in log.unplaced and plan.conditions.target is None,
        unfinished_programs=sum(not record["method"] for record in programs),
        forks=sum(record["forks"] for record in workers),
        thp_disabled=any(record["thp_disabled"] for record in workers),
        hugetlb_shortages=incidents("shortages"),
        left_hugetlb_bytes=incidents("left_hugetlb"),
        is_strict=plan.conditions.strict,
        is_stopped=any(record["stage"] == "Stopped" for record in records),
        left_accessible=incidents("accessible"),
        copied_bytes=incidents("copied"),
        copied_at_fork=incidents("copied_at_fork"),
        lost_children=sum(it["inherited_hugetlb"] and it["stage"] != "Ended" for it in records),
        denials=incidents("denials"),
        limits=sorted({text for pair in limits for text in describe_mapping_limits(*pair)}),
        lock_denials=incidents("lock_denials"),
        unpatched_sites=sum(record["unpatched_sites"] for record in log.injections),
        sandboxed_processes=sum(record["stage"] == "Sandboxed" for record in records),
        is_partial=log.is_cut_short,
        residual_overhead=residual_overhead,
        memory=_account(_at_peak(records)),
        varied=list(dict.fromkeys(KIND_OF_POOL[it.pool] for it in windows if it.huge_share)),
        split_by_forks_bytes=round(sum(_part("forked", *it["windows"]) for it in workers)),
        out_of_reach=list(_out_of_reach(records, windows)),
    )


def _at_peak(records: list[Record]) -> list[Record]:
    """The processes that lived at the moment when together they were largest."""
    # A process without an end on record may have lived on.
    lives = [
        (it["born_ns"], it["written_ns"] if it["stage"] == "Ended" else math.inf) for it in records
    ]
    sizes = [sum(row["resident"] for row in it["memory"]) for it in records]
    changes = sorted(
        change
        for (birth, end), size in zip(lives, sizes, strict=True)
        for change in ((birth, size), (end, -size))
    )
    totals = zip(accumulate(size for _, size in changes), changes, strict=True)
    _, (peak, _) = max(totals, default=(0, (0, 0)))
    return [it for it, (birth, end) in zip(records, lives, strict=True) if birth <= peak < end]


def _account(records: list[Record]) -> dict[MemoryKind, Held]:
    """An object that several processes map counts as the most that any of them had of it."""
    found: dict[tuple[object, ...], Record] = {}
    for number, record in enumerate(records):
        for row in record["memory"]:
            # A forked child has its parent's copies of code.
            if record["forked"] and _native.KIND_NAMES[row["kind"]] == "code":
                continue
            key = row["kind"], (row["device"], row["inode"]) if row["is_common"] else number
            found[key] = max(found.get(key, row), row, key=lambda it: it["resident"])
    sums = {kind: [0, 0] for kind in KIND_NAMES}
    for row in found.values():
        total = sums[_native.KIND_NAMES[row["kind"]]]
        total[:] = total[0] + row["resident"], total[1] + row["huge"]
    return {kind: Held(*total) for kind, total in sums.items() if total[0]}


def _out_of_reach(records: list[Record], windows: list[WindowProof]) -> Iterable[OutOfReach]:
    for pool in POOLS:
        own = [it for it in windows if it.pool == pool]
        touched = sum(it.touched_bytes for it in own)
        small = round(sum(it.touched_bytes * (1 - (it.huge_share or 0)) for it in own))
        if small > (1 - REQUIRED_HUGE_SHARE) * touched and pool not in HEAP_POOLS:
            declined = {
                cause: sum(_incidents(record, cause, (pool,)) for record in records)
                for cause in get_args(Cause)
            }
            if any(declined.values()):
                yield OutOfReach(pool, max(declined, key=declined.__getitem__), small)


def _incidents(record: Record, name: str, pools: tuple[Pool, ...] = POOLS) -> int:
    return sum(row[name] for pool, row in record["pools"].items() if pool in pools)


def _in_windows(record: Record) -> int:
    return sum(window["peak"] for window in record["windows"])


def _part(name: str, *windows: Record) -> float:
    """The bytes of these windows' touched memory that the looks found to be of one kind."""
    return float(sum(it["peak"] * it[name] / it["resident"] for it in windows))


def _is_launcher(record: Record) -> bool:
    return bool(record["forks"] and _in_windows(record) <= _LAUNCHER_BYTES)


def _share_before_fork(records: list[Record]) -> float | None:
    def huge_bytes(record: Record) -> float:
        # A fork early on says nothing of the memory that came after it.
        resident = record["resident_before_fork"]
        if resident and 2 * record["peak_before_fork"] >= _in_windows(record):
            return float(_in_windows(record) * record["huge_before_fork"] / resident)
        return _part("huge", *record["windows"])

    touched = sum(map(_in_windows, records))
    return sum(map(huge_bytes, records)) / touched if touched else None


def _window_proofs(records: list[Record], plan: Plan) -> list[WindowProof]:
    peaks: dict[int, list[int]] = defaultdict(list)
    huge: dict[int, float] = defaultdict(float)
    for record in records:
        for seen in record["windows"]:
            peaks[seen["index"]].append(seen["peak"])
            huge[seen["index"]] += _part("huge", seen)
    return [
        WindowProof(
            window.pool,
            window.start,
            window.end,
            window.page_size,
            backing,
            max(peaks[index], default=0) if window.pool in _COMMON_POOLS else sum(peaks[index]),
            huge[index] / sum(peaks[index]) if peaks[index] else None,
        )
        for index, (window, backing) in enumerate(plan.windows)
        # `all` takes in static data and shared memory, of which most programs have too little.
        if peaks[index]
        or window.pool not in ("bss", "shared")
        or window.start
        or len(plan.windows) == 1
    ]


def _process(record: Record) -> Process:
    pools = {pool: (row["start"], row["end"]) for pool, row in record["pools"].items()}
    touched = {
        pool: [
            (max(0, start - base), end - base)
            for start, end in record["touched"]
            if start < limit and base < end
        ]
        for pool, (base, limit) in pools.items()
    }
    frames: list[Frames] = [
        (cast(Pool, _native.POOL_NAMES[pool]), start, end, offset)
        for pool, start, end, offset in record["frames"]
    ]
    touched["code"] = [
        (offset + max(start, base) - base, offset + min(end, limit) - base)
        for pool, base, limit, offset in frames
        for start, end in record["touched"] * (pool == "code")
        if start < limit and base < end
    ]
    extents = {pool: row["extent"] for pool, row in record["pools"].items()}
    has_ended = record["stage"] == "Ended"
    return Process(record["pid"], record["forked"], has_ended, pools, extents, touched, frames)
