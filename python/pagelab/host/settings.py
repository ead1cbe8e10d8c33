"""Switches the system's THP settings for one run, and puts them back.

A guard process does that at once if pagelab is killed. In case the guard is killed too, each change
first goes into a ledger, which the next pagelab that root starts undoes.
"""

import fcntl
import json
import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from pagelab.errors import PagelabError, file_errors
from pagelab.host.hugepages import THP, thp_setting

_log = logging.getLogger(__name__)
#: Emptied at boot, as the settings are.
LEDGERS = Path("/run/pagelab")
_LEDGER = "settings.json"
#: It is given the ledger, and then each file and its old value. It holds the ledger's lock.
_GUARD = """exec 3<&0; (read -r _ <&3 && exit; ledger=$1; shift
while [ $# -gt 0 ]; do echo "$2" > "$1"; shift 2; done; : > "$ledger") &"""


def may_switch() -> bool:
    return os.access(THP / "enabled", os.W_OK)


@contextmanager
def switched(settings: Mapping[str, str]) -> Iterator[None]:
    """The names are those of files under /sys/kernel/mm/transparent_hugepage."""
    if not settings:
        yield
        return
    if not may_switch():
        raise PagelabError("this study has candidates of --system, so it needs root to go on")
    with ExitStack() as cleanup:
        with file_errors("write", LEDGERS):
            LEDGERS.mkdir(mode=0o700, exist_ok=True)
            ledger = cleanup.enter_context((LEDGERS / _LEDGER).open("a+"))
        # Another pagelab would take our values for the system's own.
        fcntl.flock(ledger, fcntl.LOCK_EX)
        _undo(ledger)
        changes = {name: (thp_setting(name), value) for name, value in settings.items()}
        print(json.dumps(changes), file=ledger, flush=True)
        olds = (str(it) for name, (old, _) in changes.items() for it in (THP / name, old))
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "pagelab", ledger.name, *olds],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[ledger.fileno()],
            start_new_session=True,
        )
        guard.wait()
        try:
            for name, value in settings.items():
                _write(name, value)
            yield
        finally:
            _undo(ledger)
            guard.communicate(b"\n")


def undo_abandoned_settings() -> None:
    path = LEDGERS / _LEDGER
    if os.access(path, os.W_OK) and path.stat().st_size:
        with path.open("a+") as ledger:
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            if _undo(ledger):
                _log.info("Put back the THP settings that a killed pagelab had switched.")


def _undo(ledger: TextIO) -> bool:
    ledger.seek(0)
    # A line that a kill cut short came before any change.
    changes = json.loads(text) if (text := ledger.read()).endswith("\n") else {}
    # What somebody else has chosen since then stays.
    ours = {name: old for name, (old, new) in changes.items() if thp_setting(name) == new}
    for name, old in ours.items():
        _write(name, old)
    ledger.truncate(0)
    return bool(ours)


def _write(name: str, value: str) -> None:
    with file_errors("write", THP / name):
        (THP / name).write_text(value)
