"""The kinds of memory among which a program's resident bytes and its misses are divided."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pagelab.layouts.layout import Pool

MemoryKind = Literal["heap", "static", "shared", "file", "code", "stack"]
KIND_NAMES: dict[MemoryKind, str] = {
    "heap": "heap",
    "static": "static data",
    "shared": "shared memory",
    "file": "files",
    "code": "code",
    "stack": "stacks",
}
KIND_OF_POOL: dict[Pool, MemoryKind] = {
    "brk": "heap",
    "mmap": "heap",
    "bss": "static",
    "shared": "shared",
    "file": "file",
    "code": "code",
}


@dataclass(frozen=True)
class Held:
    """Measured bytes of one kind. What several processes share counts once."""

    resident: int
    huge: int


def name_kinds(kinds: Iterable[MemoryKind]) -> str:
    """As in "heap, shared memory and code"."""
    wanted = set(kinds)
    *others, last = [name for kind, name in KIND_NAMES.items() if kind in wanted] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last
