"""`study`: baselines, one trace, layouts, timed runs, models and a report."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.host.cpu import Cpu, load_cpu
from pagelab.host.memory import host_reclaims_free_memory
from pagelab.layouts.generators import PAPER_LAYOUT_COUNT
from pagelab.layouts.layout import Pool
from pagelab.layouts.specs import build_layout
from pagelab.measure.backing import BackingChoice, page_needs, pages_at_hand
from pagelab.measure.plan import Conditions
from pagelab.measure.program import Arguments, as_arguments, find_program, front_end
from pagelab.runner.directory import StudyDirectory
from pagelab.runner.identity import REMEDY
from pagelab.runner.records import ALL_2M, ALL_4K, SimulationFile
from pagelab.runner.schedule import Stability
from pagelab.runner.summary import Study
from pagelab.runner.trial import Trials
from pagelab.sim.valgrind import find_valgrind
from pagelab.workflows.reporting import write_results
from pagelab.workflows.study_steps import Progress, StudyInProgress

_log = logging.getLogger(__name__)


def study(
    command: Arguments,
    directory: StrPath,
    *,
    layouts: int = PAPER_LAYOUT_COUNT,
    repeats: int = 8,
    precision: float = 0.03,
    quick: bool = False,
    trace: bool = True,
    stdin: StrPath | None = None,
    prepare: str | None = None,
    timeout: float | None = None,
    cpu: StrPath | Cpu = "host",
    backing: BackingChoice = "auto",
    reserve: bool = False,
    strict: bool = False,
    target: str | None = None,
    bases: Mapping[Pool, int] | None = None,
    warm_memory: bool | None = None,
    seed: int = 0,
    restart: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Study:
    """Finds how a command's runtime depends on its layout, continuing any study in `directory`.

    The arguments are the flags of `pagelab study`. Messages go to the `pagelab` logger.
    """
    if (
        layouts < 0
        or repeats < 1
        or not 0 <= precision < 1
        or (timeout is not None and timeout <= 0)
    ):
        raise PagelabError(
            "a study needs --layouts of 0 or more, --repeats of 1 or more, a --precision "
            "from 0 to below 1, and any --timeout above 0"
        )
    if (
        stdin is not None
        and not Path(stdin).is_file()
        and (prepare is None or Path(stdin).exists())
    ):
        raise PagelabError(f"--stdin {stdin} is not a file; every run must be able to read it anew")
    folder = StudyDirectory(Path(directory))
    input_file = None if stdin is None else Path(stdin)
    if warm_memory is None:
        warm_memory = host_reclaims_free_memory()
    arguments, conditions = as_arguments(command), Conditions(backing, strict, target)
    trials = Trials(
        arguments, input_file, prepare, conditions, bases or {}, timeout, folder.output, warm_memory
    )

    # Whatever is lacking should show before the first run, and before --restart discards anything.
    front_end(find_program(arguments[0]))
    baselines = {ALL_4K: trials.layout(), ALL_2M: build_layout(trials.layout(), "all")}
    preset = load_cpu(cpu)
    has_trace = not restart and (folder.trace.exists() or folder.simulation.exists())
    if trace and not quick and not has_trace:
        try:
            find_valgrind()
        except PagelabError as error:
            raise PagelabError(f"{error}, or use --quick or --no-trace") from error

    with pages_at_hand(page_needs(baselines[ALL_2M]), backing, reserve) as source, folder.claimed():
        trials.conditions = replace(conditions, backing=source)
        if restart:
            folder.clear()
        job = StudyInProgress(folder, trials, Stability(repeats, precision), seed, on_progress)
        if job.simulation:
            _require_same_layouts(job.simulation, folder, preset, layouts, seed, quick)
        job.measure("baselines", baselines)
        job.announce(layouts, quick, trace)
        if not quick:
            simulation = job.simulation or job.choose_layouts(baselines, preset, layouts, trace)
            chosen = {name: trials.layout(windows) for name, windows in simulation.layouts.items()}
            job.measure("layouts", chosen)
        _log.info("Writing the report.")
        return write_results(folder)


def _require_same_layouts(
    simulation: SimulationFile, folder: StudyDirectory, cpu: Cpu, count: int, seed: int, quick: bool
) -> None:
    if not quick and (simulation.layout_count, simulation.seed, simulation.cpu) != (
        count,
        seed,
        cpu,
    ):
        raise PagelabError(
            f"{folder.path} holds a study with --layouts {simulation.layout_count}, "
            f"--seed {simulation.seed} and the CPU {simulation.cpu.name} as it then was; "
            f"give those, {REMEDY}"
        )
