"""Real programs of every kind, each with a heap of a given size and output that never varies."""

import ctypes.util
import functools
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Program:
    command: list[str]
    #: The server, where a script drives one.
    target: str | None = None

    @property
    def arguments(self) -> list[str]:
        """What follows pagelab's own options."""
        return [*(["--target", self.target] if self.target else []), "--", *self.command]


@functools.cache
def _build(output: Path, *command: str, cgo: bool = False) -> str:
    environment = os.environ | {"CGO_ENABLED": str(int(cgo))}
    arguments = [part.replace("OUTPUT", str(output)) for part in command]
    subprocess.run(arguments, check=True, cwd=SOURCES, env=environment)
    return str(output)


def _c(threads: int, *compiler: str) -> Callable[[Path, str], Program]:
    def make(folder: Path, size: str) -> Program:
        command = [*compiler, "-O2", "-pthread", "-o", "OUTPUT", "heap.c"]
        return Program([_build(folder / "".join(compiler), *command), size, str(threads)])

    return make


def _allocator(name: str) -> Callable[[Path, str], Program]:
    """Set by a wrapper, as users do it, in place of pagelab's own `LD_PRELOAD`."""

    def make(folder: Path, size: str) -> Program:
        if not (library := ctypes.util.find_library(name)):
            raise FileNotFoundError(f"lib{name} is not installed; `make test` installs it")
        return Program(["env", f"LD_PRELOAD={library}", *_c(4, "cc")(folder, size).command])

    return make


def _go(*extra: str) -> Callable[[Path, str], Program]:
    def make(folder: Path, size: str) -> Program:
        command = ["go", "build", "-o", "OUTPUT", "heap.go", *extra]
        return Program([_build(folder / f"go{len(extra)}", *command, cgo=bool(extra)), size])

    return make


def _java(folder: Path, size: str) -> Program:
    classes = _build(folder / "classes", "javac", "-d", "OUTPUT", "Heap.java")
    return Program(["java", f"-Xmx{2 * int(size) + 64}m", "-cp", classes, "Heap", size])


def _statics(folder: Path, size: str) -> Program:
    return Program([_build(folder / "statics", "cc", "-O2", "-o", "OUTPUT", "statics.c"), size])


def _server(name: str, target: str) -> Callable[[Path, str], Program]:
    script = str(SOURCES / "server.py")
    return lambda _, size: Program([sys.executable, "-S", script, name, size], target)


def _pipeline(_: Path, size: str) -> Program:
    lines, sort = int(size) * 16_000, f"sort -S {2 * int(size)}M --parallel=1"
    return Program(["sh", "-c", f"export LC_ALL=C; seq {lines} | {sort} | uniq | cksum"])


#: Each builds its program in a folder, for a heap of so many MiB.
PROGRAMS: dict[str, Callable[[Path, str], Program]] = {
    "Python with NumPy": lambda _, size: Program([sys.executable, str(SOURCES / "heap.py"), size]),
    "threaded glibc malloc": _c(4, "cc"),
    "Java": _java,
    "Node": lambda _, size: Program(["node", str(SOURCES / "heap.js"), size]),
    "Go": _go(),
    "Go with cgo": _go("with_cgo.go"),
    "static glibc": _c(4, "cc", "-static"),
    "static PIE": _c(1, "cc", "-static-pie"),
    "static musl": _c(4, "musl-gcc", "-static"),
    "dynamic musl": _c(1, "musl-gcc"),
    "Redis with a snapshot": _server("redis", "redis-server"),
    "memcached": _server("memcached", "memcached"),
    "jemalloc": _allocator("jemalloc"),
    "mimalloc": _allocator("mimalloc"),
    "tcmalloc": _allocator("tcmalloc_minimal"),
    "shell pipeline": _pipeline,
    "static array": _statics,
}
