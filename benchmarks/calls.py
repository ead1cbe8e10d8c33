"""What a mapping call costs in the pools, next to the kernel's own."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from catalogue import SOURCES
from markdown_table import print_table
from pagelab import Layout, Window, write_layout

CALLS = ["new mmap and munmap", "munmap and fixed mmap", "mprotect", "MADV_DONTNEED"]
PAGELAB = str(Path(sys.executable).with_name("pagelab"))
MOST_MAPPINGS = Path("/proc/sys/vm/max_map_count")
MIB, PAGE = 1 << 20, 4096


@contextmanager
def room_for_mappings() -> Iterator[bool]:
    before = MOST_MAPPINGS.read_text()
    with suppress(OSError):
        MOST_MAPPINGS.write_text(str(max(int(before), 250_000)))
    try:
        yield int(MOST_MAPPINGS.read_text()) >= 250_000
    finally:
        with suppress(OSError):
            MOST_MAPPINGS.write_text(before)


def row(label: str, *arguments: str) -> list[str]:
    costs = subprocess.check_output([PAGELAB, "run", "-q", *arguments]).splitlines()
    pairs = (map(int, line.split()) for line in costs)
    return [label, *(f"{native:,} {added:+,}" for native, added in pairs)]


def main(folder: Path) -> None:
    program = str(folder / "calls")
    subprocess.run(["cc", "-O2", "-o", program, SOURCES / "calls.c"], check=True)
    rows = []
    with room_for_mappings() as has_room:
        for live in (100, 10_000, 100_000) if has_room else (100, 10_000):
            rows.append(row(f"{live:,} mappings, 4K", program, str(live), "1"))
    if not has_room:
        print(f"100,000 mappings need root, to raise {MOST_MAPPINGS}.\n")

    # Every other 2 MiB is a window, and the mappings are spread over all of them.
    for count in (100, 1_000, 10_000):
        starts = range(0, 4 * MIB * count, 4 * MIB)
        write_layout(Layout(Window("mmap", at, at + 2 * MIB) for at in starts), folder / "layout")
        command = [program, "10000", str(4 * MIB * count // 10_000 // PAGE - 2)]
        rows.append(
            row(f"10,000 mappings, {count:,} windows", f"--layout={folder}/layout", *command)
        )
    print_table(["ns a call: native, and added", *CALLS], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
