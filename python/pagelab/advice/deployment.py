"""The simplest way to get the gain: nothing, a switch, system-wide THP, or the layout."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from pagelab.advice.findings import NOTABLE_SPEEDUP, Findings, describe_speedup
from pagelab.advice.results import (
    ADVISED,
    AdvisedLayout,
    Confirmation,
    Deployment,
    HotMemory,
    Outcome,
    Way,
)
from pagelab.layouts.layout import PAGE_2M
from pagelab.study.verdict import Verdict
from pagelab.timing.records import ALL_2M, ALL_4K, NATIVE, Subject
from pagelab.units import MIB, describe_size, format_size

#: A switch will do if it saves this much of the time, and of the faults, that all-2M saves.
_ENOUGH_TIME, _ENOUGH_FAULTS = 0.8, 0.5
#: All-2M may take this share more memory, or these bytes, before only a layout is advised.
_TOLERATED_BLOAT, _TOLERATED_BYTES = 0.1, 16 * MIB
_THP_ALWAYS = "echo always | sudo tee /sys/kernel/mm/transparent_hugepage/enabled"


@dataclass(frozen=True)
class Switch:
    """A setting with which the program's own runtime asks for huge pages."""

    way: Way
    variables: dict[str, str]
    arguments: list[str]

    @property
    def command(self) -> list[str]:
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return ["env", *settings, *self.arguments] if settings else self.arguments

    def __str__(self) -> str:
        settings = (f"{name}={shlex.quote(value)} " for name, value in self.variables.items())
        return "".join(settings) + shlex.join(self.arguments)


def switch_for(subject: Subject, hot_memory: list[HotMemory]) -> Switch | None:
    program, *arguments = subject.command
    has_thp = subject.machine.thp != "never"
    flag = "-XX:+UseTransparentHugePages" if has_thp else "-XX:+UseLargePages"
    if Path(program).name == "java":
        return Switch("JVM flag", {}, [program, flag, *arguments])
    if any(Path(frame.module).name == "libjvm.so" for it in hot_memory for frame in it.stack):
        options = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} {flag}".strip()
        return Switch("JVM flag", {"JAVA_TOOL_OPTIONS": options}, subject.command)
    tunables = subject.environment.get("GLIBC_TUNABLES", "")
    if "glibc.malloc.hugetlb" in tunables:
        return None
    tunables += f":glibc.malloc.hugetlb={1 if has_thp else 2}"
    return Switch("glibc tunable", {"GLIBC_TUNABLES": tunables.lstrip(":")}, subject.command)


def nothing(reason: str) -> Deployment:
    return Deployment(way="nothing", command=None, reason=reason)


@dataclass(frozen=True)
class Evidence:
    findings: Findings
    outcome: Outcome
    verdict: Verdict
    layout: AdvisedLayout
    #: What all of the program's memory would take.
    all_pages: int
    #: Whether the budget is less than that.
    is_rationed: bool
    hot_memory: list[HotMemory]
    switch: Switch | None
    confirmation: Confirmation | None

    def choose(self) -> Deployment:
        timed = self.confirmation.timed if self.confirmation else {}
        advised = timed.get(ADVISED)
        if self.outcome != "helps" and not (advised and advised.over_today.is_above(1)):
            return nothing("No gain has been shown.")
        if not self.is_rationed and not self._bloat():
            if self.verdict.gap_sentence and not self.verdict.over_today.speedup.is_above(1):
                return self._no_better_than_today()
            if simpler := self._by_switch() or self._by_system():
                return simpler
        if advised and advised.over_today.is_below(1) and not self._has_huge_pages_today():
            speed = describe_speedup(advised.over_today)
            return nothing(f"The layout ran at only {speed} today's speed.")
        return self._by_layout()

    def _has_huge_pages_today(self) -> bool:
        """Going by the faults, which are free of the noise in times."""
        today, small, huge = (
            self.findings.median(it, "faults") or 0 for it in (NATIVE, ALL_4K, ALL_2M)
        )
        return small - today > _ENOUGH_FAULTS * (small - huge) > 0

    def _no_better_than_today(self) -> Deployment:
        speed = f"all-2M runs at {describe_speedup(self.verdict.over_today.speedup)} today's speed"
        if self._has_huge_pages_today():
            return nothing(f"The program already gets huge pages: {speed}.")
        return nothing(f"Running under pagelab costs what huge pages gain: {speed}.")

    def _bloat(self) -> float | None:
        """All-2M's, if it is too much to accept."""
        small, huge = (self.findings.median(it, "anonymous_bytes") or 0 for it in (ALL_4K, ALL_2M))
        is_large = huge - small > max(_TOLERATED_BLOAT * small, _TOLERATED_BYTES)
        # Where the layout is all-2M or close to it, it is no remedy.
        return huge - small if is_large and self._is_selective() else None

    def _is_selective(self) -> bool:
        return 2 * self.layout.expected.huge_pages <= self.all_pages

    def _by_switch(self) -> Deployment | None:
        timed = self.confirmation.timed if self.confirmation else {}
        if not self.switch or self.switch.way not in timed:
            return None
        today, huge, switched = (timed[name] for name in (NATIVE, ALL_2M, self.switch.way))
        saved, possible = (1 - 1 / each.over_today.value for each in (switched, huge))
        # Noise may flatter a switch that does nothing, but it does not remove faults.
        has_worked = today.faults - switched.faults >= _ENOUGH_FAULTS * (today.faults - huge.faults)
        is_faster = switched.over_today.value >= NOTABLE_SPEEDUP
        if not (has_worked and is_faster and saved >= _ENOUGH_TIME * possible):
            return None
        reason = (
            f"It ran at {describe_speedup(switched.over_today)} today's speed, against "
            f"{describe_speedup(huge.over_today)} for all-2M, and needs no pagelab."
        )
        command = _as_studied(str(self.switch), self.findings.study.subject)
        return Deployment(way=self.switch.way, command=command, reason=reason)

    def _by_system(self) -> Deployment | None:
        """It cannot be tried without root, so it is advised only where it is sure to apply.

        A fault takes a huge page only in a mapping that covers it, and malloc's heaps grow in
        smaller steps.
        """
        mapped = sum(it.walk_share for it in self.hot_memory if it.kind in ("mapping", "static"))
        if (
            self.findings.study.subject.machine.thp == "always"
            or self._is_selective()
            or mapped <= _ENOUGH_TIME * sum(it.walk_share for it in self.hot_memory)
            or any(
                window.pool == "brk"
                for window in self.layout.windows
                if window.end > _TOLERATED_BYTES
            )
        ):
            return None
        reason = (
            "The gain is spread over most of the memory, which the program does not take from "
            "malloc. This has not been run, and it affects every program on the machine; all-2M, "
            f"which it resembles, runs at {describe_speedup(self.verdict.over_today.speedup)} "
            f"today's speed. For this program alone: {self._layout_command()}"
        )
        return Deployment(way="system-wide THP", command=_THP_ALWAYS, reason=reason)

    def _by_layout(self) -> Deployment:
        timed = self.confirmation.timed if self.confirmation else {}
        whole = describe_size(self.all_pages * PAGE_2M)
        if self.is_rationed:
            reason = f"Only a layout keeps to the budget; all of the memory would take {whole}."
        elif bloat := self._bloat():
            reason = f"Huge pages everywhere would take {describe_size(bloat)} more memory."
        else:
            reason = "No simpler way has been shown to give the gain."
        if ADVISED not in timed:
            reason += " No run has confirmed it."
        elif not timed[ADVISED].over_4k.is_above(1):
            reason += " Its own gain is within the noise of the runs."
        if self.switch and self.switch.way in timed:
            speed = describe_speedup(timed[self.switch.way].over_today)
            reason += f" With `{self.switch}` the program ran at {speed} today's speed."
        elif self.switch and not self.confirmation:
            reason += f" `{self.switch}` is simpler, and has not been tried."
        return Deployment(way="layout", command=self._layout_command(), reason=reason)

    def _layout_command(self) -> str:
        subject = self.findings.study.subject
        file = Path(self.layout.file)
        words = ["pagelab", "run", "--layout", str(file if _is_here(subject) else file.absolute())]
        words += ["--backing", "hugetlb"] * (subject.backing == "hugetlb")
        words += ["--strict"] * subject.strict
        words += ["--target", subject.target] if subject.target else []
        words += [f"--base={pool}:{format_size(base)}" for pool, base in subject.bases.items()]
        return _as_studied(shlex.join([*words, "--", *subject.command]), subject)


def _is_here(subject: Subject) -> bool:
    return Path(subject.working_directory) == Path.cwd()


def _as_studied(command: str, subject: Subject) -> str:
    """With the study's working directory and input, so that it works when pasted here."""
    before = "" if _is_here(subject) else f"cd {shlex.quote(subject.working_directory)} && "
    return before + command + (f" < {shlex.quote(subject.stdin)}" if subject.stdin else "")
