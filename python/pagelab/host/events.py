"""The `[events]` table of a CPU file: which events make up each quantity, and their codes."""

import re
from fractions import Fraction
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

#: H, M and C. Without a prefix they are those of loads and stores together.
TLB_QUANTITIES = ("l2_hits", "walks", "walk_cycles")
QUANTITIES = (
    "cycles",
    "instructions",
    *(side + each for side in ("", "load_", "store_", "fetch_") for each in TLB_QUANTITIES),
    "l1d_misses",
    "l2_misses",
    "llc_misses",
    "backend_stalls",
    "faults",
)
_ON_EVERY_CPU = {"cycles": "cycles", "instructions": "instructions", "faults": "page-faults"}
_TERM = re.compile(r"(?:([1-9]\d*(?:/[1-9]\d*)?) \* )?([A-Za-z][\w.:=-]*)")

#: Events by name, each with its factor in a sum.
Terms = dict[str, Fraction]


class Events(BaseModel):
    """`docs/counters.md` describes the keys. With none given, it fits any CPU."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    #: General counters of one hardware thread.
    counters: int = Field(default=4, gt=0, le=64)
    counters_without_smt: int | None = Field(default=None, gt=0, le=64)
    #: Events that have a counter of their own as well.
    fixed: list[str] = []
    #: Patterns of the events that only counters 0 to 3 can count.
    confined: list[str] = []
    #: Events that sample the instructions whose accesses cause walks.
    precise: list[str] = []
    #: Whether those samples hold the address that was accessed.
    data_addresses: bool = False
    #: Sums such as `a - b + 1/6 * c`.
    quantities: dict[str, str] = {}
    #: Raw configurations, by the names that `perf` gives them.
    codes: dict[str, Annotated[int, Field(ge=0, lt=1 << 64)]] = {}

    @model_validator(mode="after")
    def _defines_known_quantities(self) -> Self:
        for quantity, formula in self.quantities.items():
            if quantity not in QUANTITIES:
                raise ValueError(f"{quantity!r} is none of the quantities {', '.join(QUANTITIES)}")
            _parse(formula)
        return self

    def terms(self, quantity: str) -> Terms | None:
        """What a quantity is the sum of, if this CPU can count it."""
        formulas = _ON_EVERY_CPU | self.quantities
        if quantity in formulas:
            return _parse(formulas[quantity])
        sides = [formulas.get(f"{side}_{quantity}", "") for side in ("load", "store")]
        return _parse(" + ".join(sides)) if all(sides) else None


def _parse(formula: str) -> Terms:
    pieces = re.split(r" ([+-]) ", " ".join(formula.split()))
    terms: Terms = {}
    for sign, piece in zip(["+", *pieces[1::2]], pieces[::2], strict=True):
        term = _TERM.fullmatch(piece)
        if not term or term[2].endswith((":u", ":k")):
            raise ValueError(
                f"{formula!r} is not a sum of events such as 'a - b + 2 * c', without :u or :k"
            )
        terms[term[2]] = terms.get(term[2], 0) + Fraction(sign + (term[1] or "1"))
    return terms
