"""Studies of the panel beside a noisy neighbour, each checked by a plain paired experiment.

The experiment uses no code of pagelab's: it pastes the action into a shell, and takes wall time.
"""

import argparse
import json
import math
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from scipy import stats

from markdown_table import print_table
from panel import JOBS, Job, noisy_neighbour

#: Where nothing is advised, the experiment tries what would be the first thing to try.
_TUNABLE = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"


def study(
    name: str, job: Job, *flags: str, prefix: Sequence[str] = ()
) -> tuple[dict[str, Any], int, float]:
    """The summary, the runs, and the seconds."""
    serving = ["--client", job.client, "--load", job.load] if job.client and job.load else []
    serving += ["--ready", job.ready] if job.ready else []
    command = [sys.executable, "-m", "pagelab", "study", "-o", name, "--restart", *flags, *serving]
    started = time.perf_counter()
    with Path(f"{name}.log").open("w") as log:
        subprocess.run([*prefix, *command, "--", *job.command], check=True, stdout=log, stderr=log)
    seconds, folder = time.perf_counter() - started, Path(name)
    runs = len((folder / "journal.jsonl").read_text().splitlines())
    runs += (folder / "output/trace.stdout").exists()
    return json.loads((folder / "summary.json").read_text()), runs, seconds


def plain_run(line: str, job: Job) -> tuple[float, float]:
    """The seconds of the measured part, and of the whole run."""

    def shell(text: str) -> float:
        started = time.perf_counter()
        subprocess.run(text, shell=True, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    if not (job.client and job.load):
        return (seconds := shell(line)), seconds
    started = time.perf_counter()
    with subprocess.Popen(
        f"exec taskset -c 0 env {line}", shell=True, stdout=subprocess.DEVNULL
    ) as server:
        while subprocess.run(
            job.ready or "", shell=True, capture_output=True, check=False
        ).returncode:
            if server.poll() is not None:
                raise RuntimeError(f"the server ended with status {server.returncode}")
            time.sleep(0.02)
        try:
            shell(job.load)
            seconds = shell(f"taskset -c 1 {job.client}")
        finally:
            server.terminate()
    return seconds, time.perf_counter() - started


def plain_experiment(action: str, job: Job, pairs: int) -> tuple[float, float, float]:
    """The geometric mean of today's time over the action's, and its 95% interval."""
    lines, logarithms = [shlex.join(job.command), action], []
    for _ in range(pairs):
        times = {line: plain_run(line, job)[0] for line in random.sample(lines, 2)}
        logarithms.append(math.log(times[lines[0]] / times[action]))
    mean = statistics.fmean(logarithms)
    low, high = stats.t.interval(0.95, pairs - 1, mean, stats.sem(logarithms))
    return math.exp(mean), math.exp(low), math.exp(high)


def describe_speedup(value: float, low: float | None, high: float | None) -> str:
    return f"{value:.2f}" + ("" if low is None else f" ({low:.2f}–{high:.2f})")


def agreement(ours: dict[str, float], low: float, high: float) -> str:
    return "yes" if ours["low"] is None or (ours["low"] <= high and low <= ours["high"]) else "NO"


def row(name: str, pairs: int, kinds: list[str]) -> list[str]:
    job = JOBS[name]()
    cells = [name]
    with noisy_neighbour():
        native = statistics.median(plain_run(shlex.join(job.command), job)[1] for _ in range(3))
        cells.append(f"{native:.1f}")
        for kind in kinds:
            summary, runs, seconds = study(f"{name}-{kind}", job, *["--quick"] * (kind == "quick"))
            decision = summary["decision"]
            answer = decision["way"] if decision["outcome"] == "helps" else decision["outcome"]
            cells += [
                f"{answer}, {describe_speedup(**decision['speedup'])}",
                f"{runs}, {seconds / native:.0f}",
            ]
    if not pairs:
        return cells
    # Without the neighbour, which would leave the check too blunt to contradict anything.
    action = decision["action"]
    if decision["outcome"] != "helps":
        action = f"{_TUNABLE} {shlex.join(job.command)}"
    value, low, high = plain_experiment(action, job, pairs)
    ours = decision["speedup"]
    return [*cells, describe_speedup(value, low, high), agreement(ours, low, high)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--pairs", type=int, default=30, help="of the plain experiment")
    parser.add_argument("--kinds", nargs="+", default=["quick", "default"])
    parser.add_argument("--keep", type=Path, help="a folder for the studies")
    options = parser.parse_args()
    os.environ["LC_ALL"] = "C"
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    header = ["program", "seconds"]
    header += [it for kind in options.kinds for it in (f"{kind} study", "runs, time in runs")]
    rows = []
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        for name in options.jobs:
            rows.append(row(name, options.pairs, options.kinds))
            print(*rows[-1], sep=" | ", file=sys.stderr)
    print_table(header + ["plain experiment", "agrees"] * bool(options.pairs), rows)


if __name__ == "__main__":
    main()
