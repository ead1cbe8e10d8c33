"""The pager's progress and summary."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pagelab.big.statistics import PagerStatistics
from pagelab.cli.output import say
from pagelab.units import describe_duration, describe_size

_SECONDS_BETWEEN_LINES = 20
_CLEAR_LINE = "\r\x1b[K"


def describe_progress(now: PagerStatistics) -> str:
    parts = [f"{describe_size(now.touched)} touched", f"{describe_size(now.resident)} resident"]
    if now.compression_ratio:
        parts.append(f"compressed {_times(now.compression_ratio)}")
    if now.slowdown:
        parts.append(f"slowdown {_times(now.slowdown)}")
    return f"{describe_duration(now.elapsed)}: {', '.join(parts)}"


def say_summary(last: PagerStatistics) -> None:
    # A child's inherited memory counts again.
    among = f", summed over {last.peak_processes} processes," if last.peak_processes > 1 else ""
    say(
        f"touched {describe_size(last.peak_touched)}{among} with "
        f"{describe_size(last.peak_resident)} resident, in "
        f"{describe_size(last.peak_host_memory)} of host memory (measured peaks; "
        "a touch counts as 64 KiB or more)"
    )
    if last.compression_ratio is None:
        say("nothing was evicted")
    else:
        rest = ""
        if ratio := last.nonzero_compression_ratio:
            rest = (
                f"; up to {describe_size(last.peak_nonzero)} of others compressed {_times(ratio)}"
            )
        say(
            f"compression {_times(last.compression_ratio)}: {last.zero_share:.1%} of evicted pages "
            f"were zeros or never written{rest}; {describe_size(last.peak_stored)} stored, "
            f"{describe_size(last.peak_spilled)} spilled"
        )
    if last.slowdown:
        say(
            f"slowdown {_times(last.slowdown)}: {last.pager_time:.2f} s of {last.elapsed:.2f} s "
            f"went to the pager, in {last.faults:,} faults (no comparison with a native run)"
        )


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.2f}×"


@contextmanager
def progress_display(in_place: bool = True) -> Iterator[Callable[[PagerStatistics], None]]:
    """Yields a function that shows a snapshot: in place on a terminal, else a line now and then.

    `in_place` must be false if the program writes to the terminal too.
    """
    in_place = in_place and sys.stderr.isatty()
    next_line, drawn = 5.0, False

    def show(now: PagerStatistics) -> None:
        nonlocal next_line, drawn
        if in_place:
            drawn = True
            print(_CLEAR_LINE + describe_progress(now), end="", file=sys.stderr, flush=True)
        elif now.elapsed >= next_line:
            next_line = now.elapsed + _SECONDS_BETWEEN_LINES
            say(describe_progress(now))

    try:
        yield show
    finally:
        if drawn:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
