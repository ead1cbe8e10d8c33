"""Chooses among a table's columns, and adds perf's events up into R, H, M and C."""

from dataclasses import dataclass, field
from functools import reduce

import pandas as pd

from pagelab.errors import PagelabError
from pagelab.formats.samples.headings import (
    EVENT_RECIPES,
    NUMBER_COLUMNS,
    TEXT_COLUMNS,
    Meaning,
    meaning_of,
)
from pagelab.formats.samples.units import guess_unit
from pagelab.host.events import TLB_QUANTITIES


@dataclass(frozen=True)
class _Column:
    values: "pd.Series[float]"
    #: The heading, or a sum of headings.
    source: str
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: "_Column") -> "_Column":
        source = f"{self.source} + {other.source}".replace("+ -", "- ")
        return _Column(self.values + other.values, source, self.notes + other.notes)


def choose_columns(
    table: pd.DataFrame, origin: str, with_runtime: bool, user_mode: bool
) -> pd.DataFrame:
    """`table` under pagelab's names. `user_mode` prefers events that end in `:u` to totals.

    In its `attrs`, `columns` says where each came from, `notes` what else to know, and
    `user_mode` whether H, M and C leave out the kernel, if they are from events.
    """
    chooser = _Chooser(table, origin, user_mode)
    chooser.add_inputs()
    if with_runtime:
        chooser.add_runtime()
    chosen = chooser.chosen
    frame = pd.DataFrame({name: it.values for name, it in chosen.items()}, index=table.index)
    frame = frame.assign(**{it: text for it, text in chooser.stated.items() if it not in frame})
    notes = [note for column in chosen.values() for note in column.notes] + chooser.notes
    frame.attrs = {
        "columns": {name: column.source for name, column in chosen.items()},
        "notes": list(dict.fromkeys(notes)),
        "user_mode": chooser.counts_user_mode,
    }
    return frame


class _Chooser:
    def __init__(self, table: pd.DataFrame, origin: str, user_mode: bool) -> None:
        self._table, self._origin = table, origin
        self._modes = [":u", ""] if user_mode else ["", ":u"]
        self._meanings = {str(it): meaning for it in table if (meaning := meaning_of(str(it)))}
        self.notes: list[str] = []
        #: Text columns that the headings imply.
        self.stated: dict[str, str] = {}
        self.counts_user_mode: bool | None = None
        named = [name for name in (*TEXT_COLUMNS, *NUMBER_COLUMNS) if name != "runtime"]
        self.chosen = {name: column for name in named if (column := self._find(name))}

    def add_inputs(self) -> None:
        lacking = [name for name in TLB_QUANTITIES if not self._has(name)]
        # One mode for all three, or their ratios would mean nothing.
        for mode in self._modes:
            if found := {name: it for name in lacking if (it := self._of_data(name, mode))}:
                self.chosen |= found
                self.counts_user_mode = bool(mode)
                self.stated["counts_source"] = "measured"
                if mode and not self._modes[0]:
                    self.notes.append("Only user mode was counted, so the kernel is left out.")
                break
        for name in ("faults", "energy"):
            if not self._has(name) and (column := self._in_either_mode(name)):
                self.chosen[name] = column

    def add_runtime(self) -> None:
        candidates = self._headings("runtime") + self._headings("elapsed")
        # Beside a `runtime_unit` column, the table has said what its runtime is.
        is_settled = "runtime_unit" in self.chosen and bool(candidates)
        in_cycles = [it for it in candidates if self._unit(it) == "cycles" and not is_settled]
        cycles = None if is_settled or in_cycles else self._in_either_mode("cycles")
        if cycles:
            self.chosen["runtime"], self.stated["runtime_unit"] = cycles, "cycles"
            self.chosen.pop("runtime_unit", None)
            self._add_modes_of_cycles(cycles)
        elif candidates:
            best = (in_cycles or candidates)[0]
            meaning = self._meanings[best]
            self._refuse_twins([it for it in candidates if self._meanings[it] == meaning], meaning)
            self.chosen["runtime"] = _Column(self._table[best], best)
            if meaning.unit:
                self.stated["runtime_unit"] = meaning.unit
            candidates.remove(best)
        if candidates:
            used = self.chosen["runtime"].source
            self.notes.append(
                f"The runtime is {used}, in preference to {' and '.join(candidates)}."
            )

    def _add_modes_of_cycles(self, cycles: _Column) -> None:
        user, kernel = (self._sum("cycles", mode) for mode in (":u", ":k"))
        if user and user.source == cycles.source:
            self.chosen.pop("system_time", None)
            if not self._modes[0]:
                self.notes.append("The runtime leaves out the kernel, whose cycles are not given.")
        elif user and kernel:
            self.chosen |= {"user_cycles": user, "system_cycles": kernel}

    def _unit(self, heading: str) -> str:
        meaning = self._meanings[heading]
        return meaning.unit or guess_unit(self._table[heading])

    def _has(self, name: str) -> bool:
        return name in self.chosen and bool(self.chosen[name].values.count())

    def _headings(self, name: str) -> list[str]:
        """Empty columns, such as an unsupported event's, count only if there is no other."""
        found = [heading for heading, it in self._meanings.items() if it.name == name]
        return [heading for heading in found if self._table[heading].count()] or found[:1]

    def _find(self, name: str) -> _Column | None:
        if not (headings := self._headings(name)):
            return None
        meaning, values = self._meanings[headings[0]], self._table[headings[0]]
        self._refuse_twins(headings, meaning)
        return _Column(values if meaning.factor == 1 else values * meaning.factor, headings[0])

    def _refuse_twins(self, headings: list[str], meaning: Meaning) -> None:
        if len(headings) > 1:
            raise PagelabError(
                f"{self._origin} has two columns for {meaning.name}, {headings[0]} and "
                f"{headings[1]}; remove one"
            )

    def _in_either_mode(self, quantity: str) -> _Column | None:
        return self._sum(quantity, self._modes[0]) or self._sum(quantity, self._modes[1])

    def _of_data(self, quantity: str, mode: str) -> _Column | None:
        loads, stores = (self._sum(f"{side}_{quantity}", mode) for side in ("load", "store"))
        if loads and stores:
            return loads + stores
        if not (whole := self._sum(quantity, mode)) and (side := loads or stores):
            note = f"{quantity} is that of {'loads' if loads else 'stores'} alone."
            return _Column(side.values, side.source, [*side.notes, note])
        return whole

    def _sum(self, quantity: str, mode: str) -> _Column | None:
        """By one recipe for every row, so that all rows count the same thing."""
        for recipe in EVENT_RECIPES[quantity]:
            terms = [
                _Column(it.values * float(factor), f"-{it.source}" if factor < 0 else it.source)
                for event, factor in recipe.terms.items()
                if (it := self._find(event + mode)) and it.values.count()
            ]
            if len(terms) == len(recipe.terms):
                total = reduce(_Column.__add__, terms)
                name = quantity.removeprefix("load_").removeprefix("store_")
                notes = [f"The event for {name} {recipe.caveat}."] if recipe.caveat else []
                return _Column(total.values, total.source, notes)
        if not mode and (user := self._sum(quantity, ":u")):
            kernel = self._sum(quantity, ":k")
            return user + kernel if kernel else None
        return None
