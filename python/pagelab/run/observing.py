"""Runs a program under `observer.py`."""

import marshal
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from pagelab.errors import file_errors
from pagelab.files import scratch_directory
from pagelab.run.inherited import ignored_signals
from pagelab.run.launch import Command, Exit, Unattended, launch
from pagelab.run.program import find_program
from pagelab.text import as_text, as_texts, printable

_SCRIPT = str(Path(__file__).with_name("observer.py"))


class Sharing(BaseModel):
    """What a program was seen to share with whatever runs beside it."""

    #: Why copies of it could disturb each other, as in `writes /tmp/out`.
    obstacle: str | None
    #: The files that it made under a free name. They are its own if each run takes other names.
    made: list[str] = []


def is_observer(pid: int) -> bool:
    """So is its child, until that has become the program."""
    with suppress(OSError):
        return os.fsencode(_SCRIPT) in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def launch_observed(command: Command, streams: Unattended) -> tuple[Exit, Sharing]:
    """The times of the result are rough. The program is a grandchild of ours."""
    program = str(find_program(command.arguments[0]))
    with scratch_directory() as scratch:
        file = scratch / "observer"
        with file_errors("write", scratch):
            request = program, command.arguments, dict(command.environment), ignored_signals()
            file.write_bytes(marshal.dumps(request))
        script = [sys.executable, "-I", "-S", _SCRIPT]
        ended = launch(Command([*script, str(file)], command.environment), streams)
        if ended.failure:
            return ended, Sharing(obstacle="could not be watched")
        status, obstacle, made, user_time, system_time = marshal.loads(file.read_bytes())
    ended = replace(
        ended,
        status=status,
        user_time=max(0.0, ended.user_time - user_time),
        system_time=max(0.0, ended.system_time - system_time),
    )
    return ended, Sharing(obstacle=obstacle and printable(as_text(obstacle)), made=as_texts(made))
