"""What `try` and `apply` yield."""

from typing import ClassVar, Literal

from pydantic import BaseModel, Field

from pagelab.run.in_place.flips import Stalls
from pagelab.run.in_place.survey import LiveMapping
from pagelab.stored import Document
from pagelab.study.decision import Decision, Memory
from pagelab.timing.estimates import Estimate


class Part(BaseModel):
    """Some of the memory, alone on huge pages."""

    what: str
    size: int
    #: The PID, the start and the end of each.
    ranges: list[tuple[int, int, int]]
    #: The measured share of its pages that 20 ms of the process's work uses.
    used: float | None
    #: Measured, over split pages.
    speedup: Estimate | None


class BudgetUse(Part):
    #: With all the memory on huge pages, in the same rounds.
    speedup_of_all: Estimate | None


class Lasting(BaseModel):
    """What gives the service huge pages from its start. It has not been timed."""

    #: Completes "To keep huge pages across restarts,".
    sentence: str
    #: For `systemctl edit`, if variables are all that it takes.
    systemd: str | None = None


class Trial(Document):
    FORMAT: ClassVar[str] = "pagelab-try"

    pid: int
    name: str
    decision: Decision
    work: Literal["client", "progress"]
    #: The two measured parts of the speed-up: huge pages over split ones, in pairs of runs, and
    #: split pages over those before the first flip.
    over_split: Estimate | None = None
    first_flip: Estimate | None = None
    #: The bytes that went on huge pages, and those that did not come back.
    flipped: int = 0
    left_huge: int = 0
    memory_afterwards: Memory | None = None
    stalls: Stalls = Stalls()
    #: The median time that it took to put all of them on huge pages, with the pauses.
    flip_seconds: float | None = None
    stopped_because: str | None = None
    parts: list[Part] = Field(default_factory=list)
    budget: BudgetUse | None = None
    lasting: Lasting | None = None
    mappings: list[LiveMapping] = Field(default_factory=list)
    seconds: float = 0.0


class Applied(Document):
    """Sizes are measured bytes."""

    FORMAT: ClassVar[str] = "pagelab-apply"

    pid: int
    name: str
    is_undo: bool = False
    #: What was proved to have changed its page size, and what did not although it should have.
    changed: int
    failed: int
    #: The PID, the start and the end of each range that went on huge pages.
    ranges: list[tuple[int, int, int]] = Field(default_factory=list)
    #: How the memory for a budget was chosen.
    chosen_by: Literal["trial", "use"] | None = None
    before: Memory | None
    after: Memory | None
    stalls: Stalls = Stalls()
    lasting: Lasting | None = None
    caveats: list[str] = Field(default_factory=list)
