"""Whether a study keeps every run, however often it is killed or started twice.

A round that a kill cuts short is run again, so a killed study has some extra samples.

Usage: killed_study.py [KILLS [SEED]]
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd

from markdown_table import print_table

BIN = Path(sys.executable).parent
PROGRAM = [BIN / "pagelab-workload", "gups", "--size", "32M", "--updates", "1M"]
# With no precision to reach, every layout gets all its repeats.
FLAGS = ["--cpu", "skylake", "--layouts", "8", "--repeats", "3", "--precision", "0", "--no-sliced"]
#: What a study is busy with, by the last of these that it has printed.
STEPS = {
    "Running the program once": "baselines",
    "Continuing": "timed runs",
    "Tracing": "tracing",
    "Simulating": "simulating or layouts",
    "Writing the report": "report",
}


def start(study: Path, log: Path) -> subprocess.Popen[bytes]:
    words = [BIN / "pagelab", "study", "-o", study, *FLAGS, "--no-warm-memory", "--", *PROGRAM]
    command = list(map(str, words))
    with log.open("w") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, process_group=0)


def journal(study: Path) -> list[bytes]:
    path = study / "journal.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def undisturbed(study: Path, log: Path) -> list[tuple[int, float]]:
    """Its moments, each as the runs recorded and the seconds since the last of them."""
    process, moments, runs, since = start(study, log), [], 0, time.monotonic()
    while process.poll() is None:
        if runs != (runs := len(journal(study))):
            since = time.monotonic()
        moments.append((runs, time.monotonic() - since))
        time.sleep(0.02)
    assert process.returncode == 0, log.read_text()
    return moments


def kill_at(study: Path, log: Path, moment: tuple[int, float], with_group: bool) -> str | None:
    """The step that the kill met, or None if the study ended first."""
    (runs, delay), before = moment, journal(study)
    process = start(study, log)
    # A continued study must first get past its start, or most kills would meet only that.
    while process.poll() is None and runs and not ("Continuing" in log.read_text() or not before):
        time.sleep(0.02)
    while process.poll() is None and len(journal(study)) < runs:
        time.sleep(0.02)
    deadline = time.monotonic() + delay
    while process.poll() is None and time.monotonic() < deadline:
        if len(journal(study)) > max(runs, len(before)):
            break
        time.sleep(0.02)
    if process.poll() is None:
        (os.killpg if with_group else os.kill)(process.pid, signal.SIGKILL)
    status, said = process.wait(), log.read_text()
    assert status in (0, -signal.SIGKILL), said
    assert journal(study)[: len(before)] == before, "a recorded run was lost or changed"
    met = ["start", *(step for words, step in STEPS.items() if words in said)]
    return met[-1] if status else None


def samples(study: Path) -> Counter[tuple[str, str, int]]:
    runs = map(json.loads, journal(study))
    timed = (it for it in runs if not it["rejected"] and it["phase"] != "proof")
    return Counter((it["layout"], it["phase"], it["repeat"]) for it in timed)


def row(name: str, study: Path, reference: Path) -> list[str]:
    found, wanted = samples(study), samples(reference)
    tabled = sum(len(pd.read_csv(study / it)) for it in ("runs.csv", "native.csv"))
    faults = [
        (found - wanted).total(),
        (wanted - found).total(),
        abs(tabled - sum(name != "glibc tunable" for name, _, _ in found)),
        len({it.name for it in study.rglob("*")} ^ {it.name for it in reference.rglob("*")}),
    ]
    return [name, str(found.total()), *map(str, faults)]


def main() -> None:
    kills, seed = map(int, [*sys.argv[1:], *("20", "0")[len(sys.argv) - 1 :]])
    draw = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        reference, killed, shared, log = (Path(folder, it) for it in ("a", "b", "c", "log"))
        met: Counter[str] = Counter()
        for number, (runs, delay) in enumerate(
            sorted(draw.sample(undisturbed(reference, log), kills))
        ):
            patience = delay
            while not (step := kill_at(killed, log, (runs, patience), with_group=number % 2 == 1)):
                patience /= 2
            met[step] += 1
            print(f"Killed after {len(journal(killed))} runs: {step}", file=sys.stderr)
        assert start(killed, log).wait() == 0, log.read_text()

        logs = [log, log.with_name("second")]
        for rival, its_log in [(start(shared, it), it) for it in logs]:
            said = its_log.read_text() if rival.wait() else None
            assert said is None or "another pagelab is working" in said, said

        rows = [row(f"killed {kills} times", killed, reference)]
        rows.append(row("started twice at once", shared, reference))
    header = ["study", "samples", "extra", "missing", "table rows amiss", "files amiss"]
    print_table(header, rows)
    print("\nThe kills met:", ", ".join(f"{step} ({count})" for step, count in met.items()))
    sys.exit(any(cell != "0" for each in rows for cell in each[3:]))


if __name__ == "__main__":
    main()
