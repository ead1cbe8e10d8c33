"""The paper's Table 3."""

from collections.abc import Mapping

import pandas as pd

from pagelab.big.recipes.distributions import GUEST_CYCLES
from pagelab.big.recipes.recipe import SIMULATED, Findings, Guest, Outcome, Plot, Recipe, Row
from pagelab.big.recipes.scripts import script
from pagelab.errors import PagelabError
from pagelab.units import GIB

_LEAST_DIRECT_SHARE = 0.9
_SCRIPT = """
    # With a small guest's reserve, the kernel would have direct reclaim wait for kswapd.
    reserve=/proc/sys/vm/min_free_kbytes
    [ "$(cat $reserve)" -ge 8192 ] || echo 8192 >$reserve
    step reclaim --out /out/kswapd.csv
    # Otherwise kswapd would get a twentieth of the time.
    echo -1 >/proc/sys/kernel/sched_rt_runtime_us
    step reclaim --direct --out /out/direct.csv
"""


def _guests(memory: int) -> list[Guest]:
    return [Guest("guest", script(_SCRIPT), memory)]


def _costs(totals: pd.DataFrame, mode: str) -> pd.DataFrame:
    """What that kind of reclaim did and took in each interval."""
    steps = totals.diff().iloc[1:]
    cycles = steps["kswapd_cycles"]
    if mode == "direct":
        # The kernel does not time it, so it is what the faults took beyond faults without it.
        calm = steps[steps["pgscan_kswapd"] + steps["pgscan_direct"] == 0]
        if calm.empty:
            raise PagelabError("the guest was short of memory from the start; give it more")
        cycles = steps["cycles"] - steps["pages"] * calm["cycles"].sum() / calm["pages"].sum()
    costs = {"scanned": steps[f"pgscan_{mode}"], "reclaimed": steps[f"pgsteal_{mode}"]}
    return pd.DataFrame(costs | {"cycles": cycles}).query("scanned > 0")


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    rows: list[Row] = []
    warnings = []
    for mode in ("kswapd", "direct"):
        totals = outcomes["guest"].table(f"{mode}.csv")
        total = _costs(totals, mode).sum()
        reclaimed = int(total["reclaimed"])
        by_both = totals[["pgsteal_kswapd", "pgsteal_direct"]].diff().sum().sum()
        # Faults are slower under kswapd too, which a few directly reclaimed pages would pay for.
        is_known = reclaimed > (_LEAST_DIRECT_SHARE * by_both if mode == "direct" else 0)
        if not is_known:
            warnings.append(
                f"{mode} reclaim freed only {reclaimed:,} of {by_both:,.0f} pages, too few to tell "
                "its cost; give the guest more memory"
            )
        rows.append(
            {
                "reclaim": mode,
                "scanned_pages": int(total["scanned"]),
                "reclaimed_pages": reclaimed,
                "cycles": round(total["cycles"]) if is_known else None,
                "cycles_a_page": float(total["cycles"] / reclaimed) if is_known else None,
                "source": SIMULATED,
            }
        )
    data = pd.DataFrame(rows).assign(series="a reclaimed page").dropna()
    data = data[["series", "reclaim", "cycles_a_page"]]
    plot = Plot("reclaim", "The cost of reclaiming a page", "bars", data, ("", GUEST_CYCLES))
    return Findings(rows, [plot], warnings)


RECIPE = Recipe(
    "Reclaim cost a page",
    "A process fills three quarters of memory, gives it up with MADV_FREE, and touches as much "
    "again. First it pauses so that kswapd keeps up; kswapd's cost is its time on the processor. "
    "Then it keeps kswapd off the processor; direct reclaim's cost is what faults take beyond "
    "those that find free memory. No page is written out, so this is scanning, unmapping and "
    "freeing alone.",
    4 * GIB,
    _guests,
    _analyse,
)
