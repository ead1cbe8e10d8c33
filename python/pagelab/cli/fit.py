from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import emit
from pagelab.report.model_errors import error_table
from pagelab.units import optional

if TYPE_CHECKING:
    from pagelab.models.fitted import Fit, Models


def fit(
    samples: Annotated[Path, Argument(metavar="TABLE|DIR", show_default=False)],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="MODEL", help="Save the models for `predict`."),
    ] = None,
    clock: Annotated[
        float | None,
        Option(metavar="HZ", help="The measured clock rate, if runtimes are in seconds."),
    ] = None,
    whole_runtime: Annotated[
        bool,
        Option("--whole-runtime", help="Let H, M and C explain system time too, as published."),
    ] = False,
    user_mode: Annotated[
        bool, Option("--user-mode", help="Take the table's :u events in place of its totals.")
    ] = False,
    json: options.Json = None,
) -> None:
    """Fit and validate every runtime model on a samples table, a study or Mosmodel's results."""
    result = pagelab.fit(samples, clock_hz=clock, whole_runtime=whole_runtime, user_mode=user_mode)
    if output:
        result.save(output)
    emit(result.to_dict(), json, describe_fit(result))


def describe_fit(result: "Fit") -> str:
    columns = [
        f"  {name}" + (f": {source}" if source != name else "")
        for name, source in result.columns.items()
    ]
    lines = [
        f"Columns used (counts: {result.counts_source or 'source not stated'}):",
        *columns,
        f"Baselines: {result.baselines['4k']} for 4K pages, {result.baselines['2m']} for 2M pages.",
        "",
        *_describe_models(result, "runtime", result.runtime_unit),
    ]
    if result.energy:
        lines += ["", *_describe_models(result.energy, "energy", "joules")]
    return "\n".join(lines)


def _describe_models(result: "Models", quantity: str, unit: str) -> list[str]:
    shares = ", ".join(
        f"{name} {optional(value, '.3f')}" for name, value in result.r_squared.items()
    )
    useless = [name for name, it in result.models.items() if it.beats_constant is False]
    noise = "Noise is unknown: no layout has repeats."
    if result.noise:
        noise = (
            f"Repeats vary by {result.noise.between_repeats:.1%}, which alone gives a maximal "
            f"error of about {result.noise.max_error:.1%}."
        )
    return [
        f"Errors of the predicted {quantity} ({unit}) on {len(result.points)} layouts:",
        str(error_table(result)),
        f"A constant is off by {result.constant_cv_max_error:.2%} on held-out layouts."
        + (f" No better than that: {', '.join(useless)}." if useless else ""),
        *_without_inputs(result),
        noise,
        f"R² with {quantity}: {shares}.",
        *(f"{name} is not fitted: {reason}." for name, reason in result.skipped.items()),
        *result.notes,
    ]


def _without_inputs(result: "Models") -> list[str]:
    model, error = result.models[result.default], result.without_inputs_cv_max_error
    if error is None or not model.models_faults_apart:
        return []
    return [f"Without H, M and C, {model.yardstick} is off by {error:.2%}."]
