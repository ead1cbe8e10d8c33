"""The pager's options, which the `big` commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
