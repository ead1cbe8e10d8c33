"""Reads a samples table: a row a run."""

import re
import unicodedata
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.formats.cells import SUMMARY_LABEL, read_numbers
from pagelab.formats.samples.columns import choose_columns
from pagelab.formats.samples.headings import NUMBER_COLUMNS, TEXT_COLUMNS, meaning_of
from pagelab.formats.samples.workbook import is_workbook, read_sheets
from pagelab.tables import SPREADSHEET_ERROR, Row, Table, column_key, find_table, read_text
from pagelab.text import list_some

_MOST_NAMES = 8
#: Far beyond any count or time. The cube of a much larger number would overflow.
_MOST = 1e30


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
        # Without runtimes, a plain sweep such as 0, 1, 2, 3 would end with its sum.
        if need_runtime and _ends_with_its_sum(cells.select_dtypes("number")):
            notes.append(f"Line {cells.index[-1]} is left out: it is the sum of the rows above it.")
            cells = cells.iloc[:-1]
    frame = choose_columns(cells, origin, need_runtime, user_mode)
    frame.attrs["notes"][:0] = notes
    frame.attrs["ignored"] = _listed([str(it) for it in ignored])
    if need_runtime and "runtime" not in frame:
        unknown = f"; these headings are not known: {frame.attrs['ignored']}" if ignored else ""
        raise PagelabError(_no_header(origin, need_runtime) + unknown)
    if not len(frame):
        raise PagelabError(" ".join([f"{origin} has no rows.", *notes]).removesuffix("."))
    for name in frame.columns.intersection(NUMBER_COLUMNS):
        values = frame[name]
        too_low = values <= 0 if name.endswith(("runtime", "clock_hz")) else values < 0
        is_absurd = (values > _MOST) | ((values > 0) & (values < 1 / _MOST))
        if len(wrong := values[too_low | is_absurd]):
            raise PagelabError(
                f"{origin}, {frame.index.name} {wrong.index[0]}: {name} cannot be {wrong.iloc[0]:g}"
            )
    return frame


def _listed(names: list[str]) -> str:
    return list_some(names, _MOST_NAMES)


def _no_header(origin: Path | str, need_runtime: bool) -> str:
    wanted = "runtime, R or cycles" if need_runtime else "l2_hits, walks, walk_cycles or faults"
    return f"{origin} has no header line that names {wanted}"


def _is_text(heading: str) -> bool:
    meaning = meaning_of(heading)
    return meaning is not None and meaning.name in TEXT_COLUMNS


def _is_continuous(heading: str) -> bool:
    meaning = meaning_of(heading)
    return meaning is not None and bool(re.search("time|elapsed|energy", meaning.name))


def _find_table(origin: str, text: str) -> Table | None:
    def known(heading: str) -> str | None:
        return heading if meaning_of(heading) else None

    table = find_table(origin, text, known)
    if table and len(table.columns) > 1:
        return table
    # Spaces come last, since they also part the words of a title, and only if every row is full:
    # a gap, or a heading of two words, would shift the columns.
    with suppress(PagelabError):
        spaced = find_table(origin, text, known, delimiters=" ")
        if spaced and len(spaced.columns) > 1 and spaced.rows:
            return spaced if all(len(it.fields) == spaced.width for it in spaced.rows) else table
    return table


def _find_samples(path: Path, need_runtime: bool) -> tuple[Table, str, list[str]]:
    """The table, under the headings that the file has; how to refer to it; and notes."""
    sheets = read_sheets(path) if is_workbook(path) else {"": read_text(path)}
    found = {}
    for sheet, text in sheets.items():
        origin = f"{path}, sheet {sheet}" if sheet else str(path)
        if table := _find_table(origin, text):
            found[sheet] = table, origin
    if not found:
        is_empty = not any(text.strip() for text in sheets.values())
        raise PagelabError(f"{path} is empty" if is_empty else _no_header(path, need_runtime))
    best = max(found, key=lambda sheet: len(found[sheet][0].columns))
    others = [sheet for sheet, (table, _) in found.items() if sheet != best and table.rows]
    notes = [f"Only the sheet {best} is read, not {_listed(others)}."] if others else []
    if lines := [str(line) for line in found[best][0].commented_out]:
        notes.append(f"Rows that start with # are left out as comments: line {_listed(lines)}.")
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
    runs = _without_summaries(table.rows, notes)
    numeric = {it: _is_continuous(it) for it in table.columns if not _is_text(it)}
    numbers, doubts = read_numbers(runs, numeric, table.delimiter, origin)
    notes += doubts
    texts = [it for it in table.columns if it not in numeric]
    rows = [numbers[row.line] | {it: _text(row.cells[it]) for it in texts} for row in runs]
    lines = pd.Index([row.line for row in runs], name="line")
    return pd.DataFrame(rows, index=lines, columns=table.columns)


def _text(cell: str) -> str:
    return "" if SPREADSHEET_ERROR.fullmatch(cell) else unicodedata.normalize("NFC", cell)


def _without_summaries(rows: list[Row], notes: list[str]) -> list[Row]:
    labels = {row.line: label for row in rows if (label := _summary_label(row))}
    # A table may well hold nothing but the means of its layouts.
    if len(labels) == len(rows):
        return rows
    notes += [f"Line {line} is left out: {it!r} sums up other rows." for line, it in labels.items()]
    return [row for row in rows if row.line not in labels]


def _summary_label(row: Row) -> str | None:
    """Where a row names no layout, its label may be in a column that is not read."""
    is_named = any(cell for it, cell in row.cells.items() if column_key(it) == "layout")
    places = [*row.cells.values(), *([] if is_named else [next(filter(None, row.fields))])]
    return next(filter(SUMMARY_LABEL.fullmatch, places), None)


def _ends_with_its_sum(numbers: pd.DataFrame) -> bool:
    """A total may have no label, or one in any language. Few cells could add up by chance."""
    if len(numbers) < 4:
        return False
    last = numbers.iloc[-1].dropna()
    sums = numbers.iloc[:-1][last.index].sum()
    return bool((last > 0).sum() > 1 and np.allclose(last, sums, rtol=1e-4, atol=0))
