"""`sim --sample` beside native runs and whole traces, on programs of about five seconds or more."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

from burst_programs import PROGRAMS, UNSEEN
from markdown_table import print_table

_ENVIRONMENT = os.environ | {"PYTHONHASHSEED": "0", "LC_ALL": "C"}
#: The share of the touched regions that a layout may make huge.
_BUDGET = 0.25
_LAYOUT_TARGET = 0.95


def timed(command: list[str]) -> tuple[float, int]:
    """Its seconds, and a hash of what it printed."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        subprocess.run(command, env=_ENVIRONMENT, stdout=output, stderr=output, check=True)
        seconds = time.perf_counter() - started
        output.seek(0)
        return seconds, hash(output.read())


def simulated(command: list[str], cpu: str, *flags: str) -> tuple[float, int, Any]:
    words = [sys.executable, "-m", "pagelab", "sim", f"--cpu={cpu}", "--design=4k", "--profile"]
    with Path("result.json").open("w") as result, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        # With its JSON on standard output, pagelab prints nothing else but warnings.
        words += ["--json=-", *flags, "--", *command]
        subprocess.run(words, env=_ENVIRONMENT, stdout=result, stderr=output, check=True)
        seconds = time.perf_counter() - started
        output.seek(0)
        printed = output.read().partition(b"pagelab: warning")[0]
    return seconds, hash(printed), json.loads(Path("result.json").read_text())


def walks_removed(chosen_by: Any, whole: Any) -> int:
    """By the whole trace's profile, if the hottest regions of the pools are made huge."""
    walks = {(it["area"], it["offset"]): it["walks"] for it in whole if it["offset"] is not None}
    ranked = sorted(
        (it for it in chosen_by if it["offset"] is not None), key=lambda it: -it["walks"]
    )
    chosen = ranked[: max(1, round(_BUDGET * len(walks)))]
    return sum(walks.get((it["area"], it["offset"]), 0) for it in chosen)


def whole_trace(name: str, command: list[str], cpu: str) -> Any:
    kept = Path(f"{name}-{cpu}.json")
    if not kept.exists():
        seconds, _, whole = simulated(command, cpu)
        kept.write_text(json.dumps(whole | {"seconds": seconds}))
    return json.loads(kept.read_text())


def layout_share(chosen_by: Any, whole: Any) -> float:
    ours, best = (walks_removed(it["profile"], whole["profile"]) for it in (chosen_by, whole))
    return ours / max(1, best)


def compare(name: str, options: argparse.Namespace, covered: list[bool]) -> list[str]:
    command = (PROGRAMS | UNSEEN)[name]()
    whole = whole_trace(name, command, options.cpu)
    exact, rounds = whole["results"][0], []
    for _ in range(options.rounds):
        native, expected = timed(command)
        seconds, printed, sampled = simulated(command, options.cpu, "--sample")
        row = sampled["results"][0]
        figures = {"native": native, "time": seconds / native, "same": printed == expected}
        figures["instructions"] = sampled["instructions"] / whole["instructions"] - 1
        for count in ("walks", "l1_misses"):
            rate, interval = 1000 * exact[count] / whole["instructions"], row["intervals"][count]
            figures[count] = row[count] / exact[count] - 1
            figures[f"{count} rate"] = 1000 * row[count] / sampled["instructions"] / rate - 1
            covered.append(interval["low"] <= exact[count] <= interval["high"])
            covered.append(interval["rate_low"] <= rate <= interval["rate_high"])
        rounds.append(figures | {"layout": layout_share(row, exact)})
    layout, control = min(it["layout"] for it in rounds), ""
    if layout < _LAYOUT_TARGET:
        # Some programs place their data differently in each run, whoever traces them.
        again = whole_trace(f"{name}-again", command, options.cpu)["results"][0]
        control = f" ({layout_share(again, exact):.0%})"

    def middle(key: str) -> float:
        return statistics.median(it[key] for it in rounds)

    def worst(key: str) -> str:
        return f"{max((it[key] for it in rounds), key=abs):+.0%}"

    return [
        name,
        f"{middle('native'):.1f} s",
        f"{middle('time'):.2f}×",
        f"{whole['seconds'] / middle('native'):.1f}×",
        "same" if all(it["same"] for it in rounds) else "differs",
        f"{1000 * exact['walks'] / whole['instructions']:.2f}",
        *map(worst, ("walks rate", "l1_misses rate", "instructions", "walks", "l1_misses")),
        f"{layout:.0%}{control}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--unseen", action="store_true", help="the programs that were not tuned to")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", default="skylake")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep the whole traces' counts"
    )
    options = parser.parse_args()
    rows, covered = [], list[bool]()
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        for name in options.programs or (UNSEEN if options.unseen else PROGRAMS):
            rows.append(compare(name, options, covered))
            print(*rows[-1], sep="\t", file=sys.stderr)
    header = ["program", "native", "sampled", "whole", "output", "walks PKI"]
    errors = ["walks PKI", "L1 MPKI", "instructions", "walks", "L1 misses"]
    header += [*(f"error: {it}" for it in errors), "layout"]
    print_table(header, rows)
    print(f"The 95% intervals covered {sum(covered)} of {len(covered)} true values.")


if __name__ == "__main__":
    main()
