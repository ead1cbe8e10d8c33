"""Runs a program under the native tracer, whole or in bursts."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.layouts.layout import Layout
from pagelab.run.evidence import Evidence
from pagelab.run.launch import Exit
from pagelab.run.plan import Plan, native_part
from pagelab.sim.results import Sampling
from pagelab.sim.tool import Untraceable
from pagelab.sim.valgrind import has_valgrind

_log = logging.getLogger(__name__)

Tracer = Literal["auto", "native", "valgrind"]
_ALL = 2**64 - 1
#: Below this share of the program's user time, bursts do not speak for the program.
_LEAST_COVERED = 0.5


@dataclass(frozen=True)
class Bursts:
    """In instructions."""

    #: So many are traced whole at the start of each process.
    exact: int = 30_000_000
    #: Up to this age a thread counts its instructions between bursts, and then it runs natively.
    youth: int = 200_000_000
    warm_up: int = 1_500_000
    measured: int = 500_000
    #: What recording may add to a thread's time.
    budget_percent: int = 7

    @property
    def is_whole(self) -> bool:
        return self.exact == _ALL

    def for_plan(self, socket: Path) -> "_native._Tracing":
        return {
            "module": str(native_part("_tracer")),
            "socket": str(socket),
            "exact": self.exact,
            "youth": self.youth,
            "warm_up": self.warm_up,
            "measured": self.measured,
            "budget_percent": self.budget_percent,
        }


WHOLE = Bursts(exact=_ALL)


class Coverage(BaseModel):
    """What the recorder has heard of it from all processes."""

    seconds: float
    bursts: int
    abandoned: int
    first_abandoned: int | None


def choose_bursts(
    tracer: Tracer, sample: bool | Bursts, pools: Layout | None, target: str | None
) -> Bursts | None:
    """None stands for Valgrind."""
    if tracer not in ("auto", "native", "valgrind"):
        raise PagelabError(f"{tracer!r} is not a tracer; choose auto, native or valgrind")
    needs_valgrind = pools is None or target is not None
    if sample and tracer == "valgrind":
        raise PagelabError("only the native tracer takes samples; leave out --tracer valgrind")
    if needs_valgrind and (sample or tracer == "native"):
        raise PagelabError(
            "the native tracer follows only programs that have the pools; leave out --no-pools "
            "and --target, or trace with Valgrind"
        )
    if sample:
        return Bursts() if sample is True else sample
    if tracer == "auto" and not needs_valgrind:
        return None if has_valgrind() else WHOLE
    return WHOLE if tracer == "native" else None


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


def require_followed(
    bursts: Bursts, coverage: Coverage, ended: Exit, evidence: Evidence, streams: int
) -> Sampling | None:
    """Raises Untraceable unless the trace speaks for the whole program."""
    proof = evidence.proof
    if proof.left_the_pools or not streams:
        cause = proof.miss or "it needs writable and executable memory, and 9 GiB of addresses"
        raise Untraceable(f"the native tracer could not start: {cause}")
    if not bursts.is_whole:
        share = min(1.0, coverage.seconds / ended.user_time) if ended.user_time > 0.1 else 1.0
        if share < _LEAST_COVERED:
            raise Untraceable(
                f"the bursts stand for only {share:.0%} of the program's time; its threads may be "
                "too brief, or in a sandbox. Trace it whole"
            )
        return Sampling(
            bursts=coverage.bursts,
            warm_up=bursts.warm_up,
            measured=bursts.measured,
            covered=share,
            abandoned=coverage.abandoned,
        )
    if coverage.abandoned or proof.unplaced_programs or streams < proof.placed_programs:
        where = coverage.first_abandoned
        cause = (
            f"it cannot translate the instruction at {where:#x}"
            if where
            else "a process was in a sandbox, out of its reach, or short of addresses"
        )
        raise Untraceable(
            f"the native tracer could not follow the whole program, since {cause}; use "
            "--tracer valgrind, or --sample"
        )
    return None
