"""Grows the hugetlb pools for a run, and puts them back.

Each change goes into a ledger before it is made. The ledger is locked while its owner lives, so a
later start can tell one that a kill left behind, and undo it. Changes are undone as differences,
which lets runs overlap.
"""

import fcntl
import json
import logging
import os
import secrets
import signal
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TextIO

from pagelab.errors import PagelabError, file_errors
from pagelab.host import hugepages, numa
from pagelab.host.limits import memory_figure
from pagelab.host.settings import LEDGERS, undo_abandoned_settings
from pagelab.units import MIB, format_size

_log = logging.getLogger(__name__)

#: The 2M pages that were free before each reservation that this process now holds.
_free_before: list[int] = []


@dataclass(frozen=True)
class Need:
    """The hugetlb pages of one size that a layout takes."""

    pages: int
    #: It takes more as the program grows.
    is_open_ended: bool


@dataclass
class _Change:
    setting: str
    before: int
    wanted: int
    #: None until the kernel has answered.
    added: int | None = None


def may_reserve() -> bool:
    return os.access(hugepages.hugetlb_pool(2 * MIB) / "nr_hugepages", os.W_OK)


def free_before_reserving() -> int | None:
    """The 2M pages that a program would have found without us. None if we have reserved none."""
    return _free_before[0] if _free_before else None


@contextmanager
def reserved(needs: Mapping[int, Need], is_quiet: bool = False) -> Iterator[None]:
    """Adds what the free pages lack. The caller checks afterwards whether that succeeded.

    Abandoned reservations are undone first, even if nothing is needed.
    """
    if not needs or not may_reserve():
        undo_abandoned_reservations()
        yield
        return
    path = LEDGERS / f"hugetlb-{secrets.token_hex(8)}.jsonl"
    ledger, earlier = None, len(_free_before)
    try:
        with _exclusive(), file_errors("write", LEDGERS):
            claimed = _settle_others()
            if 2 * MIB in needs:
                _free_before.append(hugepages.free_hugetlb_pages(2 * MIB))
            ledger = path.open("x")
            fcntl.flock(ledger, fcntl.LOCK_EX)
            _write(ledger, {size: need.pages for size, need in needs.items()})
            for page_size, need in sorted(needs.items(), reverse=True):
                _grow(ledger, page_size, need, claimed[page_size], is_quiet)
        yield
    finally:
        del _free_before[earlier:]
        if ledger:
            with _exclusive(), ledger:
                _undo(path)


@cache
def undo_abandoned_reservations() -> None:
    """Once in a process, so that no pool shrinks between its runs."""
    undo_abandoned_settings()
    if os.access(LEDGERS, os.W_OK) and any(LEDGERS.glob("hugetlb-*")):
        with _exclusive():
            _settle_others()


@contextmanager
def _exclusive() -> Iterator[None]:
    """Keeps other pagelabs out, and holds signals back until the ledger is true again."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        with file_errors("write", LEDGERS):
            LEDGERS.mkdir(mode=0o700, exist_ok=True)
            lock = (LEDGERS / "lock").open("a")
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _settle_others() -> Counter[int]:
    """Undoes abandoned ledgers, and returns the pages of each size that live ones count on."""
    claimed: Counter[int] = Counter()
    for path in LEDGERS.glob("hugetlb-*"):
        with path.open() as ledger:
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                claimed.update({int(size): pages for size, pages in _read(path)[0].items()})
                continue
            if _undo(path):
                _log.info("Put back the hugetlb pages that a killed pagelab had reserved.")
    return claimed


def _grow(ledger: TextIO, page_size: int, need: Need, claimed: int, is_quiet: bool) -> None:
    pool = hugepages.hugetlb_pool(page_size)
    if not pool.exists():
        return
    # Another run's pages look free until its program maps them.
    nodes = numa.home_nodes()
    lacking = need.pages - max(0, hugepages.unclaimed_hugetlb_pages(page_size, nodes) - claimed)
    folders = [hugepages.hugetlb_pool(page_size, node) for node in nodes] or [pool]
    # An equal share on each node, and then whatever some could not give from the others.
    for shares, folder in [*zip(range(len(folders), 0, -1), folders, strict=True)] + [
        (1, folder) for folder in folders if len(folders) > 1
    ]:
        if lacking > 0:
            added = _raise(ledger, folder / "nr_hugepages", -(-lacking // shares))
            lacking -= added
            if added and not is_quiet:
                place = f" on {folder.parent.parent.name}" if nodes else ""
                _log.info("Reserved %d pages of %s%s.", added, format_size(page_size), place)
    # The kernel takes surplus pages as a program maps them, from its own node. 1G has none.
    if need.is_open_ended and page_size == 2 * MIB:
        most = memory_figure("MemAvailable") * 3 // 4 // page_size
        _raise(ledger, pool / "nr_overcommit_hugepages", most)


def _current(setting: Path) -> int:
    """`nr_hugepages` reads with the surplus pages, but is written without them."""
    surplus = setting.with_name("surplus_hugepages")
    is_pool_size = setting.name == "nr_hugepages"
    return int(setting.read_text()) - (int(surplus.read_text()) if is_pool_size else 0)


def _raise(ledger: TextIO, setting: Path, wanted: int) -> int:
    change = _Change(str(setting), _current(setting), wanted)
    _write(ledger, asdict(change))
    with file_errors("write", setting):
        setting.write_text(str(change.before + wanted))
    change.added = _current(setting) - change.before
    _write(ledger, asdict(change))
    return change.added


def _write(ledger: TextIO, entry: object) -> None:
    print(json.dumps(entry), file=ledger, flush=True)


def _read(path: Path) -> tuple[dict[str, int], list[_Change]]:
    """The pages that the run needs, and its changes. A kill may have cut the last line short."""
    changes: list[_Change] = []
    try:
        needs, *entries = list(map(json.loads, path.read_text().split("\n")[:-1])) or [{}]
        for change in (_Change(**entry) for entry in entries):
            if change.added is not None:
                changes.pop()
            changes.append(change)
    except (ValueError, TypeError, IndexError) as error:
        raise PagelabError(f"{path} is damaged; check nr_hugepages, then delete it") from error
    return needs, changes


def _undo(path: Path) -> bool:
    _, changes = _read(path)
    # First, so that a kill halfway through cannot have pages taken away twice.
    path.unlink()
    for change in reversed(changes):
        setting = Path(change.setting)
        now = _current(setting)
        added = min(change.wanted, now - change.before) if change.added is None else change.added
        if added > 0:
            with file_errors("write", setting):
                setting.write_text(str(max(0, now - added)))
    return bool(changes)
