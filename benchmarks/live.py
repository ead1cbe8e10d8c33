"""`try` and `apply` on running services, each checked without pagelab. It needs root."""

import argparse
import json
import math
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from scipy import stats

import pagelab
from cgroups import memory_cgroup
from markdown_table import print_table
from pagelab.timing.flipping import FlipExecutor
from services import PORT, SERVICES, Service, hugetlb_for, redis, running, shell, under_load

_PAGELAB = [sys.executable, "-m", "pagelab"]
_SOURCE = Path(__file__).parents[1] / "tests/programs/busy_service.c"


def command(*arguments: object) -> tuple[Any, float]:
    """Its JSON, and its seconds."""
    name, *rest = map(str, arguments)
    started = time.perf_counter()
    subprocess.run([*_PAGELAB, name, "--json", "result.json", *rest], check=True, stdout=sys.stderr)
    return json.loads(Path("result.json").read_text()), time.perf_counter() - started


def family(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def smaps(pid: int) -> Counter[str]:
    total = Counter[str]()
    for member in family(pid):
        with suppress(FileNotFoundError, ProcessLookupError):  # A client's backend has ended.
            text = Path(f"/proc/{member}/smaps_rollup").read_text()
            total.update({key: int(it) << 10 for key, it in re.findall(r"(\w+): +(\d+) kB", text)})
    return total


def huge_bytes(pid: int) -> int:
    total = smaps(pid)
    return total["AnonHugePages"] + total["ShmemPmdMapped"]


def sizes(pid: int) -> tuple[float, float]:
    """The bytes that are anonymous or shared, and the share of them on THP."""
    time.sleep(0.3)  # For the last client's backends to end.
    # PostgreSQL's buffers need not be mapped by any process, but they stay in memory.
    resident = smaps(pid)["Pss_Anon"] + sum(
        (Path(f"/proc/{pid}/map_files") / span).stat().st_blocks * 512
        for span in re.findall(r"(\S+) rw-s .*/dev/zero", Path(f"/proc/{pid}/maps").read_text())
    )
    return resident, huge_bytes(pid) / resident


def speedup(value: float, low: float | None, high: float | None) -> str:
    return f"{value:.2f}" + ("" if low is None else f" ({low:.2f}–{high:.2f})")


def trial(name: str) -> list[str]:
    service = SERVICES[name](PORT)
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
        change(before, after),
    ]


def cost(service: Service, pid: int) -> float:
    """Of one run of the client, by the trial's measure: the server's CPU time, or wall time."""
    clock = ~pid << 3 | 2 if service.progress else time.CLOCK_MONOTONIC
    started = time.clock_gettime(clock)
    shell(f"taskset -c 1 {service.client}")
    return time.clock_gettime(clock) - started


def restarts(name: str, pairs: int, in_place: bool = False) -> list[str]:
    """A pair's two servers are up together and take turns, so that both meet the same noise.

    With `in_place`, the one on huge pages gets them from `apply` and not from its own setting.
    """
    services, logarithms, shares = [SERVICES[name](PORT + it) for it in range(2)], [], []
    for _ in range(pairs):
        today, huge = random.sample(services, 2)
        lines = random.sample(
            [(today, today.today), (huge, huge.today if in_place else huge.huge)], 2
        )
        with hugetlb_for(huge), ExitStack() as servers:
            pids = {it: servers.enter_context(running(it, line)) for it, line in lines}
            if in_place:
                command("apply", "--pid", pids[huge])
            rounds = [
                {it: cost(it, pids[it]) for it in random.sample(services, 2)} for _ in range(6)
            ]
            shares.append(sizes(pids[huge])[1])
        # The first round warms up.
        logarithms.append(statistics.fmean(math.log(it[today] / it[huge]) for it in rounds[1:]))
    mean = statistics.fmean(logarithms)
    bounds = stats.t.interval(0.95, pairs - 1, mean, stats.sem(logarithms))
    return [name, speedup(*map(math.exp, (mean, *bounds))), f"{min(shares):.0%}"]


def change(before: tuple[float, float], after: tuple[float, float]) -> str:
    return f"{after[0] / before[0] - 1:+.1%}, {after[1] - before[1]:+.1%}"


def ways_back(name: str) -> list[str]:
    service = SERVICES[name](PORT)
    with running(service, service.today) as pid:
        for _ in range(3):
            shell(service.client)
        before = sizes(pid)
        words = [*_PAGELAB, "try", "--pid", str(pid), "--client", service.client]
        with subprocess.Popen(words, stdout=sys.stderr) as interrupted:
            while interrupted.poll() is None and huge_bytes(pid) < before[0] / 2:
                time.sleep(0.1)
            interrupted.send_signal(signal.SIGINT)
        after_trial = sizes(pid)
        command("apply", "--pid", pid)
        applied = huge_bytes(pid) / before[0]
        command("apply", "--pid", pid, "--undo")
        return [name, change(before, after_trial), f"{applied:.0%}", change(before, sizes(pid))]


@contextmanager
def busy_service(
    heap: int, hot: int, way: str = "plain", **options: Any
) -> Iterator[tuple[int, int]]:
    """Yields its PID, and the address of its hot part."""
    shell(f"cc -O1 -o busy_service {_SOURCE}")
    words = ["./busy_service", way, str(heap), str(hot)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options) as process:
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


def sparse() -> None:
    rows = []
    with memory_cgroup(1 << 30) as enter, busy_service(8192, 0, "sparse", preexec_fn=enter) as it:
        pid, work = it[0], ["--progress", "cat count", "--time=30s"]
        for words in (["try", *work], ["apply"], ["try", "--sparse", *work], ["apply", "--sparse"]):
            command(*words, "--pid", pid)
            status = Path(f"/proc/{pid}/status").read_text()
            peak = int(re.findall(r"VmHWM:\s+(\d+)", status)[0])  # A dead process has none.
            rows.append([" ".join(it for it in words if it not in work), f"{peak >> 10} MiB"])
    print_table(["a sparse 8 GiB in a cgroup of 1 GiB", "alive, with a peak of"], rows)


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
    parser.add_argument(
        "parts", nargs="*", help="try, restarts, applied, back, sparse, budget, nothing, study"
    )
    parser.add_argument("--services", nargs="+", default=list(SERVICES))
    parser.add_argument("--pairs", type=int, default=12, help="of restarts")
    parser.add_argument("--trials", type=int, default=20, help="with flips that do nothing")
    parser.add_argument("--seconds", type=float, default=20, help="of each of those")
    parser.add_argument("--ways", nargs="+", default=["in-place", "no-in-place"])
    options = parser.parse_args()

    def each_service(row: Callable[[str], list[str]], *header: str) -> None:
        rows = []
        for name in options.services:
            with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, chdir(scratch):
                rows.append(row(name))
                print(*rows[-1], file=sys.stderr)
        print_table(["service", *header], rows)

    parts: dict[str, Callable[[], None]] = {
        "try": lambda: each_service(
            trial, "decision", "over split pages", "over today", "longest stall", "size, huge share"
        ),
        "restarts": lambda: each_service(
            partial(restarts, pairs=options.pairs), "by restarts", "on THP"
        ),
        "applied": lambda: each_service(
            partial(restarts, pairs=options.pairs, in_place=True), "by apply", "on THP"
        ),
        "back": lambda: each_service(
            ways_back, "size, huge share after Ctrl-C", "applied", "after --undo"
        ),
        "sparse": sparse,
        "budget": budget,
        "nothing": lambda: without_flips(options.trials, options.seconds),
        "study": lambda: study([f"--{it}" for it in options.ways]),
    }
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, chdir(scratch):
            parts[part]()


if __name__ == "__main__":
    main()
