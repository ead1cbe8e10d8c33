"""Checks that a run put its data where the traced run did.

Simulated counts describe a native run only if the same data lay under the same windows.
"""

from collections import Counter
from collections.abc import Sequence

from pagelab.units import MIB, describe_size

#: A start address and an end address.
Span = tuple[int, int]

LARGE_MAPPING = 2 * MIB
_TOLERATED_DRIFT = 0.05


def placement_mismatch(traced: Sequence[Span], run: Sequence[Span]) -> str | None:
    """Why the trace does not describe the run, if it does not."""
    total = max(_bytes(traced), _bytes(run))
    drift = total - _bytes_in_common(traced, run)
    # A mapping just under the size that is logged may be just over it in the other run.
    if drift <= max(_TOLERATED_DRIFT * total, 2 * LARGE_MAPPING):
        return None
    return (
        f"{drift / total:.0%} of the large mappings lay elsewhere than in the traced run "
        f"({describe_size(_bytes(run))} in the run, {describe_size(_bytes(traced))} in the trace)"
    )


def _bytes(spans: Sequence[Span]) -> int:
    return sum(end - start for start, end in spans)


def _bytes_in_common(first: Sequence[Span], second: Sequence[Span]) -> int:
    """Pairs each span, largest first, with the nearest one left, and sums their overlaps."""
    equal = Counter(first) & Counter(second)
    common = _bytes(list(equal.elements()))
    candidates = list((Counter(second) - equal).elements())
    for start, end in sorted((Counter(first) - equal).elements(), key=lambda s: s[0] - s[1]):
        if not candidates:
            break
        nearest = min(candidates, key=lambda other: abs(other[0] - start) + abs(other[1] - end))
        if (overlap := min(end, nearest[1]) - max(start, nearest[0])) > 0:
            common += overlap
            candidates.remove(nearest)
    return common
