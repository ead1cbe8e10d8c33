"""`big run` at full size, beside native runs that fit in memory. Needs the pager's privilege.

Usage: big_run.py [--quick] [--all] [zeros] [faults] [memcached] [seeded] [redis]

--all reads back each of memcached's values, and not every sixteenth.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from markdown_table import print_table
from paged_servers import fill_memcached, snapshot_redis
from pagelab.units import GIB, MIB, TIB, describe_size

QUICK = "--quick" in sys.argv
_ROOT = Path(__file__).parent.parent
_NATIVE_ROUNDS = 3
_PATHS = {"`UFFDIO_MOVE`": [], "`--no-move`": ["--no-move"]}


def _compile(source: str, folder: Path) -> str:
    program = folder / Path(source).stem
    subprocess.run(["cc", "-O2", "-pthread", "-o", program, _ROOT / source], check=True)
    return str(program)


def _output(command: list[str]) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _paged(flags: list[str], command: list[str]) -> tuple[str, dict[str, Any]]:
    with tempfile.NamedTemporaryFile() as result:
        pagelab = [sys.executable, "-m", "pagelab", "big", "run", "--json", result.name]
        output = _output([*pagelab, *flags, "--", *command])
        return output, json.loads(Path(result.name).read_text())["pager"]


def _host_memory(pager: dict[str, Any]) -> str:
    return f"{pager['peak_host_memory'] / 1e6:,.0f} MB"


def _speed(size: int, seconds: float, native_rate: float) -> list[str]:
    rate = size / seconds
    return [describe_size(size), f"{seconds:.1f}", f"{rate / GIB:.2f}", f"{rate / native_rate:.2f}"]


_SPEED = ["size", "seconds", "GiB/s", "× native"]


def zeros(folder: Path) -> None:
    sweep, fits = _compile("benchmarks/programs/sweep.c", folder), 2 * GIB
    # The best round, since a virtual machine's first use of a frame also faults in its host.
    seconds = min(
        float(_output([sweep, str(fits // MIB)]).split()[0]) for _ in range(_NATIVE_ROUNDS)
    )
    rows = [["native, 4K pages", *_speed(fits, seconds, fits / seconds), "–"]]
    sizes = (16 * GIB, 4 * GIB) if QUICK else (TIB, 64 * GIB)
    for (name, flags), size in zip(_PATHS.items(), sizes, strict=True):
        _, pager = _paged(["--cap", "128M", *flags], [sweep, str(size // MIB)])
        rows.append([name, *_speed(size, pager["elapsed"], fits / seconds), _host_memory(pager)])
    print_table(["a zero to each page, cap 128M", *_SPEED, "host memory"], rows)


def faults(folder: Path) -> None:
    sweep, touches = _compile("benchmarks/programs/sweep.c", folder), 2000 if QUICK else 50_000
    rows = []
    for name, flags in _PATHS.items():
        command = [sweep, "4096", str(touches)]
        real, shown = (
            float(_paged(["-q", "--cap", "16M", *flags, *clocks], command)[0].split()[1])
            for clocks in (["--real-clocks"], [])
        )
        rows.append([name, *(f"{seconds / touches * 1e6:.1f}" for seconds in (real, shown))])
    print_table(["a random touch of an evicted page", "µs", "µs on the program's clock"], rows)


def memcached(_: Path) -> None:
    fits, middle, size = (GIB, 4 * GIB, 8 * GIB) if QUICK else (4 * GIB, 32 * GIB, TIB)
    flags, read_every = ["--cap", "256M"], 1 if "--all" in sys.argv else 16
    rounds = [fill_memcached(fits, None) for _ in range(_NATIVE_ROUNDS)]
    fills = {
        "native": min(rounds, key=lambda fill: fill.seconds),
        "cap 256M, default hash table": fill_memcached(middle, flags, read_every, presized=False),
        "cap 256M": fill_memcached(size, flags, read_every),
    }
    rate = fills["native"].stored / fills["native"].seconds
    rows = [
        [
            name,
            *_speed(fill.stored, fill.seconds, rate),
            describe_size(fill.read_back),
            _host_memory(fill.pager) if fill.pager else "–",
        ]
        for name, fill in fills.items()
    ]
    print_table(["filling memcached", *_SPEED, "read back", "host memory"], rows)


def seeded(folder: Path) -> None:
    churn, each = _compile("tests/programs/paged_churn.c", folder), 40 if QUICK else 320
    rows = []
    for name, flags in _PATHS.items():
        for data in ([], ["incompressible"]):
            command = [churn, "1", str(each), "4", "400", *data]
            output, pager = _paged(["-q", "--cap", f"{4 * each // 10}M", *flags], command)
            sizes = [describe_size(pager[it]) for it in ("peak_resident", "peak_spilled")]
            rows.append([f"{name}, {data[0] if data else 'mixed'}", *sizes, output.strip()])
    print_table([f"4 threads of {each} MiB, each forking", "resident", "spilled", "data"], rows)


def redis(_: Path) -> None:
    size, cap = (64 * MIB, "8M") if QUICK else (GIB, "64M")
    pager = snapshot_redis(size, ["--cap", cap])
    row = [describe_size(size), cap, _host_memory(pager), f"{pager['elapsed']:.0f}", "intact"]
    print_table(["Redis values", "cap", "host memory", "seconds", "snapshot"], [row])


def processes(folder: Path) -> None:
    natives, rows = _compile("tests/programs/paged_natives.c", folder), []
    for count in (40, 400) if QUICK else (400, 4000):
        command = [natives, "idle_children", str(count)]
        before = sum(os.times()[2:4])
        _, pager = _paged(["-q", "--cap", "256M"], command)
        each = (sum(os.times()[2:4]) - before) / count
        rows.append([f"{count:,}", f"{each * 1e3:.1f}", _host_memory(pager)])
    print_table(["idle children", "CPU ms for each", "host memory"], rows)


def transfers(folder: Path) -> None:
    (folder / "zeros").write_bytes(bytes(256 * MIB))
    rows = []
    for size in "4K", "1M":
        command = ["dd", f"if={folder}/zeros", "of=/dev/null", f"bs={size}", "status=noxfer"]
        script = ["sh", "-c", 'for round in 1 2 3 4 5 6 7 8; do "$@" 2>/dev/null; done', "sh"]
        native, paged = [], []
        for _ in range(_NATIVE_ROUNDS):
            started = time.perf_counter()
            _output([*script, *command])
            native.append(time.perf_counter() - started)
            paged.append(_paged(["-q", "--cap", "64M"], [*script, *command])[1]["elapsed"])
        rows.append([size, f"{min(paged) / min(native):.2f}"])
    print_table(["dd from the page cache, block size", "time, × native"], rows)


CASES: list[Callable[[Path], None]] = [
    zeros,
    faults,
    memcached,
    seeded,
    redis,
    processes,
    transfers,
]

if __name__ == "__main__":
    named = [case for case in CASES if case.__name__ in sys.argv]
    with tempfile.TemporaryDirectory() as scratch:
        for case in named or CASES:
            case(Path(scratch))
