"""Finding the program to run, and the environment that it would have had without pagelab."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.files import StrPath

Arguments = Sequence[StrPath]

#: The names in each open block of `variables_set`.
_chosen: list[set[str]] = []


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
    may_be_pythons = environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8")
    if may_be_pythons and "LC_CTYPE" not in chosen_variables():
        inherited = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        del environment["LC_CTYPE"]
        for entry in inherited:
            if entry.startswith("LC_CTYPE="):
                environment["LC_CTYPE"] = entry.removeprefix("LC_CTYPE=")
    return environment


@contextmanager
def variables_set(values: Mapping[str, str | None]) -> Iterator[None]:
    """For the programs that start in the block; None removes a variable."""
    before = {name: os.environ.get(name) for name in values}
    _chosen.append(set(values))
    try:
        _set_variables(values)
        yield
    finally:
        _set_variables(before)
        _chosen.pop()


def chosen_variables() -> set[str]:
    """Those that a campaign's file or a setup has named, and which therefore matter."""
    return {name for names in _chosen for name in names}


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
