"""Checks that a run put its data where the traced run did.

Simulated counts describe a native run only if the same data lay under the same windows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from pagelab.layouts.layout import PAGE_2M
from pagelab.units import describe_size

#: A start address and an end address.
Span = tuple[int, int]

_TOLERATED_SHARE = 0.05
#: Ranges in use are logged by 2 MiB region, so either pool may differ by one for a few bytes.
_TOLERATED_BYTES = 2 * PAGE_2M


def placement_mismatch(
    traced: Sequence[Span], touched_regions: Sequence[int], run: Sequence[Span]
) -> str | None:
    """Why the trace does not describe the run, if it does not.

    Each traced span is paired with the nearest one of the run. It drifts by as much as either end
    moved, up to the part of it that the trace touched; `touched_regions` is sorted.
    """

    def touched(span: Span) -> int:
        first, last = (bisect_left(touched_regions, at) for at in (span[0] - PAGE_2M + 1, span[1]))
        return min((last - first) * PAGE_2M, span[1] - span[0])

    drift = 0
    unpaired = list((Counter(run) - Counter(traced)).elements())
    for span in sorted((Counter(traced) - Counter(run)).elements(), key=touched, reverse=True):
        overlapping = [other for other in unpaired if other[0] < span[1] and span[0] < other[1]]
        moves = {
            other: max(abs(other[0] - span[0]), abs(other[1] - span[1])) for other in overlapping
        }
        drift += min([touched(span), *moves.values()])
        if moves:
            unpaired.remove(min(moves, key=moves.__getitem__))
    drift += sum(end - start for start, end in unpaired)
    total = sum(map(touched, traced))
    if drift <= max(_TOLERATED_SHARE * total, _TOLERATED_BYTES):
        return None
    return (
        f"its mappings lay elsewhere than in the traced run, by {describe_size(drift)} "
        f"against {describe_size(total)} compared"
    )
