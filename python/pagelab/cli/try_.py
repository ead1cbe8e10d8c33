from pathlib import Path
from typing import Annotated

from typer import Option

import pagelab
from pagelab.cli import live_options, options
from pagelab.cli.output import emit
from pagelab.cli.progress import ProgressDisplay
from pagelab.live.options import MOST_SLOWDOWN


def try_(
    pid: live_options.Pid,
    client: Annotated[
        str | None, Option(metavar="COMMAND", help="Sends a set amount of work, which is timed.")
    ] = None,
    progress: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Prints a count that grows with the real load's work."),
    ] = None,
    merit: Annotated[
        str | None,
        Option(
            metavar="REGEX", help="Its first group is the figure of merit that a client prints."
        ),
    ] = None,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="That figure is a latency.")
    ] = False,
    time: Annotated[
        str, Option(metavar="DURATION", help="The most that the trial may take, as in 90s or 5m.")
    ] = "2m",
    budget: Annotated[
        str | None, Option(metavar="SIZE", help="Also find and time the best use of so much.")
    ] = None,
    max_slowdown: live_options.MaxSlowdown = MOST_SLOWDOWN,
    sparse: live_options.Sparse = False,
    one_way: live_options.OneWay = False,
    seed: Annotated[int, Option(metavar="N", help="Seeds the order of runs.")] = 0,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    json: options.Json = None,
) -> None:
    """Find out whether huge pages speed up a process that is already running."""
    from pagelab.live.text import describe_trial

    with live_options.interruptible(), ProgressDisplay() as display:
        trial = pagelab.try_process(
            pid,
            client=client,
            progress=progress,
            merit=merit,
            lower_is_better=lower_is_better,
            time=time,
            budget=budget,
            max_slowdown=max_slowdown,
            sparse=sparse,
            one_way=one_way,
            seed=seed,
            on_progress=display.show,
        )
    emit(trial.to_dict(), json, describe_trial(trial))
    if report:
        pagelab.write_trial_report(trial, report)
