"""What a run under the native tracer needs, and whether its trace speaks for the program."""

import ctypes
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from pagelab import _native
from pagelab.run.evidence import Evidence
from pagelab.run.launch import Exit
from pagelab.run.plan import Plan
from pagelab.sim.bursts import Bursts
from pagelab.sim.fates import Fates
from pagelab.sim.results import Sampling
from pagelab.sim.tool import Untraceable
from pagelab.sim.valgrind import has_valgrind

_log = logging.getLogger(__name__)

#: For `personality`.
_ASK, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000
#: Below this share of the program's user time, bursts do not speak for the program. One that
#: never runs natively can hide only in a sandbox.
_LEAST_COVERED, _LEAST_COUNTED = 0.5, 0.8

_Result = TypeVar("_Result")


class Unfollowed(Untraceable):
    """Valgrind may yet be able to trace the program."""


class Coverage(BaseModel):
    """What the recorder has heard of it from all processes."""

    seconds: float
    bursts: int
    warm_up: int
    measured: int
    generated_seconds: float
    slowed_seconds: float
    abandoned: int
    first_abandoned: int | None


def or_with_valgrind(trace: Callable[[Bursts | None], _Result], bursts: Bursts) -> _Result:
    """For a program that may be run again."""
    try:
        return trace(bursts)
    except Unfollowed as error:
        if not has_valgrind():
            raise
        _log.info("Trying Valgrind, which is much slower, because %s.", error.args[0].split(";")[0])
        return trace(None)


@contextmanager
def fixed_addresses() -> Iterator[None]:
    """For what this thread starts, so that two traces give the same counts. A container's filter
    may refuse, and they then differ a little."""
    personality = ctypes.CDLL(None).personality
    before = personality(_ASK)
    personality(before | _ADDR_NO_RANDOMIZE)
    try:
        yield
    finally:
        personality(before)


def await_the_rest(plan: Plan, recorder: _native.Recorder) -> None:
    """Waits for processes that outlive the first. One that is in an exec has no stream."""
    started, has_said = time.monotonic(), False
    while recorder.is_receiving() or _any_process_has(plan.variable):
        if not has_said and time.monotonic() > started + 1:
            _log.info("Waiting for what the program left running.")
            has_said = True
        time.sleep(0.005 if time.monotonic() < started + 1 else 0.1)


def _any_process_has(variable: str) -> bool:
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if os.fsencode(variable) in environment.read_bytes():
                return True
    return False


def require_unharmed(log: Path, ended: Exit, have_all_ended: bool) -> list[str]:
    """Raises Untraceable if a process may not have done its native work. Returns any caveats."""
    fates = Fates(log, "the tracer")
    if not (ended.timed_out or ended.served):
        fates.note_end(ended.pid, ended.status)
    if harm := fates.harm(have_all_ended):
        raise Untraceable(f"under the tracer {harm}")
    return fates.caveats(None if ended.served else ended.pid)


def require_followed(
    bursts: Bursts, coverage: Coverage, ended: Exit, evidence: Evidence, streams: int
) -> Sampling | None:
    """Raises Unfollowed unless the trace speaks for the whole program."""
    proof = evidence.proof
    if proof.left_the_pools or not streams:
        cause = proof.miss or "it needs writable and executable memory, and 9 GiB of addresses"
        raise Unfollowed(f"the native tracer could not start: {cause}; use --tracer valgrind")
    if not bursts.is_whole:
        share = min(1.0, coverage.seconds / ended.user_time) if ended.user_time > 0.1 else 1.0
        if share < (_LEAST_COUNTED if bursts.is_never_native else _LEAST_COVERED):
            raise Unfollowed(
                f"the bursts stand for only {share:.0%} of the program's time; its threads may be "
                "too brief, or in a sandbox; trace it whole"
            )
        return Sampling(
            bursts=coverage.bursts,
            warm_up=coverage.warm_up // coverage.bursts if coverage.bursts else bursts.warm_up,
            measured=coverage.measured // coverage.bursts if coverage.bursts else bursts.measured,
            covered=share,
            abandoned=coverage.abandoned,
            generated=min(1.0, coverage.generated_seconds / (coverage.seconds or 1)),
            slowing=coverage.slowed_seconds / (coverage.seconds or 1),
        )
    if coverage.abandoned or proof.unplaced_programs or streams < proof.placed_programs:
        where = coverage.first_abandoned
        cause = (
            f"it cannot translate the instruction at {where:#x}"
            if where
            else "a process was in a sandbox, out of its reach, or short of addresses"
        )
        raise Unfollowed(
            f"the native tracer could not follow the whole program, since {cause}; use "
            "--tracer valgrind, or --sample"
        )
    return None
