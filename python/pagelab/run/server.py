"""A program that runs in the background until it is stopped, with all its descendants."""

import marshal
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.run.inherited import ignored_signals
from pagelab.run.launch import Command, Exit, Unattended, cannot_start, open_streams
from pagelab.run.processes import Usage, processes_under, usage_under
from pagelab.run.program import find_program
from pagelab.units import KIB

_TCP_LISTENING, _UNIX_LISTENING = "0A", "00010000"


class Server:
    def __init__(self, keeper: subprocess.Popen[bytes], program: Path) -> None:
        self._keeper, self._started = keeper, time.perf_counter()
        #: The process above all of the server's, even those that detach. It does nothing.
        self.root = keeper.pid
        (self.pid,) = self._answer()
        if self.pid <= 0:
            raise cannot_start(program, -self.pid)

    def _answer(self) -> list[int]:
        assert self._keeper.stdout
        if line := self._keeper.stdout.readline():
            return [int(field) for field in line.split()]
        raise PagelabError("the process that watches over the server was killed; run again")

    def _processes(self) -> list[int]:
        return processes_under(self.root)[1:]

    def ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(seconds)
        return self._keeper.returncode is not None

    def is_listening(self) -> bool:
        """On any socket. This makes no connection, and another program's port cannot mislead it."""
        opened = set()
        for pid in self._processes():
            with suppress(OSError):
                for file in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        opened.add(str(file.readlink()))
        return any(f"socket:[{inode}]" in opened for inode in _listening_inodes())

    def usage(self) -> Usage:
        return usage_under(self.root, with_its_own=False)

    def terminate(self) -> None:
        for pid in self._processes():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGTERM)

    def finish(self) -> Exit:
        """Kills what is left. Only the status and the peak of the result say anything."""
        self._keeper.terminate()
        status, peak_kib = self._answer()
        lifetime = time.perf_counter() - self._started
        return Exit(self.pid, status, lifetime, 0.0, 0.0, 0, peak_kib * KIB)


def _listening_inodes() -> Iterator[str]:
    for table, state, wanted, inode in (
        ("tcp", 3, _TCP_LISTENING, 9),
        ("tcp6", 3, _TCP_LISTENING, 9),
        ("unix", 3, _UNIX_LISTENING, 6),
    ):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text(errors="replace").splitlines())
            yield from (row[inode] for row in rows if len(row) > inode and row[state] == wanted)


@contextmanager
def started(command: Command, streams: Unattended) -> Iterator[Server]:
    """None of the server's processes outlives the block, or pagelab."""
    program = find_program(command.arguments[0])
    script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py"))]
    with ExitStack() as cleanup:
        files = open_streams(streams, cleanup)
        for file in files:
            os.set_inheritable(file, True)
        # The command may name a descriptor, so those stay open.
        keeper = subprocess.Popen(
            script,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            close_fds=False,
            start_new_session=True,
        )
        cleanup.enter_context(keeper)
        cleanup.callback(keeper.terminate)
        for file in files:
            os.set_inheritable(file, False)
        assert keeper.stdin
        words = str(program), command.arguments, command.entries
        request = os.getpid(), str(Path(_native.__file__).parent), words, files, ignored_signals()
        with keeper.stdin:
            keeper.stdin.write(marshal.dumps(request))
        yield Server(keeper, program)
