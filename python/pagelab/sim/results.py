"""What a simulation yields; `docs/simulator.md` defines each count."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import BaseModel, Field

from pagelab.errors import PagelabError
from pagelab.formats.readings import FunctionMisses
from pagelab.layouts.kinds import KIND_NAMES, KIND_OF_POOL, MemoryKind
from pagelab.layouts.layout import PAGE_2M, POOLS, Pool
from pagelab.sim.sites import Site
from pagelab.stored import Document
from pagelab.units import format_size

if TYPE_CHECKING:
    import pandas as pd

Detail = Literal["pages", "lines"]
#: A pool, or a kind of memory. `other` is what a sample or an imported trace cannot tell apart.
Area = Pool | Literal["heap", "static", "stack", "other"]
_KIND_OF_AREA: dict[Area, MemoryKind] = {
    **{pool: KIND_OF_POOL[pool] for pool in POOLS},
    "heap": "heap",
    "static": "static",
    "stack": "stack",
    "other": "static",
}
Value = bool | int | float | str


class RegionMisses(BaseModel):
    """The misses of loads, stores and fetches in one area's part of a 2 MiB region."""

    area: Area
    address: int
    #: In the pool; None where no window reaches.
    offset: int | None
    #: None where the misses were sampled.
    l2_hits: int | None
    walks: int

    def label(self) -> str:
        """Inside a pool, this is what `--huge` takes."""
        if self.offset is None:
            return f"{self.area} at {self.address:#x}"
        return f"{self.area}:{format_size(self.offset)}-{format_size(self.offset + PAGE_2M)}"


def misses_by_kind(profile: Iterable[RegionMisses]) -> dict[MemoryKind, int]:
    """The walks in each kind of memory that has any."""
    walks: Counter[MemoryKind] = Counter()
    for region in profile:
        walks[_KIND_OF_AREA[region.area]] += region.walks
    return {kind: walks[kind] for kind in KIND_NAMES if walks[kind]}


class Misses(BaseModel):
    l1_misses: int
    l2_hits: int
    walks: int
    walk_refs: int
    walk_cycles: int
    #: The L1 misses, and the walks, that no larger TLB would avoid. Bursts cannot tell them.
    cold_misses: int | None
    cold_walks: int | None
    cold_walk_refs: int | None = None
    #: Those for which the program waited. None in results that an earlier release stored.
    exposed_cycles: int | None = None


class Sampling(BaseModel):
    """How a trace was taken in bursts."""

    bursts: int
    #: The instructions of one that only filled the TLBs, and those that were counted, in the mean.
    warm_up: int
    measured: int
    #: The share of the program's time that was traced, or that bursts stand for.
    covered: float
    #: How often the tracer met something that it could not follow.
    abandoned: int
    #: The share of the time that ran natively in code that a JIT compiler has written.
    generated: float = 0.0
    #: The share of the time spent counting that the tracer took for its own work.
    slowing: float = 0.0

    def describe(self) -> str:
        return (
            f"Sampled: every count is an estimate for the whole run, from {self.bursts:,} bursts."
        )


class Estimate(BaseModel):
    """The 95% interval of a sampled count, and of its rate in 1,000 instructions."""

    low: int
    high: int
    rate_low: float
    rate_high: float


class MemoryUse(BaseModel):
    """What the OS model did. Sizes are bytes, summed over processes."""

    faults: int
    #: The most that was ever mapped, and the most that 4K pages would have needed.
    resident_bytes: int
    touched_bytes: int
    #: `resident_bytes / touched_bytes - 1`.
    bloat: float
    #: When the most was mapped: the number of pages of each size.
    pages: dict[int, int]
    #: At the start and at that peak: the share of free memory that pages of each size could use.
    #: None where memory is unlimited, or for a design that takes no frames from the allocator.
    coverage_at_start: dict[int, float] | None
    coverage_at_peak: dict[int, float] | None
    #: Other events, such as `merges` and `copied_bytes`; those that never happened are left out.
    events: dict[str, int]


class CacheLevel(BaseModel):
    """The reads that one level of cache, or memory, served."""

    level: str
    walk_refs: int
    #: None for a page-level trace, which lacks most data lines.
    data_refs: int | None


class ThreePartEstimate(BaseModel):
    """The runtime as the sum that "Tailored Page Sizes" uses, plus the kernel's time."""

    runtime: float
    ideal: float
    l1_misses: float
    walks: float
    system: float


class Prediction(BaseModel):
    """In the unit of the study's runtimes. None where the model gives no sensible value."""

    source: Literal["predicted"] = "predicted"
    runtime: float | None
    #: A 95% interval.
    low: float | None
    high: float | None
    extrapolated: bool
    #: The parts of `runtime`, where the study tells them apart.
    user_time: float | None
    system_time: float | None
    #: The predicted runtime on 4K pages, over `runtime`.
    speedup: float | None
    three_part: ThreePartEstimate | None


class PredictionBasis(BaseModel):
    """Where the predictions come from."""

    study: str
    model: str
    runtime_unit: str
    #: The study's 4K baseline.
    measured_runtime: float
    #: What each simulated count was multiplied by, to match the study at that baseline.
    scales: dict[str, float]


class DesignResult(Misses):
    """One design's simulated counts. Those at the top level are for loads and stores."""

    #: Names this row, with the values that were swept.
    design: str
    #: The design as it was asked for; the rows of one sweep share it.
    series: str
    swept: dict[str, Value] = {}
    accesses: int
    #: Its OS has no other pages.
    has_only_4k_pages: bool = False
    #: None for a CPU without an instruction TLB, or a trace without fetches.
    fetches: Misses | None
    #: The loads and stores of the trace that shared the core.
    sibling: Misses | None = None
    #: Interrupts that told another core to drop entries.
    shootdowns: int | None
    #: What the design's own hardware counted, such as `range_hits`.
    events: dict[str, int] = {}
    #: None for a sampled trace, whose bursts miss most first touches.
    memory: MemoryUse | None
    #: For a sampled trace: of `l1_misses`, `walks` and `walk_cycles`.
    intervals: dict[str, Estimate] = {}
    #: And the share of the L2 TLB that a burst's warm-up leaves as earlier bursts left it.
    unfilled: float = 0.0
    caches: list[CacheLevel]
    profile: list[RegionMisses] | None = None
    #: Those whose loads and stores walk most, and the places that allocated the memory that does.
    functions: list[FunctionMisses] | None = None
    allocations: list[Site] | None = None
    prediction: Prediction | None = None

    def require_memory(self) -> MemoryUse:
        if self.memory is None:
            raise PagelabError("this needs faults and memory, which a sampled trace lacks")
        return self.memory

    def with_fetches(self) -> "DesignResult":
        """With the counts of fetches added to those at the top level."""
        sums = {name: getattr(self, name) + count for name, count in self.fetches or () if count}
        return self.model_copy(update=sums | {"fetches": None})


def mean_result(results: Sequence[DesignResult]) -> DesignResult:
    """Of one design on several traces of a program. What is not a miss is the first's."""
    if len(results) == 1:
        return results[0]

    def mean(counts: Iterable[int | None]) -> int | None:
        known = [it for it in counts if it is not None]
        return round(sum(known) / len(known)) if known else None

    def means(parts: Sequence[Misses]) -> dict[str, int | None]:
        return {name: mean(getattr(it, name) for it in parts) for name in Misses.model_fields}

    regions: dict[tuple[Area, int | None, int | None], list[RegionMisses]] = defaultdict(list)
    for it in (region for result in results for region in result.profile or ()):
        regions[it.area, it.offset, it.address if it.offset is None else None].append(it)
    profile = [
        own[0].model_copy(
            update={
                name: round(sum(getattr(it, name) for it in own) / len(results))
                for name in ("l2_hits", "walks")
            }
        )
        for own in sorted(regions.values(), key=lambda it: (it[0].address, it[0].area))
    ]
    fetches = [it.fetches for it in results if it.fetches]
    rest = {"fetches": Misses.model_validate(means(fetches)) if fetches else None}
    return results[0].model_copy(
        update={**means(results), **rest, "intervals": {}, "profile": profile or None}
    )


class CurvePoint(BaseModel):
    """The misses of loads and stores in one TLB level, at one size."""

    design: str
    level: Literal["l1", "l2"]
    #: Those that can hold a load's 4K page; the level's other arrays are scaled alike.
    entries: int
    misses: int
    #: Per access.
    miss_rate: float


class Simulation(Document):
    FORMAT: ClassVar[str] = "pagelab-simulation"

    source: Literal["simulated"] = "simulated"
    #: The trace's path, or the program's command line.
    subject: str
    cpu: str
    #: With `pages`, walk cycles are approximate: the caches see a sample of the data lines.
    detail: Detail
    #: Those that the counts cover.
    instructions: int
    #: If the counts, `instructions` too, are estimates from bursts.
    sampling: Sampling | None = None
    results: list[DesignResult]
    curves: list[CurvePoint] = Field(default_factory=list)
    predicted_from: PredictionBasis | None = None
    #: The traced program's, or minus the signal that ended it.
    exit_status: int = 0
    caveats: list[str]

    def frame(self) -> "pd.DataFrame":
        """A row for each design, with columns such as `walks`, `memory.faults` and `swept.KEY`."""
        import pandas as pd

        lists = {"profile", "caches", "intervals", "functions", "allocations"}
        rows = [each.model_dump(exclude=lists) for each in self.results]
        return pd.json_normalize(rows, max_level=1).set_index("design")
