"""What `try` and `apply` share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Exit, Option

from pagelab.cli.output import say

Pid = Annotated[
    int, Option("--pid", metavar="PID", help="The process; its descendants are included.")
]
MaxSlowdown = Annotated[
    float,
    Option(metavar="SHARE", help="How much the service may be slowed; it also paces the flips."),
]
Sparse = Annotated[
    bool, Option("--sparse", help="Include sparse memory, which then grows, within what is free.")
]
OneWay = Annotated[
    bool, Option("--one-way", help="Include memory that the kernel would not split again.")
]


@contextmanager
def interruptible() -> Iterator[None]:
    """A lost terminal, too, lets the pages be put back."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say("interrupted; the pages have been put back")
        raise Exit(130) from None
