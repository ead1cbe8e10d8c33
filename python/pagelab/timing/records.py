"""The record of one run, which is a line of the journal."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, field_validator

from pagelab.layouts.generators import Region
from pagelab.layouts.kinds import Held, MemoryKind
from pagelab.layouts.layout import PAGE_2M, Pool
from pagelab.run.caveats import Caveat
from pagelab.run.latency import Latency
from pagelab.run.observing import Sharing
from pagelab.run.placement import Span
from pagelab.run.usage import ResourceUse

#: Bounds on the numbers of a run, far beyond any real ones.
_LEAST_COST, _MOST = 1e-15, 2**63 - 1

#: `proof` runs are watched and not timed. `baselines` are those that reach the decision, and
#: `confirmation` those of an advised layout. `untouched` runs come before a first flip in place,
#: and `parts` are flips of some of the memory.
Phase = Literal["proof", "baselines", "layouts", "threads", "confirmation", "untouched", "parts"]


class RunRecord(BaseModel):
    """Times are measured, in seconds."""

    #: The candidate's name.
    layout: str
    phase: Phase
    #: How many samples it had in this phase before.
    repeat: int = 0
    #: Runs with the same number ran close together, and only those are compared.
    round: int = -1
    #: It took turns with the rest of its round, so only its CPU time compares.
    sliced: bool = False
    #: Memory was not warmed for it, although it is for the others. It serves only to confirm.
    plain: bool = False
    finished: str = ""
    #: Why the run is not a sample.
    rejected: str | None = None
    #: How the slices changed what it did. No sliced run counts after that.
    harmed_by_slices: str | None = None
    runtime: float
    user_time: float
    system_time: float
    faults: int
    stdout_digest: str = ""
    #: These two come from the watched runs.
    use: ResourceUse | None = None
    sharing: Sharing | None = None
    #: The rest of this group comes from the runs on a layout.
    anonymous_bytes: int | None = None
    pool_share: float | None = None
    huge_share: float | None = None
    #: It lacked a part of its layout, through forks or because that part was out of reach.
    split_by_forks: bool = False
    memory: dict[MemoryKind, Held] = {}
    varied: list[MemoryKind] = []
    placement: list[Span] = []
    #: The offsets of the 2 MiB regions that held memory, if the layout has no huge pages.
    touched: dict[Pool, list[Span]] = {}
    caveats: list[Caveat] = []
    #: Joules, of the whole machine.
    energy: float | None = None
    #: What the PMU was to count, in user mode; None where it failed.
    counts: dict[str, int | None] = {}
    counts_missing_because: str | None = None
    counter_caveats: list[str] = []
    #: What else used the cores meanwhile, by kind, with remedies.
    disturbances: dict[str, str] = {}
    #: The program is a server, and the times are those of its client's run.
    is_served: bool = False
    #: From the output of a server's client.
    merit: float | None = None
    lower_is_better: bool = False
    latency: Latency | None = None
    #: Its candidate changes what all programs get, so no other run may go on beside it.
    needs_machine: bool = False
    #: Set in the sweep of thread counts.
    threads: int | None = None

    @field_validator("caveats", mode="before")
    @classmethod
    def _from_version_1(cls, caveats: object) -> object:
        if not isinstance(caveats, list):
            return caveats
        return [{"kind": "worded", "detail": it} if isinstance(it, str) else it for it in caveats]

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
        """Its wall time, or what the client's figure of merit says; less is better."""
        if self.merit is None:
            return self.runtime
        return self.merit if self.lower_is_better else 1 / self.merit

    @property
    def cpu_time(self) -> float:
        return self.user_time + self.system_time

    @property
    def cpu_cost(self) -> float:
        """Its CPU time, for ratios: the kernel may count none for a very short run."""
        return max(self.cpu_time, 1e-6)


def samples_of(runs: Iterable[RunRecord], with_plain: bool = False) -> list[RunRecord]:
    """The runs whose times count."""
    runs = list(runs)
    are_slices_void = any(run.harmed_by_slices for run in runs)
    return [
        run
        for run in runs
        if not run.rejected
        and run.phase != "proof"
        and not (run.sliced and are_slices_void)
        and (with_plain or not run.plain)
    ]


def proofs_of(runs: Iterable[RunRecord]) -> dict[str, RunRecord]:
    """Each candidate's latest watched run, which may have been rejected."""
    return {run.layout: run for run in runs if run.phase == "proof"}


def peak_memory(runs: Iterable[RunRecord]) -> int:
    """Not the kernel's figure for a child, which is at least pagelab's own peak."""
    return max(
        (run.use.resident if run.use else run.anonymous_bytes or 0 for run in runs), default=0
    )


def touched_regions(runs: Iterable[RunRecord]) -> set[Region]:
    return {
        (pool, offset)
        for run in runs
        for pool, spans in run.touched.items()
        for start, end in spans
        for offset in range(start, end, PAGE_2M)
    }
