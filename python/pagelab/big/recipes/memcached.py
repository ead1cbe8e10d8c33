"""The paper's Figure 3c."""

from collections.abc import Mapping

import pandas as pd

from pagelab.big.recipes.distributions import GUEST_CYCLES, describe, tail_plot
from pagelab.big.recipes.recipe import SIMULATED, Findings, Guest, Outcome, Plot, Recipe, Row
from pagelab.big.recipes.scripts import MEMCACHED, VALUE, script
from pagelab.units import GIB

FILL = f"""
    step fill memcached --socket /tmp/memcached --size "$(percent 80)" --value {VALUE} \\
        --out /out/batches.csv --latencies /out/insertions.csv
"""


def _guests(memory: int) -> list[Guest]:
    return [Guest("guest", script(MEMCACHED, FILL), memory, ("memcached",))]


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    batches, insertions = map(outcomes["guest"].table, ("batches.csv", "insertions.csv"))
    row: Row = {
        "events": "insertions",
        "stored_bytes": int(batches["stored_bytes"].max()),
        **describe(insertions),
        "source": SIMULATED,
    }
    # A short last batch may hold more than its share of the insertions that allocate.
    batches = batches[batches["insertions"] == batches["insertions"].max()]
    lines = {
        "mean of a batch": batches["cycles"] / batches["insertions"],
        "slowest of a batch": batches["slowest_cycles"],
    }
    course = pd.concat(
        pd.DataFrame({"series": name, "stored_gib": batches["stored_bytes"] / GIB, "cycles": it})
        for name, it in lines.items()
    )
    plots = [
        Plot("filling", "An insertion, as it fills", "lines", course, ("GiB stored", GUEST_CYCLES)),
        tail_plot("insertions", "All insertions", {"insertions": insertions}),
    ]
    return Findings([row], plots)


RECIPE = Recipe(
    "Filling memcached",
    "A client fills 80% of memory with values of 500 KiB of zeros, over a Unix socket, and reads "
    "some back. Latencies are in guest cycles, and cover both the client and the server.",
    4 * GIB,
    _guests,
    _analyse,
)
