"""What `stat` costs in native runs, and what a study of racing threads gets from its traces.

The study takes about ten minutes.
"""

import sys
import tempfile
import time
from contextlib import chdir

import pandas as pd

import pagelab
from burst_programs import PROGRAMS
from bursts import timed
from markdown_table import print_table


def stat_row(name: str) -> list[str]:
    command = PROGRAMS[name]()
    before, _ = timed(command)
    seconds, _ = timed(
        [sys.executable, "-m", "pagelab", "stat", "--json=stat.json", "--", *command]
    )
    native = (before + timed(command)[0]) / 2
    result = pagelab.Stat.load("stat.json")
    top = next(it.functions[0] for it in result.configurations if it.functions)
    return [name, f"{native:.1f} s", f"{seconds / native:.1f}", f"{top.function}: {top.share:.0%}"]


def racing_threads() -> None:
    study = pagelab.study(
        PROGRAMS["DuckDB"](), "study", cpu="skylake", layouts=4, repeats=2, warm_memory=True
    )
    assert study.decision
    counted = pd.read_csv("study/runs.csv")["walks"].notna()
    print(f"{counted.sum()} of {len(counted)} samples have counts. {study.decision.sentence}")
    started = time.perf_counter()
    (advice,) = pagelab.advise("study", budget="400M", repeats=2).programs
    print(f"After {time.perf_counter() - started:.0f} s: {advice.sentence}")
    print(
        *(f"{it.name}: {it.walk_share:.0%}" for it in advice.hot_memory), *advice.warnings, sep="\n"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        names = sys.argv[1:] or ["sort", "Python", "DuckDB"]
        rows = [stat_row(name) for name in names if name != "DuckDB"]
        print_table(["program", "native", "`stat`, in native runs", "first function"], rows)
        if "DuckDB" in names:
            racing_threads()


if __name__ == "__main__":
    main()
