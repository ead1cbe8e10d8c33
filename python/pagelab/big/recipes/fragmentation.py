"""The paper's Figure 6."""

from collections.abc import Mapping

import pandas as pd

from pagelab.big.recipes.recipe import SIMULATED, Findings, Guest, Outcome, Plot, Recipe, Row
from pagelab.big.recipes.scripts import REDIS, VALUE, script
from pagelab.layouts.layout import PAGE_2M, PAGE_4K
from pagelab.sim.memory import read_buddyinfo
from pagelab.units import GIB, format_size

#: The mix's length grows with memory; this gives about a hundred snapshots.
_MICROSECONDS_A_GIB = 25_000
#: Twice the resolution of /proc/uptime.
_LEAST_MICROSECONDS = 20_000


def _guests(memory: int) -> list[Guest]:
    pause = max(memory * _MICROSECONDS_A_GIB // GIB, _LEAST_MICROSECONDS)
    mix = f"""
        mkdir /out/buddyinfo
        echo snapshot,seconds >/out/snapshots.csv
        taken=0
        snapshot() {{
            name=buddyinfo/$(printf %04d $taken).txt
            read -r now _ </proc/uptime
            cat /proc/buddyinfo >"/out/$name"
            echo "$name,$now" >>/out/snapshots.csv
            taken=$((taken + 1))
        }}
        repeat() {{ while [ ! -e /tmp/filled ]; do step "$@"; done; }}

        snapshot
        (
            trap ': >/tmp/filled' EXIT
            step fill redis --socket /tmp/redis --size "$(percent 30)" --value {VALUE} --snapshots 4
        ) &
        client=$!
        repeat matrix --size "$(percent 30)" &
        computation=$!
        repeat hold --size "$(percent 30)" --pin --milliseconds {pause * 20 // 1000} &
        hog=$!
        while [ ! -e /tmp/ended ]; do
            usleep {pause}
            snapshot
        done &
        watcher=$!
        for job in $client $computation $hog; do wait "$job"; done
        : >/tmp/ended
        wait $watcher
    """
    return [Guest("guest", script(REDIS, mix), memory, ("redis-server",))]


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    guest = outcomes["guest"]
    times = guest.table("snapshots.csv").set_index("snapshot")["seconds"]
    times = (times - times.min()).round(2)
    # A row a snapshot and a column a block size, with the free bytes.
    free = pd.DataFrame([read_buddyinfo(guest.folder / it) for it in times.index], times.index)
    sizes = [PAGE_4K << order for order in range(free.shape[1])]
    free = free.set_axis(sizes, axis="columns") * sizes
    small = free[[size for size in sizes if size < PAGE_2M]].sum(axis="columns")
    total = free.sum(axis="columns")
    moments = {
        "start": times.index[0],
        "least free": total.idxmin(),
        "most fragmented": (small / total).idxmax(),
        "end": times.index[-1],
    }
    rows: list[Row] = [
        {
            "moment": moment,
            "seconds": float(times[name]),
            "free_bytes": int(total[name]),
            "below_2M_share": float(small[name] / total[name]),
            "snapshot": f"{guest.folder.name}/{name}",
            "source": SIMULATED,
        }
        for moment, name in moments.items()
    ]

    def plot(name: str, title: str, shown: list[int]) -> Plot:
        data = pd.concat(
            pd.DataFrame({"block": format_size(it), "seconds": times, "free_gib": free[it] / GIB})
            for it in shown
        )
        return Plot(name, title, "areas", data, ("guest seconds (simulated)", "GiB free"))

    plots = [
        plot("free-lists", "Free memory, by the size of its blocks", sizes),
        plot("small-blocks", "Too small for a huge page", [it for it in sizes if it < PAGE_2M]),
    ]
    return Findings(rows, plots)


RECIPE = Recipe(
    "Free lists under a mixed workload",
    "Redis fills 30% of memory and forks to save it. Meanwhile a sparse matrix product and a hog "
    "of pinned memory take 30% each, over and over. `pagelab sim --set fragmentation=FILE` starts "
    "from any of the snapshots of /proc/buddyinfo.",
    4 * GIB,
    _guests,
    _analyse,
)
