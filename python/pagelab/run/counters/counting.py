"""Counting one pass, over programs that we start or over one that runs already."""

import errno
import resource
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from operator import sub
from pathlib import Path

from pagelab._native import EventCounter
from pagelab.errors import PagelabError
from pagelab.formats.readings import Reading
from pagelab.run.counters.access import why_denied
from pagelab.run.counters.encoding import Event
from pagelab.run.counters.passes import Pass
from pagelab.run.processes import glance_under, is_alive, threads_under, usage_under

_STRICT_ATTEMPTS = 4
_ATTEMPTS = 16
_SHORT_LIFE_SECONDS = 0.2
_SPARE_FILES = 128
# How far the time counted may fall short of user time, which the kernel estimates from ticks.
_LEAST_SHARE_COUNTED = 0.9
_SLACK_SECONDS, _TICK_SECONDS = 0.05, 0.01

_Counters = Mapping[Event, list[EventCounter]]


@dataclass
class Counter:
    #: By the events' labels, once the block has ended.
    readings: dict[str, Reading] = field(default_factory=dict)


@contextmanager
def counting_children(a_pass: Pass) -> Iterator[Counter]:
    """Counts what this thread starts in the block, from its exec, with threads and children.

    No other child may be waited for meanwhile, since its time would seem to have escaped.
    """
    with ExitStack() as cleanup:
        try:
            counters = {it: [cleanup.enter_context(closing(it.open()))] for it in a_pass.events}
        except OSError as error:
            raise PagelabError(why_denied(error, 1, "counting events")) from error
        before = _childrens_user_time()
        yield (counter := Counter())
        least = _least_counted(_childrens_user_time() - before)
        for event, (value, enabled, running) in _read(counters).items():
            counter.readings[event.label] = (
                _reading(event, value, enabled, running)
                if enabled / 1e9 > max(least, 0)
                else _dropped()
            )


@contextmanager
def counting_process(pid: int, a_pass: Pass) -> Iterator[Counter]:
    """Counts a running process in the block, with its threads and descendants, old and new."""
    with ExitStack() as cleanup:
        counters = _attach(pid, a_pass, cleanup)
        # They run already: a thread that is born just as they are switched on could stay off.
        before, used = _read(counters), usage_under(pid)
        yield (counter := Counter())
        # Each process's time is rounded to a tick.
        rounding = _TICK_SECONDS * len(glance_under(pid))
        least = _least_counted(usage_under(pid).since(used).user_time - rounding)
        for event, after in _read(counters).items():
            value, enabled, running = map(sub, after, before[event])
            is_whole = enabled / 1e9 >= least
            counter.readings[event.label] = (
                _reading(event, value, enabled, running) if is_whole else _dropped()
            )


def _least_counted(user_time: float) -> float:
    """The kernel silently drops the counters of a program that it will not let us look into."""
    return _LEAST_SHARE_COUNTED * user_time - _SLACK_SECONDS


def _dropped() -> Reading:
    return Reading(value=None, status="not counted")


def _childrens_user_time() -> float:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime


def _attach(pid: int, a_pass: Pass, cleanup: ExitStack) -> _Counters:
    """Gives every thread its counters, exactly once.

    Nothing tells whether a thread that was born meanwhile has inherited them, so then we start
    again. Where threads come and go all the time, it has to do that those have ended.
    """
    for attempt in range(_ATTEMPTS):
        threads = threads_under(pid)
        if not threads:
            raise PagelabError(f"no process {pid} is running; `pgrep NAME` finds a program's PID")
        with ExitStack() as opened:
            _allow_files(len(threads) * len(a_pass.events), opened)
            counters = {event: _open(event, pid, threads, opened) for event in a_pass.events}
            newcomers = threads_under(pid) - threads if counters else set()
            if not newcomers or (attempt >= _STRICT_ATTEMPTS and _end_soon(newcomers)):
                cleanup.enter_context(opened.pop_all())
                return counters
    raise PagelabError(
        f"process {pid} starts threads faster than counters can be attached to them; "
        "try again when it has finished starting, or let pagelab start it"
    )


def _open(event: Event, pid: int, threads: set[int], opened: ExitStack) -> list[EventCounter]:
    counters = []
    for thread in threads:
        try:
            counters.append(opened.enter_context(closing(event.open(thread))))
        except OSError as error:
            if error.errno == errno.ESRCH or not is_alive(thread):
                continue
            if error.errno == errno.EACCES:
                raise PagelabError(
                    f"cannot count process {pid}: its task {thread} is another user's, or has "
                    "changed its user or privileges; run as root"
                ) from error
            raise PagelabError(why_denied(error, 1, f"counting process {pid}")) from error
    return counters


def _end_soon(threads: set[int]) -> bool:
    deadline = time.monotonic() + _SHORT_LIFE_SECONDS
    while any(map(is_alive, threads)):
        if time.monotonic() > deadline:
            return False
        time.sleep(_SHORT_LIFE_SECONDS / 20)
    return True


def _allow_files(count: int, cleanup: ExitStack) -> None:
    """Each counter of each thread is an open file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = len(list(Path("/proc/self/fd").iterdir())) + count + _SPARE_FILES
    if needed <= soft:
        return
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, max(needed, hard)))
        cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        return
    raise PagelabError(
        f"counting so many threads takes {needed} open files, and the hard limit is {hard}; "
        "raise it (`ulimit -Hn`, or nofile in /etc/security/limits.conf), or run as root"
    )


def _read(counters: _Counters) -> dict[Event, list[int]]:
    """The value, time enabled and time running of each event, summed over the threads."""
    return {
        event: [sum(column) for column in zip((0, 0, 0), *(it.read() for it in each), strict=True)]
        for event, each in counters.items()
    }


def _reading(event: Event, value: int, enabled: int, running: int) -> Reading:
    if event.encoding.is_clock:
        return Reading(value=value / 1e6, unit="msec")
    if running >= enabled:
        return Reading(value=value)
    if not running:
        return Reading(value=None, status="not counted", running=0.0)
    return Reading(value=round(value * enabled / running), running=running / enabled)
