"""How a run differed from what was asked: stored as a kind and a number, and worded when shown."""

from dataclasses import dataclass

#: For each kind: whether it can change a measured speed-up, and its wording.
_KINDS = {
    "unplaced": (True, "{amount:.0f} program(s) ran outside the pools ({detail})"),
    "unfinished": (False, "{amount:.0f} program(s) were killed or left running unseen"),
    "left idle": (
        False,
        "processes that the program left behind were idle, and were ended; if they had work to "
        "come, make the command wait for them",
    ),
    "mremap copies": (
        True,
        "mremap had to copy {amount:.0f} MiB to or from huge pages, which slows the run",
    ),
    "fork copies": (
        True,
        "forked children copied {amount:.0f} MiB out of hugetlb pages, so that a write could not "
        "kill them with SIGBUS; reserving twice the pages would spare the copy",
    ),
    "lost children": (
        True,
        "{amount:.0f} forked child(ren) did not reach their exit; if SIGBUS killed them, hugetlb "
        "had no spare page for a write, since another program took them; reserve more, or use THP",
    ),
    "denied": (True, "the kernel refused {amount:.0f} request(s) for memory under {detail}"),
    "unpatched": (False, "{amount:.0f} system-call instruction(s) could not be led to the pools"),
    "sandboxed": (
        False,
        "{amount:.0f} process(es) installed a seccomp filter, so the proof ends there",
    ),
    "full pool": (False, "{detail}"),
    "full log": (False, "the run's log filled up, so some later processes are not in the proof"),
    "split by forks": (
        True,
        "writes after a fork split the THPs, which left {amount:.1%} of window memory on huge "
        "pages; hugetlb keeps them whole",
    ),
    "cost of forks": (
        False,
        "forks split {amount:.0f} MiB of THPs, summed over the processes, as they would without "
        "pagelab",
    ),
    "out of reach": (True, "{detail}"),
    "left huge": (
        True,
        "{amount:.0f} MiB of {detail} stayed on huge pages after the run, because another process "
        "maps it or it is on hugetlb; until it is dropped, every program that maps it gets them",
    ),
    "proof overhead": (
        True,
        "pagelab's own checks in child processes or beside threads may have added {amount:.0%} "
        "to the runtime",
    ),
    # Only the journals of earlier releases hold these two.
    "unenforced": (
        True,
        "{amount:.0f} protection(s) were finer than a hugetlb page and were not enforced",
    ),
    "refused": (
        True,
        "{amount:.0f} mapping call(s) failed because they would have split a hugetlb page",
    ),
    # Version 1 of the journal stored words.
    "worded": (False, "there were {detail}"),
}


@dataclass(frozen=True)
class Caveat:
    kind: str
    amount: float = 0
    detail: str = ""

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"{self.kind!r} is not a kind of caveat")

    @property
    def is_severe(self) -> bool:
        return _KINDS[self.kind][0]

    def __str__(self) -> str:
        return _KINDS[self.kind][1].format(amount=self.amount, detail=self.detail)
