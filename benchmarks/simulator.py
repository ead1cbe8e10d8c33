"""The simulator's accuracy and cost on four programs, as the tables of docs/figures.md."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pagelab
from cachegrind import MATCHING_SIM_FLAGS, cachegrind_counts
from markdown_table import print_table

T = TypeVar("T")

_DICT_SCRIPT = "table = {n * 7919: str(n) for n in range(1_000_000)}; sum(map(len, table.values()))"
_CALIBRATION_CPUS = ("haswell", "zen5")


def programs(folder: Path) -> dict[str, list[str]]:
    generator, text = random.Random(1), folder / "numbers.txt"
    text.write_text("".join(f"{generator.getrandbits(60)}\n" for _ in range(500_000)))
    return {
        "GUPS": pagelab.workload_command("gups", "--size", "512M", "--updates", "4M"),
        "sort": ["sort", "--parallel=1", "-o", str(folder / "sorted"), str(text)],
        "gzip": ["gzip", "-kf", str(text)],
        "Python": [sys.executable, "-S", "-c", _DICT_SCRIPT],
    }


def with_cpu_seconds(action: Callable[[], T]) -> tuple[T, float]:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    return action(), spent() - before


def run_pagelab(folder: Path, environment: dict[str, str], name: str, *arguments: str) -> Any:
    result = folder / "result.json"
    command = [sys.executable, "-m", "pagelab", name, "--json", str(result), *arguments]
    subprocess.run(command, env=environment, capture_output=True, check=True)
    return json.loads(result.read_text())


def against_cachegrind(folder: Path, environment: dict[str, str], command: list[str]) -> list[str]:
    theirs, their_time = with_cpu_seconds(lambda: cachegrind_counts(command, environment))
    simulation, our_time = with_cpu_seconds(
        lambda: run_pagelab(folder, environment, "sim", *MATCHING_SIM_FLAGS, "--", *command)
    )
    ours = simulation["results"][0]
    cells = [
        f"{ours[key]:,} ({ours[key] / theirs[key] - 1:+.2%})"
        for key in ("accesses", "l1_misses", "walks")
    ]
    return [*cells, f"{our_time / their_time:.2f}"]


def pages_against_lines(folder: Path, environment: dict[str, str], command: list[str]) -> list[str]:
    cycles, sizes = {}, []
    for detail in ("pages", "lines"):
        trace = folder / "trace"
        info = run_pagelab(
            folder, environment, "trace", "-o", str(trace), "--detail", detail, *command
        )
        sizes.append(f"{info['bytes'] / info['accesses']:.2f}")
        for cpu in _CALIBRATION_CPUS:
            cycles[cpu, detail] = (
                pagelab.simulate(trace, cpu=cpu, designs="4k").results[0].walk_cycles
            )
    return [
        *(f"{cycles[cpu, 'pages'] / cycles[cpu, 'lines']:.2f}" for cpu in _CALIBRATION_CPUS),
        *sizes,
    ]


def main() -> None:
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "PYTHONHASHSEED": "0"}
    tables = {
        against_cachegrind: ["accesses", "L1 misses", "walks", "CPU time, ours ÷ theirs"],
        pages_against_lines: [
            *(f"C, pages ÷ lines, {cpu}" for cpu in _CALIBRATION_CPUS),
            "bytes an access, pages",
            "bytes an access, lines",
        ],
    }
    with tempfile.TemporaryDirectory() as name:
        commands = programs(Path(name))
        run_pagelab(Path(name), environment, "sim", "--", "true")  # Builds the tracer, untimed.
        for measure, header in tables.items():
            rows = ([it, *measure(Path(name), environment, commands[it])] for it in commands)
            print_table(["program", *header], rows)


if __name__ == "__main__":
    main()
