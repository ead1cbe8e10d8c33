"""95% intervals from held-out errors, wider wherever the samples say less.

An error has two parts. Noise grows with a row's leverage, as in any regression. A bend that no
sample shows grows with the distance to the nearest one, cubed in variance as for a cubic spline.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import softmax, stdtrit

from pagelab.models.formula import Floats

#: An unseen bend across the samples' whole range, as a share of their whole effect. Each is as
#: likely as another until the held-out errors tell.
_BENDS = np.logspace(-2, 0, 21)
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Remoteness:
    """For each row, what multiplies the variance of the noise, and that of an unseen bend."""

    noise: Floats
    bend: Floats

    def margin(self, interval: float, gap_interval: float) -> Floats:
        return np.asarray(np.sqrt(interval**2 * self.noise + gap_interval**2 * self.bend))


def remoteness(rows: Floats, seen: Floats, widths: Floats) -> Remoteness:
    """`rows` and `seen` have a column for each input, in which `widths` is a distance of 1."""
    if not len(widths):
        return Remoteness(np.full(len(rows), 1 + 1 / len(seen)), np.zeros(len(rows)))
    rows, seen = ((each - seen.mean(axis=0)) / widths for each in (rows, seen))
    # The triangle has the samples' singular values, and gives no matrix of rows by samples.
    triangle = np.linalg.qr(seen, mode="r")
    leverage = ((rows @ np.linalg.pinv(triangle, rcond=1e-6)) ** 2).sum(axis=1)
    nearest = KDTree(seen).query(rows)[0]
    return Remoteness(1 + 1 / len(seen) + leverage, _bend_variance(nearest, len(widths)))


def _remoteness_held_out(seen: Floats, widths: Floats) -> Remoteness:
    """That of each sample from all the others, without a pass for each."""
    level = np.full(len(seen), len(seen) / (len(seen) - 1))
    if not len(widths):
        return Remoteness(level, np.zeros(len(seen)))
    seen = (seen - seen.mean(axis=0)) / widths
    spare = 1 - 1 / len(seen) - np.einsum("ij,ji->i", seen, np.linalg.pinv(seen, rcond=1e-6))
    nearest = KDTree(seen).query(seen, k=2)[0][:, 1]
    # A sample that alone shows a slope has infinite leverage, which would excuse any error.
    noise = np.divide(1, spare, out=level, where=spare > 1e-9)
    return Remoteness(noise, _bend_variance(nearest, len(widths)))


def _bend_variance(distances: Floats, inputs: int) -> Floats:
    return np.asarray((distances / np.sqrt(inputs)) ** 3)


def unfollowed_bend(rows: Floats, seen: Floats, widths: Floats) -> Floats:
    """A curve levels off beyond the samples, and the program may not: the error if it goes on, as
    a multiple of the curve's height among them.

    A parabola of height 1 leaves its chord by 4d(1 + d) at a distance d, which is 6d at d = 1/2.
    """
    beyond = np.maximum(seen.min(axis=0) - rows, rows - seen.max(axis=0)) / widths
    return np.asarray(6 * beyond.max(axis=1, initial=0.0))


def places(points: pd.DataFrame, columns: list[str]) -> tuple[list[str], Floats, Floats]:
    """Those of the columns that vary, the samples' values in them, and their ranges."""
    varying = [name for name in columns if name in points and np.ptp(points[name].to_numpy()) > 0]
    values = points[varying].to_numpy(float)
    return varying, values, np.ptp(values, axis=0)


def calibrate(
    errors: "pd.Series[float]", points: pd.DataFrame, columns: list[str], effect: float
) -> tuple[float, float]:
    """A model's `interval` and `gap_interval`, from its relative error on each held-out layout.

    `effect` is the range of what the model explains, relative to the whole.
    """
    _, seen, widths = places(points, columns)
    held_out, at = _remoteness_held_out(seen, widths), points.index.get_indexer(errors.index)
    noise, bend = held_out.noise[at], held_out.bend[at]
    squares = errors.to_numpy() ** 2
    # Evenly spaced samples cannot tell noise from bends, so all of the error counts as noise too.
    variance = np.mean(squares / noise)
    bends = (effect * _BENDS) ** 2
    expected = variance * noise + bends[:, None] * bend + _ROUNDING**2
    likelihood = softmax(-(np.log(expected) + squares / expected).sum(axis=1) / 2)
    # The held-out errors share the samples, so each fitted parameter costs a degree of freedom.
    quantile = stdtrit(max(min(len(errors), len(points) - 1 - len(widths)), 1), 0.975)
    return float(quantile * np.sqrt(variance)), float(quantile * np.sqrt(likelihood @ bends))
