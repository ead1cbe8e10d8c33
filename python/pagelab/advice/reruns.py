"""Runs a stored study's program again: once under the tracer, and then against its baselines."""

import logging
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pagelab.advice.findings import Findings
from pagelab.advice.results import ADVISED, Confirmation, Timed
from pagelab.errors import PagelabError, file_errors
from pagelab.layouts.layout import Layout
from pagelab.layouts.specs import build_layout
from pagelab.run.backing import page_needs
from pagelab.sim.allocations import Allocations, record_allocations
from pagelab.stored import Document
from pagelab.study.identity import REMEDY, require_same_subject, trials_of
from pagelab.study.verdict import compare
from pagelab.timing.estimates import Estimate
from pagelab.timing.records import ALL_2M, ALL_4K, BASELINES, NATIVE, RunRecord
from pagelab.timing.schedule import MOST_REJECTIONS, Schedule, Stability
from pagelab.timing.trial import Trials

_log = logging.getLogger(__name__)
_PRECISION = 0.03

#: Is given the runs done, and the most runs and seconds left.
OnRun = Callable[[int, int, float], None]


class _KeptAllocations(Document):
    FORMAT: ClassVar[str] = "pagelab-advice-allocations"

    edition: str
    allocations: Allocations


@contextmanager
def _trials(findings: Findings) -> Iterator[Trials]:
    """From the study's working directory, if the program and the machine are still the same."""
    output, home = findings.folder.advice / "output", findings.study.subject.working_directory
    with file_errors("write", output):
        output.mkdir(exist_ok=True)
    if not Path(home).is_dir():
        raise PagelabError(f"the study's working directory, {home}, is gone")
    with chdir(home):
        trials = trials_of(findings.study, output)
        try:
            require_same_subject(findings.study, trials, findings.folder.path, ignored={"counted"})
        except PagelabError as error:
            raise PagelabError(str(error).removesuffix(f"; {REMEDY}")) from error
        yield trials


def kept_allocations(findings: Findings) -> Allocations | None:
    with suppress(PagelabError):
        kept = _KeptAllocations.load(findings.folder.advice / "allocations.json")
        return kept.allocations if kept.edition == findings.edition else None
    return None


def find_allocations(findings: Findings) -> Allocations:
    with _trials(findings) as trials:
        _log.info("Running the program under Valgrind, to see what allocates its hot memory.")
        trials.run_prepare()
        take = trials.take()
        found = record_allocations(
            trials.arguments,
            trials.layout(),
            trials.traced_streams("allocations", max(findings.runtime, findings.cpu_time)),
            trials.conditions.target,
            take.launch_traced,
            is_marked=trials.rig.service is not None,
        )
    if take.serving and take.serving.failure:
        raise PagelabError(f"under Valgrind, {take.serving.failure}")
    kept = _KeptAllocations(edition=findings.edition, allocations=found)
    kept.save(findings.folder.advice / "allocations.json")
    return found


def time_layout(
    findings: Findings,
    layout: Layout,
    others: Mapping[str, list[str]],
    repeats: int,
    reserve: bool,
    on_run: OnRun,
) -> list[RunRecord]:
    """Times a layout, the baselines and `others`, which are commands that run without pagelab."""
    runs: list[RunRecord] = []
    with _trials(findings) as trials:
        layouts = {ALL_4K: trials.layout(), ALL_2M: build_layout(trials.layout(), huge="all")}
        layouts[ADVISED] = layout
        names = [NATIVE, *layouts, *others]
        schedule = Schedule("baselines", names, Stability(repeats, _PRECISION), 0, [])
        backing = trials.conditions.backing
        needs = page_needs(layouts[ALL_2M])
        with trials.rig.pages_for(needs, backing, reserve and backing != "thp"):
            _log.info("Confirming the layout with real runs.")
            trials.warm_up()
            while upcoming := schedule.next_run():
                name, repeat = upcoming
                arm = replace(trials, arguments=others.get(name, trials.arguments))
                runs.append(run := arm.run(name, layouts.get(name), "baselines", repeat))
                schedule.record(run)
                if schedule.has_given_up(name) and name in BASELINES:
                    raise PagelabError(
                        f"{name} gave no sample in {MOST_REJECTIONS} tries: {run.rejected}"
                    )
                left = schedule.most_runs_left()
                on_run(schedule.runs_done(), left, left * findings.runtime)
    return runs


def summarise_runs(runs: list[RunRecord], predicted: Estimate) -> Confirmation:
    """`predicted` is the layout's speed-up over all-4K."""
    timed = {}
    for name in dict.fromkeys([*BASELINES, ADVISED, *(run.layout for run in runs)]):
        over = [compare(runs, baseline, name) for baseline in BASELINES]
        if not (own := [run for run in runs if run.layout == name and not run.rejected]):
            continue
        today, small, huge = (each.speedup for each in over if each)
        sizes = [run.anonymous_bytes for run in own if run.anonymous_bytes is not None]
        timed[name] = Timed(
            runs=len(own),
            runtime=statistics.median(run.runtime for run in own),
            faults=statistics.median(run.faults for run in own),
            anonymous_bytes=statistics.median(sizes) if sizes else None,
            over_today=today,
            over_4k=small,
            over_2m=huge,
        )
    agrees, measured = None, timed[ADVISED].over_4k if ADVISED in timed else None
    if measured and measured.low is not None and predicted.low and predicted.high:
        agrees = not (measured.is_below(predicted.low) or measured.is_above(predicted.high))
    return Confirmation(timed=timed, agrees=agrees)
