"""What a recipe found."""

from typing import Any

import pandas as pd

from pagelab.big.recipes.recipe import Row
from pagelab.stored import Document


class RecipeResult(Document):
    FORMAT = "pagelab-recipe"

    recipe: str
    title: str
    method: str
    kernel: str
    memory: int
    #: None without the pager.
    cap: int | None
    #: The summary table. Each row's `source` says whether it is simulated or measured.
    rows: list[Row]
    #: Each is NAME.svg in the directory, with its data in NAME.csv.
    plots: list[str]
    warnings: list[str]
    #: What `big boot --json` gives, by the name of each guest's folder.
    guests: dict[str, dict[str, Any]]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)
