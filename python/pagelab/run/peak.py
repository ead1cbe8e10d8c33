"""Runs a program under `peak_parent.py`, for the kernel's own peak of its resident memory."""

import marshal
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pagelab.errors import file_errors
from pagelab.files import scratch_directory
from pagelab.run.inherited import ignored_signals
from pagelab.run.launch import Command, Exit, Unattended, cannot_start, launch
from pagelab.run.processes import glance_under
from pagelab.run.program import find_program, user_environment
from pagelab.units import KIB, MIB

_SCRIPT = str(Path(__file__).with_name("peak_parent.py"))
#: What the parent's copy may touch between its last look at itself and the exec.
_SLACK = MIB


def launch_for_peak(command: Command, streams: Unattended | None) -> Exit:
    """`peak_memory` is 0 for a program that stays below the few MiB of its parent.

    The times include the parent's.
    """
    program = find_program(command.arguments[0])
    request = str(program), command.arguments, dict(command.environment), ignored_signals()
    with scratch_directory() as scratch:
        file = scratch / "peak"
        with file_errors("write", scratch):
            file.write_bytes(marshal.dumps(request))
        script = [sys.executable, "-I", "-S", _SCRIPT, str(file)]
        ended = launch(Command(script, user_environment()), streams)
        if ended.failure:
            return replace(ended, peak_memory=0)
        pid, status, error, peak, inherited = marshal.loads(file.read_bytes())
    if error:
        raise cannot_start(program, error)
    is_own = (peak - inherited) * KIB > _SLACK
    return replace(ended, pid=pid, status=status, peak_memory=peak * KIB if is_own else 0)


def program_under(parent: int) -> list[int]:
    """The processes of the program that such a parent has started."""
    tree = glance_under(parent)[1:]
    with suppress(OSError):
        if tree and os.fsencode(_SCRIPT) in Path(f"/proc/{tree[0]}/cmdline").read_bytes():
            return []  # It is still the parent's copy.
    return tree
