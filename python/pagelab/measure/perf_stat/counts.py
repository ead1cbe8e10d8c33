"""The counts of each run in a file."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.measure.perf_stat.blocks import Block, find_blocks
from pagelab.measure.perf_stat.hybrid import Joined, is_hybrid, join_kinds
from pagelab.measure.perf_stat.names import parse_name
from pagelab.measure.perf_stat.numbers import plain
from pagelab.measure.perf_stat.quantities import quantities_of
from pagelab.measure.perf_stat.rows import Row
from pagelab.measure.perf_stat.runs import Run, find_runs
from pagelab.measure.perf_stat.totals import TOOL_EVENTS, add_up, number_duplicates, reading_of
from pagelab.measure.readings import Counts, Reading
from pagelab.tables import read_text

_NEGLIGIBLE_GAP = 0.01
_MOST_NAMED = 4
_SECONDS = {"ns": 1e9, "us": 1e6, "msec": 1e3, "ms": 1e3, "": 1e9}
#: The first that is present is the total: a package holds its cores and graphics, but not DRAM.
_ENERGY_ZONES = (("pkg", "ram"), ("psys",), ("cores", "gpu", "ram"), ("core", "ram"), ("ram",))


def read_perf_stat(path: StrPath) -> list[Counts]:
    """One `Counts` for each run, or for each cgroup of a run. `-` is standard input."""
    if str(path) != "-":
        return parse_perf_stat(read_text(Path(path)), str(path))
    if sys.stdin is None or sys.stdin.isatty():
        raise PagelabError("nothing is piped in; perf stat writes to standard error, so add 2>&1")
    return parse_perf_stat(read_text(Path("/dev/stdin")), "standard input")


def parse_perf_stat(text: str, name: str) -> list[Counts]:
    if text.startswith("PERFILE"):
        raise PagelabError(
            f"{name} is a perf recording; print its counts with `perf stat report -i {name} 2>FILE`"
        )
    blocks = find_blocks(text, name)
    found = [counts for run in find_runs(blocks) for counts in _by_cgroup(run)]
    if not found:
        raise PagelabError(f"{name} {_why_nothing(text, blocks)}")
    return found


def _why_nothing(text: str, blocks: list[Block]) -> str:
    if damaged := [line for block in blocks for line in block.damaged]:
        return f"has a count on line {damaged[0]} that cannot be read; save it with perf's -o FILE"
    if any(block.subject for block in blocks):
        return "has perf's header but no counts; run perf stat without --metric-only or --null"
    if any(block.is_announced for block in blocks):
        return "has no counts after `# started on`; perf failed, or ran with --metric-only"
    state = "holds no output of perf stat" if text.strip() else "is empty"
    return f"{state}; perf writes to standard error, so save it with `perf stat -o FILE`"


def _by_cgroup(run: Run) -> list[Counts]:
    """Cgroups may hold one another, or count different events, so they are not added."""
    groups = defaultdict(list)
    clocks = [row for row in run.rows if row.event in TOOL_EVENTS]
    for row in run.rows:
        if row.event not in TOOL_EVENTS:
            groups[row.cgroup].append(row)
    if len(groups) < 2:
        return [_counts(run, run.rows, next(iter(groups), ""))]
    return [_counts(run, rows + clocks, cgroup) for cgroup, rows in groups.items()]


def _counts(run: Run, rows: list[Row], cgroup: str) -> Counts:
    rows, block = number_duplicates(rows), run.block
    totals = add_up(rows)
    withheld = {
        event: f"had no counter in {gap:.0%} of its rows, so its sum is too low"
        for event, gap in totals.gaps.items()
        if gap > _NEGLIGIBLE_GAP and not is_hybrid(event)
    }
    counts = quantities_of(totals.events, withheld, _join_kinds(run, rows, totals.events))
    subject = (block.subject or "").replace("'", "")
    counts.label = f"cgroup {cgroup}" if cgroup else subject
    counts.caveats += [f"{event} {reason}" for event, reason in withheld.items()]
    counts.caveats += _multiplexing(counts.events) + _doubts(block, rows)
    _fill_energy(counts)
    elapsed, user, system = (
        float(plain(block.footer[key])) if key in block.footer else _seconds(counts, event)
        for key, event in zip(("time elapsed", "user", "sys"), TOOL_EVENTS, strict=True)
    )
    counts.runtime = elapsed or run.span
    if user or system:  # perf prints two zeros where it did not wait for the program itself.
        counts.user_time, counts.system_time = user, system
    return counts


def _join_kinds(run: Run, rows: list[Row], events: Mapping[str, Reading]) -> Joined:
    hybrid = [row for row in rows if is_hybrid(row.event)]
    subject = run.block.subject or ""
    if subject.startswith(("'system wide", "'CPU(s)")) or any(row.is_of_cpus for row in hybrid):
        return join_kinds([events], is_of_cpus=True)
    slices: dict[object, dict[str, Reading]] = defaultdict(dict)
    for row in hybrid:
        slices[row.time, row.place][row.event] = reading_of(row)
    return join_kinds(slices.values(), is_of_cpus=False)


def _seconds(counts: Counts, event: str) -> float | None:
    reading = counts.events.get(event) or counts.events.get(f"{event}:u")
    if reading is None or reading.value is None or reading.unit not in _SECONDS:
        return None
    return reading.value / _SECONDS[reading.unit]


def _fill_energy(counts: Counts) -> None:
    zones = {}
    for event, reading in counts.events.items():
        name = parse_name(event)
        if name.event.startswith("energy_") and reading.unit == "Joules" and reading.value:
            zones[name.event.removeprefix("energy_")] = reading.value
    if chosen := next((names for names in _ENERGY_ZONES if names[0] in zones), None):
        counts.energy = round(sum(zones.get(zone, 0) for zone in chosen), 6)
        if chosen[0] not in ("pkg", "psys"):
            counted = " and ".join(f"energy-{zone}" for zone in chosen if zone in zones)
            counts.caveats.append(f"the energy is only that of {counted}; add power/energy-pkg/")


def _multiplexing(events: Mapping[str, Reading]) -> list[str]:
    shares = {name: it.running for name, it in events.items() if it.value is not None}
    scaled = sorted((name for name in shares if shares[name] < 1), key=lambda name: shares[name])
    if not scaled:
        return []
    named = ", ".join(f"{name} {shares[name]:.2%}" for name in scaled[:_MOST_NAMED])
    more = f" and {len(scaled) - _MOST_NAMED} more" if scaled[_MOST_NAMED:] else ""
    return [
        f"multiplexed: perf scaled up counts that ran for part of the time ({named}{more}), so "
        "they are estimates; count fewer events in each run"
    ]


def _doubts(block: Block, rows: list[Row]) -> list[str]:
    doubts = []
    if block.damaged:
        lines = ", ".join(map(str, block.damaged[:_MOST_NAMED]))
        doubts.append(
            f"left out {len(block.damaged)} line(s) that are cut short or mixed with other output "
            f"({lines}); save perf's output with -o FILE"
        )
    if block.subject is not None and not block.footer:
        doubts.append("perf's last lines are missing, so the output may be cut short")
    if (block.repeats or 1) > 1 or any(row.is_repeated for row in rows):
        doubts.append(
            "perf repeated the run (-r): the counts are for one run, and some versions, such as "
            "6.1, print the last run's in place of the mean"
        )
    return doubts
