"""Reads the records that a run's processes wrote (`crates/inject/in-process/src/record.rs`)."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pagelab import _native

Record = dict[str, Any]


@dataclass
class Log:
    #: The last record of each address space that had pools.
    records: list[Record] = field(default_factory=list)
    #: The processes whose exec no start followed.
    unplaced: set[int] = field(default_factory=set)
    #: Why the launcher could not place a process.
    refusals: dict[int, str] = field(default_factory=dict)
    injections: list[Record] = field(default_factory=list)
    #: The names of the programs that the layout was not for.
    bystanders: list[str] = field(default_factory=list)
    is_cut_short: bool = False


def read_log(path: Path) -> Log:
    log = Log(is_cut_short=path.stat().st_size >= _native.LARGEST_LOG)
    latest: dict[tuple[int, int], Record] = {}
    for record in _records(path):
        stage, pid = record["stage"], record["pid"]
        if stage in ("Exec", "Refused"):
            log.unplaced.add(pid)
            if stage == "Refused":
                log.refusals[pid] = record["cause"]
        elif stage == "Injected":
            log.injections.append(record)
        else:
            log.unplaced.discard(pid)
            if stage == "Bystander":
                log.bystanders.append(Path(os.fsdecode(bytes(record["path"]))).name)
            elif stage != "ExecFailed":
                record["pools"] = _pools(tuple(map(tuple, record["pools"])))
                record["windows"] = _named(record["windows"], _native.WINDOW_COLUMNS)
                record["memory"] = _named(record["memory"], _native.MEMORY_COLUMNS)
                latest[pid, record["born_ns"]] = record
    log.records = list(latest.values())
    return log


def _records(path: Path) -> Iterator[Record]:
    """There may be a hundred thousand, so they share their keys."""
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # Cut short by a kill or a full disk.
                yield {sys.intern(key): value for key, value in json.loads(line).items()}


@lru_cache
def _pools(rows: tuple[tuple[int, ...], ...]) -> dict[str, Record]:
    """Processes that are alike share the result."""
    return dict(zip(_native.POOL_NAMES, _named(rows, _native.POOL_COLUMNS), strict=False))


def _named(rows: Iterable[Iterable[int]], columns: list[str]) -> list[Record]:
    return [dict(zip(columns, row, strict=True)) for row in rows]
