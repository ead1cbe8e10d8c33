"""Reads a samples table: a row a run."""

import math
import re
from pathlib import Path

import pandas as pd

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.tables import Table, read_table

TEXT_COLUMNS = ["layout", "runtime_unit", "counts_source"]
NUMBER_COLUMNS = [
    "runtime",
    "user_time",
    "system_time",
    "l2_hits",
    "walks",
    "walk_cycles",
    "faults",
    "energy",
    "user_cycles",
    "system_cycles",
    "clock_hz",
]
_NAMES = {name: name for name in (*TEXT_COLUMNS, *NUMBER_COLUMNS)}
_NAMES |= {"R": "runtime", "H": "l2_hits", "M": "walks", "C": "walk_cycles"}
_SUMMARY_ROW = r"((grand )?totals?|sum|average|mean|median):?"
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<not counted>", "<not supported>"}


def read_samples(source: StrPath | pd.DataFrame, need_runtime: bool = True) -> pd.DataFrame:
    """Reads a CSV file, a study's directory or a data frame. Missing numbers are NaN."""
    if isinstance(source, pd.DataFrame):
        frame, origin = _from_frame(source), "the table"
    else:
        path = Path(source) / "runs.csv" if Path(source).is_dir() else Path(source)
        required = ["runtime"] if need_runtime else []
        frame, origin = _from_table(read_table(path, _NAMES, required), path), str(path)
    if need_runtime and "runtime" not in frame:
        raise PagelabError(f"{origin} has no runtime column")
    if frame.empty:
        raise PagelabError(f"{origin} has no rows")
    for name in frame.columns.intersection(NUMBER_COLUMNS):
        values = frame[name]
        too_low = values <= 0 if name in ("runtime", "clock_hz") else values < 0
        if len(wrong := values[too_low | (values == math.inf)]):
            raise PagelabError(
                f"{origin}, {frame.index.name} {wrong.index[0]}: {name} cannot be {wrong.iloc[0]:g}"
            )
    return frame


def _from_frame(source: pd.DataFrame) -> pd.DataFrame:
    frame = source.rename(columns=_NAMES).rename_axis("row")
    if frame.columns.has_duplicates:
        raise PagelabError(
            f"the table has two columns for {frame.columns[frame.columns.duplicated()][0]}"
        )
    try:
        numbers = frame[frame.columns.intersection(NUMBER_COLUMNS)].astype(float)
    except (TypeError, ValueError) as error:
        raise PagelabError(f"the table holds a value that is not a number: {error}") from error
    texts = frame[frame.columns.intersection(TEXT_COLUMNS)].astype("string").fillna("")
    return pd.concat([texts, numbers], axis="columns")


def _from_table(table: Table, path: Path) -> pd.DataFrame:
    for row in table.rows:
        if re.fullmatch(_SUMMARY_ROW, name := row.cells.get("layout", ""), re.IGNORECASE):
            raise PagelabError(
                f"{path}, line {row.line}: {name!r} looks like a summary of the other rows, "
                "not a run; delete the row or rename its layout"
            )
    mark = _decimal_mark(table, path)
    rows = [
        {
            name: _number(cell, mark) if name in NUMBER_COLUMNS else cell
            for name, cell in row.cells.items()
        }
        for row in table.rows
    ]
    lines = pd.Index([row.line for row in table.rows], name="line")
    return pd.DataFrame(rows, index=lines, columns=table.columns)


def _decimal_mark(table: Table, path: Path) -> str:
    """The one mark under which every cell is a number."""
    cells = [
        (row.line, name, cell)
        for row in table.rows
        for name, cell in row.cells.items()
        if name in NUMBER_COLUMNS
    ]
    unreadable = {mark: [each for each in cells if _number(each[2], mark) is None] for mark in ".,"}
    mark = min(".,", key=lambda mark: len(unreadable[mark]))
    if unreadable[mark]:
        line, name, cell = unreadable[mark][0]
        raise PagelabError(f"{path}, line {line}: {name} is {cell!r}, which is not a number")
    # Only semicolons suggest a locale in which 1.234 is a thousand; elsewhere a dot is a point.
    doubtful = "[.,]" if table.delimiter == ";" else ","
    if not unreadable["."] and not unreadable[","] and table.delimiter != ",":
        for line, name, cell in cells:
            if re.search(doubtful, cell):
                raise PagelabError(
                    f"{path}, line {line}: {name} is {cell!r}, which may or may not be a fraction; "
                    "save the table with commas between fields and no thousands separators"
                )
    return mark


def _number(cell: str, mark: str) -> float | None:
    if cell.lower() in _MISSING:
        return math.nan
    group = f"[{',' if mark == '.' else '.'}_'’\\s]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    fraction = rf"\{mark}\d+"
    if not re.fullmatch(rf"[+-]?(?:(?:{whole})(?:{fraction})?|{fraction})(?:[eE][+-]?\d+)?", cell):
        return None
    return float(re.sub(group, "", cell).replace(",", "."))
