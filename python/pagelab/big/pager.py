"""The pager's own process, which keeps the store."""

import json
import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pagelab.big.room import fitted_to_host
from pagelab.big.settings import PagerSettings
from pagelab.big.statistics import PagerStatistics
from pagelab.big.survivors import kill_survivors
from pagelab.errors import PagelabError
from pagelab.files import scratch_directory
from pagelab.run.plan import native_part
from pagelab.threads import in_background

_SERVER = Path(__file__).parents[1] / "_pager"
#: The library finds itself in LD_PRELOAD by this name, and the pager by the folders above it.
_LINK = "pagelab-pager.so"
_SECONDS_BETWEEN_CHECKS = 0.2


class Pager:
    """It answers each line with its statistics, and ends the run when its input ends."""

    def __init__(self, process: "subprocess.Popen[bytes]", library: Path) -> None:
        self.process = process
        self.failure: str | None = None
        self._library = library
        self._lock = threading.Lock()
        self._latest: PagerStatistics | None = None

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        libraries = [str(self._library), inherited.get("LD_PRELOAD")]
        return {**inherited, "LD_PRELOAD": ":".join(filter(None, libraries))}

    def statistics(self) -> PagerStatistics:
        """A snapshot, from any thread. Once the pager has ended, it is the last one."""
        self._ask(b"\n")
        if self._latest is None:
            raise PagelabError(self.failure or "the pager could not start")
        return self._latest

    def leftovers(self) -> list[str] | None:
        """The names of the run's live processes, where they can be found. None if there is none."""
        names: list[str] | None = self._ask(b"leftovers\n").get("leftovers")
        return None if self.failure else names

    def terminate_leftovers(self) -> None:
        self._ask(b"terminate\n")

    def _ask(self, line: bytes) -> dict[str, Any]:
        assert self.process.stdin
        assert self.process.stdout
        reply: dict[str, Any] = {}
        # An interruption would leave the answer for the next question.
        with self._lock, suppress(BrokenPipeError, ValueError), _uninterrupted():
            self.process.stdin.write(line)
            reply = json.loads(self.process.stdout.readline())
            self.failure = reply["failure"]
            if reply["statistics"]:
                self._latest = PagerStatistics(**reply["statistics"])
        return reply

    def clean_up_if_it_dies(self, done: threading.Event) -> None:
        """Looks once more when `done` is set."""
        while not done.wait(_SECONDS_BETWEEN_CHECKS) and self.process.poll() is None:
            pass
        if self.process.poll():
            kill_survivors(self._library.parents[1].name)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def running_pager(settings: PagerSettings) -> Iterator[Pager]:
    """Leaving the block kills the processes that are still under the pager.

    If the pager had to stop, or was killed, that is raised in place of any error that it led to.
    """
    library = native_part("_pager_preload")
    if not _SERVER.exists():
        raise PagelabError("this installation lacks the pager; install pagelab again")
    request = asdict(fitted_to_host(settings))
    with scratch_directory() as directory:
        # A process that has become another user passes through, but cannot list. It shows the
        # pager that it belongs to the run by knowing this folder's name.
        key = str(secrets.randbits(63) + 1)
        link = directory / key / _LINK
        link.parent.mkdir()
        link.symlink_to(library)
        for folder in link.parents[:2]:
            folder.chmod(0o711)
        spill = request.pop("spill_directory")
        process = subprocess.Popen(
            # Paths go apart, since JSON cannot hold every one.
            [_SERVER, json.dumps(request), directory, *filter(None, [spill])],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "LD_PRELOAD": "", "PAGELAB_PAGER_KEY": key},
            # A program that handles Ctrl-C needs its memory meanwhile.
            start_new_session=True,
        )
        pager = Pager(process, link)
        try:
            with in_background(pager.clean_up_if_it_dies), process:
                pager.statistics()
                try:
                    yield pager
                finally:
                    pager.statistics()
        except Exception:
            _raise_failure(pager)
            raise
        _raise_failure(pager)


def _raise_failure(pager: Pager) -> None:
    if pager.failure:
        raise PagelabError(pager.failure) from None
    if status := pager.process.returncode:
        cause = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit {status}"
        raise PagelabError(
            f"the pager died ({cause}), and the program with it, since its memory was lost; "
            "if the machine ran out of memory, lower --cap or --store-limit"
        ) from None
