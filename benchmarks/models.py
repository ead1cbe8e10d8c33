"""How well the runtime models predict layouts that they have not seen, and how long they take.

Give it any tables of real samples; the made-up programs of `model_shapes` always run.
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np

import pagelab
from markdown_table import print_table
from model_shapes import CURVED, OTHERS, Shape
from pagelab.formats.samples.table import read_samples
from pagelab.models.validation import fit_models

COMPARED = ["poly1", "poly3", "mosmodel", "guarded"]
FOLDS = 10


def real_row(path: Path) -> list[str]:
    fit, runs = pagelab.fit(path), read_samples(path)
    medians, covered = fit.frame(), []
    for fold in range(FOLDS):
        held = medians.iloc[fold::FOLDS]
        rest = fit_models(runs[~runs["layout"].isin(held.index)], names=["guarded"])
        predicted = pagelab.predict(rest, held)
        covered += list(held["runtime"].between(predicted["low"], predicted["high"]))
    errors = [fit.models[it].cv_max_error if it in fit.models else None for it in COMPARED]
    errors += [fit.constant_cv_max_error, fit.noise.max_error if fit.noise else None]
    cells = [f"{error:.1%}" if error is not None else "" for error in errors]
    return [path.stem, *cells, f"{np.mean(covered):.0%}"]


def made_up_row(name: str, shape: Shape, seeds: int) -> list[str]:
    line, guarded, covered = [], [], []
    for seed in range(seeds):
        fit = fit_models(read_samples(shape.samples(seed)), names=["poly1", "guarded"])
        line.append(fit.models["poly1"].cv_max_error or np.nan)
        guarded.append(fit.models["guarded"].cv_max_error or np.nan)
        unseen = shape.unseen(seed)
        predicted = pagelab.predict(fit, unseen)
        covered.append(unseen["runtime"].between(predicted["low"], predicted["high"]).mean())
    figures = [np.median(line), np.median(guarded), max(guarded), np.mean(covered)]
    return [name, *(f"{figure:.1%}" for figure in figures)]


def timing_row(with_energy: bool) -> list[str]:
    table = Shape(CURVED["convex, with a cost of H"].runtime, layouts=100).samples(0)
    table["faults"] = np.random.default_rng(0).uniform(1e3, 1e6, len(table))
    if with_energy:
        table["energy"] = table["runtime"] * 2e-8
    start = time.perf_counter()
    pagelab.fit(table)
    return ["runtime" + " and energy" * with_energy, f"{time.perf_counter() - start:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="samples with a layout column")
    parser.add_argument("--seeds", type=int, default=8, help="for each made-up program")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_table(["every model on 100 layouts", "seconds"], map(timing_row, (False, True)))
    if arguments.tables:
        header = ["samples", *COMPARED, "a constant", "noise alone", "coverage"]
        print_table(header, map(real_row, arguments.tables))
    if arguments.seeds:
        print_table(
            ["made-up program", "poly1, median", "guarded, median", "guarded, worst", "coverage"],
            (made_up_row(name, it, arguments.seeds) for name, it in (CURVED | OTHERS).items()),
        )


if __name__ == "__main__":
    main()
