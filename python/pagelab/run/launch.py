"""Starts a process, waits for it, and takes its times."""

import errno
import math
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pagelab import _native
from pagelab.errors import PagelabError, file_errors
from pagelab.files import replacing
from pagelab.run.inherited import blocked_signals, children_awaitable, ignored_signals
from pagelab.run.latency import Latency
from pagelab.run.processes import activity_of_group
from pagelab.run.program import find_program
from pagelab.units import KIB

_STOPPING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_FORWARDED = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}
_FROM_THE_KERNEL = 0x80  # SI_KERNEL
_POLL_SECONDS = 0.25
#: What a program leaves running is ended once it is idle for the first, or busy for the second.
_IDLE_SECONDS, _PATIENCE = 1.5, 10
Left = Literal["idle", "working"]
_LEFT_WORKING = (
    "left processes behind that went on working, which no run can time; make the command wait for "
    "them or end them"
)


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    environment: Mapping[str, str]

    @property
    def entries(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.environment.items()]


@dataclass(frozen=True)
class Unattended:
    """How to run a program away from the terminal, in a process group that ends with it."""

    stdin: Path
    stdout: Path
    stderr: Path
    timeout: float | None = None
    #: On the monotonic clock; it ends the program as `timeout` does.
    deadline: float = math.inf


@dataclass(frozen=True)
class Served:
    #: Why the server did not serve its client to the end.
    failure: str | None = None
    merit: float | None = None
    latency: Latency | None = None


@dataclass(frozen=True)
class Exit:
    """Measured times, in seconds, of a process and the children that it waited for."""

    pid: int
    #: The exit status, or minus the signal that ended the process.
    status: int
    runtime: float
    user_time: float
    system_time: float
    faults: int
    #: Bytes resident in the largest process. Linux counts the launcher's at the exec too.
    peak_memory: int
    timed_out: bool = False
    #: pagelab itself was stopped for a while, so `runtime` may be too long.
    suspended: bool = False
    #: Set for a server, whose times are then those of its client's run.
    served: Served | None = None
    #: The state of the processes that it left behind, if pagelab had to end any.
    left: Left | None = None

    @property
    def failure(self) -> str | None:
        if self.timed_out:
            return "was stopped at the time limit"
        if self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        if self.status:
            return f"exited with status {self.status}"
        return _LEFT_WORKING if self.left == "working" else None


#: What stands in for `launch`, to put something around it.
Launcher = Callable[[Command, Unattended | None], Exit]


def launch(
    command: Command, unattended: Unattended | None = None, afterwards: ExitStack | None = None
) -> Exit:
    """Runs a command to its end. Unless it is `unattended`, it gets our streams and signals.

    What an unattended one leaves running may finish first, or as `afterwards` closes.
    """
    handled = _STOPPING if unattended else _FORWARDED
    awaited = {each for each in handled if signal.getsignal(each) != signal.SIG_IGN}
    awaited |= {signal.SIGCHLD, signal.SIGCONT}
    with ExitStack() as cleanup:
        cleanup.enter_context(children_awaitable())
        start = _prepare(command, unattended, cleanup)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        started = time.perf_counter()
        ended = _wait(start(), started, awaited, unattended)
    if not unattended:
        return ended
    deadline = min(unattended.deadline, time.monotonic() + max(_PATIENCE, ended.runtime))
    if afterwards:
        afterwards.callback(_end_group_when_idle, ended.pid, deadline)
        return ended
    left = _end_group_when_idle(ended.pid, deadline)
    is_late = left == "working" and deadline == unattended.deadline
    return replace(ended, left=left, timed_out=ended.timed_out or is_late)


def spawn(command: Command, unattended: Unattended) -> int:
    """Starts a command as the leader of a process group, for the caller to `reap`."""
    with ExitStack() as cleanup:
        return _prepare(command, unattended, cleanup)()


def _prepare(
    command: Command, unattended: Unattended | None, cleanup: ExitStack
) -> Callable[[], int]:
    """Does all that need not be timed, and returns what starts the command."""
    program = find_program(command.arguments[0])
    files = open_streams(unattended, cleanup) if unattended else []
    start_in = command.arguments, command.entries, files, unattended is not None
    signals = ignored_signals(), blocked_signals()

    def start() -> int:
        try:
            return _native.spawn(str(program), *start_in, *signals)
        except OSError as error:
            raise cannot_start(program, error.errno or 0) from error

    return start


def cannot_start(program: Path, code: int) -> PagelabError:
    hints = {errno.ENOENT: "its interpreter is missing", errno.ENOEXEC: "it has no #! line"}
    return PagelabError(f"cannot start {program}: {hints.get(code, os.strerror(code))}")


def open_streams(unattended: Unattended, cleanup: ExitStack) -> list[int]:
    """The descriptors for standard input, output and error."""
    with file_errors("read", unattended.stdin):
        files = [cleanup.enter_context(unattended.stdin.open("rb", buffering=0))]
    for path in (unattended.stdout, unattended.stderr):
        # A new file: some file systems flush a truncated one on close, inside the timed part.
        with replacing(path) as partial:
            files.append(cleanup.enter_context(partial.open("wb", buffering=0)))
    return [file.fileno() for file in files]


def _wait(
    pid: int, started: float, awaited: set[signal.Signals], unattended: Unattended | None
) -> Exit:
    timeout = unattended.timeout if unattended else None
    deadline = unattended.deadline if unattended else math.inf
    timed_out = suspended = False
    stopped_by = None
    # The child is reaped last, so that its process group cannot yet be another's.
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        caught = signal.sigtimedwait(awaited, _POLL_SECONDS)
        if (timeout and time.perf_counter() - started > timeout) or time.monotonic() > deadline:
            timed_out = True
            _end_group(pid)
        if caught is None or caught.si_signo == signal.SIGCHLD:
            continue
        if caught.si_signo == signal.SIGCONT:
            suspended = True
        elif unattended:
            stopped_by = caught.si_signo
            _end_group(pid)
        # The terminal, or the program signalling its group, has reached the program already.
        elif caught.si_code != _FROM_THE_KERNEL and caught.si_pid != pid:
            os.kill(pid, caught.si_signo)
    runtime = time.perf_counter() - started
    suspended |= signal.SIGCONT in signal.sigpending()
    ended = reap(pid, runtime)
    if stopped_by:
        raise KeyboardInterrupt
    return replace(ended, timed_out=timed_out, suspended=suspended)


def reap(pid: int, runtime: float) -> Exit:
    _, status, usage = os.wait4(pid, 0)
    return Exit(
        pid=pid,
        status=os.waitstatus_to_exitcode(status),
        runtime=runtime,
        user_time=usage.ru_utime,
        system_time=usage.ru_stime,
        faults=usage.ru_minflt + usage.ru_majflt,
        peak_memory=usage.ru_maxrss * KIB,
    )


def _end_group_when_idle(leader: int, deadline: float) -> Left | None:
    """A child may still be writing the program's output, as in `sort > >(gzip > FILE)`."""
    seen, changed = None, time.monotonic()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, 0)
        try:
            while (now := time.monotonic()) < min(deadline, changed + _IDLE_SECONDS):
                ticks, is_working = activity_of_group(leader)
                if not ticks:
                    return None
                if is_working or ticks != seen:
                    seen, changed = ticks, now
                time.sleep(0.02)
            return "idle" if now >= changed + _IDLE_SECONDS else "working"
        finally:
            _end_group(leader)
    return None


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
