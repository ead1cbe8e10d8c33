"""Waits for the processes that outlive the program, since their memory goes with the pager."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pagelab.big.pager import Pager

#: It is given their names.
OnWaiting = Callable[[list[str]], None]
_LONGEST_PAUSE = 0.1
_SECONDS_BEFORE_SAYING = 2.0


def wait_for_leftovers(pager: Pager, on_waiting: OnWaiting | None) -> bool:
    """Returns whether they ended unasked. Ctrl-C sends them SIGTERM, and a second ends the wait."""
    with ExitStack() as cleanup:
        # They may be meant to outlive the terminal. Only the main thread can see to that.
        with suppress(ValueError):
            before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
            cleanup.callback(signal.signal, signal.SIGHUP, before)
        with suppress(KeyboardInterrupt):
            _wait(pager, on_waiting)
            return True
        with suppress(KeyboardInterrupt):
            pager.terminate_leftovers()
            _wait(pager, on_waiting)
    return False


def _wait(pager: Pager, on_waiting: OnWaiting | None) -> None:
    started = time.monotonic()
    while (names := pager.leftovers()) is not None:
        waited = time.monotonic() - started
        if on_waiting and waited > _SECONDS_BEFORE_SAYING:
            with suppress(OSError):  # The terminal may be gone.
                on_waiting(names)
            on_waiting = None
        time.sleep(min(_LONGEST_PAUSE, 0.002 + waited / 10))
