"""What some events amount to, going by their names."""

from collections.abc import Mapping
from itertools import product

from pagelab.formats.perf_stat.hybrid import Joined, hybrid_events, join_kinds
from pagelab.formats.perf_stat.names import parse_name
from pagelab.formats.perf_stat.recipes import RECIPES, Recipe, recipes_for
from pagelab.formats.perf_stat.vendors import Dialect
from pagelab.formats.readings import Counts, Reading
from pagelab.host.cpu import Cpu
from pagelab.host.events import TLB_QUANTITIES

_MODES = ("", ":u", ":k")


def quantities_of(
    events: Mapping[str, Reading | float | None],
    cpu: Cpu | None = None,
    *,
    withheld: Mapping[str, str] | None = None,
    kinds: Joined | None = None,
) -> Counts:
    """`Counts` with the quantities, why the others are missing, and caveats.

    `cpu` is the one that counted, which gives raw codes a meaning. `withheld` says why some events
    are not to be trusted, and `kinds` stands for the hybrid rows.
    """
    readings = {name: _as_reading(value) for name, value in events.items()}
    hybrid, dialect = hybrid_events(readings), Dialect(readings, cpu)
    kinds = kinds or join_kinds([readings], hybrid, is_of_cpus=False)
    plain = {name: reading for name, reading in readings.items() if name not in hybrid}
    counted = _Counted(plain | kinds.events, {**(withheld or {}), **kinds.withheld}, dialect)
    counts = Counts(events=readings, caveats=list(kinds.caveats))
    for mode, (quantity, recipes) in product(_MODES, recipes_for(cpu, dialect).items()):
        _fill(counts, quantity + mode, recipes, mode, counted)
    add_parts(counts)
    # Where perf was kept to user mode, it is those that the results will lack.
    is_of_users = any(name.endswith(":u") for name in counts.quantities)
    for mode, quantity in product(_MODES[: 1 + is_of_users], TLB_QUANTITIES):
        if quantity + mode not in counts.quantities:
            counts.missing.setdefault(quantity + mode, dialect.why_no(quantity))
    counts.caveats = list(dict.fromkeys(counts.caveats))
    return counts


def add_parts(counts: Counts) -> None:
    """Adds loads to stores, and user mode to kernel mode, where both are known."""
    for mode, quantity in product(_MODES, TLB_QUANTITIES):
        _add(counts, quantity + mode, f"load_{quantity}{mode}", f"store_{quantity}{mode}")
    for quantity in RECIPES:
        _add(counts, quantity, f"{quantity}:u", f"{quantity}:k")


def _as_reading(value: Reading | float | None) -> Reading:
    if isinstance(value, Reading):
        return value
    if value is None or value != value:
        return Reading(value=None, status="not counted", running=0.0)
    return Reading(value=value)


class _Counted:
    """The events by their parsed names. Of two for one thing, the one that ran longer is kept."""

    def __init__(
        self, readings: Mapping[str, Reading], withheld: Mapping[str, str], dialect: Dialect
    ) -> None:
        def key(name: str) -> str:
            parsed = parse_name(name)
            return dialect.meaning(parsed.event) + parsed.mode

        self.values: dict[str, float] = {}
        self.spellings: dict[str, str] = {}
        self.reasons = {key(name): f"{name} {reason}" for name, reason in withheld.items()}
        distrusted = set(self.reasons)
        for name, reading in sorted(readings.items(), key=lambda item: -item[1].running):
            if reading.value is None:
                self.reasons.setdefault(key(name), f"{name} was {reading.status}")
            elif key(name) not in distrusted:
                self.values.setdefault(key(name), reading.value)
                self.spellings.setdefault(key(name), name)


def _fill(counts: Counts, name: str, recipes: list[Recipe], mode: str, counted: _Counted) -> None:
    for recipe in recipes:
        terms = {event + mode: factor for event, factor in recipe.terms.items()}
        if lacking := [key for key in terms if key not in counted.values]:
            if reasons := [counted.reasons[key] for key in lacking if key in counted.reasons]:
                counts.missing.setdefault(name, reasons[0])
            continue
        spellings = [counted.spellings[key] for key in terms]
        value = float(sum(counted.values[key] * factor for key, factor in terms.items()))
        if value < 0:
            counts.missing[name] = f"the difference of {' and '.join(spellings)} is negative"
            continue
        counts.quantities[name] = value
        counts.missing.pop(name, None)
        if recipe.caveat:
            counts.caveats.append(f"{spellings[0]} {recipe.caveat}")
        return


def _add(counts: Counts, whole: str, *parts: str) -> None:
    if whole in counts.quantities:
        return
    known = [part for part in parts if part in counts.quantities]
    reasons = [counts.missing[part] for part in parts if part in counts.missing]
    if len(known) == len(parts):
        counts.quantities[whole] = sum(counts.quantities[part] for part in parts)
        counts.missing.pop(whole, None)
    elif known:
        lacking = next(part for part in parts if part not in known)
        because = f": {reasons[0]}" if reasons else ""
        counts.missing[whole] = f"{known[0]} is known, but {lacking} is not{because}"
    elif reasons:
        counts.missing.setdefault(whole, reasons[0])
