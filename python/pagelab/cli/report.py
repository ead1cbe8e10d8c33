import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pagelab.cli import options
from pagelab.cli.fit import describe_fit
from pagelab.cli.output import emit, require_writable, say, spare_the_study, warn

if TYPE_CHECKING:
    from pagelab import Study


def report(
    directory: Annotated[Path, Argument(metavar="DIR", show_default=False)],
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write each chart there, as SVG and PDF.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Rebuild a study's report from the runs that it has recorded."""
    from pagelab.study.reporting import rebuild_report  # Late, since it loads pandas.

    require_writable(json)
    spare_the_study(json, directory, but="summary.json")
    study = rebuild_report(directory, figures)
    if figures:
        say(f"Wrote each chart to {figures}, as SVG and PDF.")
    show_study(study, directory, json)


def show_study(study: "Study", directory: Path, json: Path | None) -> None:
    # Imported late, to keep it out of every other command's start-up.
    from pagelab.study.sentences import describe_1g, describe_scaling

    for warning in study.warnings:
        warn(warning)
    if study.disturbances:
        say("Less noise is possible:" + "".join(f"\n  - {it}" for it in study.disturbances))
    parts = [describe_fit(study.fit)] if study.fit else []
    parts += filter(None, [describe_1g(study), describe_scaling(study)])
    parts += filter(None, [study.verdict.gap_sentence])
    parts += [study.verdict.sentence, f"Report: {shlex.quote(str(directory / 'report.html'))}"]
    emit(study.to_dict(), json, "\n\n".join(parts))
