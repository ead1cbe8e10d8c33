"""What a reader of a simulation's counts should know."""

from pagelab.host.cpu import Cpu
from pagelab.sim.recording import TraceInfo
from pagelab.sim.results import DesignResult
from pagelab.sim.variants import Variant


def caveats_for(
    info: TraceInfo,
    sibling: TraceInfo | None,
    cpu: Cpu,
    variants: list[Variant],
    results: list[DesignResult],
    is_short_of_limit: bool,
) -> list[str]:
    caveats = [cpu.caveat] if cpu.caveat else []
    caveats += _of_trace(info)
    caveats += [f"The sibling's trace: {it}" for it in (_of_trace(sibling) if sibling else [])]
    if is_short_of_limit:
        caveats.append("The trace ended before the limit.")
    if info.imported_from and any(map(_allocates, variants)):
        caveats.append(
            "The trace has no mapping calls, so the OS model works on regions inferred from the "
            "pages that it touches, and every first touch is a fault."
        )
    limited = [it for it in variants if it.settings.keys() & {"memory", "fragmentation"}]
    if exempt := dict.fromkeys(it.series for it in limited if not _allocates(it)):
        caveats.append(
            f"Neither fragmentation nor a limit on memory affects {', '.join(exempt)}, whose pages "
            "are set aside in advance."
        )
    if any("memory_refills" in result.memory.events for result in results) and any(
        isinstance(it.settings.get("fragmentation"), str) for it in limited
    ):
        caveats.append(
            "The program needed more than the snapshot's free memory, so more of the same came "
            "whenever that ran out; set `memory` to scale the snapshot instead."
        )
    return caveats


def _allocates(variant: Variant) -> bool:
    return isinstance(variant.basis, str) and variant.basis != "l3-tlb"


def _of_trace(info: TraceInfo) -> list[str]:
    caveats = list(info.caveats)
    if info.failure:
        caveats.append(f"The traced program {info.failure}.")
    if info.unplaced_programs:
        caveats.append(f"{info.unplaced_programs} traced program(s) ran outside the pools.")
    if info.cut_short:
        caveats.append(f"The last accesses of {info.cut_short} killed process(es) are missing.")
    if info.most_threads > 1 and not info.imported_from:
        caveats.append(
            f"A process ran {info.most_threads} threads. Valgrind ran them in turns, so they met "
            "less often than they do natively."
        )
    return caveats
