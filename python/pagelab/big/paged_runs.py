"""`big run`: an unmodified process with a heap far larger than memory."""

import os
import stat
from dataclasses import replace
from pathlib import Path

from pagelab.big.caveats import USE_A_GUEST, caveats_of
from pagelab.big.leftovers import OnWaiting, wait_for_leftovers
from pagelab.big.pager import running_pager
from pagelab.big.results import BigRun
from pagelab.big.settings import DEFAULT_DRIFT, PagerSettings
from pagelab.big.watching import OnProgress, watching
from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.run.launch import Command, launch
from pagelab.run.program import (
    Arguments,
    as_arguments,
    find_program,
    front_end,
    user_environment,
)
from pagelab.units import parse_duration


def big_run(
    command: Arguments,
    *,
    cap: int | str,
    drift: float | str = DEFAULT_DRIFT,
    real_clocks: bool = False,
    store_limit: int | str | None = None,
    spill_dir: StrPath | None = None,
    spill_limit: int | str | None = None,
    move: bool = True,
    wait: bool = True,
    on_progress: OnProgress | None = None,
    on_waiting: OnWaiting | None = None,
) -> BigRun:
    """Runs a command with at most `cap` of its heap resident, and the rest compressed.

    The program gets our streams and signals. Its clocks for intervals leave out the pager's time,
    and never go back. A thread gets at most `drift` (seconds, or text such as "1ms") ahead of one
    that waits for the pager. A program that fails raises nothing: see `exit_status`.

    Processes that outlive the program are waited for, or killed if `wait` is false. If the wait is
    long, `on_waiting` is told their names.
    """
    arguments = as_arguments(command)
    settings = replace(
        PagerSettings.of(cap, store_limit, spill_dir, spill_limit, move),
        clocks=not real_clocks,
        drift=parse_duration(drift) if isinstance(drift, str) else drift,
    )
    _require_pageable(find_program(arguments[0]))
    with running_pager(settings) as pager, watching(pager.statistics, on_progress):
        ended = launch(Command(arguments, pager.environment(user_environment())))
        were_cut_short = wait and not wait_for_leftovers(pager, on_waiting)
    last = pager.statistics()
    caveats = caveats_of(last, settings, ended.status, were_cut_short)
    return BigRun(ended.status, ended.runtime, last, caveats)


def _require_pageable(program: Path) -> None:
    """The pager's library must be loaded, and must see every mapping call."""
    if (way := front_end(program)) != "preload":
        kind = "is a Go program" if way == "both" else "does not load glibc dynamically"
        raise PagelabError(f"{program} {kind}, so the pager cannot follow it; {USE_A_GUEST}")
    file = program.stat()
    if (file.st_mode & stat.S_ISUID and file.st_uid != os.getuid()) or (
        file.st_mode & stat.S_ISGID and file.st_gid != os.getgid()
    ):
        raise PagelabError(
            f"{program} is set-user-ID or set-group-ID, so it would not load the pager's library; "
            "run a plain copy of it"
        )
