"""`stat` for saved output of `perf stat`, and the report of any `stat`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath, write_result
from pagelab.formats.perf_stat import merge_passes, read_perf_stat
from pagelab.formats.recordings import read_recording
from pagelab.host.cpu import Cpu, load_cpu
from pagelab.stat.options import read_samples, require_counts
from pagelab.stat.results import Stat
from pagelab.stat.summary import Observation, Series, summarise
from pagelab.text import as_text, as_texts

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
    `cpu` is the one that the files came from; it gives raw codes a meaning, and prices the bounds.
    One file without a label may be a recording, as `samples` is.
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
    names = _short_names([os.fspath(path) for given, path in labelled if not given])
    for given, path in labelled:
        try:
            runs = read_perf_stat(Path(path), preset)
        except PagelabError:
            if given or samples is not None or not _is_recording(Path(path)):
                raise
            samples = path
            continue
        name = given or names[os.fspath(path)]
        is_mixed = not given and len({counts.label for counts in runs}) > 1
        for counts in runs:
            label = as_text(f"{name}: {counts.label}" if is_mixed else name)
            first = next(iter(series), None)
            series.setdefault(label, Series(label, baseline=first))
            series[label].observations.append(Observation(counts))
    recorded, caveats = read_samples(samples, functions)
    for each in series.values():
        passes = [it.counts for it in each.observations]
        each.merged = Observation(merge_passes(passes))
        if len({frozenset(it.quantities) for it in passes}) > 1:
            caveats.append(
                f"The runs of {each.label} counted different events, and are joined as if each "
                "had done the same work."
            )
    read = (os.fspath(it) for it in (*(path for _, path in labelled), samples) if it)
    paths = list(dict.fromkeys(read))
    result = summarise(", ".join(as_texts(paths)), list(series.values()), preset, caveats)
    result.recording = recorded
    return result


def _is_recording(path: Path) -> bool:
    with suppress(PagelabError):
        return path.is_file() and bool(read_recording(path))
    return False


def _short_names(paths: list[str]) -> dict[str, str]:
    """Without their folders, unless only those tell the files apart."""
    names = {path: "standard input" if path == "-" else Path(path).name for path in paths}
    return names if len(set(names.values())) == len(names) else {path: path for path in paths}


def write_stat_report(stat: Stat, path: StrPath) -> None:
    """Writes one HTML file that needs no network."""
    from pagelab.stat.page import render_stat

    write_result(Path(path), render_stat(stat))
