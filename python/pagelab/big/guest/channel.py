"""The guest's messages, which `crates/workloads/src/guest/channel.rs` appends to a shared file."""

import ctypes
import os
from collections.abc import Iterator
from enum import IntEnum

from pagelab.errors import PagelabError

_HEADER = 5
_LONGEST = 1 << 16
_RELEASED_AT_ONCE = 1 << 20
_PUNCH_HOLE_AND_KEEP_SIZE = 3


class Kind(IntEnum):
    STARTED = 1
    STDOUT = 2
    STDERR = 3
    ENDED = 4
    #: One byte that says whether it is executable, and its name. `CONTENTS` follow.
    FILE = 5
    CONTENTS = 6
    DONE = 7
    FAILED = 8


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._position = 0
        self._released = 0

    def receive(self) -> Iterator[tuple[Kind, bytes]]:
        """The messages that have come since the last call."""
        # The guest writes the kind last, so it is read first and by itself.
        while kind := self._read(0, 1)[0]:
            length = int.from_bytes(self._read(1, _HEADER - 1), "little")
            if kind > max(Kind) or length > _LONGEST:
                raise PagelabError("the guest wrote over the memory that carries its output")
            payload = self._read(_HEADER, length)
            self._position += _HEADER + length
            self._release()
            yield Kind(kind), payload

    def _release(self) -> None:
        """Gives back the disk or memory under what has been read, if the file system can."""
        if self._position - self._released >= _RELEASED_AT_ONCE:
            span = map(ctypes.c_int64, (self._released, _RELEASED_AT_ONCE))
            ctypes.CDLL(None).fallocate(self._descriptor, _PUNCH_HOLE_AND_KEEP_SIZE, *span)
            self._released += _RELEASED_AT_ONCE

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, self._position + offset)
