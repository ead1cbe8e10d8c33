"""`run`: a program on a mosaic of page sizes."""

from collections.abc import Iterable

from pagelab.files import StrPath
from pagelab.layouts.formats import build_layout
from pagelab.layouts.layout import Layout
from pagelab.measure.backing import BackingChoice
from pagelab.measure.program import Command, as_arguments
from pagelab.measure.run import RunResult, run_on_layout


def run(
    command: Command,
    *,
    layout: Layout | StrPath | None = None,
    huge: str | Iterable[str] = (),
    backing: BackingChoice = "auto",
) -> RunResult:
    """Runs a command on a layout, with our streams, and proves what backed its memory.

    A program that fails raises nothing: see `exit.status`, and `proof.miss`.
    """
    return run_on_layout(as_arguments(command), build_layout(layout, huge), backing)
