"""`--restart` sets a study aside, and deletes it only once its successor has recorded a run."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pagelab.staging import copy_access


class Discarded:
    def __init__(self, journal: Path) -> None:
        """The journal leaves first and returns last, so it tells a later start what a kill cut."""
        self._journal, self._home = journal, journal.parent
        self._folder = self._home / ".discarded"

    def take(self, paths: Iterable[Path]) -> None:
        self._folder.mkdir(mode=0o700)
        for path in [self._journal, *paths]:
            with suppress(FileNotFoundError):
                path.rename(self._folder / path.name)
        # Deployed commands name these.
        for layout in self._folder.glob("advice/layout-*.csv"):
            (self._home / "advice").mkdir(exist_ok=True)
            shutil.copy2(layout, self._home / "advice")

    def settle(self) -> None:
        if not self._folder.exists():
            return
        has_successor = self._journal.exists()
        for old in sorted(self._folder.iterdir(), key=lambda it: it.name == self._journal.name):
            new = self._home / old.name
            if not has_successor:
                shutil.rmtree(new, ignore_errors=True)
                old.replace(new)
            elif old.exists() and new.exists():
                copy_access(old, new)
        shutil.rmtree(self._folder)
