"""The geometry of a curve of gains: where to sample it, and where it bends."""

from collections.abc import Sequence

import numpy as np

_GAIN_STEPS = (0.25, 0.5, 0.75, 0.9)
_SIZE_STEPS = (0.25, 0.5, 0.75)
_MOST_CORNERS = 4
#: Below this height above the diagonal, a curve is too near a straight line to have a knee.
_LEAST_BEND = 0.15


def telling_cuts(values: Sequence[float]) -> set[int]:
    """How many of these falling values to take, so that lines between the cuts follow their sum."""
    count, sums = len(values), np.cumsum([0, *values])
    cuts = {round(count * step) for step in _SIZE_STEPS}
    cuts |= {int(np.searchsorted(sums, step * sums[-1])) for step in _GAIN_STEPS}
    # In logarithms, the step from cold to barely touched shows as well as that from hot to cold.
    levels = np.cumsum([0, *np.log(np.maximum(values, 1e-9 * (max(values) or 1)))])
    corners = [0, count]
    for _ in range(_MOST_CORNERS):
        gaps = np.abs(levels - np.interp(range(count + 1), corners, levels[corners]))
        if gaps.max() > 1:
            corners = sorted([*corners, int(gaps.argmax())])
    return cuts | set(corners)


def knee(pages: Sequence[int], gain_shares: Sequence[float]) -> int | None:
    """The point furthest above the diagonal, as in Satopää and others' "Finding a 'Kneedle' in a
    Haystack"."""
    heights = np.array(gain_shares) - np.array(pages) / max(*pages, 1)
    return pages[heights.argmax()] if heights.max() >= _LEAST_BEND else None
