"""Hands a layout to the code inside the program, in the formats of `crates/inject/protocol`."""

import importlib.util
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError, file_errors
from pagelab.files import replacing
from pagelab.host.hugepages import thp_comes_unasked
from pagelab.host.limits import available_memory, memory_figure
from pagelab.host.reservation import free_before_reserving
from pagelab.layouts.layout import PAGE_2M, POOL_CAPACITY, POOLS, READ_ONLY_POOLS, Layout, Window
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
        tracing: "_native._Tracing | None" = None,
    ) -> None:
        """Without `backings` the plan is for a trace, which takes only the layout's pools.

        It is Valgrind's, unless `tracing` tells the native tracer what to do.
        """
        self.layout, self.conditions, self._tracing = layout, conditions, tracing
        self._is_traced = backings is None and tracing is None
        rule = conditions.rule
        windows = [Window("mmap", 0, POOL_CAPACITY, rule.page_size)] if rule else layout.windows
        #: The rows of the proof. The windows that a rule grants share one.
        self.windows: list[tuple[Window, Backing]] = [
            (it, "thp" if it.pool in READ_ONLY_POOLS else backings[it.page_size])
            for it in windows
            if backings is not None
        ]
        # A server may switch to another user and must still reach these files. Only the name,
        # which no one else can list, keeps others out.
        self._path = scratch / secrets.token_hex(8)
        self.log = self._path.with_suffix(_native.LOG_SUFFIX)
        self.changes = self._path.with_suffix(_native.CHANGES_SUFFIX)
        self._library, self._image = native_part("_preload"), native_part("_image")
        self._launcher = native_program("_launcher")
        with file_errors("write", scratch):
            if not fits_ld_preload(self._library):
                (scratch / "preload.so").symlink_to(self._library)
                self._library = scratch / "preload.so"
            self._path.write_bytes(self._encode(is_deployed=False))
            self._path.chmod(0o644)
            for path in (self.log, self.changes):
                path.touch()
                path.chmod(0o622)
            scratch.chmod(0o711)

    @property
    def variable(self) -> str:
        """What each of the run's programs has in its environment."""
        return f"PAGELAB_PLAN={self._path}"

    def export(self, folder: Path) -> None:
        """Writes what `exported_variables` name. With its own copies of the native parts, the
        folder works whatever becomes of pagelab. It has no log, so nothing is proved, and
        files stay on huge pages for the next run."""
        with file_errors("write", folder):
            folder.mkdir(parents=True, exist_ok=True)
        parts = {"preload.so": self._library, "launcher": self._launcher, "image.so": self._image}
        # Replaced and not rewritten, since a running service may have them mapped.
        for name, source in parts.items():
            with replacing(folder / name) as partial:
                shutil.copy(source, partial)
        self._library, self._launcher, self._image = (folder / name for name in parts)
        with replacing(folder / "plan") as partial:
            partial.write_bytes(self._encode(is_deployed=True))

    def _encode(self, is_deployed: bool) -> bytes:
        # The kernel would kill the program for filling more than its cgroup has room for.
        most_shared = 2**63 if is_deployed else memory_figure("Shmem") + available_memory() // 2
        own_pages = None if is_deployed else free_before_reserving()
        layout, rule = self.layout, self.conditions.rule
        target = (self.conditions.target or "").removeprefix("./")
        is_file = "/" in target and Path(target).is_file()
        bases = {pool: layout.pool_base(pool) for pool in POOLS}
        fields: _native._Plan = {
            "pools": {pool: (base, base + layout.pool_size(pool)) for pool, base in bases.items()},
            "windows": [
                {
                    "pool": window.pool,
                    "addresses": layout.addresses(window),
                    "page_size": window.page_size,
                    "backing": backing,
                }
                for window, backing in ([] if rule else self.windows)
            ],
            "rule": None,
            "opt_out_of_thp": thp_comes_unasked(),
            "strict": self.conditions.strict,
            "most_shared": most_shared,
            "own_hugetlb": 2**64 - 1 if own_pages is None else own_pages * PAGE_2M,
            "deployed": is_deployed,
            "traced": self._is_traced,
            "custom_bases": bool(layout.bases),
            "targets": [target, str(Path(target).resolve())] if is_file else [target],
            "tunables": self._tunables(),
            "library": str(self._library),
            "launcher": str(self._launcher),
            "image": str(self._image),
            "tracing": self._tracing,
        }
        if rule:
            most = POOL_CAPACITY if rule.max_pages is None else min(rule.max_pages, POOL_CAPACITY)
            fields["rule"] = {
                "threshold": rule.above,
                "most_pages": most,
                "page_size": rule.page_size,
                "backing": self.windows[0][1],
            }
        return _native.encode_plan(fields)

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
            entries = Command(arguments, variables).entries
            encoded = _native.encode_request(str(self._path), str(program), arguments, entries)
            with os.fdopen(os.memfd_create("pagelab", 0), "wb", buffering=0) as request:
                request.write(encoded)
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
        tunables = [f"glibc.malloc.{name}={value:#x}" for name, value in values.items()]
        # The dynamic linker would register restartable sequences before the tracer can refuse.
        return ":".join(tunables + ["glibc.pthread.rseq=0"] * bool(self._tracing))


def fits_ld_preload(path: Path) -> bool:
    """It cannot quote its separators."""
    return not re.search(r"[\s:$]", str(path))


def exported_variables(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Those that put a dynamically linked program on the plan that was exported to `folder`."""
    variables = {
        "PAGELAB_PLAN": str(folder / "plan"),
        "LD_PRELOAD": environment.get("LD_PRELOAD", ""),
    }
    _extend(variables, "LD_PRELOAD", str(folder / "preload.so"), first=True)
    return variables


def _extend(variables: dict[str, str], name: str, entry: str, first: bool) -> None:
    parts = [entry, variables.get(name, "")]
    variables[name] = ":".join(filter(None, parts if first else reversed(parts)))


def native_part(name: str) -> Path:
    """A shared library of ours. Its suffix depends on how pagelab was built."""
    spec = importlib.util.find_spec(f"pagelab.{name}")
    return _require_built(Path(spec.origin if spec and spec.origin else name))


def native_program(name: str) -> Path:
    return _require_built(native_part("_preload").with_name(name))


def _require_built(path: Path) -> Path:
    if not path.is_absolute() or not path.exists():
        raise PagelabError(f"pagelab's native part {path.name} is not built; install pagelab again")
    return path
