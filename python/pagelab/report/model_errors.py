"""How far each fitted model is off, for `fit` and for a study's page."""

from typing import TYPE_CHECKING

from pagelab.report.table import Table
from pagelab.units import optional

if TYPE_CHECKING:
    from pagelab.models.fitted import Models


def error_table(fitted: "Models") -> Table:
    rows = [
        [
            f"{name} (default)" if name == fitted.default else name,
            *(
                optional(error, ".2%")
                for error in (it.max_error, it.geomean_error, it.cv_max_error)
            ),
        ]
        for name, it in fitted.models.items()
    ]
    header = ["model", "maximal", "geometric mean", "maximal, held out"]
    return Table(header, rows, bold_rows=[list(fitted.models).index(fitted.default)])
