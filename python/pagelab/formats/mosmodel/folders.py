"""Finds the experiments in a Mosmodel project, or in any part of one."""

import re
from collections.abc import Iterator
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.tables import DELIMITERS, column_key, read_text

#: Best first.
TABLES = ("all_repeats.csv", "median.csv", "mean.csv")
BASELINES = ("layout4kb", "layout2mb")
_HALVES = ("experiments", "results")
_BASELINE_EXPERIMENT = "single_page_size"
# As in `project/experiments/sliding_window/window_20`, from the folder above the project.
_DEEPEST = 4
_HEADER = re.compile(
    rf"(?im)^(?=(?:.*[{DELIMITERS}])?[ \"]*layout[ \"]*(?:[{DELIMITERS}]|$))"
    r".*(?:cycles|seconds.elapsed|page.faults).*"
)


def is_mosmodel(path: Path) -> bool:
    if path.is_dir():
        return not (path / "runs.csv").exists() and any(_walk(path, _DEEPEST))
    # Outside a project, a table has no baselines to draw on, and is read like any other.
    if not (path.suffix == ".csv" and path.is_file() and baselines_beside(path)):
        return False
    headings = {column_key(it) for it in table_headings(read_text(path))}
    return bool(headings & {"cpucycles", "secondselapsed"}) and not headings & {"runtime", "r"}


def table_headings(text: str) -> list[str]:
    header = _HEADER.search(text)
    return [it.strip('" ') for it in re.split(f"[{DELIMITERS}]", header[0])] if header else []


def find_experiments(path: Path) -> dict[str, Path]:
    """By name, each experiment's folder of layouts or, failing that, its table."""
    if path.is_file():
        return {"": path}
    if not path.is_dir():
        raise PagelabError(f"cannot read {path}: no such folder")
    found: dict[str, Path] = {}
    projects = set()
    for source in sorted(_walk(path, _DEEPEST), key=Path.is_file):
        parts = (source.parent if source.is_file() else source).relative_to(path).parts
        half = next((index for index, part in enumerate(parts) if part in _HALVES), -1)
        if half >= 0:
            projects.add(path.joinpath(*parts[:half]))
        found.setdefault("/".join(parts[half + 1 :]), source)
    if len(projects) > 1:
        raise PagelabError(
            f"{path} holds {len(projects)} Mosmodel projects, and a model is for one program; "
            f"name one, such as {min(projects)}"
        )
    if not found:
        raise PagelabError(
            f"{path} has neither layoutN/repeatK/perf.out nor {', '.join(TABLES)}; name "
            "Mosmodel's project folder, or a folder of its experiments/ or results/"
        )
    return found


def baselines_beside(path: Path) -> Path | None:
    """The experiment that holds the baselines of the project that `path` is a part of."""
    half = next((it for it in path.resolve().parents[:_DEEPEST] if it.name in _HALVES), None)
    folders = [half.parent / name / _BASELINE_EXPERIMENT for name in _HALVES] if half else []
    return next((source for folder in folders for source in _walk(folder, 0)), None)


def subfolders(folder: Path) -> list[Path]:
    """In natural order, so that `layout10` follows `layout9`."""
    with file_errors("read", folder):
        found = [it for it in folder.iterdir() if it.is_dir() and not it.name.startswith(".")]
    return sorted(found, key=lambda it: re.sub(r"\d+", lambda digits: digits[0].zfill(9), it.name))


def layout_folders(experiment: Path) -> list[Path]:
    return [it for it in subfolders(experiment) if re.match(r"layout(?!s$)", it.name)]


def repeat_folders(layout: Path) -> list[Path]:
    repeats = [it for it in subfolders(layout) if re.fullmatch(r"repeat\d+", it.name)]
    return repeats or [layout] * (layout / "perf.out").exists()


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    try:
        if any(map(repeat_folders, layout_folders(folder))):
            yield folder
        elif table := next((folder / it for it in TABLES if (folder / it).is_file()), None):
            yield table
        elif depth:
            children = subfolders(folder)
            # `analysis/` has copies of the results.
            for child in [it for it in children if it.name in _HALVES] or children:
                yield from _walk(child, depth - 1)
    except (PagelabError, PermissionError):
        # An experiment's own unreadable parts are reported when it is read.
        if folder.is_dir() and any(folder.glob("layout*/repeat*")):
            yield folder
