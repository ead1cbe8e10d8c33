"""Large tables, and tables that do not name their layouts."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pagelab as library
from pagelab.formats.samples.table import read_samples
from pagelab.models import polynomial, validation
from pagelab.models.intervals import remoteness


def table(count):
    generator = np.random.default_rng(0)
    share, noise = generator.uniform(size=(2, count))
    columns = {"walks": 5e6 * share + 1e5 * noise, "walk_cycles": 2e8 * share}
    return pd.DataFrame(columns).assign(runtime=2 + share + noise / 99)


def test_memory_grows_with_the_rows_and_the_samples_and_not_with_their_product():
    rows = table(8000)
    fit = validation.fit_models(read_samples(rows), names=["poly1"])
    tracemalloc.start()
    try:
        predicted = library.predict(fit, rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2000 * len(rows)
    assert predicted["extrapolated"].mean() < 0.01
    inside = rows["runtime"].between(predicted["low"], predicted["high"])
    assert inside.mean() > 0.95


def test_leverage_is_that_of_the_textbook():
    seen, rows = np.random.default_rng(0).normal(size=(2, 30, 3))
    design, new = (np.column_stack([np.ones(30), it]) for it in (seen, rows))
    leverage = np.diag(new @ np.linalg.inv(design.T @ design) @ new.T)
    assert remoteness(rows, seen, np.ones(3)).noise == pytest.approx(1 + leverage)


def test_a_large_table_is_fitted_a_few_times_over(monkeypatch):
    line, sizes = polynomial.FAMILIES[0], []

    def counting(samples):
        sizes.append(len(samples.points))
        return line.fit(samples)

    monkeypatch.setattr(validation, "FAMILIES", [replace(line, fit=counting)])
    validation.fit_models(read_samples(table(15_000)))
    assert sum(sizes) == 5 * 15_000


def test_repeats_without_a_name_do_not_flatter_the_held_out_error():
    generator = np.random.default_rng(0)
    cycles = np.repeat(np.linspace(1e8, 1e9, 6), 5) * generator.normal(1, 0.001, 30)
    runtimes = np.repeat([2.0, 2.6, 2.2, 2.9, 2.5, 3.3], 5) * generator.normal(1, 0.001, 30)
    unnamed = pd.DataFrame({"walk_cycles": cycles, "runtime": runtimes})
    named = unnamed.assign(layout=np.repeat(list("abcdef"), 5))
    errors = [
        validation.fit_models(read_samples(it), names=["poly3"]).models["poly3"].cv_max_error
        for it in (unnamed, named)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)
