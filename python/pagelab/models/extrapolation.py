"""Which rows are unlike the samples that a model was fitted to."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial import KDTree

from pagelab.models.candidates import spread_out
from pagelab.models.samples import INPUTS

#: Repeats of a sampled layout may lie this far beyond the medians without being news.
_RANGE_SLACK = 0.01
#: The steps between samples take memory for each pair, so at most this many stand for all.
_MOST_LINKED = 1000


def is_extrapolated(
    rows: pd.DataFrame, points: pd.DataFrame, model_inputs: list[str]
) -> NDArray[np.bool_]:
    """Outside the samples' range in any count, or a mix of counts unlike theirs."""
    known = [name for name in (*INPUTS, "faults") if name in points and name in rows]
    low, high = points[known].min(), points[known].max()
    slack = _RANGE_SLACK * (high - low).where(high > low, high)
    beyond = (rows[known] < low - slack) | (rows[known] > high + slack)
    outside = np.array(beyond.any(axis="columns"), dtype=bool)
    # Layouts move H, M and C together, so a model in one of them holds the cost of the others.
    # A design can move them apart, and the model then fails within the range of each.
    mixed = np.array([name for name in known if name in (*INPUTS, *model_inputs)], dtype=str)
    given = rows[mixed].notna().to_numpy()
    for pattern in np.unique(given, axis=0):
        if pattern.sum() > 1:
            alike = (given == pattern).all(axis=1)
            outside[alike] |= _has_another_mix(rows[alike], points, list(mixed[pattern]))
    return outside


def _has_another_mix(
    rows: pd.DataFrame, points: pd.DataFrame, inputs: list[str]
) -> NDArray[np.bool_]:
    """Whether each row is further from the centre than any sample, or in a hollow between them."""
    scale = points[inputs].abs().max().clip(lower=1.0)
    seen, new = (
        ((each[inputs] - points[inputs].mean()) / scale).to_numpy(float) for each in (points, rows)
    )
    # The ridge keeps exactly collinear inputs invertible, and any step off their line far.
    spread = np.cov(seen.T) + _RANGE_SLACK**2 * np.eye(len(inputs))
    whiten = np.linalg.cholesky(np.linalg.inv(spread))
    seen, new = seen @ whiten, new @ whiten
    is_far = (new**2).sum(axis=1) > 1.1 * (seen**2).sum(axis=1).max()
    # Where H rises and then falls with M, the centre itself is a mix that no layout had. A row in
    # a gap along the samples is within half of the longest step that connects them.
    linked = seen[spread_out(seen, _MOST_LINKED)] if len(seen) > _MOST_LINKED else seen
    longest_step = linkage(linked, "single")[-1, 2]
    return np.asarray(is_far | (KDTree(seen).query(new)[0] > longest_step))
