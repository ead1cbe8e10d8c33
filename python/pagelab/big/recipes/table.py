"""A recipe's summary as text, for the terminal and the report."""

from pagelab.big.recipes.results import RecipeResult
from pagelab.report.table import Table
from pagelab.units import describe_size


def summary_table(result: RecipeResult) -> Table:
    names = [name for name in result.rows[0] if name != "source"]
    return Table(
        [name.removesuffix("_bytes").replace("_", " ") for name in names],
        [[_cell(name, row[name]) for name in names] for row in result.rows],
        tags=[[str(row["source"])] for row in result.rows],
    )


def _cell(column: str, value: str | float | None) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case str():
            return value
        case _ if column.endswith("_bytes"):
            return describe_size(value)
        case _ if column.endswith("_share"):
            return f"{value:.1%}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"
