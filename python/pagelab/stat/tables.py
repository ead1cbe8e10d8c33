"""The tables of `stat`, as text that the terminal and the HTML report both lay out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pagelab.formats.readings import FunctionMisses
from pagelab.layouts.kinds import KIND_NAMES
from pagelab.report.mappings import mappings_table
from pagelab.report.table import Table
from pagelab.stat.analysis.metrics import ZONE
from pagelab.stat.results import Comparison, Metrics, SampledMisses, Stat, StatRun, by_label
from pagelab.stat.rows import COMPARISON, Line, sections
from pagelab.text import printable
from pagelab.units import optional

#: A function with less would read 0.0%.
_LEAST_SHARE = 0.0005
_ABOUT_MAPPINGS = (
    "All are measured. In reach is the most that `pagelab apply` would put on huge pages, and the "
    "last column says why it would leave the rest."
)


@dataclass(frozen=True)
class Part:
    """A table under its title."""

    key: str
    title: str
    table: Table
    notes: Sequence[str]


class _Row(NamedTuple):
    name: str
    cells: list[str]
    tags: list[str]


def _part(
    key: str, title: str, columns: list[str], rows: list[_Row], notes: Sequence[str] = ()
) -> Part:
    cells = [[it.name, *it.cells] for it in rows]
    return Part(key, title, Table(["", *columns], cells, tags=[it.tags for it in rows]), notes)


def parts_of(stat: Stat) -> list[Part]:
    """Those that have a row. A row needs at least one number."""
    labels = [printable(it.label) for it in stat.configurations]
    has_kernel = any(it.scope == "all" for it in stat.configurations)
    parts = []
    names = dict.fromkeys(name for it in stat.configurations for name in it.metrics)
    zones = [name.removeprefix(ZONE) for name in names if name.startswith(ZONE)]
    for section in sections(stat.walk_costs, zones):
        if section.key == "modes" and not has_kernel:
            continue
        shown = (line for line in section.lines if _shows(line, stat.configurations))
        rows = [_row(line, stat.configurations) for line in shown]
        if section.key == "totals" and labels:
            rows.insert(0, _Row("runs", [str(it.repeats) for it in stat.configurations], []))
        notes = [printable(section.note)] if section.note else []
        parts.append(_part(section.key, section.title, labels, rows, notes))
    baselines = dict.fromkeys(it.baseline for it in stat.comparisons)
    parts[1:1] = [
        _comparison(f"against-{number}", [it for it in stat.comparisons if it.baseline == baseline])
        for number, baseline in enumerate(baselines, start=1)
    ]
    parts.append(_part("kinds", "Walks by kind of memory", labels, list(_kinds(stat))))
    profiles = [(f", {printable(it.label)}", it.functions) for it in stat.configurations]
    for number, (suffix, functions) in enumerate(profiles, start=1):
        parts.append(_functions(f"functions-{number}", suffix, functions))
    if stat.recording:
        parts += _recording(stat.recording)
    parts.append(Part("mappings", "Mappings", mappings_table(stat.mappings), [_ABOUT_MAPPINGS]))
    parts.append(_part("events", "Events, mean of a run", labels, list(_events(stat))))
    return [it for it in parts if it.table.rows]


def _has(name: str, columns: Sequence[Metrics]) -> bool:
    return any(it.metrics.get(name) is not None for it in columns)


def _shows(line: Line, columns: Sequence[Metrics]) -> bool:
    is_needless = line.stands_in_for and all(
        _has(line.stands_in_for, [it]) or not _has(line.metric, [it]) for it in columns
    )
    is_alone = line.goes_with and not _has(line.goes_with, columns)
    return _has(line.metric, columns) and not is_needless and not is_alone


def _row(line: Line, columns: Sequence[Metrics]) -> _Row:
    values = [it.metrics.get(line.metric) for it in columns]
    sources = (it.sources[line.metric] for it in columns if line.metric in it.sources)
    cells = ["–" if value is None else line.show(value) for value in values]
    return _Row(line.name, cells, list(dict.fromkeys(sources)))


def _comparison(key: str, comparisons: list[Comparison]) -> Part:
    rows, notes = [], []
    for line in COMPARISON:
        if _shows(line, comparisons):
            rows.append(_row(line, comparisons))
        bounds = [it.intervals.get(line.metric) for it in comparisons]
        if any(bounds):
            cells = ["–" if it is None else f"{it[0]:.2f} to {it[1]:.2f}" for it in bounds]
            rows.append(_Row("  95% interval", cells, []))
    timed = [it for it in comparisons if _has("speedup", [it]) or _has("cycles_speedup", [it])]
    verdicts: dict[str, Callable[[Comparison], bool]] = {
        "The noise is unknown, for want of repeats": lambda it: not it.intervals,
        "The change in runtime is within the noise": lambda it: (
            "speedup" in it.intervals
            and it.intervals["speedup"][0] <= 1 <= it.intervals["speedup"][1]
        ),
        "The runs gained less than expected, so trust the runs": lambda it: (
            "cycles_speedup" in it.intervals
            and (it.metrics["expected_speedup"] or 0) > max(1.01, it.intervals["cycles_speedup"][1])
        ),
    }
    for verdict, applies in verdicts.items():
        if names := [printable(it.label) for it in timed if applies(it)]:
            notes.append(f"{verdict}: {', '.join(names)}.")
    if _has("expected_speedup", comparisons):
        notes.append("Equation 1 changes only the cycles in walks; it gives no credit for faults.")
    labels = [printable(it.label) for it in comparisons]
    return _part(key, f"Against {printable(comparisons[0].baseline)}", labels, rows, notes)


def _kinds(stat: Stat) -> Iterator[_Row]:
    walks = [it.simulated_walks for it in stat.configurations]
    for kind, name in KIND_NAMES.items():
        if any(kind in it for it in walks):
            cells = [f"{it.get(kind, 0) / sum(it.values()):.1%}" if it else "–" for it in walks]
            yield _Row(name, cells, ["simulated"])


def _functions(key: str, suffix: str, functions: list[FunctionMisses]) -> Part:
    rows = [
        _Row(
            printable(f"{it.function} ({it.module.rpartition('/')[2]})"),
            [f"{it.share:.1%}"],
            [it.source],
        )
        for it in functions
        if it.share >= _LEAST_SHARE
    ]
    return _part(key, f"Functions that miss most{suffix}", ["share"], rows)


def _recording(misses: SampledMisses) -> list[Part]:
    count = _Row("samples of TLB misses", [f"{misses.samples:,}"], ["measured"])
    regions = [_Row(f"{it.address:#x}", [f"{it.share:.1%}"], ["measured"]) for it in misses.regions]
    return [
        _part("recording", "Recording", [""], [count]),
        _functions("functions", ", recorded", misses.functions),
        _part("regions", "2 MiB regions that miss most, in user mode", ["share"], regions),
    ]


def _events(stat: Stat) -> Iterator[_Row]:
    accepted = [run for run in stat.runs if not run.rejected]
    groups = by_label(accepted)
    for name in dict.fromkeys(name for run in accepted for name in run.events):
        means = [_mean(name, groups[it.label]) for it in stat.configurations]
        unit = next((f" ({run.units[name]})" for run in accepted if name in run.units), "")
        flags = dict.fromkeys(flag for run in accepted for flag in run.flags.get(name, []))
        cells = [optional(mean, ",.0f" if unit in ("", " (ns)") else ",.2f") for mean in means]
        yield _Row(printable(name + unit), cells, list(flags) or ["measured"])


def _mean(event: str, runs: list[StatRun]) -> float | None:
    values = [value for run in runs if (value := run.events.get(event)) is not None]
    return fmean(values) if values else None


def absences(stat: Stat) -> dict[str, list[str]]:
    """By reason, the names of the main rows that lack a number."""
    lines = [line for section in sections(stat.walk_costs) for line in section.lines]
    found: dict[str, dict[str, None]] = {}
    for columns, candidates in ((stat.configurations, lines), (stat.comparisons, COMPARISON)):
        for column in columns:
            for line in candidates:
                if line.topic and (reason := column.missing.get(line.metric)):
                    found.setdefault(printable(reason), {})[line.topic] = None
    return {reason: list(topics) for reason, topics in found.items()}


def scope_note(stat: Stat) -> str | None:
    labels = [printable(it.label) for it in stat.configurations if it.scope == "user"]
    if not labels:
        return None
    whose = "" if len(labels) == len(stat.configurations) else f" of {', '.join(labels)}"
    return f"Cycles, instructions, walks and misses{whose} are those of user mode only."
