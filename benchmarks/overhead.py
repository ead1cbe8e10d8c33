"""Whole programs in the pools, next to native runs and to glibc's own switch for huge pages."""

import json
import os
import random
import resource
import sys
import tempfile
from collections.abc import Callable
from multiprocessing import Process
from pathlib import Path
from subprocess import DEVNULL, check_output

import pagelab
from catalogue import PROGRAMS, Program
from markdown_table import print_table
from pagelab.host.memory import host_reclaims_free_memory, warm_free_memory
from pagelab.run.launch import Command, Exit, Unattended, launch
from pagelab.run.plan import Conditions, Plan
from pagelab.timing.estimates import paired_speedup

ROUNDS = int(os.environ.get("ROUNDS", "10"))
HEAP_MIB, TRACED_HEAP_MIB = 200, 32
CHOSEN = [
    *("Python with NumPy", "threaded glibc malloc", "Java", "Node", "jemalloc"),
    *("shell pipeline", "static array", "Go"),
]
TUNABLE = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
#: NumPy asks for huge pages by itself, and a native run with them is no yardstick for 4K pages.
ONLY_4K = {"NUMPY_MADVISE_HUGEPAGE": "0"}


def variants(program: Program, streams: Unattended) -> dict[str, Callable[[], Exit]]:
    def on(huge: str) -> Exit:
        # Unlike `pagelab run`, this leaves the time of the proof in the runtime.
        with tempfile.TemporaryDirectory() as scratch:
            layout = pagelab.build_layout(huge=huge)
            plan = Plan(Path(scratch), layout, {2 << 20: "thp"}, Conditions(target=program.target))
            with plan.command(program.command, os.environ) as command:
                return launch(command, streams)

    def natively(variables: dict[str, str]) -> Exit:
        return launch(Command(program.command, os.environ | variables), streams)

    return {
        "native": lambda: natively(ONLY_4K),
        "tunable": lambda: natively(TUNABLE),
        "4k": lambda: on("none"),
        "2m": lambda: on("all"),
    }


def paired_runs(program: Program, streams: Unattended) -> dict[str, list[Exit]]:
    ways, order = list(variants(program, streams).items()), random.Random(0)
    runs: dict[str, list[Exit]] = {name: [] for name, _ in ways}
    for _ in range(ROUNDS):
        for name, run in order.sample(ways, len(ways)):
            if host_reclaims_free_memory():
                # In a child: Linux counts this process's peak into that of whatever it starts.
                warming = Process(target=warm_free_memory, args=[3 * HEAP_MIB << 20])
                warming.start()
                warming.join()
            runs[name].append(ended := run())
            if ended.failure:
                sys.exit(f"{program.command} {ended.failure}")
            if ended.peak_memory <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10:
                sys.exit(f"{program.command} is smaller than this script, which hides its peak")
    return runs


def ratio(ours: list[Exit], theirs: list[Exit], figure: str, digits: int) -> str:
    found = paired_speedup(*([getattr(it, figure) for it in side] for side in (ours, theirs)))
    return f"{found.value:.{digits}f} ({found.low:.{digits}f}–{found.high:.{digits}f})"


def instructions(program: Program, folder: Path) -> str:
    # By the command line, so that recording does not add to this process's peak.
    trace = [sys.executable, "-m", "pagelab", "trace", f"-o{folder}/trace", "--json=-"]
    ours, theirs = (
        json.loads(check_output([*trace, *flags, *program.arguments], stderr=DEVNULL))[
            "instructions"
        ]
        for flags in ([], ["--no-pools"])
    )
    return f"{ours / theirs:.4f}"


def row(name: str, folder: Path) -> list[str]:
    streams = Unattended(Path(os.devnull), folder / "stdout", folder / "stderr")
    runs = paired_runs(PROGRAMS[name](folder, str(HEAP_MIB)), streams)
    return [
        name,
        instructions(PROGRAMS[name](folder, str(TRACED_HEAP_MIB)), folder),
        ratio(runs["4k"], runs["native"], "peak_memory", 3),
        ratio(runs["4k"], runs["native"], "runtime", 2),
        ratio(runs["tunable"], runs["2m"], "runtime", 2),
    ]


if __name__ == "__main__":
    os.environ["PYTHONHASHSEED"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            [
                "program",
                *(f"{figure}, 4K ÷ native" for figure in ("instructions", "memory", "time")),
                "time, tunable ÷ 2M",
            ],
            (row(name, Path(scratch)) for name in sys.argv[1:] or CHOSEN),
        )
