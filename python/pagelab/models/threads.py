"""How a program's runtime, or its energy, scales with its threads.

The law is Gunther's universal scalability law, which is Amdahl's with a cost for each thread added:
T(n) / T(1) = (1 - serial) / n + serial + crosstalk * (n - 1). Energy takes the same form, as the
idle power for that time plus the work itself.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.models.formula import Floats

_NEGLIGIBLE = 1e-9


class ThreadLaw(BaseModel):
    """Errors are fractions of the measured medians, one for each count of threads."""

    law: Literal["amdahl", "universal"]
    #: The predicted value with one thread, in the unit of the measurements.
    one_thread: float
    #: The share of it that more threads do not shorten.
    serial: float
    #: The share of it that each further thread adds.
    crosstalk: float
    max_error: float
    #: With each count held out in turn; None with only two counts.
    cv_max_error: float | None
    #: The range that was measured. Outside it the law is an extrapolation.
    fewest_threads: int
    most_threads: int

    def relative(self, threads: int) -> float:
        """The predicted value with `threads`, as a multiple of that with one."""
        if threads < 1:
            raise PagelabError(f"a program cannot run on {threads} threads; give 1 or more")
        return (1 - self.serial) / threads + self.serial + self.crosstalk * (threads - 1)

    def is_extrapolated(self, threads: int) -> bool:
        return not self.fewest_threads <= threads <= self.most_threads


def fit_thread_law(threads: Iterable[int], runtimes: Iterable[float]) -> ThreadLaw:
    """Takes a count of threads and a runtime, or an energy, for each run. Counts may repeat."""
    counts, values = (np.array(list(each), dtype=float) for each in (threads, runtimes))
    if len(counts) != len(values):
        raise PagelabError(f"there are {len(counts)} thread counts for {len(values)} measurements")
    if not (np.isfinite(counts) & (counts >= 1) & (counts == counts.round())).all():
        raise PagelabError("each count of threads must be a whole number, 1 or more")
    if not (np.isfinite(values) & (values > 0)).all():
        raise PagelabError("each measurement for a scaling law must be a positive number")
    medians = pd.Series(values).groupby(counts).median()
    if len(medians) < 2:
        raise PagelabError("a scaling law needs runs with at least two counts of threads")
    counts = medians.index.to_numpy(float)
    # Each row is divided by its measurement, so that a perfect law gives 1 and errors are relative.
    terms = np.column_stack([1 / counts, np.ones_like(counts), counts - 1])
    terms /= medians.to_numpy()[:, None]
    held_out = [row @ _solve(np.delete(terms, at, axis=0)) - 1 for at, row in enumerate(terms)]
    parallel, serial, crosstalk = parts = _solve(terms)
    one_thread = parallel + serial
    is_amdahl = crosstalk < _NEGLIGIBLE * one_thread
    return ThreadLaw(
        law="amdahl" if is_amdahl else "universal",
        one_thread=one_thread,
        serial=serial / one_thread,
        crosstalk=0.0 if is_amdahl else crosstalk / one_thread,
        max_error=np.abs(terms @ parts - 1).max(),
        cv_max_error=np.abs(held_out).max() if len(terms) > 2 else None,
        fewest_threads=int(counts.min()),
        most_threads=int(counts.max()),
    )


def _solve(terms: Floats) -> Floats:
    """The three parts, none negative. Two counts determine only two of them."""
    from scipy.optimize import nnls

    if len(terms) < 3:
        is_falling = terms[-1, 1] >= terms[0, 1]
        terms = terms * ([1, 1, 0] if is_falling else [0, 1, 1])
    parts = nnls(terms, np.ones(len(terms)))[0]
    if not parts[:2].any():
        # Such fast growth would leave one thread no time at all, so take it as proportional.
        each = nnls((terms[:, 1] + terms[:, 2])[:, None], np.ones(len(terms)))[0][0]
        parts = [0.0, each, each]
    return np.asarray(parts)
