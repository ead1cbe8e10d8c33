"""The journal: a line for every run, on disk as soon as the run has ended."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError
from pydantic_core import to_json

from pagelab.errors import PagelabError, file_errors
from pagelab.masking import mask_json
from pagelab.stored import first_problem
from pagelab.timing.records import RunRecord
from pagelab.units import MIB

_MOST_LINE_BYTES = 64 * MIB


class Journal:
    """Without a path, it is kept in memory only."""

    def __init__(
        self,
        path: Path | None = None,
        ballast: Path | None = None,
        earlier: Iterable[RunRecord] = (),
    ) -> None:
        """`ballast` is a file to give up when the disk fills, so that the run in hand fits.

        `earlier` runs are those of another journal, which this one builds on.
        """
        self._path, self._ballast = path, ballast
        self.runs = list(earlier)
        self._size = 0
        if path and path.exists():
            with file_errors("read", path), path.open("rb") as file:
                self._read_lines(file)

    def _read_lines(self, file: BinaryIO) -> None:
        lines = iter(lambda: file.readline(_MOST_LINE_BYTES), b"")
        for number, line in enumerate(lines, start=1):
            if len(line) == _MOST_LINE_BYTES:
                raise self._damaged(number, "it is too long")
            # A kill can leave the last line unfinished; that run was never reported as recorded.
            if line.endswith(b"\n"):
                self.runs.append(self._read(number, line))
                self._size += len(line)

    def _read(self, number: int, line: bytes) -> RunRecord:
        try:
            run = RunRecord.model_validate_json(line)
        except ValidationError as error:
            raise self._damaged(number, first_problem(error)) from error
        if name := run.impossible_field():
            raise self._damaged(number, f"{name} is out of range")
        if run.round < 0:  # In version 1, a round was a stretch of lines with one repeat number.
            run.round = self.next_round()
            if self.runs and (self.runs[-1].phase, self.runs[-1].repeat) == (run.phase, run.repeat):
                run.round = self.runs[-1].round
        return run

    def _damaged(self, line: int, problem: str) -> PagelabError:
        return PagelabError(
            f"{self._path}, line {line} is damaged ({problem}); delete that line and the run "
            "will be repeated"
        )

    def next_round(self) -> int:
        return self.runs[-1].round + 1 if self.runs else 0

    def append(self, run: RunRecord) -> None:
        if self._path:
            line = to_json(mask_json(run.model_dump(mode="json"))) + b"\n"
            with file_errors("write", self._path.parent):
                try:
                    self._write(self._path, line)
                except OSError:
                    with suppress(OSError):
                        if self._ballast:
                            self._ballast.unlink()
                            self._write(self._path, line)
                    raise
        self.runs.append(run)

    def _write(self, path: Path, line: bytes) -> None:
        with path.open("ab") as journal:
            journal.truncate(self._size)
            journal.write(line)
            journal.flush()
            os.fsync(journal.fileno())
        self._size += len(line)
