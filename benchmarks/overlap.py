"""What 2M pages save an independent access, simulated and measured, for docs/figures.md."""

import itertools
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pagelab
from markdown_table import print_table

_SOURCE = Path(__file__).with_name("programs") / "spaced.c"
_MEBIBYTES = (128, 512, 2048)
_FILLERS = (0, 16, 48, 128)
#: The difference between two traces leaves out the filling of the table.
_FEW, _MANY = 1_000_000, 3_000_000


def saved_cycles(command: list[str], updates: int) -> int:
    small, huge = pagelab.simulate_command([*command, str(updates)], designs=["4k", "2m"]).results
    assert small.exposed_cycles
    assert huge.exposed_cycles
    return small.exposed_cycles - huge.exposed_cycles


def main() -> None:
    rows, errors = [], []
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/spaced"
        subprocess.run(["cc", "-O2", "-o", program, _SOURCE], check=True)
        for size, fillers in itertools.product(_MEBIBYTES, _FILLERS):
            command = [program, str(size), str(fillers)]
            # On both sides of the probe, since other guests change what it finds.
            turns = subprocess.check_output(command).split()
            clock_hz = pagelab.doctor().clock_hz
            turns += subprocess.check_output(command).split()
            low, saved, high = statistics.quantiles(map(float, turns), n=4)
            cycles = saved_cycles(command, _MANY) - saved_cycles(command, _FEW)
            simulated = 1e9 * cycles / (_MANY - _FEW) / clock_hz
            errors.append(abs(math.log(simulated / saved)))
            measured = f"{saved:.2f} ns ({low:.2f} to {high:.2f})"
            rows.append([f"{size} MiB", str(fillers), measured, f"{simulated:.2f} ns"])
            print(*rows[-1], sep="\t", file=sys.stderr)
    print_table(["table", "instructions between", "saved, measured", "saved, simulated"], rows)
    print(f"The median error is a factor of {math.exp(statistics.median(errors)):.2f}.")


if __name__ == "__main__":
    main()
