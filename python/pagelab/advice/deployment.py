"""The decision as something to deploy: from any directory, and in the program's own source."""

from pathlib import Path

from pagelab.advice.results import Deployment, HotMemory
from pagelab.run.verbatim import shell_word
from pagelab.study.decision import Decision
from pagelab.timing.subject import Subject

#: A call is suggested for an allocation with this share of the walks.
_MOST_WALKS = 0.5


def from_here(command: str, subject: Subject) -> str:
    if is_here(subject):
        return command
    return f"cd {shell_word(subject.working_directory)} && {command}"


def is_here(subject: Subject) -> bool:
    return Path(subject.working_directory) == Path.cwd()


def deployment_of(decision: Decision, subject: Subject) -> Deployment:
    command = from_here(decision.action, subject) if decision.outcome == "helps" else None
    return Deployment(way=decision.way, command=command, reason=decision.sentence)


def madvise_call(hot_memory: list[HotMemory]) -> str | None:
    """For memory that has most of the walks, and was allocated in one piece."""
    hot = next((it for it in hot_memory if it.walk_share >= _MOST_WALKS), None)
    if hot is None or hot.kind not in ("block", "mapping", "static") or not hot.huge_pages:
        return None
    what = hot.name if hot.kind == "static" else f"the block from {hot.name}"
    return (
        f"// For {what}, at p, before its first use.\n"
        "// It must be one piece of 2 MiB or more; many small blocks need an arena first.\n"
        "madvise((void *)((uintptr_t)p & ~4095UL), size + ((uintptr_t)p & 4095), MADV_HUGEPAGE);"
    )
