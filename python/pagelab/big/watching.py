"""Reports the pager's statistics while the caller waits for the program."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from pagelab.big.statistics import PagerStatistics
from pagelab.threads import in_background

OnProgress = Callable[[PagerStatistics], None]
_SECONDS_BETWEEN_REPORTS = 0.5


def watching(
    statistics: Callable[[], PagerStatistics], on_progress: OnProgress | None
) -> AbstractContextManager[None]:
    """Calls `on_progress` twice a second, from another thread."""
    if on_progress is None:
        return nullcontext()

    def watch(done: threading.Event) -> None:
        while not done.wait(_SECONDS_BETWEEN_REPORTS):
            on_progress(statistics())

    return in_background(watch)
