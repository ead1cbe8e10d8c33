"""Whether `advise --budget 40M` finds and names 32 MiB of hot memory in a heap of 1 GiB.

Usage: advice.py [HEAP_MIB]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pagelab
from markdown_table import print_table
from pagelab.timing.estimates import describe_speedup

SOURCE = Path(__file__).parents[1] / "tests/programs/hot_region.c"
HOT_MIB = 32
WAYS = {"one block": "large", "small blocks": "small", "compute-bound": "compute"}


def hot_share_covered(study: Path, layout: pagelab.Layout) -> float:
    """The program prints where its hot memory lies."""
    printed = (study / "output/trace.stderr").read_text()
    first, last = (int(address, 16) for address in re.findall(r"0x\w+", printed))
    spans = map(layout.addresses, layout.windows)
    return sum(max(0, min(last, end) - max(first, start)) for start, end in spans) / (last - first)


def row(name: str, program: Path, heap_mib: str) -> list[str]:
    way, study = WAYS[name], program.with_name(WAYS[name])
    steps = str(int(heap_mib) / (4 if way == "compute" else 100))
    pagelab.study([program, way, heap_mib, str(HOT_MIB), steps], study, layouts=12, repeats=3)
    started = time.monotonic()
    (advice,) = pagelab.advise(study, budget="40M", repeats=5).programs
    seconds = f"{time.monotonic() - started:.0f}"
    if not (advice.layout and advice.confirmation):
        return [name, advice.outcome, *"–" * 5, seconds]
    timed = advice.confirmation.timed
    return [
        name,
        advice.outcome,
        f"{hot_share_covered(study, pagelab.read_layout(advice.layout.file)):.1%}",
        advice.hot_memory[0].name if advice.hot_memory else "–",
        describe_speedup(advice.layout.expected.speedup),
        *(describe_speedup(timed[it].over_4k) for it in ("advised", "all-2m")),
        seconds,
    ]


def main() -> None:
    heap_mib = sys.argv[1] if len(sys.argv) > 1 else "1024"
    header = ["program", "huge pages", "hot memory in the layout", "named as"]
    header += ["predicted over all-4K", "measured", "all-2M, measured", "seconds to advise"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "hot_region")
        subprocess.run(["cc", "-O1", "-g", "-pthread", "-o", program, SOURCE], check=True)
        print_table(header, (row(name, program, heap_mib) for name in WAYS))


if __name__ == "__main__":
    main()
