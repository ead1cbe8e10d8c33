"""Runs other projects' tests natively and under pagelab, and compares them test by test.

Exits with 1 if an outcome differs from the native one, and with 2 if a suite does not run natively.
"""

import argparse
import contextlib
import fnmatch
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

PAGELAB = [sys.executable, "-m", "pagelab"]
PYTHON_TESTS = ("mmap", "subprocess", "os", "signal", "threading")
# Each stressor's bound on its work, and its options. Left out are those that use up the machine's
# memory whatever the bound (mlockmany, mmapfork, oom-pipe, tmpfs), those that change the machine
# (swap, watchdog, dev-shm, physpage), and those that only compute.
STRESSORS = {
    "bad-altstack": "100",
    "bigheap": "1000",
    "brk": "20000",
    "env": "200",
    "fault": "2000",
    "madvise": "4",
    "malloc": "20000 --malloc-max 2048 --malloc-touch --malloc-pthreads 2",
    "memcpy": "20",
    "memfd": "8 --memfd-bytes 32M --memfd-fds 16",
    "mincore": "200",
    "mlock": "2000",
    "mmap": "2 --mmap-bytes 32M --mmap-mprotect",
    "mmapaddr": "2000",
    "mmapfixed": "20",
    "mmaphuge": "200 --mmaphuge-mmaps 16",
    "mmapmany": "20000",
    "mprotect": "2000",
    "mremap": "2 --mremap-bytes 32M",
    "msync": "20 --msync-bytes 32M",
    "msyncmany": "2",
    "munmap": "2000",
    "numa": "2",
    "pagemove": "2 --pagemove-bytes 4M",
    "pageswap": "10000",
    "pkey": "2000",
    "remap": "20",
    "rmap": "20",
    "shm": "4 --shm-bytes 4M",
    "shm-sysv": "4 --shm-sysv-bytes 4M",
    "stack": "2",
    "stackmmap": "2",
    "tlb-shootdown": "20",
    "userfaultfd": "5000",
    "vm": "50000 --vm-bytes 32M",
    "vm-addr": "10",
    "vm-rw": "8 --vm-rw-bytes 32M",
    "vm-segv": "20",
    "vm-splice": "2000",
}
# With this capability, the madvise stressor takes pages out of service until the next boot.
WITHOUT_POISON = ["setpriv", "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
WHOLE = "(as a whole)"

Outcomes = dict[str, str]


@dataclass(frozen=True)
class PythonTests:
    name: str
    python: str
    matches: Sequence[str]

    def command(self) -> list[str]:
        matches = [f"--match={pattern}" for pattern in self.matches]
        return [self.python, "-m", "test", "-v", "--junit-xml=results.xml", *matches, self.name]

    def outcomes(self, folder: Path, output: str) -> Outcomes:
        results = folder / "results.xml"
        if not results.exists():
            return {}
        return {
            case.attrib["name"]: next(
                (each.tag for each in case if each.tag in ("skipped", "failure", "error")), "passed"
            )
            for case in ElementTree.parse(results).iter("testcase")
            if "name" in case.attrib
        }


@dataclass(frozen=True)
class Stressor:
    name: str

    def command(self) -> list[str]:
        work = [f"--{self.name}", "1", f"--{self.name}-ops", *STRESSORS[self.name].split()]
        checks = ["--verify", "--verbose", "--metrics-brief", "--seed", "1", "--timeout", "20"]
        return [*WITHOUT_POISON, "stress-ng", *work, *checks]

    def outcomes(self, folder: Path, output: str) -> Outcomes:
        operations = re.search(rf"metrc: \[\d+\] {self.name} +(\d+)", output)
        # stress-ng restarts a worker that a signal kills, and still exits with 0.
        deaths = set(re.findall(r"(?:child died:|killed by) (.*?)(?:,| \(instance)", output))
        if self.name.startswith("shm"):
            deaths.discard("OOM killer")  # It races to kill its own worker, once that has finished.
        return {
            "work": "some" if operations and int(operations[1]) else "none",
            "checks": "failed" if " fail: " in output else "passed",
            "workers' deaths": ", ".join(sorted(deaths)) or "none",
        }


def perform(
    suite: PythonTests | Stressor, prefix: Sequence[str], log: Path, seconds: float
) -> Outcomes:
    with tempfile.TemporaryDirectory() as folder, log.open("wb") as output:
        process = subprocess.Popen(
            [*prefix, *suite.command()],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            ending = f"exit {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            ending = "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return {WHOLE: ending, **suite.outcomes(Path(folder), log.read_text(errors="replace"))}


def differences(native: Outcomes, other: Outcomes) -> list[str]:
    changed = [
        f"{test}: {native.get(test, 'absent')} natively, {other[test]} here"
        for test in other
        if native.get(test) != other[test]
    ]
    absent = native.keys() - other.keys()
    return changed + ([f"{len(absent)} tests gave no result"] if absent else [])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", default=["*"], help="such as test_os, mremap or 'test_*'")
    add("--mode", action="append", choices=["run", "big"], help="default: both")
    add("--match", action="append", default=[], help="only CPython's tests of this pattern")
    add("--run", default="--huge all", help="the options of `pagelab run`: --run='%(default)s'")
    add("--big", default="--cap 16M", help="the options of `pagelab big run`: --big='%(default)s'")
    add("--python", default="/usr/bin/python3", help="a Python that has its tests")
    add("--timeout", type=float, default=600, help="seconds for one suite in one mode")
    add("--logs", type=Path, default=Path("build/conformance"), help="default: %(default)s")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    modes = {
        "run": [*PAGELAB, "run", *options.run.split(), "--"],
        "big": [*PAGELAB, "big", "run", *options.big.split(), "--"],
    }
    suites: list[PythonTests | Stressor] = [
        *(PythonTests(f"test_{name}", options.python, options.match) for name in PYTHON_TESTS),
        *map(Stressor, STRESSORS),
    ]
    names = [suite.name for suite in suites]
    for pattern in options.suites:
        if not fnmatch.filter(names, pattern):
            print(f"No suite matches {pattern}. There are: {' '.join(names)}", file=sys.stderr)
            return 2
    options.logs.mkdir(parents=True, exist_ok=True)

    status = 0
    for suite in suites:
        if not any(fnmatch.fnmatch(suite.name, pattern) for pattern in options.suites):
            continue
        log = options.logs / f"{suite.name}.native.log"
        native = perform(suite, [], log, options.timeout)
        if native.keys() == {WHOLE} or (native.get("work") == "none" and native[WHOLE] != "exit 0"):
            print(f"{suite.name}: does not run natively ({native[WHOLE]}); see {log}", flush=True)
            status = 2
            continue
        summary = f"{len(native) - 1} tests"
        if isinstance(suite, Stressor):
            summary = "stress-ng" + (", which skips it here" if native["work"] == "none" else "")
        for mode in options.mode or modes:
            log = options.logs / f"{suite.name}.{mode}.log"
            found = differences(native, perform(suite, modes[mode], log, options.timeout))
            verdict = f"DIFFERS; see {log}" if found else "as natively"
            print(f"{suite.name} ({summary}), {mode}: {verdict}", *found, sep="\n    ", flush=True)
            status = max(status, bool(found))
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
