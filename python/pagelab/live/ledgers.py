"""Where the ledgers of running processes are. Every command looks, so this loads little."""

import os
from pathlib import Path

from pagelab.files import cache_directory
from pagelab.host.settings import LEDGERS


def ledger_folder() -> Path:
    if os.access(LEDGERS, os.W_OK) or os.access(LEDGERS.parent, os.W_OK):
        return LEDGERS
    return cache_directory() / "flips"


def ledgers(suffix: str = ".json") -> list[Path]:
    folder = ledger_folder()
    return list(folder.glob(f"flips-*{suffix}")) if os.access(folder, os.W_OK) else []


def undo_any_abandoned_trial() -> None:
    if ledgers(".trying"):
        from pagelab.live.ledger import undo_abandoned_trials

        undo_abandoned_trials()
