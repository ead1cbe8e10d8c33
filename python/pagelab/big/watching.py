"""Reports the pager's statistics while the caller waits for the program."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pagelab.big.statistics import PagerStatistics

OnProgress = Callable[[PagerStatistics], None]
_SECONDS_BETWEEN_REPORTS = 0.5


@contextmanager
def watching(
    statistics: Callable[[], PagerStatistics], on_progress: OnProgress | None
) -> Iterator[None]:
    """Calls `on_progress` twice a second, from another thread."""
    if on_progress is None:
        yield
        return
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_SECONDS_BETWEEN_REPORTS):
            on_progress(statistics())

    # It inherits this mask, and so leaves every signal to the thread that passes them on.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        done.set()
        thread.join()
