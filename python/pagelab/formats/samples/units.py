"""The units that a table's runtimes may have."""

import re

import pandas as pd

SECONDS_IN = {"seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "minutes": 60.0, "hours": 3600.0}
_UNIT_SPELLINGS = {
    "cycles": "cycles?",
    "seconds": "s|secs?|seconds?",
    "ms": "ms|msecs?|milliseconds?",
    "us": "[uµμ](s|secs?)|microseconds?",
    "ns": "ns|nsecs?|nanoseconds?",
    "minutes": "minutes?",
    "hours": "hours?",
}


def unit_name(text: str) -> str:
    text = text.strip().lower()
    return next((it for it, ways in _UNIT_SPELLINGS.items() if re.fullmatch(ways, text)), text)


def guess_unit(runtimes: "pd.Series[float]") -> str:
    """A million seconds is 12 days, and a million cycles is under a millisecond."""
    return "cycles" if runtimes.count() and runtimes.median() > 1e6 else "seconds"
