"""Joins the rows that a hybrid processor has for each kind of core, where that is sound.

For a task, perf scales each row up to the whole run, as if the time on the other kind of core had
been lost to multiplexing. Their sum would count the run twice. For whole CPUs the rows add up.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from pagelab.formats.perf_stat.names import ARM_PMU, parse_name
from pagelab.formats.perf_stat.vendors import INTEL
from pagelab.formats.readings import Reading

_INTELS_KINDS = ("cpu_core", "cpu_atom", "cpu_lowpower")
#: Names that differ between the kinds, and codes that do not.
_SHARED = {
    **INTEL.meanings,
    **{f"cpu_clk_unhalted.{it}": "cycles" for it in ("thread", "thread_p", "core", "core_p")},
}
_NEARLY_ALL = 0.95
# A task is on one kind of core at a time, so its shares cannot add up to more, but for rounding.
_MOST_FOR_A_TASK = 1.02


@dataclass
class Joined:
    #: By their names, less the PMU.
    events: dict[str, Reading] = field(default_factory=dict)
    #: Why the rest cannot be joined.
    withheld: dict[str, str] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)


def hybrid_events(events: Iterable[str]) -> set[str]:
    """Those of a run that belong to one kind of core. Arm names a lone kind's PMU the same way."""
    pmus = {event: parse_name(event).pmu for event in events}
    arm = {pmu for pmu in pmus.values() if ARM_PMU.fullmatch(pmu)}
    kinds = {*_INTELS_KINDS, *(pmu for pmu in arm if len(arm) > 1 or pmu.startswith("apple"))}
    return {event for event, pmu in pmus.items() if pmu in kinds}


def join_kinds(
    slices: Iterable[Mapping[str, Reading]], hybrid: Container[str], is_of_cpus: bool
) -> Joined:
    """Each slice is one interval of one thread, since each was scaled by itself."""
    joined = Joined()
    kinds: set[str] = set()
    ever_counted: set[str] = set()
    parts: dict[str, list[Reading]] = defaultdict(list)
    for readings in slices:
        rows = _by_event({name: it for name, it in readings.items() if name in hybrid})
        shares: dict[str, float] = defaultdict(float)
        for by_kind in rows.values():
            for kind, reading in by_kind.items():
                shares[kind] = max(shares[kind], _share(reading))
        kinds |= shares.keys()
        is_of_cpus |= any(
            sum(map(_share, by_kind.values())) > _MOST_FOR_A_TASK for by_kind in rows.values()
        )
        for event, by_kind in rows.items():
            if counted := {kind: it for kind, it in by_kind.items() if it.value is not None}:
                ever_counted.add(event)
            else:
                joined.events[event] = next(iter(by_kind.values()))
            if any(shares.values()):  # Or else the task slept.
                result = _add(counted, shares) if is_of_cpus else _weigh(counted, shares)
                if isinstance(result, str):
                    joined.withheld[event] = result
                else:
                    parts[event].append(result)
    joined.withheld = {it: why for it, why in joined.withheld.items() if it in ever_counted}
    for event, pieces in parts.items():
        total = sum(piece.value or 0 for piece in pieces)
        joined.events[event] = Reading(value=total, running=min(it.running for it in pieces))
    if kinds:
        joined.caveats.append(_caveat(sorted(kinds), is_of_cpus))
    return joined


def _by_event(readings: Mapping[str, Reading]) -> dict[str, dict[str, Reading]]:
    """Of an event that was named twice, the reading that ran longer is kept."""
    rows: dict[str, dict[str, Reading]] = defaultdict(dict)
    for text, reading in sorted(readings.items(), key=lambda item: _share(item[1])):
        name = parse_name(text)
        event = _SHARED.get(name.event, name.event) if name.pmu in _INTELS_KINDS else name.event
        # A preset has the codes of the performance cores, which count other things on the rest.
        if name.pmu in _INTELS_KINDS[1:] and name.code is not None and event == name.event:
            event = f"{name.pmu}.{event}"
        rows[event + name.mode][name.pmu] = reading
    return rows


def _share(reading: Reading) -> float:
    return 0.0 if reading.value is None else reading.running


def _add(counted: dict[str, Reading], shares: dict[str, float]) -> Reading | str:
    if lacking := [kind for kind, share in shares.items() if share and kind not in counted]:
        return f"was not counted on {lacking[0]}; count on one kind of core, with perf's -C"
    running = min(it.running for it in counted.values())
    return Reading(value=sum(it.value or 0 for it in counted.values()), running=running)


def _weigh(counted: dict[str, Reading], shares: dict[str, float]) -> Reading | str:
    covered = sum(it.running for it in counted.values())
    busiest = max(shares, key=lambda kind: shares[kind])
    did_the_work = len(shares) > 1 and shares[busiest] >= _NEARLY_ALL * sum(shares.values())
    if not covered or not (covered >= _NEARLY_ALL or (did_the_work and busiest in counted)):
        return (
            f"was counted for {covered:.0%} of the time on a hybrid processor, and the rest may "
            "have been spent on either kind of core; pin the program to one kind with `taskset`"
        )
    seen = sum((it.value or 0) * it.running for it in counted.values())
    return Reading(value=round(seen / covered), running=min(round(covered, 3), 1.0))


def _caveat(kinds: list[str], is_of_cpus: bool) -> str:
    if len(kinds) == 1:
        return f"hybrid processor: only {kinds[0]} was counted, so other cores' work is left out"
    if is_of_cpus:
        return f"hybrid processor: quantities add {' to '.join(kinds)}, whose TLBs differ"
    return (
        f"hybrid processor: perf scales the rows of {' and '.join(kinds)} each to the whole run, "
        "so quantities weigh them by their running time instead of adding them"
    )
