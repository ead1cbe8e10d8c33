"""`stat` for saved output of `perf stat`, and the report of any `stat`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath, write_text
from pagelab.host.cpu import Cpu, load_cpu
from pagelab.measure.perf_stat import merge_passes, read_perf_stat
from pagelab.models.mmu.results import Stat
from pagelab.sim.recording import printable
from pagelab.workflows.stat.options import read_functions, require_counts
from pagelab.workflows.stat.summary import Observation, Series, summarise

SavedFiles = StrPath | Iterable[StrPath | tuple[str, StrPath]] | Mapping[str, StrPath]


def stat_files(
    files: SavedFiles = (),
    *,
    cpu: StrPath | Cpu | None = None,
    functions: int = 10,
    samples: StrPath | None = None,
) -> Stat:
    """Analyses saved output of `perf stat`. Each configuration is compared with the first.

    Runs under one label are repeats. In a file without a label, so are the runs of one command.
    `cpu` is the one that the files came from, and prices the bounds.
    """
    require_counts(1, functions)
    if isinstance(files, str | os.PathLike):
        files = [files]
    entries = files.items() if isinstance(files, Mapping) else files
    labelled = [it if isinstance(it, tuple) else (None, it) for it in entries]
    if not labelled and samples is None:
        raise PagelabError("give at least one file that `perf stat` wrote")
    preset = None if cpu is None else load_cpu(cpu)
    series: dict[str, Series] = {}
    for given, path in labelled:
        runs = read_perf_stat(Path(path))
        name = given or os.fspath(path)
        is_mixed = not given and len({counts.label for counts in runs}) > 1
        for counts in runs:
            label = printable([f"{name}: {counts.label}" if is_mixed else name])[0]
            first = next(iter(series), None)
            series.setdefault(label, Series(label, baseline=first))
            series[label].observations.append(Observation(counts))
    for each in series.values():
        each.merged = Observation(merge_passes([it.counts for it in each.observations]))
    recorded, caveats = read_functions(samples, functions)
    paths = [os.fspath(it) for it in (*(path for _, path in labelled), samples) if it]
    result = summarise(", ".join(printable(paths)), list(series.values()), preset, caveats)
    result.functions = recorded
    return result


def write_stat_report(stat: Stat, output: StrPath) -> None:
    """Writes one HTML file that needs no network."""
    from pagelab.report.stat.html import render_stat

    write_text(Path(output), render_stat(stat))
