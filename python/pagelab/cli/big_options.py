"""The pager's options, which the `big` commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pagelab.big.settings import PagerOptions

Cap = Annotated[
    str, Option(metavar="SIZE", help="The most memory to keep resident and uncompressed.")
]
StoreLimit = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="The most host memory for compressed pages. [default: half of what is free]",
    ),
]
SpillDirectory = Annotated[
    Path | None,
    Option(
        "--spill-dir", metavar="DIR", help="Where the spill file goes. [default: $TMPDIR, /var/tmp]"
    ),
]
SpillLimit = Annotated[
    str | None,
    Option(metavar="SIZE", help="The largest spill file; 0 for none. [default: the free space]"),
]
NoMove = Annotated[
    bool, Option("--no-move", help="Copy pages, as on a kernel without UFFDIO_MOVE.")
]


def keywords(
    store_limit: str | None, spill_dir: Path | None, spill_limit: str | None, no_move: bool
) -> PagerOptions:
    return PagerOptions(
        store_limit=store_limit,
        spill_dir=spill_dir,
        spill_limit=spill_limit,
        move=not no_move,
    )
