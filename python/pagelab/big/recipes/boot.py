"""The single-core rows of the paper's Table 4, over a range of sizes."""

import re
from collections.abc import Mapping

import pandas as pd

from pagelab.big.guest.machine import SMALLEST_MEMORY
from pagelab.big.recipes.recipe import SIMULATED, Findings, Guest, Outcome, Plot, Recipe, Row
from pagelab.layouts.layout import PAGE_4K
from pagelab.units import GIB, MIB, format_size

_DEFERRED = re.compile(r"node \d+ deferred pages initialised in (\d+)ms")
#: Without that timer, the kernel gets two ticks for each of its own until late in the boot.
_FAST_CLOCK = "Disabling APIC timer"
_CYCLES_A_SECOND = 1e9
_SERIES = {"boot_seconds": "the whole boot", "page_init_seconds": "deferred page initialisation"}


def _guests(memory: int) -> list[Guest]:
    sizes = (memory // MIB // divisor * MIB for divisor in (64, 16, 4, 1))
    return [
        Guest(format_size(size), "dmesg >/out/dmesg.txt\n", size)
        for size in sizes
        if size >= SMALLEST_MEMORY
    ]


def _row(name: str, guest: Outcome, smaller: Outcome, is_clock_fast: bool) -> Row:
    run, base = guest.run, smaller.run
    assert run.boot_cycles is not None
    assert base.boot_cycles is not None
    deferred = list(map(int, _DEFERRED.findall(guest.text("dmesg.txt"))))
    added_pages = (run.memory - base.memory) // PAGE_4K
    return {
        "guest": name,
        "memory_bytes": run.memory,
        "reserved_bytes": run.memory - run.usable_memory,
        "boot_seconds": run.boot_cycles / _CYCLES_A_SECOND,
        # Nodes are initialised side by side.
        "page_init_seconds": max(deferred) / 1000 if deferred and not is_clock_fast else None,
        "cycles_an_added_page": (
            (run.boot_cycles - base.boot_cycles) / added_pages if added_pages else None
        ),
        "source": SIMULATED,
    }


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    """The guests come smallest first."""
    guests = list(outcomes.values())
    is_clock_fast = any(_FAST_CLOCK in guest.text("dmesg.txt") for guest in guests)
    rows = [
        _row(name, guest, smaller, is_clock_fast)
        for name, guest, smaller in zip(outcomes, guests, [guests[0], *guests[:-1]], strict=True)
    ]
    table, warnings = pd.DataFrame(rows), []
    if is_clock_fast:
        warnings.append(
            "with noapictimer the kernel's clock ran fast while it booted, so its own times for "
            "page initialisation are left out"
        )
    elif rows[-1]["page_init_seconds"] is None:
        warnings.append(
            "the kernel did not report deferred page initialisation, which needs more than 256M "
            "and CONFIG_DEFERRED_STRUCT_PAGE_INIT; the cycles for an added page still include it"
        )
    data = pd.concat(
        pd.DataFrame({"series": name, "gib": table["memory_bytes"] / GIB, "seconds": table[column]})
        for column, name in _SERIES.items()
    ).dropna()
    labels = "GiB of memory", "guest seconds (simulated)"
    return Findings(rows, [Plot("boot", "Boot time", "lines", data, labels)], warnings)


RECIPE = Recipe(
    "Page initialisation at boot",
    "Guests of 1/64, 1/16, 1/4 and all of the memory boot. The kernel times its deferred "
    "initialisation of `struct page`, to a clock tick. The cycles for an added page compare a "
    "whole boot with the next smaller guest's. They include what the kernel sets up only from "
    "some size on, such as 64 MiB of bounce buffers, so the last is the best guide. Reserved "
    "memory is mostly `struct page`.",
    256 * GIB,
    _guests,
    _analyse,
)
