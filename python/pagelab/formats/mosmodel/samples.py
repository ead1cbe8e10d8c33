"""Mosmodel's repeats as the rows of a samples table."""

import statistics
from dataclasses import dataclass, field, replace
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.formats.mosmodel.folders import BASELINES, baselines_beside, find_experiments
from pagelab.formats.mosmodel.repeats import Repeat, read_experiment
from pagelab.host.events import TLB_QUANTITIES

NUMBERS = ("runtime", "user_time", "system_time", *TLB_QUANTITIES, "faults", "energy")
#: Experiments whose runs are no samples, and why.
_APART = {"memory_footprint": "only sizes the pools", "vanilla": "runs without Mosalloc"}
# Page sizes change the kernel's instructions somewhat, and the program's not at all.
_MOST_CHANGE_IN_WORK = 0.25


@dataclass
class Results:
    rows: list[dict[str, object]] = field(default_factory=list)
    #: Repeats that are broken or missing.
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_mosmodel(path: Path) -> Results:
    results = Results()
    repeats = _gather(path, results)
    mode = max(("", ":u"), key=lambda it: sum(_known(each, it) for each in repeats))
    if mode:
        results.notes.append("Only user mode was counted, so the counts leave out the kernel.")
    in_cycles = 2 * sum(f"cycles{mode}" in it.counts.quantities for it in repeats) > len(repeats)
    if not in_cycles:
        results.notes.append("Most repeats lack cpu-cycles, so runtimes are elapsed seconds.")
    usual = [
        it for it in TLB_QUANTITIES if 2 * sum(_known(r, mode, it) for r in repeats) > len(repeats)
    ]
    kept = []
    for repeat in repeats:
        row = _row(repeat, mode, in_cycles)
        if lacking := [name for name in usual if row[name] is None]:
            why = repeat.counts.missing.get(lacking[0] + mode, "its events are absent")
            results.problems.append(f"left out {repeat.origin}, which has no {lacking[0]}: {why}")
        elif not row["runtime"]:
            runtime = "cpu-cycles" if in_cycles else "seconds-elapsed"
            results.problems.append(f"left out {repeat.origin}, which has no {runtime}")
        else:
            results.rows.append(row)
            kept.append(repeat)
    if not kept:
        cause = results.problems[0] if results.problems else "run Mosmodel's experiments first"
        raise PagelabError(f"{path} has no usable repeat; {cause}")
    results.problems += _unlike_the_rest(kept, mode)
    results.notes += _notes(kept, mode, usual)
    if results.problems:
        results.notes.append(
            f"Mosmodel's results have {len(results.problems)} problem(s); "
            f"the first: {results.problems[0]}."
        )
    return results


def _gather(path: Path, results: Results) -> list[Repeat]:
    sources = find_experiments(path)
    if sources.keys() - _APART.keys():
        for name in sorted(sources.keys() & _APART.keys()):
            results.notes.append(f"The experiment {name} is left out: it {_APART[name]}.")
            del sources[name]
    repeats = []
    for name, source in sources.items():
        try:
            experiment = read_experiment(source)
        except PagelabError as error:
            if len(sources) == 1:
                raise
            results.problems.append(f"left out the experiment {name}: {error}")
            continue
        results.problems += experiment.problems
        # Every experiment has its own layout1.
        prefix = f"{name}/" if len(sources) > 1 else ""
        repeats += [
            it if it.layout in BASELINES else replace(it, layout=prefix + it.layout)
            for it in experiment.repeats
        ]
    lacking = tuple(name for name in BASELINES if all(it.layout != name for it in repeats))
    beside = baselines_beside(path) if lacking and repeats else None
    if beside and beside not in (it.resolve() for it in sources.values()):
        baselines = read_experiment(beside, only=lacking)
        results.problems += baselines.problems
        results.notes += [f"The baselines come from {beside}."] * bool(baselines.repeats)
        repeats += baselines.repeats
    return repeats


def _known(repeat: Repeat, mode: str, *names: str) -> int:
    wanted = names or ("cycles", *TLB_QUANTITIES, "faults")
    return sum(name + mode in repeat.counts.quantities for name in wanted)


def _row(repeat: Repeat, mode: str, in_cycles: bool) -> dict[str, object]:
    counts = repeat.counts
    return {
        "layout": repeat.layout,
        "runtime": counts.quantities.get(f"cycles{mode}") if in_cycles else counts.runtime,
        "runtime_unit": "cycles" if in_cycles else "seconds",
        "user_time": counts.user_time,
        # User-mode cycles hold no system time to take out.
        "system_time": None if mode and in_cycles else counts.system_time,
        **{name: counts.quantities.get(name + mode) for name in (*TLB_QUANTITIES, "faults")},
        "energy": counts.energy,
        "counts_source": "measured",
        "origin": repeat.origin,
    }


def _unlike_the_rest(repeats: list[Repeat], mode: str) -> list[str]:
    work = {it.origin: it.counts.quantities.get(f"instructions{mode}") for it in repeats}
    usual = statistics.median([count for count in work.values() if count] or [0])
    return [
        f"{origin} ran {count / usual:.2f} times the usual instructions; if it stopped early or "
        "ran another input, delete it"
        for origin, count in work.items()
        if count and abs(count / usual - 1) > _MOST_CHANGE_IN_WORK
    ]


def _notes(repeats: list[Repeat], mode: str, inputs: list[str]) -> list[str]:
    first = repeats[0].counts
    notes = [
        f"There is no {name}: {first.missing[name + mode]}."
        for name in TLB_QUANTITIES
        if name not in inputs and name + mode in first.missing
    ]
    readings = [it for each in repeats for it in each.counts.events.values()]
    least = min((it.running for it in readings if it.value is not None), default=1.0)
    if least < 1:
        notes.append(f"perf multiplexed the events, and scaled some up from {least:.0%} of a run.")
    caveats = dict.fromkeys(it for each in repeats for it in each.counts.caveats)
    return notes + [f"{it}." for it in caveats if not it.startswith("multiplexed")]
