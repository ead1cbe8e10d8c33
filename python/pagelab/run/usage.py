"""What a program uses, seen from outside: memory, huge pages, libraries, and the CPU."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import BaseModel

from pagelab.run.accounts import Account, account_of, read_mappings
from pagelab.run.footprint import MemorySample, look_at, most_resident
from pagelab.run.processes import task_status, threads_of
from pagelab.text import as_text
from pagelab.threads import in_background

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1
#: A look is followed by a pause this many times as long, once a run has lasted so long.
_PAUSE_PER_LOOK, _EAGER_SECONDS = 4, 0.25
#: Fewer looks at a program that has ended may all have come before it took its memory.
_FEWEST_LOOKS = 4
#: A process with less of the memory than this does not decide which switches fit.
_NOTABLE_SHARE = 0.1
#: Memory is divided by kind again after so many looks, or once it has grown by this factor.
_LOOKS_PER_ACCOUNT, _NOTABLE_GROWTH = 8, 1.05
#: Running or ready to, or held at a system call by the observer.
_BUSY = (b"R", b"t")


class ResourceUse(BaseModel):
    """Measured bytes at the peak, over all of a program's processes."""

    resident: int
    anonymous: int
    page_tables: int
    #: The share of the anonymous memory that was on huge pages, over the whole run.
    huge_share: float
    #: The share of the time in which some thread could run.
    busy_share: float
    #: The most that it had at once.
    threads: int
    #: The executables and libraries of the processes that held the memory.
    modules: list[str]
    #: Near the peak. None in the journals of earlier releases.
    account: Account | None = None
    #: The most that it grew while a forked child shared much of its memory, if one did.
    fork_growth: int | None = None
    #: What the machine's faults put on THP below 2M meanwhile, which smaps does not show.
    on_smaller_thp: int = 0


@dataclass
class Watch:
    _find: Callable[[], list[int]]
    _samples: list[MemorySample] = field(default_factory=list)
    _busy: list[bool] = field(default_factory=list)
    _threads: int = 0
    _largest_process: int = 0
    _has_ended: bool = False
    _sizes: Counter[int] = field(default_factory=Counter)
    _modules: dict[int, set[str]] = field(default_factory=dict)
    _account: Account = field(default_factory=Account)
    _accounted_at: int = 0

    def look(self) -> None:
        pids = self._find()
        threads = [task_status(f"{pid}/task/{it}") for pid in pids for it in threads_of(pid)]
        self._threads = max(self._threads, len(threads))
        is_busy = any(status and status[0] in _BUSY for status in threads)
        sample = look_at(pids, time.perf_counter())
        self._has_ended = sample is None
        if sample is None or sample.huge is None:
            return
        self._samples.append(sample)
        self._busy.append(is_busy)
        self._largest_process = max(self._largest_process, *map(most_resident, pids))
        has_grown = sample.resident > _NOTABLE_GROWTH * self._accounted_at
        if has_grown or len(self._samples) % _LOOKS_PER_ACCOUNT == 0:
            account, self._accounted_at = account_of(pids), max(self._accounted_at, sample.resident)
            # A later one is preferred, since huge pages may come after the memory does.
            if _NOTABLE_GROWTH * account.resident >= max(self._account.resident, 1):
                self._account = account
        for pid in pids:
            pages = int(status[21]) if (status := task_status(pid)) else 0
            # Libraries come as a process grows, so its map is read again only then.
            if pages > 1.2 * self._sizes[pid]:
                self._sizes[pid] = pages
                self._modules[pid] = _modules_of(pid) or self._modules.get(pid, set())

    def follow(self, stop: threading.Event) -> None:
        started, pause = time.perf_counter(), _SHORTEST_PAUSE
        while not stop.wait(pause):
            before = time.thread_time()
            self.look()
            elapsed = time.perf_counter() - started
            pause = min(max(elapsed / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            if elapsed > _EAGER_SECONDS:
                pause = max(pause, _PAUSE_PER_LOOK * (time.thread_time() - before))

    def result(self) -> ResourceUse | None:
        """None if the program ended too soon to be seen, or hides its memory."""
        if len(samples := self._samples) < (_FEWEST_LOOKS if self._has_ended else 1):
            return None
        times = [it.time for it in samples]
        spans = [_SHORTEST_PAUSE, *map(float.__sub__, times[1:], times)]
        timed = list(zip(samples, spans, self._busy, strict=True))
        anonymous = sum(it.anonymous * span for it, span, _ in timed)
        least = _NOTABLE_SHARE * max(self._sizes.values(), default=0)
        notable = (self._modules[pid] for pid, size in self._sizes.items() if size >= least)
        return ResourceUse(
            resident=max(self._largest_process, *(it.resident for it in samples)),
            anonymous=max(it.anonymous for it in samples),
            page_tables=max(it.page_tables or 0 for it in samples),
            huge_share=sum((it.huge or 0) * span for it, span, _ in timed) / (anonymous or 1),
            busy_share=sum(span for _, span, is_busy in timed if is_busy) / sum(spans),
            threads=self._threads,
            modules=sorted({as_text(name) for names in notable for name in names}),
            account=self._account if self._account.kinds else None,
            fork_growth=max(
                (it.fork_growth for it in samples if it.fork_growth is not None), default=None
            ),
        )


def _modules_of(pid: int) -> set[str]:
    mappings = read_mappings(pid, "maps")
    return {it.name for it in mappings if "x" in it.permissions and it.name.startswith("/")}


@contextmanager
def watching_use(find: Callable[[], list[int]]) -> Iterator[Watch]:
    """Follows the processes that `find` gives. The looks slow them, so do not time the block."""
    watch = Watch(find)
    with in_background(watch.follow):
        yield watch
    watch.look()  # A server is still there, however short its client was.
