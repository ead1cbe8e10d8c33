"""`run`: a program on a mosaic of page sizes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.layouts.layout import Layout, Pool
from pagelab.layouts.rule import SizeRule
from pagelab.layouts.specs import build_layout
from pagelab.measure.backing import BackingChoice, page_needs, pages_at_hand
from pagelab.measure.plan import Conditions
from pagelab.measure.program import Arguments, as_arguments, find_program, front_end
from pagelab.measure.run import RunResult, run_on_layout


def run(
    command: Arguments,
    *,
    layout: Layout | StrPath | None = None,
    huge: str | Iterable[str] = (),
    rule: SizeRule | None = None,
    backing: BackingChoice = "auto",
    reserve: bool = False,
    strict: bool = False,
    target: str | None = None,
    bases: Mapping[Pool, int] | None = None,
) -> RunResult:
    """Runs a command on a layout, with our streams, and proves what backed its memory.

    A program that fails raises nothing: see `exit.status`, and `proof.miss`.
    """
    arguments, placed = as_arguments(command), build_layout(layout, huge, bases)
    if rule and placed.windows:
        raise PagelabError("--above chooses huge pages by itself; leave out the layout's windows")
    conditions = Conditions(backing, strict, target, rule)
    front_end(find_program(arguments[0]))
    with pages_at_hand(page_needs(placed, rule), backing, reserve) as chosen:
        return run_on_layout(arguments, placed, replace(conditions, backing=chosen))
