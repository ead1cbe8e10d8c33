"""Finding the program to run, and the environment that it would have had without pagelab."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from pagelab.errors import PagelabError
from pagelab.files import StrPath

Command = Sequence[StrPath]


def as_arguments(command: Command) -> list[str]:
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


def require_preloadable(program: Path) -> None:
    """Refuses a program that the dynamic linker would not load our library into."""
    try:
        with program.open("rb") as file:
            interpreters = ELFFile(file).iter_segments("PT_INTERP")
            names = [Path(segment.get_interp_name()).name for segment in interpreters]
    except (ELFError, PermissionError):
        return  # A script, whose interpreter is judged by the evidence that it leaves.
    if names != ["ld-linux-x86-64.so.2"]:
        kind = f"uses the dynamic linker {names[0]}" if names else "is statically linked"
        raise PagelabError(
            f"{program} {kind}; pagelab needs an x86-64 program that links glibc dynamically"
        )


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
