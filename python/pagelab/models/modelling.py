"""`fit`, `predict` and `import_mosmodel`."""

import logging
from pathlib import Path

import pandas as pd

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.formats.mosmodel import NUMBERS, is_mosmodel, read_mosmodel
from pagelab.formats.samples.table import read_samples
from pagelab.models.fitted import Fit, predict_rows
from pagelab.models.validation import fit_models

_log = logging.getLogger(__name__)


def fit(
    samples: StrPath | pd.DataFrame,
    *,
    clock_hz: float | None = None,
    whole_runtime: bool = False,
    user_mode: bool = False,
) -> Fit:
    """Fits and validates every model on a samples table, a study's directory or Mosmodel's results.

    Where the samples have user time, system time and faults, faults predict system time and the
    models predict the rest, unless `whole_runtime` is set. `user_mode` takes the table's `:u`
    events in place of its totals.
    """
    if clock_hz is not None and not 1e6 <= clock_hz < 1e12:
        raise PagelabError(f"{clock_hz:g} is not a clock rate; give hertz, as in 2.6e9")
    if not isinstance(samples, pd.DataFrame) and is_mosmodel(Path(samples)):
        samples = import_mosmodel(samples)
    runs = read_samples(samples, user_mode=user_mode)
    if user_mode and not runs.attrs["user_mode"]:
        raise PagelabError(
            "--user-mode needs a table with events such as dtlb_load_misses.walk_active:u, and "
            "these samples have none for H, M or C; leave it out to use the columns that they have"
        )
    return fit_models(runs, clock_hz, whole_runtime)


def import_mosmodel(directory: StrPath) -> pd.DataFrame:
    """The samples table of Mosmodel's project, of an experiment or of its results: a row a repeat.

    Broken and missing repeats are logged as warnings. `attrs["notes"]` has what else to know.
    """
    results = read_mosmodel(Path(directory))
    for problem in results.problems:
        _log.warning("%s", problem)
    table = pd.DataFrame(results.rows).astype(dict.fromkeys(NUMBERS, float))
    table.attrs["notes"] = results.notes
    return table


def predict(
    model: Fit | StrPath, rows: StrPath | pd.DataFrame, *, name: str | None = None
) -> pd.DataFrame:
    """Predicts `runtime`, `low`, `high` and `extrapolated` for each row.

    `model` is a fit, a saved one, or a study's directory; `name` picks other than its default.
    A fit with energy adds `energy`, `energy_low`, `energy_high` and `energy_extrapolated`.
    """
    fitted = load_fit(model)
    table = read_samples(rows, need_runtime=False, user_mode=bool(fitted.user_mode))
    if {fitted.user_mode, table.attrs["user_mode"]} == {True, False}:
        kinds = ["totals", "counts of user mode (:u)"]
        theirs, ours = kinds if fitted.user_mode else reversed(kinds)
        raise PagelabError(f"the model was fitted to {ours}, and the table has only {theirs}")
    predictions = predict_rows(fitted, table, name)
    for note in table.attrs["notes"]:
        _log.info("%s", note)
    return predictions


def load_fit(model: Fit | StrPath) -> Fit:
    """Opens a saved fit, or that of a study's directory."""
    if isinstance(model, Fit):
        return model
    if Path(model).is_dir():
        if not Path(model, "model.json").exists():
            raise PagelabError(f"{model} holds no model; finish a study there without --quick")
        model = Path(model, "model.json")
    return Fit.load(model)
