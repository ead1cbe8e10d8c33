"""Delivers the guest's output and files."""

import io
import json
import logging
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from pagelab.big.guest.channel import Kind
from pagelab.errors import PagelabError, file_errors
from pagelab.files import is_input, replacing

_log = logging.getLogger("pagelab")


class Receiver:
    def __init__(self, directory: Path | None, capture: bool, cleanup: ExitStack) -> None:
        self.started: dict[str, Any] = {}
        self.ended: dict[str, Any] = {}
        self.started_at = 0.0
        self.is_done = False
        self.files: list[str] = []
        self.captured = {Kind.STDOUT: io.BytesIO(), Kind.STDERR: io.BytesIO()} if capture else {}
        self._directory = directory
        self._file: IO[bytes] | None = None
        # A file that an error cuts short is removed, and does not replace an older one.
        self._open_file = cleanup.enter_context(ExitStack())

    def take(self, kind: Kind, payload: bytes) -> None:
        match kind:
            case Kind.STARTED:
                self.started, self.started_at = json.loads(payload), time.monotonic()
            case Kind.STDOUT | Kind.STDERR:
                self._show(kind, payload)
            case Kind.ENDED:
                self.ended = json.loads(payload)
            case Kind.FILE:
                self._begin_file(os.fsdecode(payload[1:]), executable=bool(payload[0]))
            case Kind.CONTENTS if self._file:
                self._file.write(payload)
            case Kind.DONE:
                self._open_file.close()
                self.is_done = True
            case Kind.FAILED:
                raise PagelabError(f"the guest failed: {payload.decode(errors='replace')}")

    def _show(self, kind: Kind, data: bytes) -> None:
        if self.captured:
            self.captured[kind].write(data)
            return
        descriptor, name = (1, "output") if kind == Kind.STDOUT else (2, "error")
        with file_errors("write", f"standard {name}"), open(descriptor, "wb", closefd=False) as it:
            it.write(data)

    def _begin_file(self, name: str, executable: bool) -> None:
        self._open_file.close()
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise PagelabError(f"the guest sent a file from outside /out: {name}")
        while self._directory and is_input(self._directory / name):
            _log.warning("%s is an input, so the guest's file gets .new after its name", name)
            name += ".new"
        self.files.append(name)
        if self._directory is None:
            return
        path = self._directory / name
        with file_errors("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._open_file.enter_context(replacing(path))
            descriptor = os.open(
                partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o777 if executable else 0o666
            )
            self._file = self._open_file.enter_context(os.fdopen(descriptor, "wb"))
