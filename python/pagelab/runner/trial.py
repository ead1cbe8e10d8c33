"""Runs the program under study once, and judges whether the run is a sample."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.files import require_space
from pagelab.host.memory import warm_free_memory
from pagelab.layouts.layout import ANONYMOUS_POOLS, Layout, Pool, Window
from pagelab.measure.launch import Command, Exit, Unattended, launch
from pagelab.measure.plan import Conditions
from pagelab.measure.program import user_environment
from pagelab.measure.run import run_on_layout
from pagelab.runner.records import ALL_4K, Phase, RunRecord


def file_digest(path: Path) -> str:
    with file_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@dataclass
class Trials:
    arguments: list[str]
    stdin: Path | None
    prepare: str | None
    conditions: Conditions
    bases: Mapping[Pool, int]
    timeout: float | None
    #: The folder for the program's standard output and error.
    output: Path
    warm_memory: bool
    #: Known once the program has been warmed up.
    peak_memory: int | None = None

    def layout(self, windows: Iterable[Window] = ()) -> Layout:
        return Layout(windows, bases=self.bases)

    def streams(self, name: str) -> Unattended:
        stdout, stderr = (self.output / f"{name}.{stream}" for stream in ("stdout", "stderr"))
        return Unattended(self.stdin or Path(os.devnull), stdout, stderr, self.timeout)

    def run_prepare(self) -> None:
        if self.prepare is None:
            return
        streams = Unattended(
            Path(os.devnull), self.output / "prepare.stdout", self.output / "prepare.stderr"
        )
        ended = launch(Command(["sh", "-c", self.prepare], user_environment()), streams)
        if failure := self.explain(ended.failure, streams):
            raise PagelabError(f"the --prepare command {failure}")

    def explain(self, failure: str | None, streams: Unattended) -> str | None:
        """Adds the last words of a process that failed. A full disk is an error of its own."""
        if failure is None:
            return None
        require_space(self.output)
        with file_errors("read", streams.stderr), streams.stderr.open("rb") as stderr:
            stderr.seek(max(0, streams.stderr.stat().st_size - 300))
            last_words = stderr.read().decode(errors="replace").strip().splitlines()
        return f"{failure} (it said: {last_words[-1]})" if last_words else failure

    def warm_up(self) -> None:
        """An untimed native run, which fills the page cache and shows that the program works."""
        self.run_prepare()
        streams = self.streams("native")
        ended = launch(Command(self.arguments, user_environment()), streams)
        if failure := self.explain(ended.failure, streams):
            remedy = "make it work first (--stdin and --prepare give it input and a clean start)"
            raise PagelabError(
                f"the program {failure} when run without pagelab; "
                + ("raise --timeout" if ended.timed_out else remedy)
            )
        self.peak_memory = ended.peak_memory

    def run(self, name: str, layout: Layout | None, phase: Phase, repeat: int) -> RunRecord:
        """Runs on a layout, or without pagelab."""
        if self.peak_memory is None:
            self.warm_up()
        self.run_prepare()
        if self.warm_memory and self.peak_memory:
            warm_free_memory(self.peak_memory + self.peak_memory // 8)
        streams = self.streams("latest")
        details: Mapping[str, object] = {}
        miss = cause = None
        if layout is None:
            ended = launch(Command(self.arguments, user_environment()), streams)
        else:
            result = run_on_layout(self.arguments, layout, self.conditions, streams)
            ended, miss, cause = result.exit, result.proof.miss, result.killed_because
            processes = result.processes if name == ALL_4K else []
            details = {
                "anonymous_bytes": result.proof.anonymous_bytes,
                "pool_share": result.proof.pool_share,
                "huge_share": result.proof.huge_share,
                "split_by_forks": result.proof.is_split_by_forks,
                "placement": result.placement,
                "touched": {
                    pool: spans
                    for pool in ANONYMOUS_POOLS
                    if (spans := sorted({it for each in processes for it in each.touched[pool]}))
                },
                "caveats": result.caveats,
            }
        return RunRecord.model_validate(
            {
                "layout": name,
                "phase": phase,
                "repeat": repeat,
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "rejected": self._fault(ended, streams, cause) or miss,
                "runtime": ended.runtime,
                "user_time": ended.user_time,
                "system_time": ended.system_time,
                "faults": ended.faults,
                "stdout_digest": file_digest(streams.stdout),
                **details,
            }
        )

    def _fault(self, ended: Exit, streams: Unattended, cause: str | None) -> str | None:
        if failure := self.explain(ended.failure, streams):
            return f"the program {failure}" + (f": {cause}" if cause else "")
        return "pagelab was suspended during the run" if ended.suspended else None
