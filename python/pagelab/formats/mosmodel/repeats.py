"""Reads one experiment's repeats, from their own files or from a table of them."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.formats.cells import SUMMARY_LABEL, read_numbers
from pagelab.formats.mosmodel.folders import layout_folders, repeat_folders, table_headings
from pagelab.formats.numbers import PLAIN, plain
from pagelab.formats.perf_stat import fill_energy, merge_passes, quantities_of, read_perf_stat
from pagelab.formats.perf_stat.recipes import is_known
from pagelab.formats.readings import Counts, Reading
from pagelab.tables import parse_table, read_text

_TIMES = {
    "seconds-elapsed": "runtime",
    "user-time-seconds": "user_time",
    "kernel-time-seconds": "system_time",
}
_TIME_ROW = re.compile(rf'(?m)^[^\w\n]*(\w[\w-]*)"? *[,;\t]\s*"?({PLAIN})[^\w\n]*$')
_FAILURE = re.compile(r"Command (exited with non-zero status \d+|terminated by signal \d+)")


@dataclass
class Repeat:
    layout: str
    #: Where it was read, for messages.
    origin: str
    counts: Counts


@dataclass
class Experiment:
    repeats: list[Repeat] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_experiment(source: Path, only: tuple[str, ...] = ()) -> Experiment:
    """`only` names the layouts that are wanted, if not all."""
    experiment = _read_table(source) if source.is_file() else _read_folders(source, only)
    experiment.repeats = [it for it in experiment.repeats if not only or it.layout in only]
    return experiment


def _read_folders(folder: Path, only: tuple[str, ...]) -> Experiment:
    found, repeats = Experiment(), {}
    for layout in layout_folders(folder):
        if only and layout.name not in only:
            continue
        if "outlier" in layout.name:
            found.problems.append(f"left out {layout}, which Mosmodel set aside as an outlier")
            continue
        try:
            repeats[layout] = repeat_folders(layout)
        except PagelabError as error:
            found.problems.append(f"left out a layout: {error}")
    usual = Counter(it.name for its in repeats.values() for it in its if it.parent != folder)
    for layout, folders in repeats.items():
        names = {it.name for it in folders}
        if lacking := [it for it in usual if it not in names and 2 * usual[it] >= len(repeats)]:
            found.problems.append(f"{layout} lacks {', '.join(lacking)}")
        elif not folders:
            found.problems.append(f"{layout} has no repeats")
        for repeat in folders:
            try:
                found.repeats.append(Repeat(layout.name, str(repeat), _read_repeat(repeat, found)))
            except PagelabError as error:
                found.problems.append(f"left out a repeat: {error}")
    planned = sorted(it.stem for it in folder.glob("layouts/layout*.csv"))
    if unrun := [it for it in planned if not only and folder / it not in repeats]:
        found.problems.append(f"{folder} has no runs of {', '.join(unrun)}")
    return found


def _read_repeat(folder: Path, experiment: Experiment) -> Counts:
    # Mosmodel may nest a second perf, for energy, that writes to the same file.
    runs = read_perf_stat(folder / "perf.out")
    counts, times = merge_passes(runs), folder / "time.out"
    if len(runs) > 1:
        counts.caveats.pop()
        if any(run.events.keys() & runs[0].events.keys() for run in runs[1:]):
            experiment.problems.append(f"{folder}/perf.out holds {len(runs)} runs; took their mean")
    text = read_text(times) if times.exists() else ""
    if failure := _FAILURE.search(text):
        raise PagelabError(f"{times} says that the program {failure[1]}")
    seconds = dict(_TIME_ROW.findall(text))
    if not text.strip():
        experiment.problems.append(f"{times} is missing or empty, so that repeat has no times")
    elif lacking := [label for label in _TIMES if label not in seconds]:
        experiment.problems.append(f"{times} gives no number for {', '.join(lacking)}")
    for label, name in _TIMES.items():
        if label in seconds:
            setattr(counts, name, float(plain(seconds[label])))
    return counts


def _read_table(path: Path) -> Experiment:
    text = read_text(path)
    events = {it: it.replace(" ", "_") for it in table_headings(text)}
    names = {heading: event for heading, event in events.items() if is_known(event)}
    names |= {it: it for it in ("layout", *_TIMES)}
    table = parse_table(path, text, names, ["layout"])
    has_fractions = {it: it in _TIMES or "energy" in it for it in table.columns if it != "layout"}
    numbers, notes = read_numbers(table.rows, has_fractions, table.delimiter, str(path))
    found = Experiment(problems=[f"{path}: {note}" for note in notes])
    for row in table.rows:
        origin, layout = f"{path}, line {row.line}", row.cells["layout"]
        if wrong := [name for name, it in numbers[row.line].items() if it < 0 or math.isinf(it)]:
            raise PagelabError(f"{origin}: {wrong[0]} cannot be {row.cells[wrong[0]]}")
        values = {name: None if math.isnan(it) else it for name, it in numbers[row.line].items()}
        if not layout or SUMMARY_LABEL.fullmatch(layout):
            found.problems.append(f"left out {origin}, which names no layout")
            continue
        counts = quantities_of({it: _reading(it, values[it]) for it in values if it not in _TIMES})
        fill_energy(counts)
        for label, name in _TIMES.items():
            setattr(counts, name, values.get(label))
        found.repeats.append(Repeat(layout, origin, counts))
    return found


def _reading(event: str, value: float | None) -> Reading | None:
    return None if value is None else Reading(value=value, unit="Joules" * ("energy" in event))
