"""`big run`: an unmodified process with a heap far larger than memory."""

import os
import resource
import signal
import stat
from dataclasses import replace
from pathlib import Path

from pagelab.big.pager import running_pager
from pagelab.big.results import BigRun
from pagelab.big.settings import DEFAULT_DRIFT, PagerSettings
from pagelab.big.statistics import PagerStatistics
from pagelab.big.watching import OnProgress, watching
from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.host.limits import describe_mapping_limits
from pagelab.run.launch import Command, launch
from pagelab.run.program import (
    Arguments,
    as_arguments,
    find_program,
    front_end,
    user_environment,
)
from pagelab.units import MIB, describe_size, parse_duration

#: Any program has some stacks and static data, and the pager keeps a few frames in each.
_USUAL_UNPAGED = 64 * MIB
_USE_A_GUEST = "run it in a guest, with `pagelab big boot --program`"
_PINNING_CALLS = {
    "device": "a device's ioctl or socket",
    "direct_io": "O_DIRECT",
    "io_uring": "io_uring",
    "remote_write": "process_vm_writev",
}
_REFUSALS = {
    "fork": "a fork failed because the child could not have reached the pager: the process had no "
    "descriptor left, or was in another network namespace",
    **{
        call: f"the program was refused {words}, which is safe only with UFFDIO_MOVE; use Linux "
        "6.8 or later, without --no-move"
        for call, words in _PINNING_CALLS.items()
    },
    "listener": "the pager could not have a seccomp listener, as in some containers, so it swept "
    "without huge frames; without UFFDIO_MOVE, calls that may pin memory failed with ENOSYS",
    "user_namespace": "the program could not unshare its user namespace, since the pager keeps a "
    f"thread in each process; {_USE_A_GUEST}",
}
_DUMPING_SIGNALS = {
    signal.Signals[f"SIG{name}"]
    for name in ["ABRT", "BUS", "FPE", "ILL", "QUIT", "SEGV", "SYS", "TRAP", "XCPU", "XFSZ"]
}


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
    on_progress: OnProgress | None = None,
) -> BigRun:
    """Runs a command with at most `cap` of its heap resident, and the rest compressed.

    The program gets our streams and signals. Its clocks leave out the pager's time, and never
    go back. A thread gets at most `drift` (seconds, or text such as "1ms") ahead of one that waits
    for the pager. A program that fails raises nothing: see `exit_status`.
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
    last = pager.statistics()
    return BigRun(ended.status, ended.runtime, last, _caveats(last, settings, ended.status))


def _require_pageable(program: Path) -> None:
    """The pager's library must be loaded, and must see every mapping call."""
    if (way := front_end(program)) != "preload":
        kind = "is a Go program" if way == "both" else "does not load glibc dynamically"
        raise PagelabError(f"{program} {kind}, so the pager cannot follow it; {_USE_A_GUEST}")
    file = program.stat()
    if (file.st_mode & stat.S_ISUID and file.st_uid != os.getuid()) or (
        file.st_mode & stat.S_ISGID and file.st_gid != os.getgid()
    ):
        raise PagelabError(
            f"{program} is set-user-ID or set-group-ID, so it would not load the pager's library; "
            "run a plain copy of it"
        )


def _caveats(last: PagerStatistics, settings: PagerSettings, status: int) -> list[str]:
    caveats = []
    if last.peak_unpaged > _USUAL_UNPAGED * max(1, last.peak_processes):
        caveats.append(
            f"{describe_size(last.peak_unpaged)} of the program's memory was outside the cap; "
            "shared mappings, stacks and static arrays are not paged"
        )
    if last.peak_resident > settings.cap:
        caveats.append(
            f"{describe_size(last.peak_resident)} was resident, more than the cap; a stopped "
            "process, pages that a device is using, robust mutexes and the tops of the "
            "program's own thread stacks cannot be evicted"
        )
    if last.processes:
        caveats.append(
            f"{last.processes} process(es) outlived the program, and were killed with the pager; "
            "keep a server in the foreground"
        )
    if last.unfollowed:
        caveats.append(
            f"{last.unfollowed} ran without the pager, its cap and its clocks, being a Go program "
            f"or not linked to glibc dynamically; {_USE_A_GUEST}"
        )
    caveats += [_REFUSALS[call] for call in last.refused]
    if -status in _DUMPING_SIGNALS and last.evicted and resource.getrlimit(resource.RLIMIT_CORE)[0]:
        caveats.append("a core dump shows zeros in place of the pages that were evicted")
    if status and (limits := describe_mapping_limits(*_own_limits())):
        caveats.append(f"if the program ran out of memory, lift the {' and the '.join(limits)}")
    return caveats


def _own_limits() -> list[int]:
    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return [resource.getrlimit(kind)[0] % (1 << 64) for kind in kinds]
