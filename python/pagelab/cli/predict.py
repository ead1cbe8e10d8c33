import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import emit
from pagelab.report.table import Table
from pagelab.units import optional


def predict(
    model: Annotated[Path, Argument(help="A file from `fit -o`, or a study's directory.")],
    table: Annotated[Path, Argument(help="Rows of l2_hits, walks, walk_cycles and faults.")],
    name: Annotated[
        str | None, Option("--model", metavar="NAME", help="Other than the default.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Predict the runtime, and any energy, for each row of a table."""
    fitted = pagelab.load_fit(model)
    frame = pagelab.predict(fitted, table, name=name)
    predictions = [
        {key: None if math.isnan(value) else value for key, value in row.items()}
        for row in frame.to_dict(orient="records")
    ]
    rows = [
        [str(line), *map(_cell, row.values())]
        for line, row in zip(frame.index, predictions, strict=True)
    ]
    name = name or fitted.default
    energy = f"; energy by {fitted.energy.default}, in joules" if fitted.energy else ""
    caption = (
        f"Predicted by {name}, in {fitted.runtime_unit}{energy}. The 95% intervals do not hold for "
        "extrapolated rows."
    )
    text = str(Table(["line", *frame.columns], rows, caption))
    about = {"source": "predicted", "model": name, "runtime_unit": fitted.runtime_unit}
    emit(about | {"predictions": predictions}, json, text)


def _cell(value: float | bool | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return optional(value, ".6g")
