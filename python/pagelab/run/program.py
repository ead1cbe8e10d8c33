"""Finding the program to run, and the environment that it would have had without pagelab."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.masking import note_secrets

Arguments = Sequence[StrPath]

#: Python sets the first in the C locale, which would change how `sort` reads text. scikit-learn
#: sets the others, which OpenMP programs heed.
_SET_BY_LIBRARIES = {
    "LC_CTYPE": ("C.UTF-8", "C.utf8", "UTF-8"),
    "KMP_DUPLICATE_LIB_OK": ("True",),
    "KMP_INIT_AT_FORK": ("FALSE",),
}
#: The names in each open block of `variables_set`.
_chosen: list[set[str]] = []


def as_arguments(command: Arguments) -> list[str]:
    if isinstance(command, str):
        raise PagelabError("give the command as a list of arguments, such as ['sort', 'big.txt']")
    if not command:
        raise PagelabError("no program given; put it after `--`")
    arguments = [os.fspath(argument) for argument in command]
    note_secrets({"command": arguments})
    return arguments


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
    environment.pop(_native.IGNORED_VARIABLE, None)
    for name in _SET_BY_LIBRARIES.keys() - chosen_variables():
        if environment.get(name) in _SET_BY_LIBRARIES[name]:
            if (given := _given_at_start(name)) is None:
                del environment[name]
            else:
                environment[name] = given
    return environment


def _given_at_start(name: str) -> str | None:
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return next((it.partition("=")[2] for it in entries if it.startswith(f"{name}=")), None)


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
