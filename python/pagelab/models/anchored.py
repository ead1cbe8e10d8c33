"""The five linear models that earlier studies drew through one or two baselines.

They are as defined in section III of "Predicting Execution Times With Partial Simulations in
Virtual Memory Research: Why and How".
"""

from pagelab.models.formula import CannotFit, Family, Formula, linear, require_inputs
from pagelab.models.samples import Samples

#: Intel's figure for a hit in the L2 TLB, which the Pham model adopts.
L2_HIT_CYCLES = 7


def _at(samples: Samples, baseline: str, column: str) -> float:
    if column != "target":
        require_inputs(samples, column)
    return float(samples.points[column][samples.baselines[baseline]])


def _cycle(samples: Samples) -> float:
    """One cycle, in the unit of the runtimes."""
    if samples.cycles_per_unit is None:
        raise CannotFit(
            f"it subtracts cycles from the runtime, which is in {samples.runtime_unit}; "
            "give runtimes in cycles, or in seconds with --clock"
        )
    return 1 / samples.cycles_per_unit


def _without_walks(samples: Samples, baseline: str) -> float:
    walking = _at(samples, baseline, "walk_cycles") * _cycle(samples)
    return _at(samples, baseline, "target") - walking


def _cost_of_a_walk(samples: Samples) -> float:
    if _at(samples, "4k", "walks") == 0:
        raise CannotFit("the 4K baseline has no walks")
    return _at(samples, "4k", "walk_cycles") / _at(samples, "4k", "walks") * _cycle(samples)


def _basu(samples: Samples) -> Formula:
    return linear(_without_walks(samples, "4k"), walks=_cost_of_a_walk(samples))


def _gandhi(samples: Samples) -> Formula:
    return linear(_without_walks(samples, "2m"), walks=_cost_of_a_walk(samples))


def _pham(samples: Samples) -> Formula:
    hits, cycle = _at(samples, "4k", "l2_hits"), _cycle(samples)
    ideal = _without_walks(samples, "4k") - L2_HIT_CYCLES * cycle * hits
    return linear(ideal, l2_hits=L2_HIT_CYCLES * cycle, walk_cycles=cycle)


def _alam(samples: Samples) -> Formula:
    return linear(_without_walks(samples, "2m"), walk_cycles=_cycle(samples))


def _yaniv(samples: Samples) -> Formula:
    cycles_4k, cycles_2m = (_at(samples, key, "walk_cycles") for key in ("4k", "2m"))
    if cycles_4k == cycles_2m:
        raise CannotFit("the two baselines have the same walk_cycles")
    slope = (_at(samples, "4k", "target") - _at(samples, "2m", "target")) / (cycles_4k - cycles_2m)
    return linear(_at(samples, "2m", "target") - slope * cycles_2m, walk_cycles=slope)


FAMILIES = [
    Family("basu", _basu, anchors=("4k",)),
    Family("gandhi", _gandhi, anchors=("4k", "2m")),
    Family("pham", _pham, anchors=("4k",)),
    Family("alam", _alam, anchors=("2m",)),
    Family("yaniv", _yaniv, anchors=("4k", "2m")),
]
