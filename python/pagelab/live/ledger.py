"""What pagelab has changed in each running process, on disk before the change is made.

A ledger is locked while its owner lives, so a later start can tell one that a kill left behind.
"""

import fcntl
import logging
import signal
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pagelab.errors import PagelabError, file_errors
from pagelab.files import write_text
from pagelab.layouts.layout import PAGE_2M
from pagelab.live.ledgers import ledger_folder, ledgers
from pagelab.run.in_place.flips import Flipper
from pagelab.run.in_place.held import Held, Tree
from pagelab.run.in_place.survey import Memory, Region
from pagelab.units import describe_size

_log = logging.getLogger(__name__)
#: For a child that shares our huge pages to end, or a backend that maps them.
_PATIENCE = 3


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Entries(BaseModel):
    #: Its keys mean nothing after another boot.
    boot: str
    processes: list[str] = []
    #: To be split as soon as the owner of the ledger has gone.
    trying: list[Region] = []
    #: To be split by `apply --undo`.
    applied: list[Region] = []
    #: From the last `try`: what pays most comes first.
    ranking: list[Region] = []


@dataclass
class Ledger:
    path: Path
    entries: Entries

    def save(self, **changes: object) -> None:
        self.entries = self.entries.model_copy(update=changes)
        write_text(self.path, self.entries.model_dump_json())
        marker = self.path.with_suffix(".trying")
        with file_errors("write", marker):
            marker.touch() if self.entries.trying else marker.unlink(missing_ok=True)

    def flipper(self, memory: Memory, duty: float = 1.0) -> Flipper:
        """One whose changes are taken back after a kill."""

        def note(changed: Collection[Region]) -> None:
            self.save(
                trying=sorted(changed), processes=sorted({*self.entries.processes, *it.known})
            )

        it = Flipper(memory, duty, on_change=note)
        return it

    def take_back(self, memory: Memory, regions: Collection[Region], duty: float) -> set[Region]:
        """Splits what an earlier pagelab collapsed, and returns what resists."""
        for key in self.entries.processes:
            if memory.tree.get(key) is None and (process := _find(key)):
                memory.tree.add(process)
        flipper = Flipper(memory, duty, changed=set(regions), known=set(self.entries.processes))
        with uninterrupted():
            return flipper.split(patience=_PATIENCE)

    def restore(self, flipper: Flipper) -> int:
        """Ends a trial. Returns the bytes that stay huge, which `apply --undo` may yet split."""
        flipper.on_pause = lambda: None
        reachable = flipper.memory.reachable
        one_way = {region for region, it in reachable.items() if it.is_one_way}
        with uninterrupted():
            left = flipper.split(one_way, _PATIENCE) | flipper.huge(one_way & flipper.changed)
            self.save(trying=[], applied=sorted({*self.entries.applied, *left}))
        return len(left) * PAGE_2M


@contextmanager
def uninterrupted() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _find(key: str) -> Held | None:
    with suppress(OSError, ValueError):
        if (process := Held(int(key.partition("-")[0]))).key == key:
            return process
        process.close()
    return None


@contextmanager
def _locked(path: Path) -> Iterator[Ledger | None]:
    """None if its owner lives."""
    with file_errors("write", path.parent):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield Ledger(path, _read(path))


def _read(path: Path) -> Entries:
    with suppress(FileNotFoundError):
        try:
            if (entries := Entries.model_validate_json(path.read_bytes())).boot == _boot():
                return entries
        except ValidationError as error:
            raise PagelabError(f"{path} is damaged; delete it") from error
    return Entries(boot=_boot())


@contextmanager
def ledger_of(tree: Tree) -> Iterator[Ledger]:
    """Keeps any other pagelab away from these processes."""
    busy, keys = undo_abandoned_trials(), {it.key for it in tree.members()}
    with _locked(ledger_folder() / f"flips-{tree.root.key}.json") as ledger:
        if ledger is None or busy & keys:
            raise PagelabError(
                f"another pagelab is changing the pages of PID {tree.root.pid} or of a related "
                "process; wait for it to end"
            )
        # Those that are new since an `apply` may have inherited its huge pages.
        known = ledger.entries.processes if ledger.entries.applied else sorted(keys)
        ledger.save(processes=known)
        yield ledger


def undo_abandoned_trials() -> set[str]:
    """Also forgets the processes that have ended. Returns those that a live pagelab holds."""
    busy: set[str] = set()
    for path in ledgers():
        with _locked(path) as ledger, ExitStack() as cleanup:
            if ledger is None:
                busy.update(_read(path).processes)
            elif not (process := next(filter(None, map(_find, ledger.entries.processes)), None)):
                for suffix in (".json", ".trying", ".lock"):
                    path.with_suffix(suffix).unlink(missing_ok=True)
            else:
                memory = Memory(Tree(process))
                cleanup.callback(memory.tree.close)
                cleanup.callback(memory.close)
                _undo_trial(ledger, memory)
    return busy


def _undo_trial(ledger: Ledger, memory: Memory) -> None:
    if not ledger.entries.trying:
        return
    left = ledger.take_back(memory, ledger.entries.trying, duty=0.5)
    ledger.save(trying=[], applied=sorted({*ledger.entries.applied, *left}))
    pid = memory.tree.root.pid
    _log.info("Put back the pages of PID %d, which a killed pagelab had changed.", pid)
    if left:
        _log.warning("%s", describe_leftover(len(left) * PAGE_2M, pid))


def describe_leftover(size: int, pid: int) -> str:
    return (
        f"{describe_size(size)} stays on huge pages, since the kernel does not split one that is "
        f"locked or that several processes map. `pagelab apply --pid {pid} --undo` tries again, "
        "and a restart of the service always ends it."
    )
