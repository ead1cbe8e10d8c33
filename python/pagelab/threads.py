"""Work beside a running program."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs `work` on a thread. Leaving the block sets its event, and waits for it to return."""
    done = threading.Event()
    thread = threading.Thread(target=work, args=(done,), daemon=True)
    # The thread inherits this mask, and so cannot take the signals that `launch` waits for.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        done.set()
        thread.join()
