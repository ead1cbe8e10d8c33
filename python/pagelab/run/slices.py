"""Runs several programs in turns of a few milliseconds, so that all meet the same machine."""

import os
import random
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from pagelab.run.inherited import children_awaitable
from pagelab.run.launch import Command, Exit, Unattended, reap, spawn

#: Seconds. Shorter turns refill the caches more often, and longer ones let more noise through.
MEAN_TURN = 0.01
#: Kills the process groups that it has been told of once its input closes, as when pagelab dies.
_WATCHDOG = 'all=; while read -r group; do all="$all -$group"; done; kill -s KILL -- $all'


@dataclass(frozen=True)
class Copy:
    command: Command
    streams: Unattended
    #: Its expected time, in any unit. Turns are in proportion, so that the copies end together.
    length: float
    #: For a program of one thread: the core on which it takes its turns, as each has its own noise.
    core: int | None = None


@dataclass
class _Running:
    copy: Copy
    pid: int | None = None
    #: Becomes readable when the process ends.
    pidfd: int = -1
    seconds: float = 0.0
    exit: Exit | None = None


def run_in_slices(
    copies: Sequence[Copy], order: random.Random, check: Callable[[], None] = lambda: None
) -> list[Exit]:
    """Runs each copy to its end, unless `check` raises. A `runtime` is the sum of the turns."""
    running = [_Running(copy) for copy in copies]
    scale = MEAN_TURN * len(copies) / sum(copy.length for copy in copies)
    with ExitStack() as cleanup:
        cleanup.enter_context(children_awaitable())
        cleanup.callback(_end_all, running)
        watchdog = cleanup.enter_context(_watchdog())
        while waiting := [it for it in running if it.exit is None]:
            check()
            order.shuffle(waiting)
            for it in waiting:
                _take_turn(it, scale * it.copy.length, watchdog)
    return [it.exit for it in running if it.exit]


def _take_turn(it: _Running, seconds: float, watchdog: int) -> None:
    started = time.perf_counter()
    if it.pid is None:
        it.pid = spawn(it.copy.command, it.copy.streams)
        os.write(watchdog, b"%d\n" % it.pid)
        it.pidfd = os.pidfd_open(it.pid)
    else:
        # Not in its first turn, when it may size its work by the cores that it has.
        if it.copy.core is not None:
            with suppress(OSError):
                os.sched_setaffinity(it.pid, [it.copy.core])
        _signal(it.pid, signal.SIGCONT)
    ending = select.poll()
    ending.register(it.pidfd, select.POLLIN)
    has_ended = bool(ending.poll(1000 * seconds))
    _signal(it.pid, signal.SIGSTOP)
    it.seconds += time.perf_counter() - started
    timeout = it.copy.streams.timeout
    timed_out = not has_ended and timeout is not None and it.seconds > timeout
    if has_ended or timed_out:
        it.exit = replace(_end(it), timed_out=timed_out)


def _signal(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _end(it: _Running) -> Exit:
    assert it.pid
    pid, it.pid = it.pid, None
    _signal(pid, signal.SIGKILL)
    with suppress(OSError):
        os.close(it.pidfd)
    return reap(pid, it.seconds)


def _end_all(running: list[_Running]) -> None:
    for it in running:
        if it.pid:
            _end(it)


@contextmanager
def _watchdog() -> Iterator[int]:
    """A stopped copy would otherwise outlive a killed pagelab, and hold its memory for good."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdin
        try:
            yield process.stdin.fileno()
        finally:
            process.kill()
