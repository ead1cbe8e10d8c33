"""Every kind of program with all its memory on 2M pages, on THP and, for root, on hugetlb."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from catalogue import PROGRAMS
from markdown_table import print_table
from pagelab.host.reservation import may_reserve

HEAP_MIB = "256"
BACKINGS = {"THP": "--backing=thp"} | ({"hugetlb": "--reserve"} if may_reserve() else {})


def row(name: str, folder: Path) -> list[str]:
    program, report = PROGRAMS[name](folder, HEAP_MIB), folder / "result.json"
    native, cells = subprocess.check_output(program.command), [name]
    for backing in BACKINGS.values():
        run = [sys.executable, "-m", "pagelab", "run", "--huge=all", backing, f"--json={report}"]
        done = subprocess.run([*run, *program.arguments], capture_output=True, check=True)
        result = json.loads(report.read_text())
        shares = (f"{result[key]:.1%}" for key in ("pool_share", "huge_share_before_fork"))
        cells += ["same" if done.stdout == native else "differs", *shares]
    return cells


if __name__ == "__main__":
    columns = [f"{it}: {what}" for it in BACKINGS for what in ("output", "in the pools", "huge")]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["program", *columns], (row(name, Path(scratch)) for name in PROGRAMS))
