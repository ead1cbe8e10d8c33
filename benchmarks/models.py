"""How well the runtime models predict layouts that they have not seen, and how long they take.

Give it any tables of real samples; the made-up programs of `model_shapes` and `model_tables`
run without any.
"""

import argparse
import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pagelab
from markdown_table import print_table
from model_shapes import CURVED, OTHERS, Shape
from model_tables import BENT, STRAIGHT
from pagelab.formats.samples.table import read_samples
from pagelab.models.validation import fit_models

COMPARED = ["poly1", "poly3", "mosmodel", "guarded"]
FOLDS = 10
#: The fewest and the most layouts of a short study.
SHORT = (6, 14)
#: Errors within this factor of each other are a tie.
TIE = 1.05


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


def contest_row(name: str, tables: Iterable[pd.DataFrame]) -> list[str]:
    """`guarded`'s held-out maximal error over that of `poly1`."""
    fits = (fit_models(runs, names=["poly1", "guarded"]).models for runs in tables)
    errors = np.array([[it["guarded"].cv_max_error, it["poly1"].cv_max_error] for it in fits])
    ratios = errors[:, 0] / errors[:, 1]
    wins, losses = (ratios < 1 / TIE).sum(), (ratios > TIE).sum()
    counts = [wins, len(ratios) - wins - losses, losses]
    return [name, *map(str, counts), f"{np.exp(np.log(ratios).mean()):.2f}", f"{ratios.max():.2f}"]


def short_studies(path: Path, count: int) -> Iterator[pd.DataFrame]:
    """Both baselines and a few other layouts, with two or three runs of each."""
    runs, generator = read_samples(path), np.random.default_rng(0)
    baselines = list(fit_models(runs, names=["poly1"]).baselines.values())
    others = sorted(set(runs["layout"]) - set(baselines))
    for _ in range(count):
        size = generator.integers(*SHORT, endpoint=True) - len(baselines)
        chosen = runs["layout"].isin([*baselines, *generator.permutation(others)[:size]])
        shuffled = runs[chosen].sample(frac=1, random_state=generator)
        yield shuffled.groupby("layout").head(int(generator.integers(2, 4)))


def contest_rows(paths: list[Path], count: int) -> Iterator[list[str]]:
    for path in paths:
        yield contest_row(f"parts of {path.stem}", short_studies(path, count))
    for at, (name, kind) in enumerate((STRAIGHT | BENT).items()):
        seeds = range(at * count, (at + 1) * count)
        yield contest_row(name, (read_samples(kind.runs(seed, SHORT)) for seed in seeds))


def timing_row(layouts: int, with_energy: bool) -> list[str]:
    table = Shape(CURVED["convex, with a cost of H"].runtime, layouts=layouts).samples(0)
    table["faults"] = np.random.default_rng(0).uniform(1e3, 1e6, len(table))
    if with_energy:
        table["energy"] = table["runtime"] * 2e-8
    start = time.perf_counter()
    pagelab.fit(table)
    return [
        f"{layouts} layouts" + ", with energy" * with_energy,
        f"{time.perf_counter() - start:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="samples with a layout column")
    parser.add_argument("--seeds", type=int, default=8, help="for each made-up program")
    parser.add_argument("--studies", type=int, default=50, help="short ones, of each kind")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_table(
        ["every model on", "seconds"], map(timing_row, (100, 100, 500), (False, True, False))
    )
    if arguments.tables:
        header = ["samples", *COMPARED, "a constant", "noise alone", "coverage"]
        print_table(header, map(real_row, arguments.tables))
    if arguments.seeds:
        print_table(
            ["made-up program", "poly1, median", "guarded, median", "guarded, worst", "coverage"],
            (made_up_row(name, it, arguments.seeds) for name, it in (CURVED | OTHERS).items()),
        )
    if arguments.studies:
        print_table(
            ["short studies", "wins", "ties", "losses", "mean ratio", "worst ratio"],
            contest_rows(arguments.tables, arguments.studies),
        )


if __name__ == "__main__":
    main()
