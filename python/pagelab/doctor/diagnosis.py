"""`doctor`: what works on this machine, and what its TLBs are like."""

import os
from typing import ClassVar

from pagelab import _native
from pagelab.doctor.checks import (
    Check,
    big_checks,
    check,
    counter_checks,
    isolation_checks,
    memory_checks,
    tracing_checks,
    warning,
)
from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu, cpu_for, entries_for_4k, matching_preset
from pagelab.host.hugepages import why_no_thp
from pagelab.host.isolation import disturbances, watching
from pagelab.host.latencies import measure_latencies
from pagelab.host.machine import Machine, Processor, require_supported_platform, this_machine
from pagelab.host.probe import measure_curves
from pagelab.host.probe_analysis import Curves, Findings, analyse
from pagelab.host.probe_cache import keep, recall
from pagelab.stored import Document
from pagelab.units import format_size

#: A shorter probe may see too few issue rates to know a busy sibling from an idle one.
_LEAST_SECONDS, _MOST_SECONDS = 1, 3600
_LEAST_SHARE_ALONE = 0.75
_PROBE_AGAIN = "run it again on an idle machine, or with more --seconds"


class Diagnosis(Document):
    """What `doctor` found."""

    FORMAT: ClassVar[str] = "pagelab-doctor"

    machine: Machine
    checks: list[Check]
    probe: Findings
    #: Measured; it converts the probe's nanoseconds to cycles.
    clock_hz: float
    curves: Curves
    #: What `host` now stands for.
    host: Cpu


def doctor(*, seconds: float = 3.0) -> Diagnosis:
    """Examines this machine, and renews the `host` preset.

    The probe takes `seconds`, and up to twice that while it cannot tell.
    """
    require_supported_platform()
    if not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
        raise PagelabError(
            f"the probe's --seconds must be from {_LEAST_SECONDS} to {_MOST_SECONDS}"
        )
    machine, cores = this_machine(), os.sched_getaffinity(0)
    preset = matching_preset(machine.processor)
    known = _known_sizes(preset)
    with watching(cores) as watch:
        curves = measure_curves(
            sizes=True, least_seconds=seconds, most_seconds=2 * seconds, known=known
        )
        clock_hz = _native.clock_rate()
    seen = analyse(curves)
    findings = seen.without_sizes_below(known)
    kept = keep(findings).model_copy(update={"latencies": None})
    typical = cpu_for(machine.processor, kept)
    findings.latencies = measure_latencies(typical, kept, clock_hz, seconds / 3)
    host = cpu_for(machine.processor, keep(findings))
    checks = [
        _cpu(machine.processor, preset, host),
        _sizes(seen, known, has_preset=preset is not None),
        _hypervisor(host),
        _splintering(findings, had_huge_pages=bool(curves.huge)),
        *memory_checks(),
        *tracing_checks(),
        *counter_checks(),
        *isolation_checks([*disturbances(cores), *watch.disturbances()]),
        _sharing(curves),
        *big_checks(),
    ]
    return Diagnosis(
        machine=machine, checks=checks, probe=findings, clock_hz=clock_hz, curves=curves, host=host
    )


def _cpu(processor: Processor, preset: Cpu | None, host: Cpu) -> Check:
    identity = f"{processor.name} (family {processor.family}, model {processor.model})"
    if preset:
        return check("cpu", None, f"{identity} has the preset {preset.name}")
    return warning(
        "cpu",
        f"{identity} has no preset, so it is simulated as {host.name} and has no TLB events",
        "give --cpu a file of your own",
    )


def _known_sizes(preset: Cpu | None) -> Findings:
    if preset is None:
        return recall() or Findings()
    return Findings(
        l1_entries=entries_for_4k(preset.l1_tlb), l2_entries=entries_for_4k(preset.l2_tlb)
    )


def _sizes(seen: Findings, known: Findings, has_preset: bool) -> Check:
    name, witness = "tlb sizes", "the preset has" if has_preset else "an earlier probe saw"
    levels = {"L1": (seen.l1_entries, known.l1_entries), "L2": (seen.l2_entries, known.l2_entries)}
    contrasts = [
        f"{size:,} {level} entries where {witness} {other:,}"
        for level, (size, other) in levels.items()
        if size and other and size != other
    ]
    if contrasts:
        is_doubted = seen.without_sizes_below(known) != seen
        return warning(
            name,
            f"the probe saw {' and '.join(contrasts)}"
            + (", as it would if another thread held the rest" if is_doubted else "")
            + f"; `host` takes the {'sizes of the preset' if has_preset else 'larger'}",
            f"{_PROBE_AGAIN}, and if they still differ, give --cpu a file of your own",
        )
    if untold := [level for level, (size, _) in levels.items() if size is None]:
        return warning(
            name, f"the probe saw no clear step for the {' or the '.join(untold)}", _PROBE_AGAIN
        )
    finding = (
        "the measured ones are the preset's" if has_preset else "`host` takes the measured ones"
    )
    return check(name, None, finding)


def _hypervisor(host: Cpu) -> Check:
    if not host.host_pages:
        return check("hypervisor", None, "the CPU reports none")
    return warning(
        "hypervisor",
        f"walks are nested, and `host` simulates {format_size(host.host_pages)} host pages",
        "for native walks, measure on bare metal, and simulate with --cpu PRESET",
    )


def _sharing(curves: Curves) -> Check:
    name, share = "core sharing", curves.share_alone()
    finding = f"the probe had its core to itself in {share:.0%} of its timings"
    if share >= _LEAST_SHARE_ALONE:
        return check(name, None, finding)
    return warning(
        name,
        f"{finding}, so an SMT sibling, perhaps in another virtual machine, takes TLB entries",
        "expect noisy runtimes, or use dedicated cores with SMT off",
    )


def _splintering(findings: Findings, had_huge_pages: bool) -> Check:
    name = "splintering"
    if not had_huge_pages:
        remedy = "see thp" if why_no_thp() else "free or compact some memory, and run it again"
        return warning(name, "unknown, since the probe got no transparent huge pages", remedy)
    if findings.splinters is None:
        return warning(name, "the probe could not tell", _PROBE_AGAIN)
    if findings.splinters and findings.joined:
        return warning(
            name,
            "huge pages get TLB entries of at most 16K, as when a host maps them with small ones",
            "back the virtual machine with huge pages, or expect them to spare only some misses",
        )
    if findings.splinters:
        return warning(
            name,
            "huge pages miss the TLB as 4K pages do, as when a host maps them with small ones",
            "back the virtual machine with huge pages, or expect mainly fewer faults and shorter "
            "walks from them",
        )
    return check(name, None, "huge pages get huge TLB entries")
