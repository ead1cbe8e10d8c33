"""Runs a program under the tracer to find the call stacks that allocated the memory that misses.

It is a pass of its own, because symbols and unwinding would slow every trace.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pagelab import _native
from pagelab.errors import file_errors
from pagelab.files import require_space, scratch_directory
from pagelab.layouts.layout import PAGE_2M, Layout
from pagelab.run.evidence import Process, largest_bss, read_evidence
from pagelab.run.launch import Unattended
from pagelab.run.placement import Span
from pagelab.run.plan import Conditions, Plan
from pagelab.sim.recording import require_traceable
from pagelab.sim.tool import Tool, TracedLauncher, Untraceable
from pagelab.text import as_text

SiteKind = Literal["block", "mapping", "allocator", "static", "unknown", "shared", "file", "code"]
#: The sites beyond these, which have the fewest misses, are lumped together as unknown.
_MOST_SITES = 2000
#: Further functions count only for their module.
_MOST_FUNCTIONS = 100
#: What `Site.variable` says of shared memory that has no path.
ANONYMOUS, SYSTEM_V = "anonymous", "System V"


class Frame(BaseModel):
    #: The executable or library, and the address as it was linked there.
    module: str
    address: int
    #: None where the module has no symbols, or no debugging information.
    function: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"{Path(self.module).name}+{self.address:#x}"
        if self.file:
            place = f"{Path(self.file).name}:{self.line}"
        return f"{place} in {self.function}" if self.function else place


class Site(BaseModel):
    """Where some memory came from."""

    #: A block from malloc or its like, a private mapping, an allocator's own, a variable, a mapping
    #: of shared memory or of a file, or a function.
    kind: SiteKind
    #: The variable's name, or what was mapped, with the mapping's size.
    variable: str | None = None
    size: int | None = None
    #: The allocating function first, and then its callers. Code has only itself, at address 0 if it
    #: stands for the rest of a module.
    stack: list[Frame] = []
    #: In a typical L2 TLB, by the address of the 2 MiB region; for code, by its offset in the pool.
    misses: dict[int, int]


class Allocations(BaseModel):
    sites: list[Site]
    placement: list[Span]
    #: The start of the bss pool, which unlike the others moves with the executable.
    bss: int | None
    #: As a trace's.
    caveats: list[str] = []


@dataclass
class _Recorded:
    kind: str
    variable: str = ""
    size: int | None = None
    #: Modules and addresses.
    frames: list[tuple[str, int]] = field(default_factory=list)
    misses: Counter[int] = field(default_factory=Counter)


def record_allocations(
    arguments: list[str],
    pools: Layout,
    unattended: Unattended | None = None,
    target: str | None = None,
    launcher: TracedLauncher | None = None,
    is_marked: bool = False,
) -> Allocations:
    """With `is_marked`, only the misses between the launcher's two marks count."""
    require_traceable(arguments, "pages", pools)
    with scratch_directory() as scratch:
        tool, plan = Tool(scratch, launcher), Plan(scratch, pools, None, Conditions(target=target))
        # Like the log, it must stay open to a server that switches to another user.
        record, gate = (plan.log.with_suffix(suffix) for suffix in (".sites", ".gate"))
        with file_errors("write", scratch):
            record.touch()
            record.chmod(0o622)

        def mark() -> None:
            with file_errors("write", scratch):
                (gate.unlink if gate.exists() else gate.touch)()

        flags = [f"--allocations={record}", "--demangle=no", *[f"--gate={gate}"] * is_marked]
        run = tool.run(flags, arguments, plan, unattended, mark)
        ended = run.ended
        require_space(scratch)
        if ended.failure:
            raise Untraceable(f"under Valgrind the program {ended.failure}")
        evidence = read_evidence(plan, ended.pid)
        recorded = _read(map(os.fsdecode, record.read_bytes().splitlines()), evidence.processes)
    if not recorded:
        raise Untraceable("under Valgrind the program was killed before it could report")
    bss = largest_bss(evidence.processes)
    return Allocations(
        sites=_symbolised(recorded),
        placement=evidence.placement,
        bss=bss[0] if bss else None,
        caveats=run.caveats,
    )


def _read(lines: Iterable[str], processes: Iterable[Process]) -> list[_Recorded]:
    """Joins equal sites of different processes; those with the most misses come first."""
    described: list[_Recorded] = []
    # After an exec, a process uses its numbers anew.
    latest: dict[str, _Recorded] = {}
    offsets: dict[int, dict[int, int]] = defaultdict(dict)
    for process in processes:
        for _, start, end, offset in (it for it in process.frames if it[0] == "code"):
            offsets[process.pid] |= {at: offset + at - start for at in range(start, end, PAGE_2M)}
    for line in lines:
        match line.split(" ", 3):
            case [name, "site", kind, variable]:
                latest[name] = _Recorded(kind, variable)
                described.append(latest[name])
            case [name, "frame", address, module]:
                latest[name].frames.append((module, int(address)))
            case [name, "size", size]:
                latest[name].size = int(size)
            case [name, "misses", region, count] if latest[name].kind != "code":
                latest[name].misses[int(region)] += int(count)
            case [name, "misses", region, count]:
                if int(region) in (own := offsets[int(name.partition(":")[0])]):
                    latest[name].misses[own[int(region)]] += int(count)
    sites = _joined(it for it in described if it.misses)
    code, data = ([it for it in sites if (it.kind == "code") == wanted] for wanted in (True, False))
    rest = [_Recorded("unknown", misses=it.misses) for it in data[_MOST_SITES:]]
    rest += [replace(it, frames=[(it.frames[0][0], 0)]) for it in code[_MOST_FUNCTIONS:]]
    return _joined(data[:_MOST_SITES] + code[:_MOST_FUNCTIONS] + rest)


def _joined(sites: Iterable[_Recorded]) -> list[_Recorded]:
    joined: dict[object, _Recorded] = {}
    for site in sites:
        first = joined.setdefault((site.kind, site.variable, site.size, *site.frames), site)
        if first is not site:
            first.misses.update(site.misses)
    return sorted(joined.values(), key=lambda site: -site.misses.total())


def _symbolised(recorded: list[_Recorded]) -> list[Site]:
    addresses = defaultdict(set)
    for site in recorded:
        for module, address in site.frames:
            addresses[module].add(address)
    frames = {module: _look_up(module, sorted(wanted)) for module, wanted in addresses.items()}

    def stack(site: _Recorded) -> list[Frame]:
        calls = [frames[module][address] for module, address in site.frames]
        # What the allocating function has inlined at its start is of no interest.
        return [calls[0][-1], *(frame for call in calls[1:] for frame in call)] if calls else []

    return [
        Site.model_validate(
            {
                "kind": site.kind,
                "variable": as_text(site.variable) or None,
                "size": site.size,
                "stack": stack(site),
                "misses": site.misses,
            }
        )
        for site in recorded
    ]


def _look_up(module: str, addresses: list[int]) -> dict[int, list[Frame]]:
    """The frames at each address: several where calls were inlined, the innermost first."""
    found = json.loads(_native.source_lines(Path(module), addresses))
    return {
        address: [Frame(module=as_text(module), address=address, **it) for it in calls]
        for address, calls in zip(addresses, found, strict=True)
    }
