"""The advice on one program: its layout, its hot memory, real runs, and the way to deploy."""

import math
from pathlib import Path

from pagelab.advice.counts import NoCurve
from pagelab.advice.curve import Choice, MeasuredCurve, Options, PredictedCurve
from pagelab.advice.deployment import deployment_of, from_here, is_here, madvise_call
from pagelab.advice.findings import Findings
from pagelab.advice.naming import name_hot_memory
from pagelab.advice.reruns import Reruns, kept_allocations, summarise_runs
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
from pagelab.layouts.kinds import name_kinds
from pagelab.layouts.layout import PAGE_2M, Layout
from pagelab.models.threads import ThreadLaw
from pagelab.study.actions import shell_command
from pagelab.study.decision import LEAVE_IT, Decision
from pagelab.study.judge import Judge
from pagelab.study.judging import caveats_for, export_if_advised
from pagelab.study.scaling import Scaling
from pagelab.study.warnings import check_output
from pagelab.timing.estimates import Estimate, describe_speedup
from pagelab.timing.records import RunRecord, proofs_of
from pagelab.timing.subject import ALL_2M, ALL_4K, Candidate
from pagelab.units import describe_size, format_size

_NOTABLE_WALKS_OUTSIDE = _NOTABLE_LAW_ERROR = _NAMED_SHARE = 0.1
_IS_UNBOUNDED = (
    "The budget covers the program's memory, so the study's action will do. With a larger input "
    "that takes more huge pages; only a layout file cannot."
)


class Adviser:
    def __init__(self, path: Path, findings: Findings, again: Reruns | None) -> None:
        """Without `again`, the program is left alone."""
        self._warnings: list[str] = []
        if again and (findings.study.is_deciding or not proofs_of(findings.journal)):
            try:
                again.try_switches(findings)
            except PagelabError as error:
                self._warnings.append(f"The program's switches could not be tried: {error}.")
            findings = Findings.read(path)
        self._path, self._findings, self._again = path, findings, again
        self._curve: PredictedCurve | MeasuredCurve | None = None
        self._no_curve_because = "could time no layout"
        with file_errors("write", path):
            findings.folder.advice.mkdir(exist_ok=True)
        if check_output(findings.journal, {ALL_4K, ALL_2M}) is False:
            self._warnings.append(
                "The program printed something else under pagelab; see its report."
            )
        if findings.decision.outcome == "does not help" or findings.over_4k is None:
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
            self._curve = MeasuredCurve(findings, findings.over_4k.speedup)
            self._no_curve_because = f"cannot tell hot memory from cold: {reason}"
            self._warnings.append(f"It is all or nothing, as the study {self._no_curve_because}.")

    @property
    def all_pages(self) -> int:
        """What all the memory would take, if huge pages are of any use."""
        if self._curve:
            return self._curve.options().pages[-1]
        memory = self._findings.decision.memory
        size = memory.anonymous + self._findings.shared_bytes(ALL_4K) if memory else 0
        return math.ceil(size / PAGE_2M)

    def require_layout_within(self, pages: int) -> None:
        if not isinstance(self._curve, PredictedCurve) and pages < self.all_pages:
            whole = describe_size(self.all_pages * PAGE_2M)
            raise PagelabError(
                f"no layout can be chosen for less than all {whole}, as the study in {self._path} "
                f"{self._no_curve_because}"
            )

    def claimant(self, shares_cores: bool, objective: Objective) -> Claimant:
        findings, energy = self._findings, self._findings.median(ALL_4K, "energy")
        options = Options([0], [findings.runtime], [energy] if energy else None, is_divisible=False)
        options = self._curve.options() if self._curve else options
        scaling = findings.scaling if shares_cores else None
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

    def advise(self, most_pages: int | None, cores: int | None, is_scarce: bool) -> ProgramAdvice:
        """`is_scarce` says that the budget does not cover every program's memory."""
        from pagelab.advice.page import render_advice  # Late: the charts' library loads slowly.

        decision, subject = self._findings.decision, self._findings.study.subject
        is_rationed = is_scarce and (most_pages or 0) < self.all_pages
        if most_pages is not None and decision.outcome == "helps" and not is_rationed:
            # All-2M has no end, so a larger input would take it beyond the budget.
            is_rationed = decision.way == "layout" and self._curve is not None
            self._warnings += [_IS_UNBOUNDED] * (not is_rationed)
        choice = self._curve.choose(most_pages) if self._curve else None
        advice = ProgramAdvice(
            study=str(self._path),
            command=subject.command,
            decision=self._nothing_fits() if is_rationed else decision,
            outcome=decision.outcome,
            sentence="",
            curve=choice.curve if choice else None,
            layout=None,
            hot_memory=[],
            confirmation=None,
            deployment=deployment_of(decision, subject),
            warnings=[],
            report=str(self._path / "advice" / "advice.html"),
        )
        unconfirmed = None
        if choice and choice.layout.windows:
            unconfirmed = self._advise_layout(advice, choice, is_rationed)
        assert advice.decision
        advice.outcome, advice.sentence = advice.decision.outcome, advice.decision.sentence
        advice.deployment = unconfirmed or deployment_of(advice.decision, subject)
        if advice.outcome == "helps":
            advice.decision.madvise = madvise_call(advice.hot_memory)
        self._warn_of_walks_outside()
        if cores is not None:
            self._deploy_cores(advice.deployment, cores)
        advice.warnings = self._warnings
        write_text(Path(advice.report), render_advice(advice, subject.service is not None))
        return advice

    def _nothing_fits(self) -> Decision:
        """A switch puts all of the heap on huge pages, so a smaller budget rules it out."""
        return Decision(
            outcome="does not help",
            action=LEAVE_IT,
            speedup=Estimate(value=1, low=1, high=1),
            sentence="Its share of the budget is too small to gain anything with.",
            memory_today=self._findings.decision.memory_today,
        )

    def _word_for_budget(self, decision: Decision) -> None:
        """It speaks of this budget only, and must not seem to contradict the study."""
        finding = "does not" if decision.outcome == "does not help" else "may or may not"
        decision.sentence = (
            f"The best layout within this budget {finding} speed the program up: it runs at "
            f"{describe_speedup(decision.speedup)} today's speed."
        )
        if (whole := self._findings.decision).outcome == "helps":
            size = describe_size(self.all_pages * PAGE_2M)
            decision.sentence += f" With all {size}, it runs at {describe_speedup(whole.speedup)}."

    def _advise_layout(
        self, advice: ProgramAdvice, choice: Choice, is_rationed: bool
    ) -> Deployment | None:
        """Returns the way to deploy a layout that the decision needed timed, if that failed."""
        expected, subject = choice.point, self._findings.study.subject
        # By size, so that advice for another budget leaves a deployed file alone.
        file = self._path / "advice" / f"layout-{format_size(expected.huge_pages * PAGE_2M)}.csv"
        write_layout(choice.layout, file)
        windows = list(choice.layout.windows)
        advice.layout = AdvisedLayout(file=str(file), windows=windows, expected=expected)
        layout = Candidate.on_layout(file.stem, choice.layout)
        runs: list[RunRecord] = []
        samples: list[RunRecord] = []
        if choice.curve.source == "predicted":
            advice.hot_memory = self._name(choice.layout)
        if choice.curve.source == "predicted" or is_rationed:
            runs, samples = self._time(layout, is_rationed)
        if samples:
            advice.confirmation = summarise_runs(runs, samples, layout.name, expected.speedup)
            if advice.confirmation.agrees is False:
                self._warnings.append(
                    f"The layout was to run at {describe_speedup(expected.speedup)} the speed of "
                    f"all-4K, and ran at "
                    f"{describe_speedup(advice.confirmation.timed[ADVISED].over_4k)}; believe the "
                    "runs, and doubt the curve."
                )
        if not is_rationed:
            return None
        file = file if is_here(subject) else file.absolute()
        command = from_here(shell_command(subject, layout, file), subject)
        if samples:
            folder = self._findings.folder
            judge = Judge(
                subject,
                [layout],
                runs,
                samples,
                folder.deployed,
                {layout.name: file},
                self._findings.study.needs_plain,
            )
            advice.decision = decision = judge.decide()
            export_if_advised(decision, subject, [layout], folder)
            decision.caveats = list(caveats_for(decision, subject, runs))
            if decision.outcome != "helps":
                self._word_for_budget(decision)
            if decision.outcome == "cannot tell":
                decision.action = "Give `advise` more --repeats, or a quieter machine."
            if advice.confirmation and decision.candidate:
                advice.confirmation.timed[ADVISED].over_today = decision.speedup
            return None
        assert advice.decision
        advice.decision.outcome, advice.decision.speedup = (
            "cannot tell",
            Estimate(value=1, low=None, high=None),
        )
        advice.decision.sentence = (
            "A layout has been chosen for this budget, but no run has confirmed it."
        )
        advice.decision.action = f"Let `advise` run the program, or try it yourself: {command}"
        return Deployment(way="layout", command=command, reason=advice.decision.sentence)

    def _name(self, layout: Layout) -> list[HotMemory]:
        findings = self._findings
        allocations = kept_allocations(findings)
        try:
            if allocations is None and self._again:
                allocations = self._again.find_allocations(findings)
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

    def _time(
        self, layout: Candidate, is_deciding: bool
    ) -> tuple[list[RunRecord], list[RunRecord]]:
        if self._again is None:
            return [], []
        try:
            runs, samples = self._again.time_layout(self._findings, layout, is_deciding)
        except PagelabError as error:
            self._warnings.append(f"The layout is not confirmed: {error}.")
            return [], []
        placed = (run.placement for run in samples if run.layout == layout.name)
        if mismatch := next(filter(None, map(self._findings.mismatch, placed)), None):
            self._warnings.append(f"In some runs the layout may have missed its aim: {mismatch}.")
        return runs, samples

    def _deploy_cores(self, deployment: Deployment, cores: int) -> None:
        deployment.reason += f" Its share is {cores} core(s)"
        scaling = self._findings.scaling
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
        total, outside = self._findings.all_walks, self._findings.walks_outside
        if outside.total() > _NOTABLE_WALKS_OUTSIDE * total:
            kinds = (it for it in outside if outside[it] >= _NAMED_SHARE * outside.total())
            self._warnings.append(
                f"{outside.total() / total:.0%} of the walks are in those parts of "
                f"{name_kinds(kinds)} that no layout of this study puts on huge pages. This advice "
                "says nothing of them."
            )
