"""`study`: baselines, one trace, layouts, timed runs, models and a report."""

import logging
from collections.abc import Callable
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.host.cpu import Cpu, load_cpu
from pagelab.host.memory import host_reclaims_free_memory
from pagelab.layouts.formats import build_layout
from pagelab.layouts.generators import PAPER_LAYOUT_COUNT
from pagelab.layouts.layout import Layout
from pagelab.measure.backing import BackingChoice, choose_backings
from pagelab.measure.program import Command, as_arguments, find_program, require_preloadable
from pagelab.runner.directory import StudyDirectory
from pagelab.runner.identity import (
    REMEDY,
)
from pagelab.runner.records import (
    ALL_2M,
    ALL_4K,
    SimulationFile,
)
from pagelab.runner.schedule import Stability
from pagelab.runner.summary import Study
from pagelab.runner.trial import Trials
from pagelab.sim.valgrind import find_valgrind
from pagelab.workflows.reporting import write_results
from pagelab.workflows.study_steps import Progress, StudyInProgress

_log = logging.getLogger(__name__)


def study(
    command: Command,
    directory: StrPath,
    *,
    layouts: int = PAPER_LAYOUT_COUNT,
    repeats: int = 8,
    precision: float = 0.03,
    quick: bool = False,
    stdin: StrPath | None = None,
    prepare: str | None = None,
    timeout: float | None = None,
    cpu: StrPath | Cpu = "host",
    backing: BackingChoice = "auto",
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
    trials = Trials(
        as_arguments(command), input_file, prepare, backing, timeout, folder.output, warm_memory
    )

    # Whatever is lacking should show before the first run, and before --restart discards anything.
    require_preloadable(find_program(trials.arguments[0]))
    baselines = {ALL_4K: Layout(), ALL_2M: build_layout(huge="all")}
    choose_backings(baselines[ALL_2M], backing)
    preset = load_cpu(cpu)
    if not quick and (restart or not (folder.trace.exists() or folder.simulation.exists())):
        try:
            find_valgrind()
        except PagelabError as error:
            raise PagelabError(f"{error}, or use --quick, which needs no trace") from error

    with folder.claimed():
        if restart:
            folder.clear()
        job = StudyInProgress(folder, trials, Stability(repeats, precision), seed, on_progress)
        if job.simulation:
            _require_same_layouts(job.simulation, folder, preset, layouts, seed, quick)
        job.measure("baselines", baselines)
        job.announce(layouts, quick)
        if not quick:
            simulation = job.simulation or job.simulate(baselines, preset, layouts)
            chosen = {name: Layout(windows) for name, windows in simulation.layouts.items()}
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
