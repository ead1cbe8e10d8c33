"""The part of a model that holds only among its samples, and levels off beyond them."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, model_validator

Floats = NDArray[np.float64]
Kernel = Literal["quadratic", "cubic", "matern"]

#: How far past the samples a curve is followed, as a share of their extent: in each direction of
#: the inputs, and in its own value.
REACH = 0.5


class Region(BaseModel):
    """The box around the samples along their principal axes: thin where inputs move together."""

    corner: dict[str, float]
    #: From the corner, with a value for each of its columns.
    edges: list[list[float]]

    @model_validator(mode="after")
    def _has_volume(self) -> Self:
        if np.shape(self.edges) != (len(self.corner),) * 2 or not np.linalg.det(self.edges):
            raise ValueError("a region needs an independent edge for each column")
        return self

    @classmethod
    def around(cls, names: list[str], samples: Floats) -> Self:
        widths = np.ptp(samples, axis=0)
        axes = np.linalg.svd((samples - samples.mean(axis=0)) / widths, full_matrices=False)[2]
        along = samples / widths @ axes.T
        return cls(
            corner=dict(zip(names, along.min(axis=0) @ axes * widths, strict=True)),
            edges=(np.ptp(along, axis=0)[:, None] * axes * widths).tolist(),
        )

    def confine(self, rows: pd.DataFrame) -> dict[str, Floats]:
        """Rows in the box stay. Those near it hardly move, and distant ones fall back on its edge,
        the last place of which the samples say anything."""
        corner, edges = np.array(list(self.corner.values())), np.array(self.edges)
        values = np.column_stack([rows[name].to_numpy(float) for name in self.corner])
        along = (values - corner) @ np.linalg.inv(edges)
        inside = along.clip(0.0, 1.0)
        excess = along - inside
        confined = corner + (inside + excess / (1 + (excess / REACH) ** 2)) @ edges
        return dict(zip(self.corner, confined.T, strict=True))


class Bend(BaseModel):
    """A weighted sum of a kernel between a row and some of the samples."""

    kernel: Kernel
    #: For each column, the values that are scaled to 0 and 1.
    ranges: dict[str, tuple[float, float]]
    #: The samples, scaled.
    centres: list[list[float]]
    weights: list[float]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if np.shape(self.centres) != (len(self.weights), len(self.ranges)):
            raise ValueError("a bend needs a centre for each weight, with a value for each range")
        if any(low >= high for low, high in self.ranges.values()):
            raise ValueError("a bend has an empty range")
        return self

    def evaluate(self, columns: dict[str, Floats]) -> Floats:
        places = [(columns[it] - low) / (high - low) for it, (low, high) in self.ranges.items()]
        return between(self.kernel, np.column_stack(places), np.array(self.centres)) @ self.weights


class Curve(BaseModel):
    """A line and a bend, evaluated at a row's place once that is confined to the region."""

    region: Region
    slopes: dict[str, float]
    bend: Bend | None
    #: The least and the most that it adds. Samples seldom fill their region's corners.
    limits: tuple[float, float]

    @model_validator(mode="after")
    def _stays_in_its_region(self) -> Self:
        if {*self.slopes, *(self.bend.ranges if self.bend else ())} - self.region.corner.keys():
            raise ValueError("a curve uses a column that its region lacks")
        return self

    @classmethod
    def among(cls, samples: pd.DataFrame, slopes: dict[str, float], bend: Bend | None) -> Self:
        values = np.column_stack([samples[name].to_numpy(float) for name in slopes])
        region = Region.around(list(slopes), values)
        curve = cls(region=region, slopes=slopes, bend=bend, limits=(-np.inf, np.inf))
        seen = curve.evaluate(samples)
        curve.limits = (seen.min() - REACH * np.ptp(seen), seen.max() + REACH * np.ptp(seen))
        return curve

    def evaluate(self, rows: pd.DataFrame) -> Floats:
        columns = self.region.confine(rows)
        line = sum(slope * columns[name] for name, slope in self.slopes.items())
        return np.clip(line + (self.bend.evaluate(columns) if self.bend else 0.0), *self.limits)


def between(kernel: Kernel, places: Floats, centres: Floats) -> Floats:
    """The first two give the powers and products of the inputs. Matérn's, of order 3/2, bends like
    a cubic spline, so it can follow a knee."""
    if kernel != "matern":
        products = (places - 0.5) @ (centres - 0.5).T
        return np.asarray(products**2 * (1 + products if kernel == "cubic" else 1))
    distances = np.sqrt(3 * ((places[:, None] - centres) ** 2).sum(axis=2))
    return np.asarray((1 + distances) * np.exp(-distances))
