"""A study's progress: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from typing import TYPE_CHECKING, Self

from pagelab.cli.output import say
from pagelab.units import describe_duration

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

    from pagelab import Progress

_SECONDS_BETWEEN_LINES = 20
_PHASES = {
    "baselines": "the candidates",
    "confirmation": "the layout",
    "untouched": "today's pages",
    "parts": "parts of the memory",
}


class ProgressDisplay:
    """It draws only when called, between runs, so that it takes no CPU time from one."""

    def __init__(self) -> None:
        self._bar: Bar | None = None
        self._next_line = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_bar()

    def show(self, progress: "Progress") -> None:
        text = (
            f"Timing {_PHASES.get(progress.phase, progress.phase)}: {progress.runs_done} runs done"
        )
        if not progress.most_runs_left:
            self._remove_bar()
            self._next_line = 0.0
            say(f"{text}.")
            return
        time_left = describe_duration(progress.most_seconds_left)
        text += f", at most {progress.most_runs_left} more in {time_left}"
        if sys.stderr.isatty():
            self._draw_bar(text, progress.runs_done, progress.runs_done + progress.most_runs_left)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"{text}.")

    def _draw_bar(self, text: str, done: int, total: int) -> None:
        if self._bar is None:
            # Imported late, to keep it out of every other command's start-up.
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            columns = (BarColumn(bar_width=20), "{task.description}")
            self._bar = Progress(
                *columns, console=Console(stderr=True), auto_refresh=False, transient=True
            )
            self._bar.add_task(text)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], description=text, completed=done, total=total, refresh=True
        )

    def _remove_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
