"""The linear models' errors against Mosmodel's."""

import pagelab
from markdown_table import format_table
from reproduce.cells import largest, percent
from reproduce.lab import Lab

LINEAR = ("basu", "gandhi", "pham", "alam", "yaniv")
FITTED = ("poly1", "poly3", "mosmodel", "guarded")


def errors(fit: pagelab.Fit) -> list[float | None]:
    """The first five are determined by the baselines, so they have no layout to hold out."""
    on_all = [fit.models[it].max_error if it in fit.models else None for it in LINEAR + FITTED]
    held_out = [fit.models[it].cv_max_error if it in fit.models else None for it in FITTED]
    return [*on_all, *held_out, fit.noise.max_error if fit.noise else None]


def section(lab: Lab) -> str:
    fits = {name: study.fit for name, study in lab.studies.items() if study.fit}
    rows = {f"{name} ({len(fit.points)})": errors(fit) for name, fit in fits.items()}
    rows["worst"] = [largest(column) for column in zip(*rows.values(), strict=True)]
    header = ["program (layouts)", *LINEAR, *FITTED, *(f"{it}, held out" for it in FITTED), "noise"]
    table = format_table(header, ([name, *map(percent, row)] for name, row in rows.items()))
    sources = sorted({fit.counts_source or "absent" for fit in fits.values()})
    return (
        "## Runtime models\n\n"
        '"Predicting Execution Times With Partial Simulations in Virtual Memory Research: Why and '
        'How" finds maximal errors of 25–192% for the linear models, and under 3% for Mosmodel, '
        "or 4.3% on held-out layouts.\n\n"
        f"Maximal errors. Runtimes are measured, and H, M and C are {' or '.join(sources)}. "
        f'"Noise" is what a perfect model would typically show.\n\n{table}'
    )
