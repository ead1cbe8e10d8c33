"""A table of text, which is built once and laid out by the terminal and by the page."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """`table` in `page.html` shows one as HTML."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    #: Empty, or for each row where its numbers came from and any flags. They follow its cells.
    tags: Sequence[Sequence[str]] = ()
    #: The rows that the page stresses, counted from 0.
    bold_rows: Collection[int] = ()
    #: The columns after the first that hold words, and so are flush left like it.
    text_columns: Collection[int] = ()

    def __str__(self) -> str:
        """Plain columns that never wrap or cut a number."""
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        flush_left = {0, *self.text_columns}
        laid_out = [self.caption] if self.caption else []
        for line, tags in zip(lines, [(), *(self.tags or [()] * len(self.rows))], strict=True):
            cells = (
                cell.ljust(widths[at]) if at in flush_left else cell.rjust(widths[at])
                for at, cell in enumerate(line)
            )
            laid_out.append("  ".join([*cells, ", ".join(tags)]).rstrip())
        return "\n".join(laid_out)
