"""Finds perf's rows, headers and footers among whatever else a file holds."""

import re
from dataclasses import dataclass, field

from pagelab.errors import PagelabError
from pagelab.measure.perf_stat import numbers
from pagelab.measure.perf_stat.csv_rows import csv_row, is_like_a_csv_row
from pagelab.measure.perf_stat.json_rows import json_row
from pagelab.measure.perf_stat.numbers import PLAIN
from pagelab.measure.perf_stat.rows import Row
from pagelab.measure.perf_stat.text_rows import continues, text_row

_COLOUR = re.compile(r"\x1b(?:\[[\d;?]*[A-Za-z]|\(B)")
_HEADER = re.compile(r"Performance counter stats for (.*?)(?: \((\d+) runs\))?:?\s*$")
_INTERVAL_HEADER = re.compile(r"#\s+time\s.*\bcounts\b")
_FOOTER = re.compile(rf"\s*({PLAIN})(?:\s+\+-\s+{PLAIN})?\s+seconds (time elapsed|user|sys)\b")
_LONGEST_ROW = 1000


@dataclass
class Block:
    """Rows with no header between them: one run, or in `-x` and `-j` perhaps several."""

    #: It follows the `# started on` that `-o` writes for each run.
    is_announced: bool = False
    #: From the text format's header.
    subject: str | None = None
    repeats: int | None = None
    rows: list[Row] = field(default_factory=list)
    #: The footer's seconds as printed, under `time elapsed`, `user` and `sys`.
    footer: dict[str, str] = field(default_factory=dict)
    #: Lines that look like perf's, but cannot be read.
    damaged: list[int] = field(default_factory=list)


def find_blocks(text: str, name: str) -> list[Block]:
    lines = _COLOUR.sub("", text).split("\n")
    blocks = _scan(lines, is_excerpt=False)
    if not any(block.rows for block in blocks):
        blocks = _scan(lines, is_excerpt=True)
    marks = [_decimal_marks(block) for block in blocks]
    for block, own in zip(blocks, marks, strict=True):
        _read_counts(block, own or set().union(*marks), name)
    return blocks


def _scan(lines: list[str], is_excerpt: bool) -> list[Block]:
    """In an excerpt, rows of text may lack their header."""
    blocks, has_intervals, latest = [Block()], False, None
    for number, line in enumerate(lines, start=1):
        block, previous, latest = blocks[-1], latest, None
        is_open = block.subject is not None and not block.footer
        row = None
        if line.lstrip('" ').startswith("# started on"):
            blocks.append(Block(is_announced=True))
        elif "Performance counter" in line and (header := _HEADER.search(line)):
            is_announced = block.is_announced and not block.rows
            blocks.append(Block(is_announced, header[1], int(header[2] or 1)))
        elif footer := _FOOTER.match(line):
            block.footer.setdefault(footer[2], footer[1])
        elif _INTERVAL_HEADER.search(line):
            has_intervals = True
        elif '"counter-value"' in line:
            if not (row := json_row(number, line)) and '"metric-value"' not in line:
                block.damaged.append(number)
        elif (
            len(line) > _LONGEST_ROW or not line.strip() or (previous and continues(previous, line))
        ):
            latest = previous
        elif not (row := csv_row(number, line)):
            row = text_row(number, line, is_open or has_intervals)
            if row and not (is_open or row.time or is_excerpt):
                row = None
            if not (latest := row) and is_like_a_csv_row(line):
                block.damaged.append(number)
        if row:
            if block.footer or (is_open and (row.time or row.run_nanoseconds is not None)):
                blocks.append(Block())
            blocks[-1].rows.append(row)
    return blocks


def _decimal_marks(block: Block) -> set[str]:
    return numbers.decimal_marks(
        {row.count for row in block.rows if not row.count.isdigit() and "<" not in row.count},
        {*block.footer.values(), *(text for row in block.rows for text in row.decimals)},
    )


def _read_counts(block: Block, marks: set[str], name: str) -> None:
    for row in block.rows:
        if "<" in row.count:
            continue
        row.value = numbers.grouped(row.count, marks)
        if row.value is None:
            raise PagelabError(
                f"{name}, line {row.line}: nothing shows whether {row.count} is a fraction or has "
                "grouped digits; keep perf's last lines, or run it with LC_ALL=C"
            )
