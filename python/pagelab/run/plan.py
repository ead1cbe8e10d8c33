"""Hands a layout to the code inside the program; `crates/inject/pool/src/plan.rs` reads it."""

import importlib.util
import os
import re
import secrets
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.host.hugepages import thp_comes_unasked
from pagelab.layouts.layout import POOL_CAPACITY, POOLS, Layout, Window
from pagelab.layouts.rule import SizeRule
from pagelab.run.backing import Backing, BackingChoice
from pagelab.run.launch import Command
from pagelab.run.program import find_program, front_end
from pagelab.units import MIB

#: glibc refuses a higher mmap threshold, and maps everything above this one anyway.
_HIGHEST_MMAP_THRESHOLD = 32 * MIB


@dataclass(frozen=True)
class Conditions:
    """How a layout is applied."""

    backing: BackingChoice = "auto"
    strict: bool = False
    #: The name of the programs that the layout is for; None for all.
    target: str | None = None
    rule: SizeRule | None = None
    #: Values for `glibc.malloc.*` tunables.
    malloc: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.target is not None and not self.target.removeprefix("./"):
            raise PagelabError("--target needs a program's name, such as java or 'python*'")


class Plan:
    """The files of one run, in a scratch directory."""

    def __init__(
        self,
        scratch: Path,
        layout: Layout,
        backings: Mapping[int, Backing] | None,
        conditions: Conditions,
    ) -> None:
        """Without `backings` the plan is for a trace, which takes only the layout's pools."""
        self.layout, self.conditions, self._is_traced = layout, conditions, backings is None
        rule = conditions.rule
        windows = [Window("mmap", 0, POOL_CAPACITY, rule.page_size)] if rule else layout.windows
        #: The rows of the proof. The windows that a rule grants share one.
        self.windows = [(it, backings[it.page_size]) for it in windows] if backings else []
        # A server may switch to another user and must still reach both files. Only the name,
        # which no one else can list, keeps others out.
        self._path = scratch / secrets.token_hex(8)
        self.log = self._path.with_suffix(".log")
        self._library, self._image = native_part("_preload"), native_part("_image")
        self._launcher = _require_built(self._library.with_name("_launcher"))
        with file_errors("write", scratch):
            if re.search(r"[\s:]", str(self._library)):  # LD_PRELOAD cannot quote these.
                (scratch / "preload.so").symlink_to(self._library)
                self._library = scratch / "preload.so"
            self._path.write_bytes(b"PGLPLAN2" + b"".join(self._fields()))
            self.log.touch()
            for path, mode in ((self._path, 0o644), (self.log, 0o622), (scratch, 0o711)):
                path.chmod(mode)

    def _fields(self) -> Iterator[bytes]:
        layout, rule = self.layout, self.conditions.rule
        yield _words(
            thp_comes_unasked(), self.conditions.strict, self._is_traced, bool(layout.bases)
        )
        target = (self.conditions.target or "").removeprefix("./")
        if "/" in target and Path(target).is_file():
            target += f"\0{Path(target).resolve()}"
        paths = (self._library, self._launcher, self._image)
        for text in map(os.fsencode, [target, self._tunables(), *map(str, paths)]):
            yield _words(len(text)) + text
        yield _words(rule is not None)
        if rule:
            most = POOL_CAPACITY if rule.max_pages is None else min(rule.max_pages, POOL_CAPACITY)
            yield _words(rule.above, most, rule.page_size, self.windows[0][1] == "hugetlb")
        for pool in POOLS:
            base = layout.pool_base(pool)
            rows = [
                _words(*layout.addresses(window), window.page_size, backing == "hugetlb", row)
                for row, (window, backing) in enumerate([] if rule else self.windows)
                if window.pool == pool
            ]
            yield _words(base, base + layout.pool_size(pool), len(rows)) + b"".join(rows)

    @contextmanager
    def command(self, arguments: list[str], environment: Mapping[str, str]) -> Iterator[Command]:
        """What to start so that the program gets the front end that its file needs."""
        program = find_program(arguments[0])
        way = front_end(program)
        variables = {**environment, "PAGELAB_PLAN": str(self._path)}
        if tunables := self._tunables():
            _extend(variables, "GLIBC_TUNABLES", tunables, first=False)
        if way != "inject":
            _extend(variables, "LD_PRELOAD", str(self._library), first=True)
        if way in ("inject", "both") and self._is_traced:
            variables["PAGELAB_IMAGE"] = str(self._image)
        elif way in ("inject", "both"):
            entries = [f"{name}={value}" for name, value in variables.items()]
            fields = [str(self._path), str(program), str(len(arguments)), *arguments, *entries]
            with os.fdopen(os.memfd_create("pagelab", 0), "wb", buffering=0) as request:
                request.write(b"".join(os.fsencode(field) + b"\0" for field in fields))
                yield Command([str(self._launcher), str(request.fileno())], {})
            return
        yield Command(arguments, variables)

    def _tunables(self) -> str:
        values = dict(self.conditions.malloc)
        if rule := self.conditions.rule:
            # Otherwise malloc comes to serve large blocks from its heap, where no rule sees them.
            least = max(rule.above, rule.page_size)
            values["mmap_threshold"] = min(least, _HIGHEST_MMAP_THRESHOLD)
            values["trim_threshold"] = values["mmap_threshold"] // 2
        return ":".join(f"glibc.malloc.{name}={value:#x}" for name, value in values.items())


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def _extend(variables: dict[str, str], name: str, entry: str, first: bool) -> None:
    parts = [entry, variables.get(name, "")]
    variables[name] = ":".join(filter(None, parts if first else reversed(parts)))


def native_part(name: str) -> Path:
    """A shared library of ours. Its suffix depends on how pagelab was built."""
    spec = importlib.util.find_spec(f"pagelab.{name}")
    return _require_built(Path(spec.origin if spec and spec.origin else name))


def _require_built(path: Path) -> Path:
    if not path.is_absolute() or not path.exists():
        raise PagelabError(f"pagelab's native part {path.name} is not built; install pagelab again")
    return path
