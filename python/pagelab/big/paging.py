"""Starts a command under the pager."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pagelab.big.pager import Pager, running_pager
from pagelab.big.settings import PagerSettings
from pagelab.big.statistics import PagerStatistics
from pagelab.errors import file_errors
from pagelab.run.program import user_environment

__all__ = ["PagedProgram", "PagerSettings", "PagerStatistics", "paged"]


@dataclass(frozen=True)
class PagedProgram:
    process: "subprocess.Popen[bytes]"
    pager: Pager

    def statistics(self) -> PagerStatistics:
        """A snapshot, from any thread. After the block, it is the last one."""
        return self.pager.statistics()


@contextmanager
def paged(
    command: Sequence[str],
    settings: PagerSettings,
    *,
    environment: Mapping[str, str] | None = None,
    **popen_options: Any,
) -> Iterator[PagedProgram]:
    """Runs `command` for the length of the block; `popen_options` choose its streams and so on.

    If the pager must stop (a full store or disk) or is killed, the program dies by SIGKILL, and
    leaving the block raises the cause in place of any error that the death led to. No process
    outlives the block, or pagelab.
    """
    with running_pager(settings) as pager:
        inherited = user_environment() if environment is None else environment
        with file_errors("start", command[0]):
            process = subprocess.Popen(command, env=pager.environment(inherited), **popen_options)
        with process:
            try:
                yield PagedProgram(process, pager)
            finally:
                process.kill()
