"""The mappings of running processes as a table."""

from collections.abc import Sequence
from pathlib import PurePath

from pagelab.layouts.kinds import KIND_NAMES
from pagelab.report.table import Table
from pagelab.run.in_place.survey import LiveMapping
from pagelab.text import printable
from pagelab.units import describe_size

_MOST_ROWS, _LONGEST_NAME = 12, 18


def mappings_table(mappings: Sequence[LiveMapping]) -> Table:
    """The largest, and one row for the rest."""
    ordered = sorted(mappings, key=lambda it: -it.resident)
    has_several = len({it.pid for it in mappings}) > 1
    rows = [
        [
            f"{it.pid} " * has_several + f"{it.start:x} {_short_name(it)}".strip(),
            KIND_NAMES[it.kind],
            *_sizes([it]),
        ]
        for it in ordered[:_MOST_ROWS]
    ]
    if rest := ordered[_MOST_ROWS:]:
        rows.append([f"{len(rest)} more", "", *_sizes(rest)])
    header = ["PID and start" if has_several else "start", "kind", "size", "resident", "huge"]
    return Table([*header, "in reach", "the rest"], rows, text_columns=(1, 6))


def _short_name(mapping: LiveMapping) -> str:
    return (
        printable(PurePath(mapping.name).name)[:_LONGEST_NAME] if mapping.kind != "shared" else ""
    )


def _sizes(mappings: Sequence[LiveMapping]) -> list[str]:
    resident = sum(it.resident for it in mappings)
    known = [it.reachable for it in mappings if it.reachable is not None]
    skipped = mappings[0].skipped if len(mappings) == 1 else {}
    is_notable = sum(skipped.values()) > resident / 20
    return [
        describe_size(sum(it.end - it.start for it in mappings)),
        describe_size(resident),
        f"{sum(it.huge for it in mappings) / (resident or 1):.0%}",
        describe_size(sum(known)) if known else "–",
        max(skipped, key=skipped.__getitem__) if is_notable else "",
    ]
