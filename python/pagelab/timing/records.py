"""What a study stores about itself and about each run."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from pydantic import BaseModel, Field

from pagelab.host.cpu import Cpu
from pagelab.host.isolation import Pinning
from pagelab.host.machine import Machine
from pagelab.layouts.generators import Region
from pagelab.layouts.layout import ANONYMOUS_POOLS, PAGE_2M, Pool, Window
from pagelab.run.backing import BackingChoice
from pagelab.run.placement import Span, placement_mismatch
from pagelab.run.service import Service
from pagelab.sim.recording import TraceInfo
from pagelab.sim.results import DesignResult, RegionMisses
from pagelab.stored import Document

#: The program as it runs today, without pagelab.
NATIVE = "native"
ALL_4K = "all-4k"
ALL_2M = "all-2m"
ALL_1G = "all-1g"
BASELINES = (NATIVE, ALL_4K, ALL_2M)
#: How the names of adaptive layouts begin.
ADAPTIVE = "adaptive-"
#: Bounds on the numbers of a run, far beyond any real ones.
_LEAST_COST, _MOST = 1e-15, 2**63 - 1

Phase = Literal["baselines", "layouts", "threads"]


class Subject(BaseModel):
    """What is studied, and where. Runs of different subjects must not share a directory."""

    command: list[str]
    working_directory: str
    stdin: str | None
    prepare: str | None
    #: The variables that commonly change a program's work or its allocator, and a campaign's.
    environment: dict[str, str]
    backing: BackingChoice
    strict: bool
    target: str | None
    bases: dict[Pool, int]
    #: Free memory was touched just before each run.
    warm_memory: bool
    machine: Machine
    pinning: Pinning | None = None
    service: Service | None = None
    client_pinning: Pinning | None = None
    #: Those of H, M and C that the PMU counts.
    counted: list[str] = []
    #: With a sweep of thread counts, the one at which the layouts run.
    threads: int | None = None


class StudyFile(Document):
    FORMAT: ClassVar[str] = "pagelab-study"

    subject: Subject
    #: Digests of the program and of the files on its command line that it does not write.
    inputs: dict[str, str]
    #: Measured when the study began; it converts cycles to seconds.
    clock_hz: float
    #: The settings of the machine that could disturb the runs when the study began, with remedies.
    disturbances: list[str] = Field(default_factory=list)
    #: Why the PMU does not count the rest of H, M and C.
    uncounted_because: str | None = None


class SimulationFile(Document):
    """The layouts of a study, and their simulated counts."""

    FORMAT: ClassVar[str] = "pagelab-study-simulation"

    cpu: Cpu
    layout_count: int
    seed: int
    #: None if there is no trace. There is then a reason, and no simulated counts.
    trace: TraceInfo | None
    untraced_because: str | None
    trace_stdout_digest: str | None
    #: What the names stand for. The files in `layouts/` are copies, which users may edit.
    layouts: dict[str, list[Window]]
    #: Misses on 4K pages.
    profile: list[RegionMisses]
    counts: dict[str, DesignResult]
    caveats: list[str]
    #: The addresses of the 2 MiB regions that the trace touched, in order.
    traced_regions: list[int] = Field(default_factory=list)
    #: What the profile was sampled from, if it is not simulated.
    sampled_from: str | None = None
    adaptive: bool = False
    #: The held-out error after each batch of adaptive layouts, by the number of them so far.
    held_out_errors: dict[int, float | None] = Field(default_factory=dict)

    @property
    def has_families(self) -> bool:
        """An adaptive study falls back on them without a miss profile."""
        others = self.layouts.keys() - {*BASELINES, ALL_1G}
        return not all(name.startswith(ADAPTIVE) for name in others)

    @property
    def instructions(self) -> int | None:
        """Those that the simulated counts cover: for a server, while its client ran."""
        if self.trace is None:
            return None
        start, end = self.trace.served or (0, self.trace.instructions)
        return end - start

    def mismatch(self, placement: Sequence[Span]) -> str | None:
        """How a run's mappings differ from the trace's, if there is a trace and they do."""
        if self.trace is None:
            return None
        return placement_mismatch(self.trace.placement, self.traced_regions, placement)

    def why_undescribed(self, run: "RunRecord") -> str | None:
        """Why the counts of a run's layout are not those of the run."""
        if run.split_by_forks:
            return "its huge pages were split after a fork"
        return self.mismatch(run.placement)


class RunRecord(BaseModel):
    """One line of the journal. Times are measured, in seconds."""

    layout: str
    phase: Phase
    #: Runs of one phase with the same number ran close together, so they can be paired.
    repeat: int
    finished: str
    #: Why the run is not a sample.
    rejected: str | None
    runtime: float
    user_time: float
    system_time: float
    faults: int
    stdout_digest: str
    anonymous_bytes: int | None = None
    pool_share: float | None = None
    huge_share: float | None = None
    split_by_forks: bool = False
    placement: list[Span] = []
    #: For all-4K runs, the offsets of the 2 MiB regions that held memory.
    touched: dict[Pool, list[Span]] = {}
    caveats: list[str] = []
    #: Joules, of the whole machine.
    energy: float | None = None
    #: What the PMU was to count, in user mode; None where it failed.
    counts: dict[str, int | None] = {}
    counts_missing_because: str | None = None
    counter_caveats: list[str] = []
    #: What else used the cores meanwhile, by kind, with remedies.
    disturbances: dict[str, str] = {}
    #: From the output of a server's client.
    merit: float | None = None
    lower_is_better: bool = False
    #: Set in the sweep of thread counts.
    threads: int | None = None

    def impossible_field(self) -> str | None:
        """One whose number no run could have given."""
        for name, value in [*self, *self.counts.items()]:
            if isinstance(value, int | float) and not self.rejected:
                least = _LEAST_COST if name in ("runtime", "merit") else -_MOST
                if not least <= value <= _MOST:
                    return name
        return None

    @property
    def cost(self) -> float:
        """What runs are compared by; less is better."""
        if self.merit is None:
            return self.runtime
        return self.merit if self.lower_is_better else 1 / self.merit


def touched_regions(runs: Iterable[RunRecord]) -> set[Region]:
    return {
        (pool, offset)
        for run in runs
        for pool, spans in run.touched.items()
        for start, end in spans
        for offset in range(start, end, PAGE_2M)
    }


def walks_by_region(profile: list[RegionMisses]) -> dict[Region, int]:
    """In the regions that a layout can make huge."""
    return {
        (pool, region.offset): region.walks
        for region in profile
        for pool in ANONYMOUS_POOLS
        if region.area == pool and region.offset is not None
    }
