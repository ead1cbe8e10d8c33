from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import require_writable, say
from pagelab.cli.progress import ProgressDisplay
from pagelab.cli.report import show_study
from pagelab.errors import PagelabError
from pagelab.layouts.specs import parse_bases


def study(
    command: options.Program,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The study's directory.")
    ] = Path("pagelab-study"),
    layouts: Annotated[int, Option(metavar="N", help="Layouts besides the baselines.")] = 54,
    repeats: Annotated[int, Option(metavar="N", help="The most runs of one layout.")] = 8,
    precision: Annotated[
        float,
        Option(
            metavar="FRACTION",
            help="Stop repeating a layout once its mean is known this well; 0 never stops early.",
        ),
    ] = 0.03,
    quick: Annotated[bool, Option("--quick", help="Stop after the baselines.")] = False,
    no_trace: Annotated[
        bool, Option("--no-trace", help="Do without Valgrind, and so without simulated counts.")
    ] = False,
    stdin: Annotated[
        Path | None, Option(metavar="FILE", help="The program's standard input.")
    ] = None,
    prepare: Annotated[
        str | None,
        Option(metavar="COMMAND", help="A shell command to run, untimed, before each run."),
    ] = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Stop and reject a timed run that takes longer."),
    ] = None,
    cpu: options.CpuName = "host",
    backing: options.Backing = "auto",
    reserve: options.Reserve = False,
    strict: options.Strict = False,
    target: options.Target = None,
    base: options.Base = None,
    warm_memory: Annotated[
        bool | None,
        Option(
            help="Touch free memory before each run. [default: if a hypervisor reclaims it]",
            show_default=False,
        ),
    ] = None,
    seed: Annotated[
        int, Option(metavar="N", help="Seeds the random layouts and the order of runs.")
    ] = 0,
    restart: Annotated[bool, Option("--restart", help="Discard the study that is in DIR.")] = False,
    json: options.Json = None,
) -> None:
    """Find how a program's runtime depends on which of its memory is on huge pages."""
    # Imported late, to keep it out of every other command's start-up.
    from pagelab.runner.directory import StudyDirectory

    if json and json.parent.resolve() != output.resolve():
        require_writable(json)
    elif json and json.name != "summary.json" and StudyDirectory(output).owns(json.name):
        raise PagelabError(f"--json {json} would replace one of the study's own files")
    try:
        with ProgressDisplay() as display:
            results = pagelab.study(
                command,
                output,
                layouts=layouts,
                repeats=repeats,
                precision=precision,
                quick=quick,
                trace=not no_trace,
                stdin=stdin,
                prepare=prepare,
                timeout=timeout,
                cpu=cpu,
                backing=backing,
                reserve=reserve,
                strict=strict,
                target=target,
                bases=parse_bases(base or ()),
                warm_memory=warm_memory,
                seed=seed,
                restart=restart,
                on_progress=display.show,
            )
    except KeyboardInterrupt:
        without = ", without --restart," if restart else ""
        say(f"interrupted; finished runs are kept, and the same command{without} continues")
        raise Exit(130) from None
    show_study(results, output, json)
