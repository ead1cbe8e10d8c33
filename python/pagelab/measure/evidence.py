"""What the processes of a run saw of their own memory; `crates/preload/src/record.rs` writes it."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pagelab.layouts.layout import POOLS, Pool
from pagelab.measure.backing import Backing
from pagelab.measure.placement import Span
from pagelab.measure.plan import Plan
from pagelab.units import MIB, describe_size

#: A run with less of its touched window memory on huge pages did not run its layout.
REQUIRED_HUGE_SHARE = 0.95
#: The columns of a record's table, which has a row for each pool.
_INCIDENTS = ("overflow", "shortages", "unenforced", "refused", "accessible", "copied")
#: A process that forks and has no more than this in windows is a shell or the like.
_LAUNCHER_BYTES = 8 * MIB
_NOTABLE_COPYING = 64 * MIB
_OUT_OF_REACH = "statically linked, set-user-ID, or started with a cleared environment"


@dataclass(frozen=True)
class WindowProof:
    pool: Pool
    start: int
    end: int
    page_size: int
    backing: Backing
    touched_bytes: int
    #: The share of the touched bytes that was on huge pages; None if nothing was touched.
    huge_share: float | None


@dataclass(frozen=True)
class Proof:
    """What the kernel really backed, summed over the processes of a run. All of it is measured."""

    #: How the kernel was asked; None if no process was looked at.
    method: str | None
    anonymous_bytes: int
    #: The share of anonymous memory that was inside the pools.
    pool_share: float | None
    #: The share of touched window memory that was on huge pages.
    huge_share: float | None
    windows: list[WindowProof]
    #: Pool memory on huge pages where the layout has 4K pages.
    stray_huge_bytes: int
    #: Bytes that did not fit, for each pool that was full.
    overflow_bytes: dict[Pool, int]
    #: Programs that loaded the pools, and those that were started but did not load them.
    placed_programs: int
    unplaced_programs: int
    #: The command's own process went on to run a program that did not load them.
    left_the_pools: bool
    #: Programs that a signal ended, or that still ran, before any look.
    unfinished_programs: int
    #: Forks by the processes that the shares describe.
    forks: int
    hugetlb_shortages: int
    unenforced_protections: int
    refused_calls: int
    #: Times that freed or reserved memory stayed accessible inside a huge page.
    left_accessible: int
    #: Bytes that `mremap` copied, where natively the kernel moves page tables.
    copied_bytes: int
    #: CPU seconds spent on this proof beside the program, which may have lengthened its runtime.
    residual_overhead: float

    @property
    def miss(self) -> str | None:
        """Why the run cannot count as a run of its layout."""
        if not self.placed_programs or self.left_the_pools:
            return f"the program did not load the pools: it is {_OUT_OF_REACH}"
        if self.method is None:
            return "the program ended before its memory could be looked at"
        if self.overflow_bytes:
            pool, size = next(iter(self.overflow_bytes.items()))
            return (
                f"the {pool} pool was full and {describe_size(size)} did not fit; "
                "enlarge it, or remove its size from the layout"
            )
        if self.huge_share is not None and self.huge_share < REQUIRED_HUGE_SHARE:
            cause = "free memory may be fragmented, or the program splits its huge pages"
            if self.hugetlb_shortages:
                cause = "hugetlb ran out of pages; reserve more"
            elif self.forks:
                cause = (
                    "the program forks, and a write to a shared THP splits it; "
                    "use --backing hugetlb, or run the program that does the work directly"
                )
            return f"only {self.huge_share:.1%} of touched window memory was on huge pages: {cause}"
        if self.stray_huge_bytes > (1 - REQUIRED_HUGE_SHARE) * self.anonymous_bytes:
            return f"{describe_size(self.stray_huge_bytes)} outside the windows was on huge pages"
        return None

    @property
    def caveats(self) -> list[str]:
        """What else made the run differ from what was asked."""
        messages = {
            f"programs that ran outside the pools ({_OUT_OF_REACH})": self.unplaced_programs,
            "programs that were killed or left running unseen": self.unfinished_programs,
            "MiB that mremap had to copy to or from huge pages, which slows the run": (
                self.copied_bytes // MIB if self.copied_bytes >= _NOTABLE_COPYING else 0
            ),
            "protections that were finer than a hugetlb page and were not enforced "
            "(THP enforces them)": self.unenforced_protections,
            "mapping calls that failed because they would have split a hugetlb page "
            "(THP allows them)": self.refused_calls,
        }
        return [f"{text}: {count}" for text, count in messages.items() if count]


@dataclass(frozen=True)
class Evidence:
    proof: Proof
    #: Where the large mappings and the heaps lay.
    placement: list[Span]
    #: The CPU seconds that looking took, and those that certainly delayed the command's end.
    looking_cpu_time: float
    delay: float


def read_evidence(plan: Plan, command_pid: int) -> Evidence:
    records, unplaced = _latest_records(plan.log)
    # Forking splits a launcher's few huge pages, which says nothing about the work.
    workers = [record for record in records if not _is_launcher(record)]
    if not any(record["windows"] for record in workers):
        workers = records
    delay = sum(record["stalled_ns"] for record in records if record["pid"] == command_pid) / 1e9

    def total(name: str) -> int:
        return sum(record[name] for record in records)

    def incidents(name: str, pools: tuple[Pool, ...] = POOLS) -> int:
        tables = [record["incidents"] for record in records if record["incidents"]]
        column = _INCIDENTS.index(name)
        return sum(table[POOLS.index(pool)][column] for table in tables for pool in pools)

    windows = _window_proofs(workers, plan)
    touched = sum(window.touched_bytes for window in windows)
    huge = sum(window.touched_bytes * (window.huge_share or 0) for window in windows)
    anonymous = total("anonymous_bytes")
    proof = Proof(
        method=next((record["method"] for record in records if record["method"]), None),
        anonymous_bytes=anonymous,
        pool_share=total("pooled_bytes") / anonymous if anonymous else None,
        huge_share=huge / touched if touched else None,
        windows=windows,
        stray_huge_bytes=total("stray_huge_bytes"),
        overflow_bytes={
            pool: size
            for pool in plan.layout.pool_sizes
            if (size := incidents("overflow", (pool,)))
        },
        placed_programs=sum(not record["forked"] for record in records),
        unplaced_programs=len(unplaced),
        left_the_pools=command_pid in unplaced,
        unfinished_programs=sum(
            not record["method"] and not record["forked"] for record in records
        ),
        forks=sum(record["forks"] for record in workers),
        hugetlb_shortages=incidents("shortages"),
        unenforced_protections=incidents("unenforced"),
        refused_calls=incidents("refused"),
        left_accessible=incidents("accessible"),
        copied_bytes=incidents("copied"),
        residual_overhead=max(0.0, total("looking_cpu_ns") / 1e9 - delay),
    )
    placement = sorted((start, end) for record in records for start, end in record["placement"])
    return Evidence(proof, placement, total("looking_cpu_ns") / 1e9, delay)


def _is_launcher(record: dict[str, Any]) -> bool:
    in_windows = sum(peak for _, peak, *_ in record["windows"])
    return bool(record["forks"] and in_windows <= _LAUNCHER_BYTES)


def _latest_records(log: Path) -> tuple[list[dict[str, Any]], set[int]]:
    """The last record of each address space, and the processes whose exec no start followed."""
    latest: dict[tuple[int, int], dict[str, Any]] = {}
    in_exec: set[int] = set()
    for line in log.read_bytes().splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue  # Cut short by a kill or a full disk.
        if record["stage"] == "Exec":
            in_exec.add(record["pid"])
            continue
        in_exec.discard(record["pid"])
        if record["stage"] != "ExecFailed":
            latest[record["pid"], record["born_ns"]] = record
    return list(latest.values()), in_exec


def _window_proofs(records: list[dict[str, Any]], plan: Plan) -> list[WindowProof]:
    touched: dict[int, int] = defaultdict(int)
    huge: dict[int, float] = defaultdict(float)
    for record in records:
        for index, peak, resident_in_looks, huge_in_looks in record["windows"]:
            touched[index] += peak
            huge[index] += peak * huge_in_looks / resident_in_looks
    return [
        WindowProof(
            window.pool,
            window.start,
            window.end,
            window.page_size,
            backing,
            touched[index],
            huge[index] / touched[index] if touched[index] else None,
        )
        for index, (window, backing) in enumerate(plan.windows)
    ]
