"""What the kernel really backed in a run, and whether that was the layout."""

from dataclasses import dataclass, field

from pagelab.layouts.kinds import Held, MemoryKind
from pagelab.layouts.layout import HEAP_POOLS, PAGE_2M, Pool
from pagelab.run.backing import Backing
from pagelab.run.caveats import Caveat
from pagelab.run.reach import OutOfReach
from pagelab.units import MIB, describe_size

#: A run with less of its touched window memory on huge pages did not run its layout.
REQUIRED_HUGE_SHARE = 0.95
_NOTABLE_COPYING = 64 * MIB
_OUT_OF_REACH = "set-user-ID, unreadable, not for x86-64, or in a sandbox that hides pagelab"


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
    #: The same, up to the first fork of each process that had half its memory by then.
    huge_share_before_fork: float | None
    windows: list[WindowProof]
    #: Touched window memory that cannot be huge, because its huge page's addresses hold a file's
    #: mapping, or several mappings. Only looks that find under 98% huge ask.
    beside_file_bytes: int
    divided_bytes: int
    #: Pool memory on huge pages where the layout has 4K pages.
    stray_huge_bytes: int
    #: Bytes that did not fit, for each pool that was full.
    overflow_bytes: dict[Pool, int]
    #: Programs that got the pools, and those that should have but did not.
    placed_programs: int
    unplaced_programs: int
    #: The programs that got them by injection, since they make their own system calls.
    injected_programs: int
    #: Why the launcher could not inject a program.
    refusals: list[str]
    #: The names of the programs that `--target` left alone.
    other_programs: list[str]
    #: The command's own process went on to run a program that did not get the pools.
    left_the_pools: bool
    #: Programs that a signal ended, or that still ran, before any look.
    unfinished_programs: int
    #: Forks by the processes that the shares describe.
    forks: int
    #: A program switched THP off for itself.
    thp_disabled: bool
    hugetlb_shortages: int
    #: Bytes that went from hugetlb pages to 4K pages, since a hugetlb page cannot be divided.
    left_hugetlb_bytes: int
    is_strict: bool
    #: pagelab ended a process, since it could not safely copy a hugetlb page.
    is_stopped: bool
    #: Times that freed or reserved memory stayed accessible inside a huge page.
    left_accessible: int
    #: Bytes that `mremap` copied, where natively the kernel moves page tables.
    copied_bytes: int
    #: Bytes of hugetlb pages that forked children copied, for want of spare ones.
    copied_at_fork: int
    #: Children that were forked with hugetlb pages and did not reach their exit.
    lost_children: int
    #: Times that the kernel refused memory, and the limits that were then in force.
    denials: int
    limits: list[str]
    #: Times that a huge page did not fit in what a program under `mlockall` may lock.
    lock_denials: int
    #: Instructions that map memory and could not be led to the pools.
    unpatched_sites: int
    #: Processes that installed a seccomp filter, and were not looked at afterwards.
    sandboxed_processes: int
    #: There were too many processes to record them all.
    is_partial: bool
    #: CPU seconds spent on this proof beside the program, which may have lengthened its runtime.
    residual_overhead: float
    #: Faults on the whole machine, during the run, for which the kernel had no free THP.
    thp_fallbacks: int = 0
    #: Of the processes that lived at the run's peak, each at its largest look.
    memory: dict[MemoryKind, Held] = field(default_factory=dict)
    #: The kinds of memory of which the program touched some in a window, and got huge pages.
    varied: list[MemoryKind] = field(default_factory=list)
    #: Touched window memory on 4K pages, in frames that a parent and its child once shared.
    split_by_forks_bytes: int = 0
    out_of_reach: list[OutOfReach] = field(default_factory=list)
    #: The bytes of each file that could not be taken off huge pages after the run.
    left_huge: dict[str, int] = field(default_factory=dict)

    @property
    def miss(self) -> str | None:
        """Why the run cannot count as a run of its layout."""
        if self.other_programs and not self.placed_programs and not self.unplaced_programs:
            return (
                f"no program had the name of --target; these ran: {', '.join(self.other_programs)}"
            )
        if not self.placed_programs or self.left_the_pools:
            cause = self.refusals[0] if self.refusals else f"it is {_OUT_OF_REACH}"
            return f"the program did not load the pools: {cause}"
        # Mosalloc's layouts size the file pool without shared mappings and without alignment.
        if self.overflow_bytes.keys() & {*HEAP_POOLS, *(it.pool for it in self.windows)}:
            return self._describe_overflow()
        if self.method is None:
            return "the program ended before its memory could be looked at"
        if self._has_few_huge_pages() and not self.is_partly_applied:
            share = f"only {self.huge_share:.1%} of touched window memory was on huge pages"
            return f"{share}: {self._why_not_huge()}"
        resident = max(self.anonymous_bytes, sum(it.resident for it in self.memory.values()))
        if self.stray_huge_bytes > (1 - REQUIRED_HUGE_SHARE) * resident:
            return f"{describe_size(self.stray_huge_bytes)} outside the windows was on huge pages"
        return None

    def _describe_overflow(self) -> str:
        full = (
            f"the {pool} pool was full and {describe_size(size)} did not fit"
            for pool, size in self.overflow_bytes.items()
        )
        return f"{', and '.join(full)}; give a larger size, or none"

    def _has_few_huge_pages(self) -> bool:
        return self.huge_share is not None and self.huge_share < REQUIRED_HUGE_SHARE

    @property
    def _touched_bytes(self) -> int:
        return sum(window.touched_bytes for window in self.windows)

    @property
    def is_partly_applied(self) -> bool:
        """The program had as much of its layout as it can have, which is not all of it."""
        if not self._has_few_huge_pages() or self.is_split_by_forks:
            return self.is_split_by_forks
        reachable = self._touched_bytes - sum(it.size for it in self.out_of_reach)
        huge = (self.huge_share or 0) * self._touched_bytes + self.split_by_forks_bytes
        has_others = {it.pool for it in self.windows} - {it.pool for it in self.out_of_reach}
        # More free memory is all that a starved run lacks.
        is_lasting = all(it.cause != "starved" for it in self.out_of_reach)
        is_rest_huge = huge >= REQUIRED_HUGE_SHARE * reachable
        return bool(self.out_of_reach and has_others and is_lasting and is_rest_huge)

    @property
    def is_split_by_forks(self) -> bool:
        """The program had its layout until it forked, and then lost it as it would on any THP."""
        split = self.split_by_forks_bytes / (self._touched_bytes or 1)
        had_layout = (self.huge_share_before_fork or 0) >= REQUIRED_HUGE_SHARE or (
            (self.huge_share or 0) + split >= REQUIRED_HUGE_SHARE and not self._is_starved()
        )
        has_other_cause = any(
            (
                self.hugetlb_shortages,
                self.left_hugetlb_bytes,
                self.denials,
                self.lock_denials,
                self.thp_disabled,
                self.out_of_reach,
            )
        )
        return self._has_few_huge_pages() and had_layout and not has_other_cause

    def _why_not_huge(self) -> str:
        limits = " or ".join(self.limits)
        if self.hugetlb_shortages:
            return "hugetlb ran out of pages; reserve more" + (limits and f", or raise {limits}")
        if self.denials and limits:
            return f"whole huge pages did not fit under {limits}; raise it"
        if self.lock_denials:
            return "under the program's mlockall, whole huge pages exceed `ulimit -l`; raise it"
        if self.thp_disabled:
            return "the program switches THP off for itself; use --backing hugetlb"
        if self.out_of_reach:
            return "; and ".join(map(str, self.out_of_reach))
        if self.is_strict:
            return "--strict keeps every huge page with a hole or a guard in it on 4K pages"
        if obstacles := self._obstacles():
            return obstacles
        if self.left_hugetlb_bytes:
            return (
                f"{describe_size(self.left_hugetlb_bytes)} left hugetlb, whose pages cannot be "
                "protected or advised in part, nor shared by more children than there are spare "
                "pages for; use --backing thp"
            )
        if self._is_starved():
            return (
                f"the kernel had no huge page for {self.thp_fallbacks} fault(s), so free memory "
                "is fragmented or short; free some, or use --reserve"
            )
        return (
            "the kernel did not lack free huge pages, so the program's own calls split them or "
            "kept them away"
        )

    def _is_starved(self) -> bool:
        """Whether the kernel lacked at least half of the huge pages that are missing."""
        missing = (1 - (self.huge_share or 0)) * self._touched_bytes
        has_thp = any(window.backing == "thp" for window in self.windows)
        return has_thp and 2 * self.thp_fallbacks * PAGE_2M >= missing

    def _obstacles(self) -> str | None:
        """The program's own mappings, if the run would have had its layout but for them."""
        blocked = self.beside_file_bytes + self.divided_bytes
        explained = (blocked + self.split_by_forks_bytes) / self._touched_bytes
        if not blocked or (self.huge_share or 0) + explained < REQUIRED_HUGE_SHARE:
            return None
        places = {
            "in or beside files that it maps into its own memory": self.beside_file_bytes,
            "where guard pages, other protections or NUMA policies divide a huge page": (
                self.divided_bytes
            ),
        }
        parts = (f"{describe_size(size)} {place}" for place, size in places.items() if size)
        for_java = ", or give a JVM -Xshare:off" if self.beside_file_bytes else ""
        return (
            f"the program's own mappings keep memory on 4K pages ({', and '.join(parts)}); "
            "use a larger input, which touches at least "
            f"{describe_size(round(blocked / (1 - REQUIRED_HUGE_SHARE)))}{for_java}"
        )

    @property
    def caveats(self) -> list[Caveat]:
        """What else made the run differ from what was asked."""
        is_copied = self.copied_bytes >= _NOTABLE_COPYING
        overflow = self._describe_overflow()
        possible = [
            Caveat("full pool", bool(self.overflow_bytes) and self.miss != overflow, overflow),
            Caveat("unplaced", self.unplaced_programs, next(iter(self.refusals), _OUT_OF_REACH)),
            Caveat("unfinished", self.unfinished_programs),
            Caveat("mremap copies", self.copied_bytes // MIB if is_copied else 0),
            Caveat("fork copies", self.copied_at_fork // MIB),
            Caveat("lost children", self.lost_children),
            Caveat("denied", self.denials if self.limits else 0, " and ".join(self.limits)),
            Caveat("unpatched", self.unpatched_sites),
            Caveat("sandboxed", self.sandboxed_processes),
            Caveat("full log", self.is_partial),
            *(Caveat("left huge", size // MIB, name) for name, size in self.left_huge.items()),
            *(Caveat("out of reach", not self.miss, str(it)) for it in self.out_of_reach),
        ]
        cost = round(self.split_by_forks_bytes / MIB) if self.is_split_by_forks else 0
        split = [Caveat("split by forks", self.huge_share or 0)] if self.is_split_by_forks else []
        return split + [it for it in (Caveat("cost of forks", cost), *possible) if it.amount]
