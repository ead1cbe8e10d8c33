"""The user time that 2M pages save on this machine, simulated and measured, for docs/figures.md."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pagelab
from markdown_table import print_table
from pagelab.run.launch import Command
from slices import pair

_WORKLOADS = {
    "gups": "--size 512M --updates 48M",
    "bfs": "--size 256M --searches 6",
    "pagerank": "--size 256M --iterations 12",
    "xs": "--size 256M --lookups 1M",
    "cg": "--size 128M --solves 1",
    "chase": "--size 256M --steps 6M",
    "store": "--size 256M --requests 4M",
    "hog": "--size 256M --sweeps 512",
}
_POOLS = ["brk", "mmap"]
_BACKINGS = {"4k.json": [], "2m.json": [f"--huge={it}" for it in _POOLS]}
_SHARE_OF_SAVING, _SHARE_OF_RUNTIME = 0.3, 0.02
_ROUNDS_A_PROBE = 5


def user_times(command: list[str], rounds: int) -> list[list[float]]:
    """On 4K and on 2M pages, in turn: time slices evict each other's entries, and so overstate."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        run = [sys.executable, "-m", "pagelab", "run", "-q"]
        commands = [
            Command([*run, f"--json={name}", *flags, "--", *command], dict(os.environ))
            for name, flags in _BACKINGS.items()
        ]

        def one_round() -> list[float]:
            assert not any(it.failure for it in pair(commands, None))
            return [json.loads(Path(name).read_text())["user_time"] for name in _BACKINGS]

        return [one_round() for _ in range(rounds)]


def simulated_saving(trace: Path) -> float:
    clock_hz, layouts = pagelab.doctor().clock_hz, {"2m": pagelab.build_layout(huge=_POOLS)}
    small, huge = pagelab.simulate(trace, designs="4k", layouts=layouts).results
    assert small.exposed_cycles
    assert huge.exposed_cycles
    return (small.exposed_cycles - huge.exposed_cycles) / clock_hz


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(_WORKLOADS))
    parser.add_argument("--probes", type=int, default=5)
    options = parser.parse_args()
    rows, met = [], 0
    for name in options.workloads:
        command = pagelab.workload_command(name, *_WORKLOADS[name].split())
        rounds, estimates = [], []
        with tempfile.NamedTemporaryFile() as trace:
            pagelab.trace(command, trace.name)
            # In turn, since other guests change what this one gets of the last cache.
            for _ in range(options.probes):
                rounds += user_times(command, _ROUNDS_A_PROBE)
                estimates.append(simulated_saving(Path(trace.name)))
        runtime = statistics.median(small for small, _ in rounds)
        low, saved, high = statistics.quantiles([small - huge for small, huge in rounds], n=4)
        simulated = statistics.median(estimates)
        is_met = abs(simulated - saved) <= max(
            _SHARE_OF_SAVING * saved, _SHARE_OF_RUNTIME * runtime
        )
        met += is_met
        measured = f"{saved:.3f} s ({low:.3f} to {high:.3f})"
        estimated = f"{simulated:.3f} s ({min(estimates):.3f} to {max(estimates):.3f})"
        rows.append([name, f"{runtime:.2f} s", measured, estimated, "yes" if is_met else "no"])
        print(*rows[-1], sep="\t", file=sys.stderr)
    print_table(
        ["workload", "user time on 4K", "saved, measured", "saved, simulated", "within"], rows
    )
    print(f"{met} of {len(rows)} are within 30% of the saving, or 2% of the user time.")


if __name__ == "__main__":
    main()
