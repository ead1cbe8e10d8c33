"""`study`: baselines, one trace, layouts, timed runs, models and a report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.host.cpu import Cpu, resumed_cpu
from pagelab.host.memory import host_reclaims_free_memory
from pagelab.host.reservation import Need
from pagelab.layouts.generators import PAPER_LAYOUT_COUNT
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, Pool
from pagelab.layouts.specs import build_layout
from pagelab.run.backing import BackingChoice, page_needs
from pagelab.run.plan import Conditions
from pagelab.run.program import (
    Arguments,
    as_arguments,
    require_rereadable,
    require_runnable,
)
from pagelab.sim.valgrind import find_valgrind
from pagelab.study.directory import StudyDirectory
from pagelab.study.identity import REMEDY
from pagelab.study.layouts import Chooser, begin_layouts
from pagelab.study.options import (
    build_rig,
    choose_counters,
    describe_service,
    thread_counts,
    thread_sweep,
    with_threads,
)
from pagelab.study.profile import Sources
from pagelab.study.reporting import write_results
from pagelab.study.steps import Progress, StudyInProgress
from pagelab.study.summary import Study
from pagelab.timing.records import ALL_2M, ALL_4K, SimulationFile
from pagelab.timing.schedule import Stability
from pagelab.timing.trial import Trials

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
    cores: str | None = None,
    node: int | None = None,
    counters: bool = True,
    profile: StrPath = "auto",
    adaptive: bool = False,
    validate_1g: bool = False,
    threads: Sequence[int] = (),
    client: str | None = None,
    client_cores: str | None = None,
    ready: str | None = None,
    load: str | None = None,
    stop: str | None = None,
    merit: str | None = None,
    lower_is_better: bool = False,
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
        or (timeout is not None and not timeout > 0)
    ):
        raise PagelabError(
            "a study needs --layouts of 0 or more, --repeats of 1 or more, a --precision "
            "from 0 to below 1, and any --timeout above 0"
        )
    if prepare is None or (stdin is not None and Path(stdin).exists()):  # It may make the file.
        require_rereadable(stdin)
    folder = StudyDirectory(Path(directory))
    input_file = None if stdin is None else Path(stdin)
    if warm_memory is None:
        warm_memory = host_reclaims_free_memory()
    if quick and (adaptive or validate_1g):
        raise PagelabError("--quick runs no layouts; leave out --adaptive and --validate-1g")
    arguments, conditions = as_arguments(command), Conditions(backing, strict, target)
    counts = thread_counts(
        threads, prepare=prepare, client=client, ready=ready, load=load, stop=stop
    )
    service = describe_service(
        client, ready=ready, load=load, stop=stop, merit=merit, lower_is_better=lower_is_better
    )

    # Whatever is lacking should show before the first run, and before --restart discards anything.
    require_runnable(arguments)
    earlier = None if restart else folder.read_simulation()
    preset = resumed_cpu(cpu, earlier.cpu if earlier else None)
    plan, uncounted_because = choose_counters(preset, counters)
    rig = build_rig(cores, node, client_cores, service, plan, max(counts, default=None))
    trials = Trials(
        with_threads(arguments, rig.threads),
        input_file,
        prepare,
        conditions,
        bases or {},
        timeout,
        folder.output,
        warm_memory,
        rig=rig,
    )
    baselines = {ALL_4K: trials.layout(), ALL_2M: build_layout(trials.layout(), huge="all")}
    sources = Sources.choose(profile, trace, rig, preset, trials.layout())
    will_trace = not (quick or earlier or sources.untraced_because)
    if will_trace and (restart or not folder.trace.exists()):
        try:
            find_valgrind()
        except PagelabError as error:
            raise PagelabError(f"{error}, or use --quick or --no-trace") from error
    if adaptive and not earlier and sources.untraced_because and not sources.sampled_from:
        raise PagelabError(
            "--adaptive needs a miss profile; leave out --no-trace, or give --profile"
        )
    if validate_1g:
        with rig.pages_for({PAGE_1G: Need(1, is_open_ended=True)}, backing, reserve):
            pass

    with (
        rig.pages_for(page_needs(baselines[ALL_2M]), backing, reserve) as source,
        folder.claimed(),
    ):
        trials.conditions = replace(conditions, backing=source)
        if restart:
            folder.clear()
        stability = Stability(repeats, precision)
        job = StudyInProgress(folder, trials, stability, seed, on_progress, uncounted_because)
        if job.simulation and not quick:
            _require_same_layouts(job.simulation, folder, preset, layouts, seed, adaptive)
            _require_same_profile(job.simulation, folder, profile, sources)
        job.measure("baselines", baselines)
        job.announce(layouts, quick, trace=not sources.untraced_because)
        if not quick:
            begun = job.simulation or begin_layouts(
                job, baselines, sources, preset, layouts, adaptive
            )
            _time_layouts(Chooser(job, begun, validate_1g), reserve)
        if counts:
            job.sweep(thread_sweep(trials, arguments, counts))
        _log.info("Writing the report.")
        return write_results(folder)


#: What a campaign's file may say of a study, with the types.
STUDY_OPTIONS = {
    name: parameter.annotation
    for name, parameter in signature(study).parameters.items()
    # With `restart`, every retry would discard the runs so far.
    if parameter.kind == parameter.KEYWORD_ONLY and name not in ("restart", "on_progress")
}


def _time_layouts(chooser: Chooser, reserve: bool) -> None:
    job, needs = chooser.job, {}
    if chooser.with_1g:
        needs = page_needs(chooser.add_1g())
        needs.pop(PAGE_2M, None)  # Those are at hand already.
    with job.trials.rig.pages_for(needs, job.trials.conditions.backing, reserve and bool(needs)):
        if chooser.simulation.adaptive:
            chooser.adapt()
        job.measure("layouts", chooser.layouts())


def _require_same_layouts(
    simulation: SimulationFile,
    folder: StudyDirectory,
    cpu: Cpu,
    count: int,
    seed: int,
    adaptive: bool,
) -> None:
    then = simulation.layout_count, simulation.seed, simulation.cpu, simulation.adaptive
    if then != (count, seed, cpu, adaptive):
        raise PagelabError(
            f"{folder.path} holds a study with --layouts {simulation.layout_count}, "
            f"--seed {simulation.seed}, {'' if simulation.adaptive else 'no '}--adaptive and the "
            f"CPU {simulation.cpu.name} as it then was; give those, {REMEDY}"
        )


def _require_same_profile(
    simulation: SimulationFile, folder: StudyDirectory, profile: StrPath, sources: Sources
) -> None:
    if profile != "auto" and simulation.sampled_from != sources.sampled_from:
        raise PagelabError(
            f"the layouts in {folder.path} came from another miss profile; leave out --profile, "
            f"{REMEDY}"
        )
