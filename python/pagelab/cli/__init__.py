"""The command line: one file a command, which parses, calls a feature and prints."""

import atexit
import gc
import importlib
import keyword
import logging
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any

from pagelab.cli.clashes import checked
from pagelab.cli.output import MessageHandler, say
from pagelab.errors import PagelabError
from pagelab.host.reservation import undo_abandoned_reservations
from pagelab.live.ledgers import undo_any_abandoned_trial
from pagelab.masking import note_secrets

if TYPE_CHECKING:
    from typer import Typer

# Everything from the program's name on belongs to the program, with or without `--`.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}
_PARSES_FOR_ITSELF = {
    "ignore_unknown_options": True,
    "allow_extra_args": True,
    "help_option_names": [],
}
#: Each is the function of that name in the file of that name, with its parser's settings.
_COMMANDS: dict[str, dict[str, Any]] = {
    "doctor": {},
    "study": _TAKES_A_COMMAND,
    "run": _TAKES_A_COMMAND,
    "stat": _TAKES_A_COMMAND,
    "try": {},
    "apply": {},
    "trace": _TAKES_A_COMMAND,
    "sim": {},
    "fit": {},
    "predict": {},
    "advise": {},
    "report": {},
    "campaign": {},
    "big": {},
    "workload": _PARSES_FOR_ITSELF,
    "mosalloc": _PARSES_FOR_ITSELF,
}


def main() -> None:
    _spare_needless_work()
    # So that a polite kill cleans up as Ctrl-C does.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    dispatch()


def dispatch() -> None:
    """Runs the command in `sys.argv`, and exits."""
    logger = logging.getLogger("pagelab")
    logger.addHandler(MessageHandler())
    logger.setLevel(logging.INFO)
    chosen = sys.argv[1] if len(sys.argv) > 1 else None
    try:
        undo_abandoned_reservations()
        undo_any_abandoned_trial()
        # Loading a command and building its parser take time, so only help gets them all.
        _application([chosen] if chosen in _COMMANDS else list(_COMMANDS))(prog_name="pagelab")
    except PagelabError as error:
        note_secrets({"command": sys.argv})  # The message may quote any part of an argument.
        say(f"error: {error}")
        sys.exit(2)
    except MemoryError:
        say("error: out of memory; check that the inputs are the right files, and `ulimit -v`")
        sys.exit(2)


def _application(names: list[str]) -> "Typer":
    from typer import Option, Typer  # Late, to come after `_spare_needless_work`.

    flag = Option("--version", callback=_show_version, is_eager=True, help="Show the version.")

    def common_options(version: Annotated[bool, flag] = False) -> None:
        """A lab for virtual-memory performance on Linux."""

    app = Typer(
        callback=common_options,
        no_args_is_help=True,
        add_completion=len(names) > 1,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        own_name = name + "_" * keyword.iskeyword(name)
        function = getattr(importlib.import_module(f"pagelab.cli.{own_name}"), own_name)
        if isinstance(function, Typer):
            app.add_typer(function, name=name)
        else:
            app.command(name, context_settings=_COMMANDS[name])(checked(function))
    return app


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print("pagelab", version("pagelab"))
        sys.exit()


def _spare_needless_work() -> None:
    # Imports make many objects and little garbage, and what is left at exit needs no collecting.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Our matrices are tiny, and idle BLAS threads spin. Programs get `os.environ`, which
    # `putenv` leaves as it is.
    os.putenv("OPENBLAS_NUM_THREADS", "1")
