"""Reads the records that a run's processes wrote (`crates/inject/in-process/src/record.rs`)."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pagelab.layouts.layout import POOLS
from pagelab.units import MIB

Record = dict[str, Any]

#: Processes write no more beyond this size.
_LARGEST_LOG = 64 * MIB
#: The columns of a record's table, which has a row for each pool.
_POOL_COLUMNS = (
    *("start", "end", "extent", "overflow", "shortages", "unenforced", "refused", "accessible"),
    *("copied", "denials", "copied_at_fork"),
)
#: The same for its touched windows. All after `peak` are weighted sums over the looks.
_WINDOW_COLUMNS = ("index", "peak", "resident", "huge", "file", "divided")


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
    data = path.read_bytes()
    log = Log(is_cut_short=len(data) >= _LARGEST_LOG)
    latest: dict[tuple[int, int], Record] = {}
    for line in data.splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue  # Cut short by a kill or a full disk.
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
                rows = (dict(zip(_POOL_COLUMNS, row, strict=True)) for row in record["pools"])
                record["pools"] = dict(zip(POOLS, rows, strict=False))
                record["windows"] = [
                    dict(zip(_WINDOW_COLUMNS, row, strict=True)) for row in record["windows"]
                ]
                latest[pid, record["born_ns"]] = record
    log.records = list(latest.values())
    return log
