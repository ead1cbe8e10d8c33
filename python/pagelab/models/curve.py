"""The part of a model that holds only among its samples, and levels off beyond them."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, model_validator

Floats = NDArray[np.float64]

#: How far past the samples a curve is followed, as a share of their extent in that direction.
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
        """Leaves rows in the box as they are, and draws the others smoothly to within `REACH`."""
        corner, edges = np.array(list(self.corner.values())), np.array(self.edges)
        values = np.column_stack([rows[name].to_numpy(float) for name in self.corner])
        along = (values - corner) @ np.linalg.inv(edges)
        inside = along.clip(0.0, 1.0)
        confined = corner + (inside + REACH * np.tanh((along - inside) / REACH)) @ edges
        return dict(zip(self.corner, confined.T, strict=True))


class Bumps(BaseModel):
    #: The distance that counts as 1 in each column.
    widths: dict[str, PositiveFloat]
    #: For each bump, its place in those columns, and its height.
    centres: list[list[float]]
    heights: list[float]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if np.shape(self.centres) != (len(self.heights), len(self.widths)):
            raise ValueError("each bump needs a height, and a centre with a value for each width")
        return self

    def evaluate(self, columns: dict[str, Floats]) -> Floats:
        widths = np.array(list(self.widths.values()))
        places = np.column_stack([columns[name] for name in self.widths])
        return bumps(places / widths, np.array(self.centres) / widths) @ self.heights


class Curve(BaseModel):
    """A line and bumps, evaluated at a row's place once that is confined to the region."""

    region: Region
    slopes: dict[str, float]
    bumps: Bumps | None

    @model_validator(mode="after")
    def _stays_in_its_region(self) -> Self:
        if {*self.slopes, *(self.bumps.widths if self.bumps else ())} - self.region.corner.keys():
            raise ValueError("a curve uses a column that its region lacks")
        return self

    def evaluate(self, rows: pd.DataFrame) -> Floats:
        columns = self.region.confine(rows)
        line = sum(slope * columns[name] for name, slope in self.slopes.items())
        return np.asarray(line + (self.bumps.evaluate(columns) if self.bumps else 0.0))


def bumps(places: Floats, centres: Floats) -> Floats:
    """The Matérn 3/2 kernel. It bends like a cubic spline among its centres, but is bounded."""
    distances = np.sqrt(3 * ((places[:, None] - centres) ** 2).sum(axis=2))
    return np.asarray((1 + distances) * np.exp(-distances))
