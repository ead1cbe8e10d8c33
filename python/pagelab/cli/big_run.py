from typing import Annotated

from typer import Option

import pagelab
from pagelab.cli import big_options, options
from pagelab.cli.big_progress import progress_lines, say_summary, say_waiting
from pagelab.cli.output import emit, exit_like, stdout_kept_for, warn


def big_run(
    command: options.Program,
    cap: big_options.Cap,
    drift: Annotated[
        str, Option(metavar="TIME", help="How far a thread may get ahead of one being paged.")
    ] = "1ms",
    real_clocks: Annotated[
        bool, Option("--real-clocks", help="Leave the pager's time in the program's clocks.")
    ] = False,
    store_limit: big_options.StoreLimit = None,
    spill_dir: big_options.SpillDirectory = None,
    spill_limit: big_options.SpillLimit = None,
    no_move: big_options.NoMove = False,
    no_wait: Annotated[
        bool, Option("--no-wait", help="Kill the processes that outlive the program.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings.")] = False,
    json: options.Json = None,
) -> None:
    """Run a program whose heap is far larger than memory."""
    with stdout_kept_for(json):
        run = pagelab.big_run(
            command,
            cap=cap,
            drift=drift,
            real_clocks=real_clocks,
            **big_options.keywords(store_limit, spill_dir, spill_limit, no_move),
            wait=not no_wait,
            on_progress=None if quiet else progress_lines(),
            on_waiting=say_waiting,
        )
    if not quiet:
        say_summary(run.pager)
    for caveat in run.caveats:
        warn(caveat)
    emit(run.to_dict() | {"command": command}, json)
    exit_like(run.exit_status)
