"""The advice on one program: its layout, its hot memory, real runs, and the way to deploy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pagelab.advice import reruns
from pagelab.advice.counts import NoCurve
from pagelab.advice.curve import Choice, MeasuredCurve, Options, PredictedCurve
from pagelab.advice.deployment import Evidence, Switch, nothing, switch_for
from pagelab.advice.findings import Findings, describe_speedup
from pagelab.advice.naming import name_hot_memory
from pagelab.advice.results import (
    ADVISED,
    AdvisedLayout,
    Deployment,
    HotMemory,
    Objective,
    ProgramAdvice,
)
from pagelab.advice.split import Claimant, Cores
from pagelab.errors import PagelabError, file_errors
from pagelab.files import write_text
from pagelab.layouts.formats import write_layout
from pagelab.layouts.layout import PAGE_2M, Layout
from pagelab.models.threads import ThreadLaw
from pagelab.study.scaling import Scaling
from pagelab.study.steps import Progress
from pagelab.timing.records import ALL_4K, RunRecord
from pagelab.units import describe_size, format_size

_NOTABLE_WALKS_OUTSIDE = _NOTABLE_LAW_ERROR = 0.1


@dataclass(frozen=True)
class Reruns:
    repeats: int
    reserve: bool
    on_progress: Callable[[Progress], None] | None

    def report(self, done: int, left: int, seconds: float) -> None:
        if self.on_progress:
            self.on_progress(Progress("confirmation", done, left, seconds))


class Adviser:
    def __init__(self, path: Path, findings: Findings) -> None:
        self._path, self._findings = path, findings
        self._outcome, self._sentence = findings.judge()
        self._warnings: list[str] = []
        self._curve: PredictedCurve | MeasuredCurve | None = None
        self._no_curve_because: str | None = None
        with file_errors("write", path):
            findings.folder.advice.mkdir(exist_ok=True)
        if findings.summary.output_unchanged is False:
            self._warnings.append(
                "The program printed something else under pagelab; see its report."
            )
        if self._outcome == "does not help":
            return
        try:
            self._curve = PredictedCurve(findings)
            if not self._curve.is_significant:
                self._warnings.append(
                    "The study's runs show no cost of TLB misses beyond their noise, so the knee "
                    "and the shares of the gain are rough. Pages still go to the "
                    "most misses first. More --repeats in the study would tell."
                )
            elif not self._curve.beats_constant:
                self._warnings.append(
                    "On held-out layouts the model is no better than a constant, so the curve is "
                    "rough. More --repeats or --layouts in the study would tell."
                )
        except NoCurve as reason:
            self._curve = MeasuredCurve(findings)
            self._no_curve_because = f"cannot tell hot memory from cold: {reason}"
            self._warnings.append(f"It is all or nothing, as the study {self._no_curve_because}.")

    @property
    def all_pages(self) -> int:
        """What all the memory would take, if huge pages are of any use."""
        return self._curve.options().pages[-1] if self._curve else 0

    def require_layout_within(self, pages: int) -> None:
        if isinstance(self._curve, MeasuredCurve) and pages < self._curve.all.huge_pages:
            whole = describe_size(self._curve.all.huge_pages * PAGE_2M)
            raise PagelabError(
                f"no layout can be chosen for less than all {whole}, as the study in {self._path} "
                f"{self._no_curve_because}"
            )

    def claimant(self, shares_cores: bool, objective: Objective) -> Claimant:
        findings, energy = self._findings, self._findings.median(ALL_4K, "energy")
        options = Options([0], [findings.runtime], [energy] if energy else None, is_divisible=False)
        options = self._curve.options() if self._curve else options
        scaling = findings.summary.scaling if shares_cores else None
        if objective == "energy" and not (options.energies and (not scaling or scaling.energy)):
            raise PagelabError(
                f"the study in {self._path} has no energy; `pagelab doctor` says what measuring it "
                "takes, or choose --objective time"
            )
        if scaling is None:
            busy = max(1, round(findings.cpu_time / findings.runtime))
            if shares_cores:
                self._warnings.append(
                    f"The study swept no --threads, so the program keeps the {busy} core(s) that "
                    "it kept busy."
                )
            return Claimant(str(self._path), options, [Cores(busy)])
        counts = [scaling.threads]
        counts += range(scaling.runtime.fewest_threads, scaling.runtime.most_threads + 1)
        laws = findings.thread_laws(scaling)
        cores = [
            Cores(count, *(law.relative(count) / law.relative(scaling.threads) for law in laws))
            for count in sorted(set(counts))
        ]
        if not scaling.energy:
            options = Options(options.pages, options.runtimes, None, options.is_divisible)
        self._warn_of_rough_laws(scaling, laws)
        return Claimant(str(self._path), options, cores)

    def _warn_of_rough_laws(self, scaling: Scaling, laws: list[ThreadLaw]) -> None:
        law, error = laws[0], max(law.max_error for law in laws)
        doubts = {
            f"the scaling law is off by up to {error:.0%} on the counts that were swept": (
                error > _NOTABLE_LAW_ERROR
            ),
            "two counts of --threads cannot test the scaling law between them": (
                law.cv_max_error is None and law.most_threads - law.fewest_threads > 1
            ),
            f"{law.most_threads} threads ran at {describe_speedup(scaling.speedup)} the speed of "
            f"{law.fewest_threads}, which may be noise": not (
                scaling.speedup.is_above(1) or scaling.speedup.is_below(1)
            ),
        }
        if because := "; ".join(filter(doubts.get, doubts)):
            self._warnings.append(f"Its share of the cores is rough: {because}.")

    def advise(
        self, most_pages: int | None, cores: int | None, is_scarce: bool, again: Reruns | None
    ) -> ProgramAdvice:
        """`is_scarce` says that the budget does not cover every program's memory."""
        from pagelab.advice.page import render_advice  # Late: the charts' library loads slowly.

        choice = self._curve.choose(most_pages) if self._curve else None
        reason = (
            "No page within the budget gains enough." if choice else "There is nothing to gain."
        )
        advice = ProgramAdvice(
            study=str(self._path),
            command=self._findings.study.subject.command,
            outcome=self._outcome,
            sentence=self._sentence,
            curve=choice.curve if choice else None,
            layout=None,
            hot_memory=[],
            confirmation=None,
            deployment=nothing(reason),
            warnings=[],
            report=str(self._path / "advice" / "advice.html"),
        )
        if choice and choice.layout.windows:
            is_rationed = is_scarce and (most_pages or 0) < self.all_pages
            self._advise_layout(advice, choice, is_rationed, again)
        self._warn_of_walks_outside()
        if cores is not None:
            self._deploy_cores(advice.deployment, cores)
        advice.warnings = self._warnings
        write_text(Path(advice.report), render_advice(advice))
        return advice

    def _advise_layout(
        self, advice: ProgramAdvice, choice: Choice, is_rationed: bool, again: Reruns | None
    ) -> None:
        findings, expected = self._findings, choice.point
        # By size, so that advice for another budget leaves a deployed file alone.
        file = self._path / "advice" / f"layout-{format_size(expected.huge_pages * PAGE_2M)}.csv"
        write_layout(choice.layout, file)
        windows = list(choice.layout.windows)
        advice.layout = AdvisedLayout(file=str(file), windows=windows, expected=expected)
        if choice.curve.source == "predicted":
            advice.hot_memory = self._name(choice.layout, may_run=again is not None)
        switch = switch_for(findings.study.subject, advice.hot_memory)
        runs = self._time(choice.layout, switch, again) if again else []
        if runs:
            advice.outcome, advice.sentence = findings.judge(runs)
            advice.confirmation = reruns.summarise_runs(runs, expected.speedup)
            if advice.confirmation.agrees is False:
                self._warnings.append(
                    f"The layout was to run at {describe_speedup(expected.speedup)} the speed of "
                    f"all-4K, and ran at "
                    f"{describe_speedup(advice.confirmation.timed[ADVISED].over_4k)}; believe the "
                    "runs, and doubt the curve."
                )
        advice.deployment = Evidence(
            findings=findings,
            outcome=advice.outcome,
            verdict=findings.verdict(runs),
            layout=advice.layout,
            all_pages=self.all_pages,
            is_rationed=is_rationed,
            hot_memory=advice.hot_memory,
            switch=switch,
            confirmation=advice.confirmation,
        ).choose()

    def _name(self, layout: Layout, may_run: bool) -> list[HotMemory]:
        findings = self._findings
        allocations = reruns.kept_allocations(findings)
        try:
            if allocations is None and may_run:
                allocations = reruns.find_allocations(findings)
        except PagelabError as error:
            self._warnings.append(f"The hot memory has no names: {error}.")
        if allocations is None:
            return []
        if mismatch := findings.mismatch(allocations.placement):
            self._warnings.append(
                f"The hot memory has no names: in the run that was to find them, {mismatch}."
            )
            return []
        return name_hot_memory(allocations, layout, findings.walks, findings.all_walks)

    def _time(self, layout: Layout, switch: Switch | None, again: Reruns) -> list[RunRecord]:
        others: dict[str, list[str]] = {switch.way: switch.command} if switch else {}
        try:
            runs = reruns.time_layout(
                self._findings, layout, others, again.repeats, again.reserve, again.report
            )
        except PagelabError as error:
            self._warnings.append(f"The layout is not confirmed: {error}.")
            return []
        for name, reason in {run.layout: run.rejected for run in runs if run.rejected}.items():
            self._warnings.append(f"Some runs of {name} were rejected: {reason}.")
        placed = (run.placement for run in runs if run.layout == ADVISED and not run.rejected)
        if mismatch := next(filter(None, map(self._findings.mismatch, placed)), None):
            self._warnings.append(f"In some runs the layout may have missed its aim: {mismatch}.")
        return runs

    def _deploy_cores(self, deployment: Deployment, cores: int) -> None:
        deployment.reason += f" Its share is {cores} core(s)"
        scaling = self._findings.summary.scaling
        if scaling is None or scaling.threads == cores:
            deployment.reason += "."
            return
        deployment.reason += f": run it with {cores} thread(s), not the study's {scaling.threads}."
        if self._curve:
            self._warnings.append(
                f"The curve and any runs are those of {scaling.threads} thread(s). The split "
                f"assumes that the gain and the layout hold for {cores}; a study with that many "
                "would tell."
            )

    def _warn_of_walks_outside(self) -> None:
        total, inside = self._findings.all_walks, sum(self._findings.walks.values())
        if total - inside > _NOTABLE_WALKS_OUTSIDE * total and not self._findings.has_no_mmu_cost:
            self._warnings.append(
                f"{1 - inside / total:.0%} of the walks are in stacks, small static data or files, "
                "which no layout puts on huge pages. This advice says nothing of them."
            )
