"""Terabyte guests: their host memory, the independence of their clock, and the recipes."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markdown_table import print_table
from pagelab.big.recipes import NAMES
from pagelab.files import scratch_directory
from pagelab.units import KIB, parse_size

PAGELAB = str(Path(sys.executable).with_name("pagelab"))
MB = 10**6
Rows = list[dict[str, Any]]
MOST_HOST_MEMORY = {"1T": 600 * MB, "8T": 1500 * MB}
#: It writes and checks data that the pager must keep, sleeps, and runs processes side by side.
SCRIPT = """
    set -e
    seq 1 1000000 >/tmp/numbers
    md5sum /tmp/numbers >/tmp/sum
    pagelab-workload guest touch --size {size} --out /tmp/touches.csv &
    pagelab-workload guest matrix --size 64M >/dev/null
    wait $!
    sleep 1
    md5sum -c /tmp/sum
    md5sum /tmp/touches.csv
"""


@dataclass(frozen=True)
class Run:
    result: dict[str, Any]
    output: bytes
    #: Resident memory and page tables of pagelab, the pager and QEMU, as /proc shows them.
    peak_memory: int
    seconds: float
    cpu_seconds: float


def tree_memory(process: int) -> int:
    """Each process counts at its own peak, so no spike falls between two looks."""
    total = 0
    with suppress(OSError):
        status = Path(f"/proc/{process}/status").read_text()
        total += sum(map(int, re.findall(r"Vm(?:HWM|PTE):\s+(\d+)", status))) * KIB
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        total += sum(tree_memory(int(child)) for child in children)
    return total


def big(*arguments: str | Path, script: str = "") -> Run:
    with scratch_directory() as folder, (folder / "output").open("w+b") as output:
        (folder / "script").write_text(script)
        command = [PAGELAB, "big", *arguments, "--json", folder / "result.json"]
        start, before, peak = time.monotonic(), os.times(), 0
        with (
            (folder / "script").open() as source,
            subprocess.Popen(command, stdin=source, stdout=output) as process,
        ):
            while process.poll() is None:
                peak = max(peak, tree_memory(process.pid))
                time.sleep(0.1)
        if process.returncode:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        result = json.loads((folder / "result.json").read_text())
        return Run(result, (folder / "output").read_bytes(), peak, time.monotonic() - start, cpu)


def memory(short: bool) -> bool:
    rows, met = [], True
    for size, most in ({"64G": MOST_HOST_MEMORY["1T"]} if short else MOST_HOST_MEMORY).items():
        run = big("boot", "--memory", size, script="grep MemFree /proc/meminfo")
        # The guest must have initialised all of it.
        is_whole = int(run.output.split()[1]) * KIB > 0.97 * parse_size(size)
        met &= is_whole and run.peak_memory <= most
        rows.append(
            [
                size,
                f"{run.peak_memory / MB:,.0f} MB",
                f"{most / MB:,.0f} MB",
                f"{parse_size(size) / run.peak_memory:,.0f}×" if is_whole else "memory is missing",
                f"{run.result['boot_cycles'] / 1e9:.1f}",
                f"{run.cpu_seconds:.0f}",
                f"{run.seconds:.0f}",
            ]
        )
    header = ["guest", "host memory", "target", "guest over host", "guest s", "CPU s", "wall s"]
    print_table(header, rows)
    return met


@contextmanager
def host_load(processes: int) -> Iterator[None]:
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(processes)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def cycles(short: bool) -> bool:
    size, touched = ("2G", "256M") if short else ("128G", "1G")
    busy = len(os.sched_getaffinity(0))
    cases = [(1, "256M", 0), (1, "32M", 0), (1, "256M", busy), (2, "256M", 0), (2, "32M", busy)]
    rows, seen = [], set()
    for cpus, cap, load in cases:
        with host_load(load):
            flags = ["--memory", size, "--cap", cap, "--cpus", str(cpus)]
            run = big("boot", *flags, script=SCRIPT.format(size=touched))
        counts = run.result["boot_cycles"], run.result["script_cycles"]
        seen.add((cpus, counts, run.output))
        figures = [*counts, run.result["pager"]["faults"], round(run.seconds)]
        rows.append([str(cpus), cap, str(load), *(f"{it:,}" for it in figures)])
    header = ["vCPUs", "cap", "busy loops", "boot cycles", "script cycles", "faults", "wall s"]
    print_table(header, rows)
    return len(seen) == len({cpus for cpus, _, _ in cases})


def _is_boot_sound(rows: Rows) -> bool:
    """The kernel's own time for the pages that it deferred agrees with the slope of the cycles."""
    smaller, larger = rows[-2:]
    added = (larger["page_init_seconds"] or 0) - (smaller["page_init_seconds"] or 0)
    pages = (larger["memory_bytes"] - smaller["memory_bytes"]) / (4 * KIB)
    return bool(0.6 < added * 1e9 / pages / larger["cycles_an_added_page"] <= 1.05)


def _is_compressibility_sound(rows: Rows) -> bool:
    """Zeros compress best, and only the matrix is mostly something else."""
    best = max(rows, key=lambda it: it["ratio"])["workload"]
    return best == "zeros" and all(
        (it["zero_share"] < 0.5) == (it["workload"] == "matrix") for it in rows
    )


def _is_validation_sound(rows: Rows) -> bool:
    """The host shows in every untimed histogram, and in no timed one."""
    return all(it["identical"] == (it["source"] == "simulated") for it in rows)


#: For the recipes that take too many guests for the tests.
SOUNDNESS = {
    "boot": _is_boot_sound,
    "compressibility": _is_compressibility_sound,
    "validation": _is_validation_sound,
}


def recipes(short: bool) -> bool:
    rows, met = [], True
    for name in NAMES:
        small = ["--memory", "32G" if name == "boot" else "1G"]
        with scratch_directory() as folder:
            run = big("recipe", name, "-o", folder, *small * short)
        print(f"{name}:\n\n```\n{run.output.decode()}```\n", flush=True)
        is_sound = SOUNDNESS.get(name, bool)(run.result["rows"]) and not run.result["warnings"]
        met &= is_sound
        size = f"{run.result['memory'] >> 30}G"
        peak = f"{run.peak_memory / MB:,.0f} MB"
        rows.append([name, size, f"{run.cpu_seconds:.0f}", peak, "yes" if is_sound else "no"])
    print_table(["recipe", "memory", "CPU s", "host memory", "sound"], rows)
    return met


PARTS: dict[str, Callable[[bool], bool]] = {"memory": memory, "cycles": cycles, "recipes": recipes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--short", action="store_true", help="small guests")
    options = parser.parse_args()
    missed = [name for name in options.only or PARTS if not PARTS[name](options.short)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
