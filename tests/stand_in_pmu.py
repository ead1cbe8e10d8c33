"""A CPU file that counts software events in place of the TLB's, so that no PMU is needed."""

import re
from pathlib import Path

import pagelab
from pagelab.host.machine import this_processor

#: Every quantity is a multiple of the page faults, which the kernel counts by mode.
QUANTITIES = {
    "cycles": "1000 * page-faults",
    "instructions": "500 * minor-faults",
    "l2_hits": "3 * minor-faults",
    "walks": "page-faults",
    "walk_cycles": "40 * page-faults",
    "load_l2_hits": "3 * minor-faults",
    "load_walks": "minor-faults",
    "load_walk_cycles": "40 * minor-faults",
    "store_l2_hits": "3 * major-faults",
    "store_walks": "major-faults",
    "store_walk_cycles": "40 * major-faults",
    "fetch_l2_hits": "1/2 * minor-faults",
    "fetch_walks": "1/10 * page-faults",
    "fetch_walk_cycles": "2 * page-faults",
    "l1d_misses": "20 * page-faults",
    "l2_misses": "8 * page-faults",
    "llc_misses": "2 * page-faults",
    "backend_stalls": "300 * page-faults",
}


def stand_in_cpu(folder, counters=8, without=(), **quantities):
    """Writes the file, with Skylake's TLBs, and returns its path.

    Few `counters` force several passes. `without="walk_cycles"` drops every quantity whose name
    ends so, as on AMD. `quantities` replace those above.
    """
    skylake = (Path(pagelab.__file__).with_name("host") / "presets/skylake.toml").read_text()
    here = this_processor()
    match = f'vendor = "{here.vendor}", family = {here.family}, models = [{here.model}]'
    lines = [
        re.sub(r"(?m)^match = .*", f"match = {{ {match} }}", skylake.partition("\n[events]")[0]),
        "[events]",
        f"counters = {counters}",
        'precise = ["page-faults"]',
        "data_addresses = true",
        "[events.quantities]",
        *(
            f'{name} = "{formula}"'
            for name, formula in (QUANTITIES | quantities).items()
            if not name.endswith(without)
        ),
    ]
    path = Path(folder) / "stand-in.toml"
    path.write_text("\n".join(lines) + "\n")
    return path
