"""A study's trace, which may be made before its layouts or long after them."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from pagelab.errors import PagelabError
from pagelab.files import replacing
from pagelab.run.launch import Unattended
from pagelab.run.output import Output
from pagelab.run.placement import Span, placement_mismatch
from pagelab.run.program import variables_set
from pagelab.seals import can_check, secrets_directory
from pagelab.secret_names import MASK
from pagelab.sim.bursts import WHOLE, Bursts, bursts_for
from pagelab.sim.native import or_with_valgrind
from pagelab.sim.printed import require_native_output
from pagelab.sim.recording import TraceInfo, read_trace_info
from pagelab.sim.results import Simulation
from pagelab.sim.simulator import replay_layouts
from pagelab.sim.tool import Untraceable
from pagelab.sim.tracee import Tracee
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import SimulationFile, StudyFile
from pagelab.study.identity import REMEDY, require_same_subject, with_secrets
from pagelab.study.reporting import write_results
from pagelab.timing.printed import printed_digest
from pagelab.timing.records import RunRecord
from pagelab.timing.runner import Runner
from pagelab.timing.subject import ALL_4K, NATIVE, Subject

_log = logging.getLogger(__name__)

#: Of the runs so far, the share that one trace may fail to describe.
_MOST_ASTRAY = 0.05


def with_all_secrets(study: StudyFile) -> StudyFile:
    """A stored study, made fit to run its program again."""
    study = with_secrets(study)
    # A lack in the environment gets its message from the check of the subject.
    if any("/environment/" not in at or not can_check(it) for at, it in study.withheld.items()):
        raise PagelabError(
            f"the study's secrets are not in {secrets_directory()}; give its `pagelab study` "
            "command once more, which puts them there"
        )
    return study


@contextmanager
def as_studied(folder: StudyDirectory, study: StudyFile) -> Iterator[None]:
    """In its directory and with its campaign's variables, if all else is still the same."""
    subject = study.subject
    if not Path(subject.working_directory).is_dir():
        raise PagelabError(f"the study's working directory, {subject.working_directory}, is gone")
    chosen = {name: it for name, it in subject.chosen_environment.items() if MASK not in it}
    with chdir(subject.working_directory), variables_set(chosen):
        try:
            require_same_subject(study, subject, folder.path)
        except PagelabError as error:
            raise PagelabError(str(error).removesuffix(f"; {REMEDY}")) from error
        yield


def trace_stored_study(path: Path) -> None:
    """Gives a study a whole trace, and renews what derives from it. Its runs stay."""
    folder = StudyDirectory(path.absolute())
    with folder.claimed():
        study, simulation = (
            StudyFile.load(folder.study_file),
            SimulationFile.load(folder.simulation),
        )
        study = with_all_secrets(study)
        _log.info("The study in %s has no whole trace; adding one, and keeping its runs.", path)
        with as_studied(folder, study):
            folder.prepare_for_runs()
            runner = Runner(study.subject, folder.output, folder.read_runs())
            add_trace(simulation, folder, runner, is_whole=True)
        simulation.save(folder.simulation)
        write_results(folder)


def add_trace(
    simulation: SimulationFile, folder: StudyDirectory, runner: Runner, is_whole: bool
) -> float:
    """Traces the program, and simulates the layouts so far. Returns the seconds that the latter
    took. If it fails, `simulation` and any earlier trace are unchanged."""
    user_time = median(run.user_time for run in runner.runs if run.layout == NATIVE)
    info = _trace(folder.trace, folder, runner, WHOLE if is_whole else bursts_for(user_time))
    layouts = {name: runner.subject.layout(it) for name, it in simulation.layouts.items()}
    layouts[ALL_4K] = runner.subject.layout()
    started = time.monotonic()
    replayed = replay_layouts([folder.trace], simulation.cpu, layouts, profile=True)
    seconds = time.monotonic() - started
    if others := _trace_others(info, _regions(replayed), folder, runner, bursts_for(user_time)):
        seconds *= 1 + len(others)
        replayed = replay_layouts(
            folder.other_traces, simulation.cpu, layouts, profile=True, earlier=[replayed]
        )
    results = dict(zip(layouts, replayed.results, strict=True))
    profile, printed = results[ALL_4K].profile or [], Output(folder.output).streams("trace").stdout
    simulation.trace, simulation.untraced_because = info, None
    simulation.other_placements = [it.placement for it in others]
    simulation.trace_stdout_digest = printed_digest(printed) if printed.exists() else None
    simulation.traced_regions = _regions(replayed)
    simulation.counts = {
        name: it.model_copy(update={"profile": None}) for name, it in results.items()
    }
    simulation.caveats = list(dict.fromkeys(simulation.caveats + replayed.caveats))
    if not simulation.sampled_from:
        simulation.profile = profile
    return seconds


def _regions(replayed: Simulation) -> list[int]:
    return sorted({region.address for it in replayed.results for region in it.profile or ()})


def has_outgrown_trace(simulation: SimulationFile, runs: Sequence[RunRecord]) -> bool:
    """Whether its only trace describes some runs, but later ones have strayed from it."""
    if simulation.trace is None or simulation.other_placements:
        return False
    return _MOST_ASTRAY < _astray(simulation.trace.placement, simulation.traced_regions, runs) < 1


def _placements(runs: Sequence[RunRecord]) -> list[list[Span]]:
    return [it.placement for it in runs if it.placement and not (it.rejected or it.threads)]


def _astray(placement: list[Span], regions: list[int], runs: Sequence[RunRecord]) -> float:
    """The share of the runs whose mappings lay elsewhere."""
    placed = _placements(runs)
    astray = sum(bool(placement_mismatch([placement], regions, it)) for it in placed)
    return astray / max(1, len(placed))


def _trace_others(
    first: TraceInfo, regions: list[int], folder: StudyDirectory, runner: Runner, bursts: Bursts
) -> list[TraceInfo]:
    """None if one trace will do, or if more would not help."""
    if _astray(first.placement, regions, runner.runs) <= _MOST_ASTRAY:
        return []
    _log.info("The program's mappings lie elsewhere in some runs, so one trace will not do.")
    path, *later = folder.other_traces
    second = _trace(path, folder, runner, bursts)
    # A few runs may agree by chance, so the traces must agree too to show that no race is at work.
    do_runs_agree = not _astray(_placements(runner.runs)[0], regions, runner.runs)
    if do_runs_agree and not placement_mismatch([first.placement], regions, second.placement):
        path.unlink()
        return []
    return [second, *(_trace(it, folder, runner, bursts) for it in later)]


def _trace(path: Path, folder: StudyDirectory, runner: Runner, bursts: Bursts) -> TraceInfo:
    """One that an earlier start has left is kept, if it will do."""
    streams = Output(folder.output).streams("trace")
    info = read_trace_info(path) if path.exists() and streams.stdout.exists() else None
    if info and _is_usable(info, runner.subject) and not (bursts.is_whole and info.sampling):
        return info
    with replacing(path) as unchecked:
        info = or_with_valgrind(partial(_record, unchecked, runner), bursts)
        require_studied_output(streams, folder, runner.runs, info.caveats)
    return info


def _record(path: Path, runner: Runner, bursts: Bursts | None) -> TraceInfo:
    _log.info("Tracing the program.")
    runner.prepare()
    tracee = traced(runner, "trace", bursts)
    info = tracee.record(path)
    assert tracee.unattended
    if failure := Output(runner.output).explain(info.failure, tracee.unattended):
        raise Untraceable(f"under the tracer the program {failure}")
    if not _is_usable(info, runner.subject):
        raise Untraceable(
            "the server did too little for its client to tell that work from its start; give the "
            "client more requests"
        )
    return info


def traced(runner: Runner, output: str, bursts: Bursts | None = None) -> Tracee:
    subject = runner.subject
    longest = max(max(run.runtime, run.user_time) for run in runner.runs if run.layout == NATIVE)
    return Tracee(
        subject.command,
        subject.layout(),
        bursts,
        target=subject.target,
        unattended=runner.traced_streams(output, longest),
        launcher=runner.launch_traced,
        is_marked=subject.service is not None,
    )


def require_studied_output(
    traced: Unattended, folder: StudyDirectory, runs: Sequence[RunRecord], caveats: Sequence[str]
) -> None:
    """Raises Untraceable unless a run under the tracer printed what the study's runs did."""
    native = Output(folder.output).streams(NATIVE)
    digests = [
        run.stdout_digest
        for run in runs
        if run.layout in (NATIVE, ALL_4K) and not run.rejected and not run.threads
    ]
    if native.stdout.exists():  # A user may have cleared that folder.
        require_native_output(traced, native, digests, caveats)


def _is_usable(info: TraceInfo, subject: Subject) -> bool:
    """The marks lag a little, so a client that asks for next to nothing can count as nothing."""
    start, end = info.served or (0, 0)
    return not info.failure and (subject.service is None or start < end)
