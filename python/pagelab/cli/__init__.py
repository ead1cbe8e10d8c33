"""The command line: one file a command, which parses, calls a workflow and prints."""

import logging
import signal
import sys

import typer

from pagelab.cli import fit, mosalloc, predict, report, run, sim, study, trace, workload
from pagelab.cli.output import MessageHandler
from pagelab.errors import PagelabError
from pagelab.host.reservation import undo_abandoned_reservations

# Everything from the program's name on belongs to the program, with or without `--`.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}
_PARSES_FOR_ITSELF = {
    "ignore_unknown_options": True,
    "allow_extra_args": True,
    "help_option_names": [],
}
#: Their workflows undo abandoned reservations, as they do for the library's callers.
_RESERVING = {"study", "run", "mosalloc"}

app = typer.Typer(
    help="A lab for virtual-memory performance on Linux.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings=_TAKES_A_COMMAND)(study.study)
app.command(context_settings=_TAKES_A_COMMAND)(run.run)
app.command(context_settings=_TAKES_A_COMMAND)(trace.trace)
app.command()(sim.sim)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(report.report)
app.command(context_settings=_PARSES_FOR_ITSELF)(workload.workload)
app.command(context_settings=_PARSES_FOR_ITSELF)(mosalloc.mosalloc)


def main() -> None:
    logger = logging.getLogger("pagelab")
    logger.addHandler(MessageHandler())
    logger.setLevel(logging.INFO)
    # So that a polite kill cleans up as Ctrl-C does.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if _RESERVING.isdisjoint(sys.argv[1:2]):
            undo_abandoned_reservations()
        app(prog_name="pagelab")
    except PagelabError as error:
        print(f"pagelab: error: {error}", file=sys.stderr)
        sys.exit(2)


def mosalloc_main() -> None:
    """`pagelab mosalloc` as one executable, for scripts that hold `runMosalloc.py`'s path."""
    sys.argv.insert(1, "mosalloc")
    main()
