"""The kernel's console, which explains a guest that stopped."""

import os
import re
from typing import IO

from pagelab.errors import file_errors

_KEPT_BYTES = 1 << 16
_SHOWN_LINES = 12
#: After these the processor stays halted, and QEMU would run on.
_HALTED = re.compile(r"---\[ end Kernel panic|System halted")
_PANIC = re.compile(r"Kernel panic - not syncing: (.*)")
#: Firmware's escape sequences would act on the user's terminal.
_CONTROLS = re.compile(r"\x1b(\[[\d;?]*)?.|[\x00-\x08\x0b-\x1f]")


class Console:
    def __init__(self, descriptor: int, copy: IO[bytes] | None) -> None:
        self._descriptor, self._copy = descriptor, copy
        self._position = 0
        self._latest = ""

    def follow(self) -> None:
        while chunk := os.pread(self._descriptor, _KEPT_BYTES, self._position):
            self._position += len(chunk)
            self._latest = (self._latest + chunk.decode(errors="replace"))[-_KEPT_BYTES:]
            if self._copy:
                with file_errors("write", "the file of the console"):
                    self._copy.write(chunk)

    @property
    def is_halted(self) -> bool:
        return _HALTED.search(self._latest[-1024:]) is not None

    def explain_stop(self) -> str:
        text = _CONTROLS.sub("", self._latest)
        if panic := _PANIC.search(text):
            cause, text = f"the guest's kernel panicked: {panic[1]}", text[: panic.start()]
            text = text.rpartition("\n")[0]
        else:
            cause = "the guest stopped before its script ended"
        lines = [f"\n  {line}" for line in text.splitlines() if line.strip()][-_SHOWN_LINES:]
        return f"{cause}; --console FILE keeps all that it printed{''.join(lines)}"
