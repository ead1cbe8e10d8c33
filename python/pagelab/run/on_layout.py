"""One run of a program on a layout."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from pagelab.errors import PagelabError
from pagelab.files import require_space, scratch_directory
from pagelab.host import limits
from pagelab.host.machine import require_supported_platform
from pagelab.layouts.layout import Layout
from pagelab.run.backing import Backing, choose_backings, page_needs, thp_fallbacks
from pagelab.run.caveats import Caveat
from pagelab.run.evidence import Evidence, Process, read_evidence
from pagelab.run.launch import Command, Exit, Launcher, Unattended, launch
from pagelab.run.placement import Span
from pagelab.run.plan import Conditions, Plan
from pagelab.run.program import user_environment
from pagelab.run.proof import Proof
from pagelab.run.restoring import restoring

_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.02, 0.01


@dataclass(frozen=True)
class RunResult:
    #: Its times leave out what gathering the proof took.
    exit: Exit
    proof: Proof
    #: Why the kernel killed a process, if a lack of memory or of hugetlb pages may explain it.
    killed_because: str | None

    @property
    def caveats(self) -> list[str]:
        return list(map(str, caveats_of(self)))

    def to_dict(self) -> dict[str, object]:
        return {
            "source": "measured",
            "exit_status": self.exit.status,
            "killed_because": self.killed_because,
            "runtime": self.exit.runtime,
            "runtime_unit": "seconds",
            "user_time": self.exit.user_time,
            "system_time": self.exit.system_time,
            "faults": self.exit.faults,
            "missed_layout": self.proof.miss,
            **asdict(self.proof),
        }


def caveats_of(run: RunResult) -> list[Caveat]:
    overhead = run.proof.residual_overhead
    # A server is looked at when it exits, after its client has ended.
    if run.exit.served or overhead <= max(_NOTABLE_SHARE * run.exit.runtime, _NOTABLE_SECONDS):
        return run.proof.caveats
    return [*run.proof.caveats, Caveat("proof overhead", overhead / run.exit.runtime)]


@dataclass(frozen=True)
class ObservedRun(RunResult):
    """With the evidence that only pagelab itself reads."""

    placement: list[Span]
    processes: list[Process]


def run_on_layout(
    arguments: list[str],
    layout: Layout,
    conditions: Conditions,
    unattended: Unattended | None = None,
    launcher: Launcher = launch,
) -> ObservedRun:
    with placed(arguments, layout, conditions, unattended is not None) as (command, observe):
        return observe(launcher(command, unattended))


@contextmanager
def placed(
    arguments: list[str], layout: Layout, conditions: Conditions, is_unattended: bool = True
) -> Iterator[tuple[Command, Callable[[Exit], ObservedRun]]]:
    """Yields the command that runs on the layout, and what reads its proof once it has ended."""
    require_supported_platform()
    backings = choose_backings(page_needs(layout, conditions.rule), conditions.backing)
    kills, fallbacks = limits.out_of_memory_kills(), thp_fallbacks()
    with scratch_directory() as scratch:
        plan = Plan(scratch, layout, backings, conditions)

        def observe(ended: Exit) -> ObservedRun:
            evidence = read_evidence(plan, ended.pid)
            fallen_back = thp_fallbacks() - fallbacks
            proof = replace(evidence.proof, thp_fallbacks=fallen_back, left_huge=dict(restore()))
            evidence = replace(evidence, proof=proof)
            if is_unattended and evidence.proof.miss:
                require_space(scratch)
            return _observed(ended, evidence, backings, kills)

        with restoring(plan) as restore, plan.command(arguments, user_environment()) as command:
            yield command, observe


def _observed(
    ended: Exit, evidence: Evidence, backings: Mapping[int, Backing], kills: int
) -> ObservedRun:
    if evidence.proof.is_stopped:
        raise PagelabError(
            "the program was stopped: it protected, advised or replaced part of a hugetlb page, "
            "which had to be copied, and a write during the copy could have been lost (by a "
            "thread, a device or an O_DIRECT read), or other processes share the page; or it "
            "moved shared memory that is on hugetlb, or a System V segment. Use --backing thp, or "
            "keep that memory out of the windows; threads can also be held back where userfaultfd "
            "is allowed (Linux 5.19)"
        )
    if not ended.served:
        ended = replace(
            ended,
            runtime=ended.runtime - evidence.delay,
            system_time=max(ended.system_time - evidence.looking_cpu_time, 0.0),
        )
    killed_because = None
    if limits.out_of_memory_kills() > kills and (ended.status or evidence.proof.caveats):
        killed_because = limits.describe_memory_limit()
        if backings:
            killed_because += " (one byte takes a whole huge page, so a sparse heap grows)"
    elif ended.status in (-signal.SIGBUS, 128 + signal.SIGBUS):
        killed_because = _explain_bus_error([it for it in backings if backings[it] == "hugetlb"])
    return ObservedRun(
        ended, evidence.proof, killed_because, evidence.placement, evidence.processes
    )


def _explain_bus_error(hugetlb_sizes: list[int]) -> str | None:
    for size in hugetlb_sizes:
        if room := limits.hugetlb_room(size):
            return f"SIGBUS is what a program gets at the hugetlb limit in {room[1]}; raise it"
    if hugetlb_sizes:
        return "SIGBUS is what a program gets when hugetlb has no page for it; reserve more"
    return None
