"""Prints results as they stand in the docs."""

from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(format_table(header, rows), flush=True)
