"""What a column of a samples table holds, going by its heading."""

import re
import unicodedata
from dataclasses import dataclass

from pagelab.formats.perf_stat.names import parse_name
from pagelab.formats.perf_stat.recipes import RECIPES, Recipe
from pagelab.formats.samples.units import SECONDS_IN, unit_name
from pagelab.host.events import TLB_QUANTITIES
from pagelab.tables import column_key

TEXT_COLUMNS = ["layout", "runtime_unit", "counts_source"]
NUMBER_COLUMNS = [
    "runtime",
    "levelled_runtime",
    "user_time",
    "system_time",
    *TLB_QUANTITIES,
    "faults",
    "energy",
    "user_cycles",
    "system_cycles",
    "clock_hz",
]
_ALIASES = {
    "runtime": "R",
    "l2_hits": "H",
    "walks": "M",
    "walk_cycles": "C",
    "user_time": "user-time-seconds",
    "system_time": "kernel-time-seconds sys-time",
    # A runtime under another name, which gives way to `runtime`.
    "elapsed": "seconds-elapsed seconds elapsed-time wall-time time duration_time",
}
_NAMES = {column_key(name): name for name in (*TEXT_COLUMNS, *NUMBER_COLUMNS, "elapsed")}
_NAMES |= {column_key(it): name for name, aliases in _ALIASES.items() for it in aliases.split()}
_IMPLIED_UNITS = {"secondselapsed": "seconds", "seconds": "seconds", "durationtime": "ns"}
_WITH_UNIT = re.compile(r"(.+?)\s*(?:[(\[]\s*(?:in )?(.*?)\s*[)\]]|[ _](?:in )?([^\W_]+))")
#: For a column that is not a runtime, what a unit is worth in the one that pagelab uses.
_UNITS = {
    "user_time": SECONDS_IN,
    "system_time": SECONDS_IN,
    "energy": {"j": 1.0, "joules": 1.0, "mj": 1e-3, "uj": 1e-6, "μj": 1e-6, "kj": 1e3, "wh": 3600},
    "walk_cycles": {"cycles": 1.0},
}

_ANY_THREAD = "counts while either thread of a core runs"
_ZONES = ["pkg ram", "pkg", "psys"]
#: The events that make up each quantity, best first.
EVENT_RECIPES = {
    **{side + it: RECIPES[side + it] for it in TLB_QUANTITIES for side in ("", "load_", "store_")},
    "faults": RECIPES["faults"],
    "cycles": [
        *RECIPES["cycles"],
        *(Recipe({f"cpu_clk_unhalted.{it}_any": 1}, _ANY_THREAD) for it in ("thread", "thread_p")),
    ],
    "energy": [Recipe({f"energy_{it}": 1 for it in zones.split()}) for zones in _ZONES],
}
_EVENTS = {it for recipes in EVENT_RECIPES.values() for recipe in recipes for it in recipe.terms}
#: Longer text is no heading, and would make the expressions slow.
_LONGEST_HEADING = 300


@dataclass(frozen=True)
class Meaning:
    #: One of pagelab's columns, `elapsed`, or an event with its mode, such as `cycles:u`.
    name: str
    #: For a runtime, if the heading states it.
    unit: str | None = None
    #: For another column, what converts it to pagelab's unit.
    factor: float = 1.0


def meaning_of(heading: str) -> Meaning | None:
    heading = unicodedata.normalize("NFKC", heading).strip()
    if len(heading) > _LONGEST_HEADING:
        return None
    # Without a unit, `time` may as well be the time of day.
    if (name := _NAMES.get(key := column_key(heading))) and key != "time":
        return Meaning(name, unit=_IMPLIED_UNITS.get(key))
    if re.match(r"\w", heading):
        event = parse_name(re.sub(r"(?<=\w) (?=\w)", "_", heading))
        if event.event in _EVENTS and event.mode != ":other":
            return Meaning(event.event + event.mode)
    parts = _WITH_UNIT.fullmatch(heading)
    if not parts or not (name := _NAMES.get(column_key(parts[1]))):
        return None
    remark = parts[2] or parts[3] or ""
    unit = unit_name(remark)
    if name in ("runtime", "elapsed") and unit in (*SECONDS_IN, "cycles"):
        return Meaning(name, unit=unit)
    if unit in _UNITS.get(name, {}):
        return Meaning(name, factor=_UNITS[name][unit])
    # As in `C (walk cycles)`. Anything else, such as `walks (millions)`, is another quantity.
    return Meaning(name) if _NAMES.get(column_key(remark)) == name else None
