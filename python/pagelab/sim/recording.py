"""Records a trace of a program, and reads back what a trace says of itself."""

import errno
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pagelab import _native
from pagelab.errors import PagelabError, file_errors
from pagelab.files import replacing, require_space, scratch_directory
from pagelab.host.machine import require_supported_platform
from pagelab.layouts.layout import PLACED_POOLS, Layout, Pool
from pagelab.masking import mask_arguments
from pagelab.run.evidence import Frames, largest_bss, read_evidence
from pagelab.run.launch import Unattended, launch
from pagelab.run.placement import Span
from pagelab.run.plan import Conditions, Plan
from pagelab.run.program import (
    require_runnable,
    user_environment,
)
from pagelab.run.verbatim import Verbatim
from pagelab.sim.native import Bursts, Coverage, await_the_rest, require_followed
from pagelab.sim.programs import TracedPrograms, programs_of
from pagelab.sim.results import Detail, Sampling
from pagelab.sim.tool import Tool, TracedLauncher, TracedRun, Untraceable
from pagelab.stored import first_problem
from pagelab.units import GIB, format_size

#: Valgrind keeps the addresses below this to itself and to the program's own mappings.
_VALGRIND_SPACE = 256 * GIB
_LIMITS: dict[int | None, str] = {
    errno.ENOMEM: "`ulimit -v`",
    errno.EMFILE: "`ulimit -n`",
    errno.EAGAIN: "`ulimit -u` or `ulimit -v`",
}


class TraceInfo(BaseModel):
    """What a trace holds. It is stored at the end of the trace."""

    command: list[Verbatim]
    detail: Detail
    #: The program's exit status, or minus the signal that ended it.
    exit_status: int = 0
    #: How the program failed.
    failure: str | None = None
    instructions: int
    loads: int
    stores: int
    address_spaces: int
    #: Address spaces whose last accesses are missing because their process was killed.
    cut_short: int = 0
    most_threads: int
    #: Empty if the program ran without the pools.
    pool_bases: dict[Pool, int] = {}
    placement: list[Span] = []
    #: The addresses of the largest bss pool, if any program had one.
    bss: Span | None = None
    #: Those that had any frames. None in an imported trace, and in one from before there were any.
    programs: list[TracedPrograms] | None = None
    #: Programs that had the pools, and those that should have but did not.
    placed_programs: int = 0
    unplaced_programs: int = 0
    #: The format of another tool's trace that this one was converted from.
    imported_from: str | None = None
    #: What counts as mapped in such a trace: the address space, start, end, and whether it is code.
    regions: list[tuple[int, int, int, bool]] = []
    caveats: list[str] = []
    #: For a server, the instructions that had run when its client started, and when it ended.
    served: tuple[int, int] | None = None
    #: The native tracer made it, and not Valgrind.
    is_native: bool = False
    #: If it was taken in bursts. The totals above are then estimates.
    sampling: Sampling | None = None

    @property
    def common_frames(self) -> list[Frames]:
        """Those of a program that `programs` does not list."""
        return [("bss", *self.bss, 0)] if self.bss and self.programs is None else []


def record_trace(
    arguments: list[str],
    output: Path,
    detail: Detail = "pages",
    pools: Layout | None = None,
    unattended: Unattended | None = None,
    target: str | None = None,
    launcher: TracedLauncher | None = None,
    is_marked: bool = False,
    bursts: Bursts | None = None,
) -> TraceInfo:
    """Traces a command in the pools of a layout, all on 4K pages, or without pools.

    `is_marked` says that the launcher will set marks, so the tracer must not hold its blocks back.
    With `bursts` the tracer is the native one.
    """
    require_traceable(arguments, detail, pools)
    with replacing(output) as partial:
        writer = _native.TraceWriter(partial, detail == "lines")
        info = run_traced(
            arguments, writer.record, detail, pools, unattended, target, launcher, is_marked, bursts
        )
        writer.close(info.model_dump_json())
    return info


def require_detail(detail: str) -> None:
    if detail not in ("pages", "lines"):
        raise PagelabError(f"{detail!r} is not a level of detail; choose pages or lines")


def require_traceable(arguments: list[str], detail: Detail, pools: Layout | None) -> None:
    require_supported_platform()
    require_detail(detail)
    require_runnable(arguments)
    if pools is not None and min(pools.bases.values(), default=_VALGRIND_SPACE) < _VALGRIND_SPACE:
        raise Untraceable(f"Valgrind has no room for a pool below {format_size(_VALGRIND_SPACE)}")


def pool_bases(pools: Layout | None) -> dict[Pool, int]:
    return {} if pools is None else {pool: pools.pool_base(pool) for pool in PLACED_POOLS}


def run_traced(
    arguments: list[str],
    listen: Callable[[Path], _native.Recorder],
    detail: Detail,
    pools: Layout | None,
    unattended: Unattended | None = None,
    target: str | None = None,
    launcher: TracedLauncher | None = None,
    is_marked: bool = False,
    bursts: Bursts | None = None,
) -> TraceInfo:
    """Runs a command under the tracer, which sends to the socket that `listen` is given."""
    with scratch_directory() as scratch:
        tool, socket = None if bursts else Tool(scratch, launcher), scratch / "socket"
        conditions, tracing = Conditions(target=target), bursts.for_plan(socket) if bursts else None
        plan = None if pools is None else Plan(scratch, pools, None, conditions, tracing)
        recorder = listen(socket)
        marks: list[int] = []

        def mark() -> None:
            marks.append(recorder.instructions())

        try:
            flags = [f"--socket={socket}", f"--detail={detail}", *["--marked=yes"] * is_marked]
            if tool:
                run = tool.run(flags, arguments, plan, unattended, mark)
            else:
                assert plan, "the native tracer comes with the pools"
                with plan.command(arguments, user_environment()) as command:
                    start = command, unattended
                    run = TracedRun(launcher(*start, mark) if launcher else launch(*start), [])
                if unattended is None:
                    await_the_rest(plan, recorder)
        finally:
            counts = _finish(recorder)
        ended, was_stopped = run.ended, counts.pop("was_stopped")
        failure = None if was_stopped else ended.failure
        evidence = read_evidence(plan, ended.pid) if plan else None
        coverage, sampling = Coverage(**counts.pop("coverage")), None
        if bursts and evidence and not was_stopped:
            sampling = require_followed(bursts, coverage, ended, evidence, counts["address_spaces"])
        if not counts["instructions"]:
            require_space(scratch)
            raise Untraceable(f"nothing was traced: the program {failure or 'did not run'}")
        if evidence and target and not evidence.proof.placed_programs and not ended.failure:
            raise PagelabError(str(evidence.proof.miss))
        return TraceInfo(
            command=mask_arguments(arguments),
            detail=detail,
            exit_status=0 if was_stopped else ended.status,
            failure=failure,
            caveats=run.caveats,
            pool_bases=pool_bases(pools),
            placement=evidence.placement if evidence else [],
            bss=largest_bss(evidence.processes) if evidence else None,
            programs=programs_of(counts.pop("origins"), evidence.processes if evidence else []),
            placed_programs=evidence.proof.placed_programs if evidence else 0,
            unplaced_programs=evidence.proof.unplaced_programs if evidence else 0,
            served=(marks[0], marks[1]) if len(marks) == 2 else None,
            is_native=bursts is not None,
            sampling=sampling,
            **counts,
        )


def _finish(recorder: _native.Recorder) -> dict[str, Any]:
    try:
        return dict(json.loads(recorder.finish()))
    except OSError as error:
        if error.errno not in _LIMITS:
            raise
        raise PagelabError(
            "the program had too many processes at once: for each, the recorder needs a thread, a "
            f"descriptor and 13 MiB of addresses; raise {_LIMITS[error.errno]}"
        ) from error


def read_trace_info(trace: Path) -> TraceInfo:
    try:
        with file_errors("read", trace):
            return TraceInfo.model_validate_json(_native.describe_trace(trace))
    except ValidationError as error:
        raise PagelabError(f"{trace} is damaged: {first_problem(error)}") from error
    except _native.Refusal as error:
        raise PagelabError(f"cannot read {trace}: {error}") from error
