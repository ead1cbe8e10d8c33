"""The paper's Table 2."""

from collections.abc import Mapping

import pandas as pd

from pagelab.big.recipes.memcached import FILL
from pagelab.big.recipes.recipe import MEASURED, Findings, Guest, Outcome, Plot, Recipe, Row
from pagelab.big.recipes.scripts import MEMCACHED, REDIS, VALUE, script
from pagelab.units import GIB

_REDIS_FILL = f'step fill redis --socket /tmp/redis --size "$(percent 80)" --value {VALUE}\n'
#: With the programs that each needs.
_WORKLOADS = {
    "zeros": (script('step hold --size "$(percent 80)" --milliseconds 0\n'), ()),
    "memcached": (script(MEMCACHED, FILL), ("memcached",)),
    "redis": (script(REDIS, _REDIS_FILL), ("redis-server",)),
    "matrix": (script('step matrix --size "$(percent 80)"\n'), ()),
}
_SERIES = {"ratio": "all evicted pages", "nonzero_ratio": "those that are not all zeros"}


def _guests(memory: int) -> list[Guest]:
    return [Guest(name, text, memory, programs) for name, (text, programs) in _WORKLOADS.items()]


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    rows: list[Row] = [
        {
            "workload": name,
            "touched_bytes": pager.peak_touched,
            "kept_bytes": pager.peak_stored + pager.peak_spilled,
            "zero_share": pager.zero_share,
            "ratio": pager.compression_ratio,
            "nonzero_ratio": pager.nonzero_compression_ratio,
            "source": MEASURED,
        }
        for name, guest in outcomes.items()
        if (pager := guest.run.pager)
    ]
    table = pd.DataFrame(rows)
    data = pd.concat(
        pd.DataFrame({"series": name, "workload": table["workload"], "ratio": table[column]})
        for column, name in _SERIES.items()
    ).dropna()
    labels = "", "bytes evicted for each byte kept (measured)"
    return Findings(rows, [Plot("ratios", "Compression", "bars", data, labels, logarithmic=True)])


RECIPE = Recipe(
    "Compressibility by workload",
    "Each workload fills 80% of a guest of its own: with zeros, with zero values in memcached and "
    "in Redis, and with a banded sparse matrix. The ratios are the pager's, when most was evicted. "
    "They include the guest's kernel and files, which are nearly all that is kept for the zeros. "
    "So a workload's own share is what it keeps beyond that, and the ratios grow with the memory.",
    4 * GIB,
    _guests,
    _analyse,
    needs_eviction=True,
)
