import textwrap
from typing import TYPE_CHECKING, Annotated

from typer import Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import emit

if TYPE_CHECKING:
    from pagelab.doctor.diagnosis import Diagnosis

_WIDTH = 100
_UNKNOWN = "could not tell"


def doctor(
    seconds: Annotated[
        float, Option(help="How long to probe; it takes up to twice that while it cannot tell.")
    ] = 3.0,
    json: options.Json = None,
) -> None:
    """Show what works on this machine and how to get the rest, and probe its TLBs."""
    diagnosis = pagelab.doctor(seconds=seconds)
    emit(diagnosis.to_dict(), json, f"{_probe(diagnosis)}\n\n{_checks(diagnosis)}")


def _probe(diagnosis: "Diagnosis") -> str:
    ghz = diagnosis.clock_hz / 1e9

    def entries(count: int | None) -> str:
        return _UNKNOWN if count is None else f"{count:,} entries for 4K pages"

    def cost(ns: float | None) -> str:
        return (
            _UNKNOWN if ns is None else f"{ns:.1f} ns ({ns * ghz:.0f} cycles) more than an L1 hit"
        )

    found = diagnosis.probe
    rows = {
        "L1 TLB": entries(found.l1_entries),
        "L2 TLB": entries(found.l2_entries),
        "an L2 TLB hit": cost(found.l1_miss_ns),
        "a cached walk": cost(found.walk_ns),
        "huge pages": {True: "splintered", False: "whole", None: _UNKNOWN}[found.splinters],
    }
    if found.splinters and found.joined:
        rows["huge pages"] += f", but {found.joined:.0%} get entries of 16K"
    if it := found.latencies:
        caches = (f"L{level} {cycles}" for level, cycles in enumerate(it.caches, start=1))
        rows["a load's cycles"] = ", ".join([*caches, f"memory {it.memory}"])
        rows["a page fault"] = f"{it.fault:,} cycles of user time"
        if it.window:
            rows["loads overlap"] = f"within about {it.window} instructions"
        if it.last_cache_lifetime:
            milliseconds = it.last_cache_lifetime / ghz / 1e6
            rows["the last cache"] = f"others evict a line from it after {milliseconds:.1f} ms"
    title = f"Measured by pointer chases, with cycles converted at {ghz:.2f} GHz:"
    return "\n".join([title, *(f"  {name:17}{value}" for name, value in rows.items())])


def _checks(diagnosis: "Diagnosis") -> str:
    lines = []
    name_width = max(len(check.name) for check in diagnosis.checks) + 2
    for check in diagnosis.checks:
        head = f"{check.status:9}{check.name:{name_width}}"
        lines.append(_wrapped(head, check.finding))
        if check.remedy:
            lines.append(_wrapped("remedy: ".rjust(len(head) + len("remedy: ")), check.remedy))
    return "\n".join(lines)


def _wrapped(head: str, text: str) -> str:
    # A command stays on one line, so that it can be copied.
    parts = text.split("`")
    parts[1::2] = [command.replace(" ", "\0") for command in parts[1::2]]
    return textwrap.fill(
        "`".join(parts),
        _WIDTH,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")
