"""Takes `runMosalloc.py`'s flags. It parses them with argparse, as that script does."""

import argparse
import sys
from pathlib import Path
from typing import NoReturn

from typer import Context

import pagelab
from pagelab.cli.clashes import require_no_clash
from pagelab.cli.output import stdout_kept_for
from pagelab.cli.run import finish
from pagelab.errors import PagelabError
from pagelab.layouts.flags import FLAGS, layout_of_flags


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PagelabError(f"{message}; see `{self.prog} --help`")


def _parser() -> _Parser:
    parser = _Parser(
        prog="pagelab mosalloc",
        usage="%(prog)s [OPTIONS] [--] PROGRAM [ARGS]...",
        description=mosalloc.__doc__,
    )
    add = parser.add_argument
    add("-cpf", "--configuration_pools_file", metavar="FILE", help="a layout file, in any form")
    add("-z", "--analyze", action="store_true", help="write the pools' sizes and addresses here")
    add("-d", "--debug", action="store_true", help="reserve no hugetlb pages")
    add("-l", "--library", metavar="FILE", help="ignored: pagelab brings its own")
    add("--target", metavar="NAME", help="the program that the layout is for")
    add("--json", metavar="FILE", type=Path, help="write the result as JSON")
    flags = parser.add_argument_group("a layout as flags, in place of -cpf")
    for short, long in FLAGS.items():
        flags.add_argument(f"-{short}", f"--{long}", dest=short, metavar="SIZE")
    return parser


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The program's own flags stay away from argparse, which would take `-a` for one of ours."""
    parser = _parser()
    for at, argument in enumerate(arguments):
        if argument == "--":
            return parser.parse_args(arguments[:at]), arguments[at + 1 :]
        if not argument.startswith("-"):
            try:
                return parser.parse_args(arguments[:at]), arguments[at:]
            except PagelabError as error:
                if "expected one argument" not in str(error):
                    raise
    return parser.parse_args(arguments), []


def mosalloc(context: Context) -> None:
    """Run a program as Mosalloc's runMosalloc.py does, with the same flags."""
    # Typer would drop a `--`, wherever it stands.
    given, command = _parse(sys.argv[sys.argv.index(str(context.info_name), 1) + 1 :])
    flags = {flag: value for flag in FLAGS if (value := getattr(given, flag)) is not None}
    if bool(flags) == bool(given.configuration_pools_file):
        raise PagelabError("give the layout either with -cpf FILE or with flags such as -bps 1GB")
    require_no_clash("mosalloc", vars(given) | {"command": command})
    with stdout_kept_for(given.json):
        result = pagelab.run_like_mosalloc(
            command,
            given.configuration_pools_file or layout_of_flags(flags),
            analysis="." if given.analyze else None,
            reserve=not given.debug,
            target=given.target,
        )
    finish(result, command, given.json, quiet=True)
