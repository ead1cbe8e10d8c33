"""Energy against walk cycles."""

from collections.abc import Mapping

import numpy as np

import pagelab
from markdown_table import format_table
from reproduce.cells import percent
from reproduce.lab import Lab


def energy_table(fits: Mapping[str, pagelab.Fit]) -> str | None:
    rows = []
    for name, fit in fits.items():
        if fit.energy and "poly1" in fit.energy.models:
            points, line = fit.energy.frame(), fit.energy.models["poly1"]
            slope = np.polyfit(points["walk_cycles"], points["energy"], 1)[0]
            noise = fit.energy.noise.max_error if fit.energy.noise else None
            shares = [fit.energy.r_squared["walk_cycles"], line.cv_max_error, noise]
            rows.append([name, f"{slope * 1e9:.2f}", *map(percent, shares)])
    header = ["program", "nJ a walk cycle", "R²", "a line's held-out error", "noise"]
    return format_table(header, rows) if rows else None


def section(lab: Lab) -> str:
    table = energy_table({name: it.fit for name, it in lab.studies.items() if it.fit})
    result = (
        f"Energy is measured, for the whole machine.\n\n{table}"
        if table
        else "No energy counter could be read, so this machine cannot tell; "
        "`pagelab doctor` says why.\n"
    )
    return (
        "## Energy\n\n"
        "The OPERA report finds that GUPS's energy is a line in its walk cycles, with R² above "
        f"0.99 on three points.\n\n{result}"
    )
