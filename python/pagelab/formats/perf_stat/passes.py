"""Joins runs that counted different events, because all would not fit the PMU at once."""

import statistics
from collections import defaultdict

from pagelab.errors import PagelabError
from pagelab.formats.perf_stat.energy import take_zones
from pagelab.formats.perf_stat.quantities import add_parts
from pagelab.formats.readings import Counts, Reading, mean_by_zone


def merge_passes(passes: list[Counts]) -> Counts:
    """One `Counts` for runs of one program that counted different events.

    What several of them counted is averaged.
    """
    if not passes:
        raise PagelabError("there are no runs to merge")
    if len(passes) == 1:
        return passes[0]
    readings = defaultdict(list)
    for counts in passes:
        for event, reading in counts.events.items():
            readings[event].append(reading)
    merged = Counts(label=passes[0].label, events={it: _mean(readings[it]) for it in readings})
    for name in dict.fromkeys(name for counts in passes for name in counts.quantities):
        values = [counts.quantities[name] for counts in passes if name in counts.quantities]
        merged.quantities[name] = statistics.fmean(values)
    for counts in reversed(passes):
        merged.missing |= {k: v for k, v in counts.missing.items() if k not in merged.quantities}
    add_parts(merged)
    for field in ("runtime", "user_time", "system_time"):
        known = [value for counts in passes if (value := getattr(counts, field)) is not None]
        setattr(merged, field, statistics.fmean(known) if known else None)
    merged.caveats = [it for counts in passes for it in counts.caveats]
    take_zones(merged, mean_by_zone([it.energy_zones for it in passes]))
    merged.caveats = list(dict.fromkeys(merged.caveats))
    merged.caveats.append(f"the counts come from {len(passes)} runs, which may have differed")
    return merged


def _mean(readings: list[Reading]) -> Reading:
    counted = [reading for reading in readings if reading.value is not None]
    if len(counted) < 2:
        return (counted or readings)[0]
    return Reading(
        value=statistics.fmean(reading.value or 0 for reading in counted),
        unit=counted[0].unit,
        running=statistics.fmean(reading.running for reading in counted),
    )
