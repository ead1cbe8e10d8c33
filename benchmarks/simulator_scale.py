"""How the simulator's memory and time scale, as the tables of docs/figures.md."""

import random
from collections.abc import Iterator
from statistics import median

from markdown_table import print_table
from pagelab.units import MIB, TIB
from workbench import ROUNDS, Workbench, gups, workbench

_SWEEP = ["--cpu", "haswell", "--design", "4k", "--design", "tps", "--sweep", "l1.entries=32,64"]
_SWEEP += ["--sweep", "l2.entries=512,1024,2048,4096"]
_DESIGNS = ("4k", "2m", "thp", "mthp", "reservation", "tps", "colt", "rmm", "direct-segment")


def peak(bench: Workbench, *arguments: str) -> str:
    return f"{bench.pagelab('sim', *arguments)[1].peak_bytes / MIB:.0f} MiB"


def memory_by_length(bench: Workbench) -> Iterator[list[str]]:
    trace = str(bench.folder / "trace")
    for updates in ("4M", "40M"):
        info, _ = bench.pagelab("trace", "-o", trace, *gups(updates))
        peaks = [peak(bench, trace, "--design", design) for design in ("4k", "tps")]
        yield [f"GUPS, {updates} updates", f"{info['bytes'] / MIB:.0f} MiB", *peaks]


def memory_when_sparse(bench: Workbench) -> list[str]:
    """A page in about every 2 MiB of 1 TiB, so that every page table is needed."""
    generator, text, trace = random.Random(1), bench.folder / "din", str(bench.folder / "trace")
    pages = [start + 4096 * generator.randrange(2) for start in range(TIB, 2 * TIB, 4096 * 511)]
    text.write_text(
        "".join(f"1 {it:x}\n" for _ in range(2) for it in generator.sample(pages, len(pages)))
    )
    bench.pagelab("trace", "--from", str(text), "--format", "dinero", "-o", trace)
    return [peak(bench, trace, "--design", design) for design in _DESIGNS]


def gain_from_two_cores(bench: Workbench, name: str) -> list[str]:
    trace = str(bench.folder / "trace")
    bench.pagelab("trace", "-o", trace, *bench.programs[name])

    def seconds(jobs: str) -> float:
        return bench.pagelab("sim", trace, *_SWEEP, "--jobs", jobs)[1].wall_seconds

    rounds = [(seconds("1"), seconds("2")) for _ in range(ROUNDS)]
    gains = [one / two for one, two in rounds]
    times = (f"{median(column):.1f} s" for column in zip(*rounds, strict=True))
    return [name, *times, f"{median(gains):.2f} ({min(gains):.2f}–{max(gains):.2f})"]


def main() -> None:
    with workbench() as bench:
        print_table(["trace", "its size", "replay, 4k", "replay, tps"], memory_by_length(bench))
        print_table(["", *_DESIGNS], [["sparse 1 TiB", *memory_when_sparse(bench)]])
        rows = (gain_from_two_cores(bench, name) for name in ("GUPS", "Python"))
        print_table(["sweep of 16 rows", "one thread", "two threads", "gain"], rows)


if __name__ == "__main__":
    main()
