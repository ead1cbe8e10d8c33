"""Each bundled benchmark's footprint, and where its time goes. SIZE=16M is a short mode."""

import os
import re
import statistics
import subprocess

import pagelab
from markdown_table import print_table
from pagelab.units import parse_size
from workbench import ROUNDS

SIZE = os.environ.get("SIZE", "256M")
NAMES = ["gups", "bfs", "pagerank", "xs", "cg", "chase", "store", "hog"]


def figures(name: str) -> list[float]:
    """The CPU seconds of set-up, work and check, and the peak of memory in KiB."""
    command = pagelab.workload_command(name, "--size", SIZE, "--phases")
    timed = ["/usr/bin/time", "--format=%M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    return [float(number) for number in re.findall(r"[\d.]+", done.stderr)]


def row(name: str) -> list[str]:
    runs = [figures(name) for _ in range(ROUNDS)]
    *phases, kib = map(statistics.median, zip(*runs, strict=True))
    shares = [f"{seconds / sum(phases):.0%}" for seconds in phases]
    return [f"`{name}`", f"{sum(phases):.2f}", *shares, f"{kib * 1024 / parse_size(SIZE):.2f}×"]


if __name__ == "__main__":
    header = [f"at {SIZE}", "CPU seconds", "set-up", "work", "check", "peak memory / size"]
    print_table(header, map(row, NAMES))
