"""Runs the native simulator: all variants in one pass over a trace, or beside a running program."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pagelab import _native
from pagelab.errors import PagelabError, errors_at
from pagelab.files import scratch_directory
from pagelab.host.cpu import Cpu
from pagelab.layouts.layout import HEAP_POOLS, PAGE_1G, PAGE_2M, PAGE_4K, Layout, Pool
from pagelab.sim.caveats import caveats_for
from pagelab.sim.estimates import covering
from pagelab.sim.importing import TraceFile, is_premapped
from pagelab.sim.outcomes import add_blame, curve_point, design_result
from pagelab.sim.programs import placed_windows
from pagelab.sim.python_design import Judge
from pagelab.sim.recording import TraceInfo, read_trace_info
from pagelab.sim.results import Detail, Simulation, mean_result
from pagelab.sim.settings import describe_system
from pagelab.sim.tracee import Tracee
from pagelab.sim.variants import Variant

_ADDRESS_LIMIT = 1 << 57
_ONLY_WHILE_SERVING = "The simulated counts are those of the server while its client ran."


@dataclass(frozen=True)
class TraceInterval:
    """The part of a trace to count, in instructions."""

    skip: int = 0
    warmup: int = 0
    limit: int | None = None

    @property
    def end(self) -> int | None:
        return None if self.limit is None else self.skip + self.warmup + self.limit


@dataclass(frozen=True)
class Experiment:
    cpu: Cpu
    variants: list[Variant]
    interval: TraceInterval = TraceInterval()
    sibling: TraceFile | None = None
    profile: bool = False
    jobs: int | None = None
    #: How many of the functions that walk most are to be named, and whether allocations are.
    functions: int = 0
    allocations: bool = False
    #: The most memory that either trace touches on 4K pages, once a first pass has found it.
    touched: int | None = None
    #: By a variant's position: the same with no 4K pages joined, for the bounds of its estimates.
    unjoined: Mapping[int, Variant] = field(default_factory=dict)

    @property
    def needs_first_pass(self) -> bool:
        return self.touched is None and any(it.sizes_its_memory for it in self.variants)

    @property
    def needs_addresses(self) -> bool:
        return self.functions > 0 or any(it.needs("addresses") for it in self.variants)

    def require_no_whole_trace(self) -> None:
        """Raises if bursts would not do."""
        needy = (it for it in self.variants if it.allocates or it.needs("caches"))
        if names := dict.fromkeys(it.series for it in needy):
            raise PagelabError(
                f"the counts of {', '.join(names)} depend on every first touch, and bursts miss "
                "most of those; leave out --sample, or use 4k, 2m, 1g, l3-tlb and layouts"
            )
        if self.sibling or self.interval != TraceInterval():
            raise PagelabError(
                "--sibling, --skip, --warmup and --limit need a whole trace; leave out --sample"
            )

    def replay(self, trace: TraceFile, subject: str) -> Simulation:
        info = trace.info
        if info.sampling or (self.sibling and self.sibling.info.sampling):
            self.require_no_whole_trace()
        if info.imported_from and (self.functions or self.allocations):
            raise PagelabError("another tool's trace names no functions and no allocations")
        if self.needs_addresses and info.imported_from and not info.instructions:
            raise PagelabError("that needs the addresses of instructions, and this trace has none")
        sees_instructions = any(it.needs("addresses") for it in self.variants)
        lacks = self.sibling and sees_instructions and not self.sibling.info.has_addresses
        if (
            lacks
            or self.needs_addresses > info.has_addresses
            or self.allocations > info.has_allocations
        ):
            flag = "--allocations" if self.allocations else "--addresses"
            raise PagelabError(f"that needs a trace that was recorded with {flag}")
        if self.needs_first_pass:
            sizes = [self._touched(trace, self.interval.end)]
            sizes += [self._touched(self.sibling, None)] if self.sibling else []
            return replace(self, touched=max(sizes)).replay(trace, subject)
        if info.served and self.interval == TraceInterval():
            start, end = info.served
            served = replace(self, interval=TraceInterval(warmup=start, limit=max(1, end - start)))
            simulation = served._replay(trace, subject)
            simulation.caveats.append(_ONLY_WHILE_SERVING)
            return simulation
        return self._replay(trace, subject)

    def _replay(self, trace: TraceFile, subject: str) -> Simulation:
        own = self._for_bursts(trace.info.detail) if trace.info.sampling else self
        with _refusals():
            simulator = own._simulator(trace.info.detail, trace.info.pool_bases, trace.info)
            raw = simulator.replay(_native_trace(trace))
        return own._results(json.loads(raw), trace.info, subject)

    def _for_bursts(self, detail: Detail) -> "Experiment":
        """Bursts cannot tell whether pages were first touched in order, and take them to be."""
        unjoined = {
            position: replace(it, settings={**it.settings, "contiguity": 0})
            for position, it in enumerate(self.variants)
            if it.curve is None
            and it.basis not in (PAGE_2M, PAGE_1G)
            and _joins_4k_pages(self._system(it, detail)["machine"])
        }
        return replace(self, unjoined=unjoined)

    def _touched(self, trace: TraceFile, limit: int | None) -> int:
        plain = Experiment(self.cpu, [Variant("4k", "4k", PAGE_4K)], TraceInterval(limit=limit))
        return plain.replay(trace, "").results[0].require_memory().touched_bytes

    def run(self, tracee: Tracee, subject: str) -> tuple[Simulation, TraceInfo]:
        """Simulates a program while it runs, or else from a trace that is not kept."""
        tracee = replace(tracee, addresses=self.needs_addresses, allocations=self.allocations)
        tracee.require_traceable()
        layouts = [it.basis for it in self.variants if isinstance(it.basis, Layout)]
        needs_frames = any(it.pool not in HEAP_POOLS for layout in layouts for it in layout.windows)
        if needs_frames or self.needs_first_pass or tracee.is_marked:
            # Where those lie, how much is touched and what to count is known only at the end.
            with scratch_directory() as scratch:
                info = tracee.record(scratch / "trace")
                return self.replay(TraceFile(scratch / "trace", info), subject), info
        is_sampled = tracee.bursts and not tracee.bursts.is_whole
        own = self._for_bursts(tracee.detail) if is_sampled else self
        with _refusals():
            simulator = own._simulator(tracee.detail, tracee.pool_bases, None)
            listened: list[Path] = []

            def listen(socket: Path) -> _native.Recorder:
                listened.append(socket)
                return simulator.listen(socket)

            try:
                info = tracee.run(listen)
            finally:
                # The simulator's own failure is what ends the program, so it is the one to report.
                raw = simulator.finish() if listened else ""
        return own._results(json.loads(raw), info, subject), info

    def _simulator(
        self, detail: Detail, pool_bases: Mapping[Pool, int], info: TraceInfo | None
    ) -> _native.Simulator:
        specs = [self._spec(variant, detail, pool_bases, info) for variant in self.variants]
        specs += [
            self._spec(variant, detail, pool_bases, info) | {"blame": False, "profile": False}
            for variant in self.unjoined.values()
        ]
        return _native.Simulator(
            json.dumps(specs),
            [
                Judge(it.label, it.python, it.python_options)
                if it.python and it.curve != "l1"
                else None
                for it in (*self.variants, *self.unjoined.values())
            ],
            detail == "lines",
            _native_trace(self.sibling) if self.sibling else None,
            json.dumps(asdict(self.interval)),
            self.jobs or len(os.sched_getaffinity(0)),
        )

    def _system(self, variant: Variant, detail: Detail) -> dict[str, Any]:
        cpu = variant.cpu or self.cpu
        with errors_at(variant.label):
            return describe_system(cpu, variant.settings, detail, self.touched or 0)

    def _spec(
        self,
        variant: Variant,
        detail: Detail,
        pool_bases: Mapping[Pool, int],
        info: TraceInfo | None,
    ) -> dict[str, Any]:
        spec = self._system(variant, detail)
        spec |= {"label": variant.label, "curve": variant.curve and {variant.curve: variant.scale}}
        spec["profile"] = self.profile and not variant.curve
        spec["blame"] = bool(self.functions or self.allocations) and not variant.curve
        spec["premapped"] = is_premapped(spec["premapped"], info, self.interval != TraceInterval())
        spec["has_sibling"] = self.sibling is not None and not variant.is_alone
        if isinstance(variant.basis, str):
            return spec | {"design": variant.basis, "options": variant.options}
        if isinstance(variant.basis, int):
            windows = [] if variant.basis == PAGE_4K else [(0, _ADDRESS_LIMIT, variant.basis)]
            return spec | {"design": "mosaic", "options": {"windows": windows}}
        if variant.basis.windows and self.sibling:
            raise PagelabError(
                f"{variant.label} is a layout of one program, so it takes no sibling"
            )
        options = _windows(variant.label, variant.basis, pool_bases, info)
        return spec | {"design": "mosaic", "options": options}

    def _results(self, raw: dict[str, Any], info: TraceInfo, subject: str) -> Simulation:
        if self.interval.skip + self.interval.warmup and not raw["instructions"] + raw["accesses"]:
            raise PagelabError(
                f"nothing is left after skipping and warming up: the trace has "
                f"{info.instructions or info.loads + info.stores:,} instructions"
            )
        results, curves = [], []
        bounds = dict(zip(self.unjoined, raw["outcomes"][len(self.variants) :], strict=True))
        for position, variant in enumerate(self.variants):
            outcome = raw["outcomes"][position]
            if variant.curve:
                curves.append(curve_point(variant, outcome, raw["accesses"]))
                continue
            machine = self._system(variant, info.detail)["machine"]
            result = design_result(variant, outcome, raw, info, machine, self.profile)
            if position in bounds:
                bound = design_result(variant, bounds[position], raw, info, machine, False)
                result.intervals = covering(result.intervals, bound.intervals)
            if outcome["blamed"]:
                add_blame(result, outcome["blamed"], info, self.functions, self.allocations)
            results.append(result)
        rows = [variant for variant in self.variants if variant.curve is None]
        is_short = self.interval.limit is not None and not raw["reached_limit"]
        sibling = self.sibling.info if self.sibling else None
        return Simulation(
            subject=subject,
            cpu=self.cpu.name,
            detail=info.detail,
            instructions=raw["instructions"],
            sampling=info.sampling,
            results=results,
            curves=curves,
            exit_status=info.exit_status,
            caveats=caveats_for(
                info, sibling, self.cpu, rows, results, is_short, self.interval != TraceInterval()
            ),
        )


def replay_layouts(
    traces: Sequence[Path],
    cpu: Cpu,
    layouts: Mapping[str, Layout],
    profile: bool = False,
    earlier: Sequence[Simulation] = (),
) -> Simulation:
    """The counts are means over the traces, which are of one program, and those `earlier`."""
    experiment = Experiment(cpu, [Variant(it, it, layouts[it]) for it in layouts], profile=profile)
    replayed = (experiment.replay(TraceFile(it, read_trace_info(it)), str(it)) for it in traces)
    first, *others = *earlier, *replayed
    by_layout = zip(first.results, *(it.results for it in others), strict=True)
    return first.model_copy(update={"results": list(map(mean_result, by_layout))})


def _joins_4k_pages(machine: Mapping[str, Any]) -> bool:
    host = machine["host"]
    is_scattered = host and host["page_size"] == PAGE_4K and not host["contiguity"]
    return bool(machine["contiguity"]) and not is_scattered


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except _native.Refusal as error:
        raise PagelabError(str(error)) from error


def _native_trace(trace: TraceFile) -> tuple[Path, str, bool]:
    return trace.path, json.dumps(trace.info.regions), not trace.info.instructions


def _windows(
    name: str, layout: Layout, pool_bases: Mapping[Pool, int], info: TraceInfo | None
) -> dict[str, object]:
    if info and info.imported_from:
        if layout.windows and not {it.pool for it in layout.windows} & {"mmap", "code"}:
            raise PagelabError(
                f"{name} has no window in mmap or code; in another tool's trace, all data counts "
                "as the pool mmap"
            )
        return {"windows": placed_windows(layout, info.common_frames, fixed=())}
    if layout.windows and not pool_bases:
        raise PagelabError(f"{name} needs a trace with pools; record one without --no-pools")
    if any(layout.pool_base(pool) != base for pool, base in pool_bases.items()):
        raise PagelabError(
            f"the windows of {name} are not aligned like the pools in this trace, so the program "
            "would place its data differently; record one with `pagelab trace --layout`"
        )
    programs = (info and info.programs) or []
    return {
        "windows": placed_windows(layout, info.common_frames if info else []),
        "programs": [(it.address_spaces, placed_windows(layout, it.frames)) for it in programs],
    }
