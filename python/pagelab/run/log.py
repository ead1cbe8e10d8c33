"""Reads the records that a run's processes wrote (`crates/inject/in-process/src/record.rs`)."""

import json
import os
from dataclasses import dataclass, field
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
    data = path.read_bytes()
    log = Log(is_cut_short=len(data) >= _native.LARGEST_LOG)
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
                pools = _named(record["pools"], _native.POOL_COLUMNS)
                record["pools"] = dict(zip(_native.POOL_NAMES, pools, strict=False))
                record["windows"] = _named(record["windows"], _native.WINDOW_COLUMNS)
                latest[pid, record["born_ns"]] = record
    log.records = list(latest.values())
    return log


def _named(rows: list[list[int]], columns: list[str]) -> list[Record]:
    return [dict(zip(columns, row, strict=True)) for row in rows]
