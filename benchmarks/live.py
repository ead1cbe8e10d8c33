"""`try` and `apply` on running services, each checked without pagelab. It needs root."""

import argparse
import json
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from scipy import stats

import pagelab
from markdown_table import print_table
from pagelab.timing.flipping import FlipExecutor
from services import SERVICES, Service, hugetlb_for, redis, running, shell, under_load

_SOURCE = Path(__file__).parents[1] / "tests/programs/busy_service.c"


def command(*arguments: object) -> tuple[Any, float]:
    """Its JSON, and its seconds."""
    name, *rest = map(str, arguments)
    started, words = time.perf_counter(), [sys.executable, "-m", "pagelab", name]
    subprocess.run([*words, "--json", "result.json", *rest], check=True, stdout=sys.stderr)
    return json.loads(Path("result.json").read_text()), time.perf_counter() - started


def family(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def sizes(pid: int) -> tuple[float, float]:
    """The bytes that are anonymous or shared, and the share of them on huge pages."""
    total = Counter[str]()
    time.sleep(0.3)  # For the last client's backends to end.
    for member in family(pid):
        text = Path(f"/proc/{member}/smaps_rollup").read_text()
        total.update({name: int(it) << 10 for name, it in re.findall(r"(\w+): +(\d+) kB", text)})
    # PostgreSQL's buffers need not be mapped by any process, but they stay in memory.
    resident = total["Pss_Anon"] + sum(
        (Path(f"/proc/{pid}/map_files") / span).stat().st_blocks * 512
        for span in re.findall(r"(\S+) rw-s .*/dev/zero", Path(f"/proc/{pid}/maps").read_text())
    )
    return resident, (total["AnonHugePages"] + total["ShmemPmdMapped"]) / resident


def speedup(value: float, low: float | None, high: float | None) -> str:
    return f"{value:.2f}" + ("" if low is None else f" ({low:.2f}–{high:.2f})")


def trial(name: str, service: Service) -> list[str]:
    work = ["--progress", service.progress] if service.progress else []
    work = work or ["--client", f"taskset -c 1 {service.client}"]
    with running(service, service.today) as pid:
        for _ in range(3):
            shell(service.client)
        before = sizes(pid)
        with under_load(service) if service.progress else nullcontext():
            result, seconds = command("try", "--pid", pid, *work)
        after = sizes(pid)
    decision = result["decision"]
    return [
        name,
        f"{decision['outcome']}, {seconds:.0f} s",
        *(speedup(**it) if it else "–" for it in (result["over_split"], decision["speedup"])),
        f"{result['stalls']['longest'] * 1e3:.0f} ms",
        f"{after[0] / before[0] - 1:+.1%}, {after[1] - before[1]:+.1%}",
    ]


def cost_after_restart(service: Service, line: str) -> float:
    """By the trial's measure: the server's CPU time, or the client's wall time."""
    with running(service, line) as pid:
        shell(service.client)
        clock = ~pid << 3 | 2 if service.progress else time.CLOCK_MONOTONIC
        started = time.clock_gettime(clock)
        for _ in range(2):
            shell(f"taskset -c 1 {service.client}")
        return time.clock_gettime(clock) - started


def restarts(name: str, service: Service, pairs: int) -> list[str]:
    logarithms, lines = [], [service.today, service.huge]
    with hugetlb_for(service):
        for _ in range(pairs):
            costs = {it: cost_after_restart(service, it) for it in random.sample(lines, 2)}
            logarithms.append(math.log(costs[service.today] / costs[service.huge]))
    mean = statistics.fmean(logarithms)
    bounds = stats.t.interval(0.95, pairs - 1, mean, stats.sem(logarithms))
    return [name, speedup(*map(math.exp, (mean, *bounds)))]


@contextmanager
def busy_service(heap: int, hot: int) -> Iterator[tuple[int, int]]:
    """Yields its PID, and the address of its hot part."""
    shell(f"cc -O1 -o busy_service {_SOURCE}")
    words = ["./busy_service", "plain", str(heap), str(hot)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.pid, int(process.stdout.readline().split()[1], 16)
        finally:
            process.kill()


def budget() -> None:
    rows = []
    for way in ("apply alone", "try, then apply"):
        with busy_service(1024, 64) as (pid, hot):
            seconds = 0.0
            if way != "apply alone":
                _, seconds = command("try", "--pid", pid, "--progress", "cat count", "--budget=80M")
            result, more = command("apply", "--pid", pid, "--budget=80M")
        found = sum(
            max(0, min(end, hot + (64 << 20)) - max(start, hot))
            for _, start, end in result["ranges"]
        )
        rows.append(
            [way, f"{result['changed'] >> 20} MiB", f"{found >> 20} MiB", f"{seconds + more:.0f} s"]
        )
    print_table(["a hot 64 MiB in 1 GiB", "on huge pages", "of the hot part", "time"], rows)


def without_flips(trials: int, seconds: float) -> None:
    """Each on a new process, whose pages are not yet side by side."""
    outcomes = Counter[str]()
    with mock.patch.object(FlipExecutor, "flip", return_value=set()):
        for seed in range(trials):
            with busy_service(128, 64) as (pid, _):
                result = pagelab.try_process(pid, progress="cat count", time=seconds, seed=seed)
            outcomes[result.decision.outcome] += 1
            print(result.decision.sentence, file=sys.stderr)
    print_table(
        ["with flips that do nothing", "trials"], [[*map(str, it)] for it in outcomes.items()]
    )


def study(ways: list[str]) -> None:
    service, rows = redis(keys=11_000_000), []
    serving = ["--load", service.load, "--client", service.client]
    for way in ways:
        flags = ["--quick", "--restart", "--time=15m", way, *serving]
        result, seconds = command("study", *flags, "--", "sh", "-c", f"exec {service.today}")
        decision = result["decision"]
        rows.append(
            [way, f"{decision['way']}, {speedup(**decision['speedup'])}", f"{seconds:.0f} s"]
        )
    print_table(["a study of Redis with 1 GB", "decision", "time"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="try, restarts, budget, nothing or study")
    parser.add_argument("--services", nargs="+", default=list(SERVICES))
    parser.add_argument("--pairs", type=int, default=30, help="of restarts")
    parser.add_argument("--trials", type=int, default=20, help="with flips that do nothing")
    parser.add_argument("--seconds", type=float, default=20, help="of each of those")
    parser.add_argument("--ways", nargs="+", default=["in-place", "no-in-place"])
    options = parser.parse_args()

    def each_service(row: Callable[[str, Service], list[str]], *header: str) -> None:
        rows = []
        for name in options.services:
            with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, chdir(scratch):
                rows.append(row(name, SERVICES[name]()))
        print_table(["service", *header], rows)

    parts: dict[str, Callable[[], None]] = {
        "try": lambda: each_service(
            trial, "decision", "over split pages", "over today", "longest stall", "size, huge share"
        ),
        "restarts": lambda: each_service(partial(restarts, pairs=options.pairs), "by restarts"),
        "budget": budget,
        "nothing": lambda: without_flips(options.trials, options.seconds),
        "study": lambda: study([f"--{it}" for it in options.ways]),
    }
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, chdir(scratch):
            parts[part]()


if __name__ == "__main__":
    main()
