"""What a reader of a simulation's counts should know."""

from pagelab.host.cpu import CONTIGUITY_UNDER_LINUX, Cpu
from pagelab.layouts.layout import ANONYMOUS_POOLS, DATA_POOLS, PAGE_4K, Layout
from pagelab.sim.importing import is_premapped
from pagelab.sim.recording import TraceInfo
from pagelab.sim.results import DesignResult
from pagelab.sim.variants import Variant
from pagelab.units import format_size

_NOTABLY_COVERED = 0.9
_NOTABLY_GENERATED = 0.1


def caveats_for(
    info: TraceInfo,
    sibling: TraceInfo | None,
    cpu: Cpu,
    variants: list[Variant],
    results: list[DesignResult],
    is_short_of_limit: bool,
    is_cut: bool,
) -> list[str]:
    caveats = [cpu.caveat] if cpu.caveat else []
    caveats += _of_nesting(cpu, variants)
    caveats += _of_trace(info)
    caveats += [f"The sibling's trace: {it}" for it in (_of_trace(sibling) if sibling else [])]
    if info.programs is None and not info.imported_from and any(map(_needs_frames, variants)):
        caveats.append(
            "The trace is from an earlier pagelab, and does not say where shared memory, code and "
            "files lay, so their windows have no effect; record it again."
        )
    if cold := [it.design for it in results if it.unfilled]:
        caveats.append(
            f"A burst's warm-up does not fill the L2 TLB of {', '.join(cold)}, so walks may be off "
            "there, as the intervals allow; more so with a larger L2, as in a curve."
        )
    overlaps = any(
        it.settings.get("textbook") is not True and (it.cpu or cpu).window for it in variants
    )
    if overlaps and not info.has_dependence:
        caveats.append(
            "The trace does not tell which loads are independent, so each is taken to wait for the "
            "one before, and walk cycles may be too high."
        )
    shares = (
        (it.cpu or cpu).contiguity or 0
        for it in variants
        if not it.settings.keys() & {"contiguity", "textbook"}
    )
    if (share := max(shares, default=0)) > CONTIGUITY_UNDER_LINUX:
        caveats.append(
            f"This CPU joins 4K pages whose frames are aligned and consecutive, and {share:.0%} of "
            "those that fault in order are taken to be, as in its published counts. Linux "
            "mostly gives fewer; for that use --cpu host, or "
            f"--set contiguity={CONTIGUITY_UNDER_LINUX}."
        )
        if info.sampling and info.sampling.bursts:
            caveats.append(
                "Bursts take all pages to have faulted in order. If the program fills its memory "
                "in another, its misses lie near the top of their intervals."
            )
    if is_short_of_limit:
        caveats.append("The trace ended before the limit.")
    if info.imported_from and any(it.allocates for it in variants):
        choices = (it.settings.get("premapped") for it in variants if it.allocates)
        is_mapped = all(
            is_premapped(it if isinstance(it, bool) else None, info, is_cut) for it in choices
        )
        caveats.append(
            "The trace has no mapping calls, so the OS model works on regions inferred from the "
            "pages that it touches, and "
            + (
                "those are mapped from the start; premapped=false makes each first touch a fault."
                if is_mapped
                else "every first touch is a fault; for a slice of a run, set premapped=true."
            )
        )
    if huge := dict.fromkeys(it.series for it in variants if it.is_huge_by_company):
        caveats.append(
            f"Beside reservation, {' and '.join(huge)} got its 2M pages, so that only the hardware "
            "differs; give huge=false for 4K pages alone."
        )
    limited = [it for it in variants if it.settings.keys() & {"memory", "fragmentation"}]
    if exempt := dict.fromkeys(it.series for it in limited if not it.allocates):
        caveats.append(
            f"Neither fragmentation nor a limit on memory affects {', '.join(exempt)}, whose pages "
            "are set aside in advance."
        )
    if any("memory_refills" in it.memory.events for it in results if it.memory) and any(
        isinstance(it.settings.get("fragmentation"), str) for it in limited
    ):
        caveats.append(
            "The program needed more than the snapshot's free memory, so more of the same came "
            "whenever that ran out; set `memory` to scale the snapshot instead."
        )
    return caveats


def _needs_frames(variant: Variant) -> bool:
    windows = variant.basis.windows if isinstance(variant.basis, Layout) else ()
    pools = {it.pool for it in windows}
    # `all` keeps the meaning that it had then.
    return bool(pools - {*ANONYMOUS_POOLS}) and pools != {*DATA_POOLS}


def _of_nesting(cpu: Cpu, variants: list[Variant]) -> list[str]:
    """Where it is the CPU's default, and so may come as a surprise."""
    # The one that is alone is a study's baseline, which is not shown.
    rows = [(it, (it.cpu or cpu).host_pages) for it in variants if not it.is_alone]
    sizes = {size for it, size in rows if size and "host_pages" not in it.settings}
    caveats = [
        f"Walks are nested, as under this CPU's hypervisor, over {format_size(size)} host pages"
        + (": larger pages shorten walks, but get small TLB entries" if size == PAGE_4K else "")
        + ". For native walks give --cpu a preset by name, or give `sim` --set host_pages=none."
        for size in sorted(sizes)
    ]
    if native := dict.fromkeys(it.series for it, size in rows if size and it.is_native_by_need):
        caveats.append(
            f"Walks are native in {' and '.join(native)}, for want of a nested form. Compare such "
            "a row with others only under --set host_pages=none."
        )
    return caveats


def _of_trace(info: TraceInfo) -> list[str]:
    caveats = list(info.caveats)
    if info.failure:
        caveats.append(
            f"The traced program {info.failure}. The counts are the program's only if it does so "
            "natively too."
        )
    if info.unplaced_programs:
        caveats.append(f"{info.unplaced_programs} traced program(s) ran outside the pools.")
    if info.cut_short:
        caveats.append(f"The last accesses of {info.cut_short} killed process(es) are missing.")
    if info.sampling and info.sampling.covered < _NOTABLY_COVERED:
        caveats.append(
            f"The bursts stand for only {info.sampling.covered:.0%} of the program's time, so the "
            "totals are too low; the intervals allow for that. The rest may be brief threads'."
        )
    if info.sampling and info.sampling.generated > _NOTABLY_GENERATED:
        caveats.append(
            f"{info.sampling.generated:.0%} of the time is in generated code, whose speed bursts "
            "measure poorly, so the counts may be several times too low or too high, as the "
            "intervals allow. `stat` counts every instruction, and so has no such error."
        )
    if info.sampling and info.sampling.abandoned:
        caveats.append(
            f"{info.sampling.abandoned} burst(s) ended at code that the tracer could not follow."
        )
    if info.most_threads > 1 and not (info.imported_from or info.is_native):
        caveats.append(
            f"A process ran {info.most_threads} threads. Valgrind ran them in turns, so they met "
            "less often than they do natively."
        )
    return caveats
