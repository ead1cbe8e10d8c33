"""Reads a samples table: a row a run."""

import math
import re
from pathlib import Path

import pandas as pd

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.models.columns import choose_columns
from pagelab.models.headings import NUMBER_COLUMNS, TEXT_COLUMNS, meaning_of
from pagelab.models.workbook import is_workbook, read_sheets
from pagelab.tables import Row, Table, find_table, read_text

_SUMMARY_ROW = re.compile(r"(?i)((grand )?totals?|sum|average|avg|(geo)?mean|median|stdev):?")
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<not counted>", "<not supported>"}
_MISSING |= {"\N{EN DASH}", "\N{EM DASH}"}
_MOST_NAMES = 8


def read_samples(
    source: StrPath | pd.DataFrame, need_runtime: bool = True, user_mode: bool = False
) -> pd.DataFrame:
    """Reads a text file, a workbook, a study's directory or a data frame. Missing numbers are NaN.

    `choose_columns` describes `user_mode` and the result's `attrs`.
    """
    if isinstance(source, pd.DataFrame):
        origin, notes = "the table", list(source.attrs.get("notes", []))
        cells, ignored = _from_frame(source), [it for it in source if not meaning_of(str(it))]
    else:
        path = Path(source) / "runs.csv" if Path(source).is_dir() else Path(source)
        table, origin, notes = _find_samples(path, need_runtime)
        cells, ignored = _from_table(table, origin, notes), list(table.ignored)
    frame = choose_columns(cells, origin, need_runtime, user_mode)
    frame.attrs["notes"][:0] = notes
    frame.attrs["ignored"] = _listed([str(it) for it in ignored])
    if need_runtime and "runtime" not in frame:
        unknown = f"; these headings are not known: {frame.attrs['ignored']}" if ignored else ""
        raise PagelabError(_no_header(origin, need_runtime) + unknown)
    if not len(frame):
        raise PagelabError(f"{origin} has no rows")
    for name in frame.columns.intersection(NUMBER_COLUMNS):
        values = frame[name]
        too_low = values <= 0 if name in ("runtime", "clock_hz") else values < 0
        if len(wrong := values[too_low | (values == math.inf)]):
            raise PagelabError(
                f"{origin}, {frame.index.name} {wrong.index[0]}: {name} cannot be {wrong.iloc[0]:g}"
            )
    return frame


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)


def _no_header(origin: Path | str, need_runtime: bool) -> str:
    wanted = "runtime, R or cycles" if need_runtime else "l2_hits, walks, walk_cycles or faults"
    return f"{origin} has no header line that names {wanted}"


def _is_text(heading: str) -> bool:
    meaning = meaning_of(heading)
    return meaning is not None and meaning.name in TEXT_COLUMNS


def _find_samples(path: Path, need_runtime: bool) -> tuple[Table, str, list[str]]:
    """The table, under the headings that the file has; how to refer to it; and notes."""
    sheets = read_sheets(path) if is_workbook(path) else {"": read_text(path)}
    found = {}
    for sheet, text in sheets.items():
        origin = f"{path}, sheet {sheet}" if sheet else str(path)
        if table := find_table(origin, text, lambda it: it if meaning_of(it) else None):
            found[sheet] = table, origin
    if not found:
        is_empty = not any(text.strip() for text in sheets.values())
        raise PagelabError(f"{path} is empty" if is_empty else _no_header(path, need_runtime))
    best = max(found, key=lambda sheet: len(found[sheet][0].columns))
    others = [sheet for sheet, (table, _) in found.items() if sheet != best and table.rows]
    notes = [f"Only the sheet {best} is read, not {_listed(others)}."] if others else []
    return *found[best], notes


def _from_frame(source: pd.DataFrame) -> pd.DataFrame:
    frame = source.rename(columns=str)
    if frame.index.name == "layout" and "layout" not in frame:
        frame = frame.assign(layout=frame.index)
    frame = frame.loc[:, [meaning_of(it) is not None for it in frame.columns]].rename_axis("row")
    if frame.columns.has_duplicates:
        raise PagelabError(
            f"the table has two columns for {frame.columns[frame.columns.duplicated()][0]}"
        )
    texts = [heading for heading in frame.columns if _is_text(heading)]
    try:
        numbers = frame.drop(columns=texts).astype(float)
    except (TypeError, ValueError) as error:
        raise PagelabError(f"the table holds a value that is not a number: {error}") from error
    return numbers.assign(**{it: frame[it].astype("string").fillna("") for it in texts})


def _from_table(table: Table, origin: str, notes: list[str]) -> pd.DataFrame:
    runs = []
    for row in table.rows:
        if label := next(filter(_SUMMARY_ROW.fullmatch, row.cells.values()), None):
            notes.append(f"Line {row.line} is left out: {label!r} sums up other rows.")
        else:
            runs.append(row)
    numeric = {heading for heading in table.columns if not _is_text(heading)}
    mark = _decimal_mark(runs, numeric, table.delimiter, origin)
    rows = [
        {name: _number(it, mark) if name in numeric else it for name, it in row.cells.items()}
        for row in runs
    ]
    lines = pd.Index([row.line for row in runs], name="line")
    return pd.DataFrame(rows, index=lines, columns=table.columns)


def _decimal_mark(rows: list[Row], numeric: set[str], delimiter: str, origin: str) -> str:
    """The one mark under which every cell is a number."""
    cells = [
        (row.line, name, cell)
        for row in rows
        for name, cell in row.cells.items()
        if name in numeric
    ]
    unreadable = {mark: [each for each in cells if _number(each[2], mark) is None] for mark in ".,"}
    mark = min(".,", key=lambda mark: len(unreadable[mark]))
    if unreadable[mark]:
        line, name, cell = unreadable[mark][0]
        raise PagelabError(f"{origin}, line {line}: {name} is {cell!r}, which is not a number")
    # Only semicolons suggest a locale in which 1.234 is a thousand; elsewhere a dot is a point.
    doubtful = "[.,]" if delimiter == ";" else ","
    if not unreadable["."] and not unreadable[","] and delimiter != ",":
        for line, name, cell in cells:
            if re.search(doubtful, cell):
                raise PagelabError(
                    f"{origin}, line {line}: {name} is {cell!r}, which may or may not be a "
                    "fraction; save the table with commas between fields and no thousands "
                    "separators"
                )
    return mark


def _number(cell: str, mark: str) -> float | None:
    if cell.lower() in _MISSING:
        return math.nan
    group = f"[{',' if mark == '.' else '.'}_'’\\s]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    fraction = rf"\{mark}\d+"
    if not re.fullmatch(rf"[+-]?(?:(?:{whole})(?:{fraction})?|{fraction})(?:[eE][+-]?\d+)?", cell):
        return None
    return float(re.sub(group, "", cell).replace(",", "."))
