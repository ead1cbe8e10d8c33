from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pagelab.cli import options
from pagelab.cli.fit import describe_fit
from pagelab.cli.output import emit, say, warn
from pagelab.run.verbatim import shell_word

if TYPE_CHECKING:
    from pagelab import Study


def report(
    directory: Annotated[Path, Argument(metavar="DIR", show_default=False)],
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write each chart there, as SVG and PDF.")
    ] = None,
    details: options.Details = False,
    json: options.Json = None,
) -> None:
    """Rebuild a study's report from the runs that it has recorded."""
    from pagelab.study.reporting import rebuild_report  # Late, since it loads pandas.

    study = rebuild_report(directory, figures)
    if figures:
        say(f"Wrote each chart to {figures}, as SVG and PDF.")
    show_study(study, directory, json, details)


def show_study(study: "Study", directory: Path, json: Path | None, details: bool) -> None:
    # Imported late, to keep them out of every other command's start-up.
    from pagelab.study.screen import as_text
    from pagelab.study.sentences import describe_1g, describe_model, describe_scaling

    assert study.decision
    notes = [it for it in study.warnings if it not in study.decision.caveats]
    parts: list[str | None] = [as_text(study.decision, study.subject.service is not None)]
    parts += [describe_1g(study), describe_scaling(study)]
    if details:
        for note in notes:
            warn(note)
        if study.disturbances:
            say("Less noise is possible:" + "".join(f"\n  - {it}" for it in study.disturbances))
        if because := study.decision.unsliced_because:
            say(f"Time slices were not used, because {because}.")
        parts += [study.verdict.sensitivity_sentence, study.verdict.gap_sentence]
        parts.append(describe_fit(study.fit) if study.fit else None)
    more = f" ({len(notes)} further note(s) are there, or under --details)" * bool(
        notes and not details
    )
    last = [
        None if details else describe_model(study),
        f"Report: {shell_word(str(directory / 'report.html'))}{more}",
    ]
    parts.append("\n".join(filter(None, last)))
    emit(study.to_dict(), json, "\n\n".join(filter(None, parts)))
