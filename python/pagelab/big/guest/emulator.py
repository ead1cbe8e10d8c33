"""QEMU's process, with or without the pager."""

import ctypes
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

from pagelab.big.paging import PagerSettings, PagerStatistics, paged
from pagelab.errors import file_errors

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Emulator:
    process: "subprocess.Popen[bytes]"
    #: None without the pager.
    statistics: Callable[[], PagerStatistics] | None


@contextmanager
def emulating(
    command: Sequence[str],
    memory: int,
    pager: PagerSettings | None,
    descriptors: Sequence[int],
    messages: IO[bytes],
) -> Iterator[Emulator]:
    """QEMU outlives neither the block nor pagelab."""
    prctl = ctypes.CDLL(None).prctl
    options: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": messages,
        "stderr": messages,
        "pass_fds": descriptors,
        "preexec_fn": lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    }
    if pager:
        # Only the guest's RAM is paged, and the emulator reaches that without system calls.
        settings = replace(pager, clocks=False, system_calls=False, smallest_mapping=memory)
        with paged(command, settings, **options) as program:
            yield Emulator(program.process, program.statistics)
        return
    with file_errors("start", command[0]):
        process = subprocess.Popen(command, **options)
    with process:
        try:
            yield Emulator(process, None)
        finally:
            process.kill()
