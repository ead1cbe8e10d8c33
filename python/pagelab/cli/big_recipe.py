from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pagelab
from pagelab.big.recipes import NAMES
from pagelab.cli import big_options, options
from pagelab.cli.big_boot import Append, GuestCap, Kernel, cap_or_none
from pagelab.cli.big_progress import progress_lines
from pagelab.cli.output import emit, say


def big_recipe(
    name: Annotated[str, Argument(metavar="NAME", help=f"One of {', '.join(NAMES)}.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="A new directory for the results.")
    ],
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="The guest's memory. [default: the recipe's]")
    ] = None,
    cap: GuestCap = "128M",
    kernel: Kernel = None,
    append: Append = "",
    store_limit: big_options.StoreLimit = None,
    spill_dir: big_options.SpillDirectory = None,
    spill_limit: big_options.SpillLimit = None,
    no_move: big_options.NoMove = False,
    json: options.Json = None,
) -> None:
    """Run a ready experiment in guests, and plot it."""
    from pagelab.big.recipes.table import summary_table  # Late, since it loads pandas.

    result = pagelab.big_recipe(
        name,
        output,
        memory=memory,
        cap=cap_or_none(cap),
        kernel=kernel,
        append=append,
        **big_options.keywords(store_limit, spill_dir, spill_limit, no_move),
        on_progress=progress_lines(),
    )
    emit(result.to_dict(), json, str(summary_table(result)))
    say(f"the plots and the method are in {output / 'report.html'}")
