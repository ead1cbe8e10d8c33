from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import (
    emit,
    say,
    stdout_kept_for,
    warn,
)
from pagelab.cli.progress import ProgressDisplay
from pagelab.run.verbatim import shell_line, shell_word

if TYPE_CHECKING:
    from pagelab.advice.results import ProgramAdvice


def advise(
    directories: Annotated[list[Path], Argument(metavar="DIR...", show_default=False)],
    budget: Annotated[
        str | None,
        Option(metavar="SIZE", help="The most memory on huge pages, for all studies together."),
    ] = None,
    core_budget: Annotated[
        int | None, Option(metavar="N", help="The number of cores to split between the studies.")
    ] = None,
    objective: Annotated[
        Literal["time", "slowdown", "energy"],
        Option(
            case_sensitive=False,
            help="What a split minimises: total time, the worst slowdown, or energy.",
        ),
    ] = "time",
    no_run: Annotated[
        bool, Option("--no-run", help="Do not run the program, to confirm or to name its memory.")
    ] = False,
    repeats: Annotated[
        int | None,
        Option(metavar="N", help="The most rounds of confirming runs. [default: as needed]"),
    ] = None,
    details: options.Details = False,
    reserve: options.Reserve = False,
    json: options.Json = None,
) -> None:
    """Say where to spend huge pages, confirm it, and show the simplest way to deploy."""
    # Imported late, to keep it out of the start-up of `pagelab --help`.
    from pagelab.advice.text import split_table

    try:
        # The solver may print to standard output.
        with ProgressDisplay() as display, stdout_kept_for(json):
            advice = pagelab.advise(
                directories,
                budget=budget,
                core_budget=core_budget,
                objective=objective,
                run=not no_run,
                repeats=repeats,
                reserve=reserve,
                on_progress=display.show,
            )
    except KeyboardInterrupt:
        say("interrupted; --no-run advises without running the program")
        raise Exit(130) from None
    parts, is_alone = [], len(advice.programs) == 1
    for program in advice.programs:
        for warning in program.warnings:
            warn(warning if is_alone else f"{program.study}: {warning}")
        parts += [] if is_alone else [f"== {program.study}: {shell_line(program.command)}"]
        parts += _paragraphs(program, details)
    parts += [str(split_table(advice.split))] if advice.split else []
    emit(advice.to_dict(), json, "\n\n".join(parts))


def _paragraphs(advice: "ProgramAdvice", details: bool) -> list[str]:
    from pagelab.advice import text
    from pagelab.study.screen import as_text

    assert advice.decision
    # The study's command is for its own directory, which may not be this one.
    from_here = {"action": advice.deployment.command} if advice.outcome == "helps" else {}
    parts = [as_text(advice.decision.model_copy(update=from_here), with_systemd=details)]
    if note := advice.deployment.reason.removeprefix(advice.sentence).strip():
        parts.append(note)
    if advice.layout:
        parts.append(f"{text.layout_sentence(advice)}\nLayout: {shell_word(advice.layout.file)}")
    if advice.hot_memory:
        places = ("\n      ".join(text.hot_memory_lines(hot)) for hot in advice.hot_memory)
        parts.append("\n  ".join(["The memory in it, by simulated walks:", *places]))
    if advice.curve and details:
        parts.append(str(text.curve_table(advice.curve, advice.layout)))
    if advice.confirmation and details:
        parts.append(str(text.confirmation_table(advice.confirmation)))
    return [*parts, f"Report: {shell_word(advice.report)}"]
