"""The simulator's accuracy on four programs, as the tables of docs/figures.md."""

import pagelab
from cachegrind import MATCHING_SIM_FLAGS, cachegrind_counts, our_counts
from markdown_table import print_table
from workbench import ENVIRONMENT, Workbench, workbench

_CALIBRATION_CPUS = ("haswell", "zen5")


def against_cachegrind(bench: Workbench, command: list[str]) -> list[str]:
    theirs = cachegrind_counts(command, ENVIRONMENT)
    ours = our_counts(bench.pagelab("sim", *MATCHING_SIM_FLAGS, "--", *command)[0])
    keys = ("accesses", "l1_misses", "walks", "fetch_misses")
    return [f"{ours[key]:,} ({ours[key] / theirs[key] - 1:+.2%})" for key in keys]


def pages_against_lines(bench: Workbench, command: list[str]) -> list[str]:
    cycles, sizes, trace = {}, [], bench.folder / "trace"
    for detail in ("pages", "lines"):
        info, _ = bench.pagelab("trace", "-o", str(trace), "--detail", detail, *command)
        sizes.append(f"{info['bytes'] / info['accesses']:.2f}")
        rows = pagelab.simulate(trace, designs="4k", sweep={"cpu": _CALIBRATION_CPUS}).results
        cycles[detail] = [row.walk_cycles for row in rows]
    return [
        *(f"{pages / lines:.2f}" for pages, lines in zip(*cycles.values(), strict=True)),
        *sizes,
    ]


def main() -> None:
    tables = {
        against_cachegrind: ["accesses", "L1 misses", "walks", "L1 misses of fetches"],
        pages_against_lines: [
            *(f"C, pages ÷ lines, {cpu}" for cpu in _CALIBRATION_CPUS),
            "bytes an access, pages",
            "bytes an access, lines",
        ],
    }
    with workbench() as bench:
        for measure, header in tables.items():
            rows = ([name, *measure(bench, command)] for name, command in bench.programs.items())
            print_table(["program", *header], rows)


if __name__ == "__main__":
    main()
