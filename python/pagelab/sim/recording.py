"""Records a trace of a program, and reads back what a trace says of itself."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from pagelab import _native
from pagelab.errors import PagelabError, file_errors
from pagelab.files import replacing, require_space, scratch_directory
from pagelab.host.machine import require_supported_platform
from pagelab.layouts.layout import POOLS, Layout, Pool
from pagelab.measure.evidence import read_evidence
from pagelab.measure.launch import Unattended, launch
from pagelab.measure.placement import Span
from pagelab.measure.plan import Plan
from pagelab.measure.program import find_program, require_preloadable, user_environment
from pagelab.sim.valgrind import find_valgrind
from pagelab.stored import first_problem

Detail = Literal["pages", "lines"]

_VALGRIND_FLAGS = [
    "--tool=pagelab",
    "--quiet",
    "--command-line-only=yes",
    "--trace-children=yes",
    "--vgdb=no",
    "--fair-sched=try",
    "--max-threads=2048",
    "--run-libc-freeres=no",
    "--run-cxx-freeres=no",
    # Otherwise Valgrind drops loads whose values are unused, which a real TLB still serves.
    "--px-default=allregs-at-each-insn",
    "--px-file-backed=allregs-at-each-insn",
]


class TraceInfo(BaseModel):
    """What a trace holds. It is stored at the end of the trace."""

    command: list[str]
    detail: Detail
    #: The program's exit status, or minus the signal that ended it.
    exit_status: int
    #: How the program failed, with anything that Valgrind had to say.
    failure: str | None
    instructions: int
    loads: int
    stores: int
    address_spaces: int
    #: Address spaces whose last accesses are missing because their process was killed.
    cut_short: int
    most_threads: int
    #: Empty if the program ran without the pools.
    pool_bases: dict[Pool, int]
    placement: list[Span]


def printable(arguments: list[str]) -> list[str]:
    """Arguments as valid text, whatever bytes they hold."""
    return [os.fsencode(argument).decode(errors="backslashreplace") for argument in arguments]


def record_trace(
    arguments: list[str],
    output: Path,
    detail: Detail = "pages",
    pools: Layout | None = None,
    unattended: Unattended | None = None,
) -> TraceInfo:
    """Traces a command in the pools of a layout, all on 4K pages, or without pools."""
    require_supported_platform()
    if detail not in ("pages", "lines"):
        raise PagelabError(f"{detail!r} is not a level of detail; choose pages or lines")
    program = find_program(arguments[0])
    if pools is not None:
        require_preloadable(program)
    valgrind = find_valgrind()
    with scratch_directory() as scratch, replacing(output) as partial:
        environment = user_environment() | {"VALGRIND_LIB": str(valgrind.tool_directory(scratch))}
        plan = None if pools is None else Plan(scratch, pools, None)
        socket = scratch / "socket"
        flags = [f"--socket={socket}", f"--detail={detail}", f"--log-file={scratch}/said.%p"]
        recorder = _native.Recorder(socket, partial, detail == "lines")
        try:
            command = [str(valgrind.launcher), *_VALGRIND_FLAGS, *flags, *arguments]
            ended = launch(
                command, plan.applied_to(environment) if plan else environment, unattended
            )
        finally:
            counts = json.loads(recorder.finish())
        failure = ended.failure
        if failure and (remarks := _valgrind_remarks(scratch)):
            failure += f"; Valgrind said: {remarks}"
        if not counts["instructions"]:
            require_space(scratch)
            raise PagelabError(
                f"nothing was traced: Valgrind {failure or 'did not run the program'}"
            )
        info = TraceInfo(
            command=printable(arguments),
            detail=detail,
            exit_status=ended.status,
            failure=failure,
            pool_bases={} if pools is None else {pool: pools.pool_base(pool) for pool in POOLS},
            placement=read_evidence(plan, ended.pid).placement if plan else [],
            **counts,
        )
        recorder.close(info.model_dump_json())
    return info


def _valgrind_remarks(scratch: Path) -> str:
    text = "\n".join(log.read_text(errors="replace") for log in sorted(scratch.glob("said.*")))
    lines = [line.rpartition("== ")[2].strip() for line in text.splitlines()]
    return " ".join([line for line in lines if line][:3])


def read_trace_info(trace: Path) -> TraceInfo:
    try:
        with file_errors("read", trace):
            return TraceInfo.model_validate_json(_native.describe_trace(trace))
    except ValidationError as error:
        raise PagelabError(f"{trace} is damaged: {first_problem(error)}") from error
    except ValueError as error:
        raise PagelabError(f"cannot read {trace}: {error}") from error
