"""Finding the program to run, and the environment that it would have had without pagelab."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.files import StrPath

Arguments = Sequence[StrPath]


def as_arguments(command: Arguments) -> list[str]:
    if isinstance(command, str):
        raise PagelabError("give the command as a list of arguments, such as ['sort', 'big.txt']")
    if not command:
        raise PagelabError("no program given; put it after `--`")
    return [os.fspath(argument) for argument in command]


def find_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    if "/" not in name:
        hint = f"write ./{name} for the file here" if Path(name).is_file() else "check the name"
        raise PagelabError(f"program not found in PATH: {name}; {hint}")
    if Path(name).is_dir():
        raise PagelabError(f"{name} is a directory, not a program")
    if Path(name).exists():
        raise PagelabError(f"{name} is not executable; make it so with `chmod +x`")
    raise PagelabError(f"program not found: {name}; check the path")


def front_end(program: Path) -> str:
    """`preload`, `inject` or `both`. A file that cannot be judged is left to fail at its start."""
    way = _native.front_end(os.fsencode(program)) or "preload"
    if way == "neither":
        raise PagelabError(f"{program} is not an x86-64 program, and pagelab supports no other")
    return way


def require_runnable(arguments: Sequence[str]) -> None:
    """Fails before any work is done, where the first run would."""
    front_end(find_program(arguments[0]))


def require_rereadable(stdin: StrPath | None) -> None:
    if stdin is not None and not Path(stdin).is_file():
        raise PagelabError(f"--stdin {stdin} is not a file; every run must be able to read it anew")


def user_environment() -> dict[str, str]:
    environment = dict(os.environ)
    # In the C locale Python sets LC_CTYPE for itself, which would change how `sort` reads text.
    if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        inherited = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        del environment["LC_CTYPE"]
        for entry in inherited:
            if entry.startswith("LC_CTYPE="):
                environment["LC_CTYPE"] = entry.removeprefix("LC_CTYPE=")
    return environment
