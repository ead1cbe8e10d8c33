from typing import Annotated

from typer import Exit, Option

import pagelab
from pagelab.cli import live_options, options
from pagelab.cli.output import emit
from pagelab.errors import PagelabError
from pagelab.live.options import MOST_SLOWDOWN


def apply(
    pid: live_options.Pid,
    budget: Annotated[
        str | None, Option(metavar="SIZE", help="Put at most so much there, where it pays most.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Take back what pagelab put there.")] = False,
    max_slowdown: live_options.MaxSlowdown = MOST_SLOWDOWN,
    sparse: live_options.Sparse = False,
    one_way: live_options.OneWay = False,
    json: options.Json = None,
) -> None:
    """Put a running process on huge pages, or take that back."""
    from pagelab.live.text import describe_applied

    if undo and (budget or sparse or one_way):
        raise PagelabError("--undo takes all back; leave out --budget, --sparse and --one-way")
    with live_options.interruptible():
        if undo:
            applied = pagelab.undo_apply(pid, max_slowdown=max_slowdown)
        else:
            applied = pagelab.apply_to_process(
                pid, budget=budget, max_slowdown=max_slowdown, sparse=sparse, one_way=one_way
            )
    emit(applied.to_dict(), json, describe_applied(applied))
    if applied.failed > applied.changed:
        raise Exit(1)
