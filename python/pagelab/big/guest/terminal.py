"""Joins the user's terminal to a shell on the guest's second serial port."""

import os
import select
import shlex
import socket
import termios
import tty
from contextlib import ExitStack, suppress

#: Ctrl-], as in telnet. Ctrl-C belongs to the guest.
_QUIT = b"\x1d"


def shell_script() -> bytes:
    columns, rows = os.get_terminal_size(0)
    return (
        "exec <>/dev/ttyS1 >&0 2>&0\n"
        f"busybox stty rows {rows or 24} cols {columns or 80}\n"
        f"export TERM={shlex.quote(os.environ.get('TERM', 'vt100'))} PS1='guest:\\w# '\n"
        "exec busybox setsid -c busybox sh\n"
    ).encode()


class Terminal:
    def __init__(self, cleanup: ExitStack) -> None:
        self._ours, self.guest_end = map(cleanup.enter_context, socket.socketpair())
        self._cleanup = cleanup
        self._typed = b""
        self._is_listening = False
        self._is_attached = False

    def attach(self) -> None:
        """Until now, Ctrl-C ends the boot."""
        self._cleanup.callback(_restore, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSADRAIN)
        self._is_attached = True

    def relay(self, seconds: float) -> bool:
        """Waits that long at most. Returns whether the guest showed anything."""
        readable = [self._ours.fileno()] * self._is_attached + [0] * self._is_listening
        ready = select.select(readable, [self._ours] * bool(self._typed), [], seconds)
        if 0 in ready[0]:
            keys = os.read(0, 4096)
            if not keys or _QUIT in keys:
                raise KeyboardInterrupt
            self._typed += keys
        if ready[1]:
            self._typed = self._typed[self._ours.send(self._typed, socket.MSG_DONTWAIT) :]
        if self._ours.fileno() not in ready[0]:
            return False
        with open(1, "wb", closefd=False) as screen:
            screen.write(self._ours.recv(1 << 16))
        # The port drops what comes before it is open, so typing ahead waits for the prompt.
        self._is_listening = True
        return True


def _restore(settings: list[int | list[bytes | int]]) -> None:
    with suppress(termios.error):  # The terminal may have hung up.
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
