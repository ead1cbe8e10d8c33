"""A table of text, which is built once and laid out by the terminal and by the page."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """`table` in `page.html` shows one as HTML."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def __str__(self) -> str:
        """Plain columns that never wrap or cut a number: the first flush left, the rest right."""
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        laid_out = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in lines
        )
        return "\n".join(filter(None, [self.caption, *laid_out]))
