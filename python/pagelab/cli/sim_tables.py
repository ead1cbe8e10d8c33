"""What `sim` prints."""

from collections.abc import Iterator
from dataclasses import asdict

from pagelab.cli.output import format_table
from pagelab.sim.results import DesignResult, Misses, Simulation, Value
from pagelab.sim.settings import SETTINGS
from pagelab.sim.variants import list_designs
from pagelab.units import KIB, describe_size, format_size, optional

_COUNTS = ("l1_misses", "l2_hits", "walks", "cold_walks", "walk_refs", "walk_cycles")
_HOTTEST_REGIONS = 10
_MOST_SIZES_SHOWN = 4


def catalogue() -> dict[str, object]:
    return {
        "designs": {name: asdict(it) for name, it in list_designs().items()},
        "settings": SETTINGS,
    }


def describe_catalogue() -> str:
    lines = ["Designs, and their options with the defaults:"]
    for name, listing in list_designs().items():
        options = " ".join(f"{key}={_typed(value)}" for key, value in listing.options.items())
        lines += [f"  {name:20}{listing.summary}", *([f"{'':24}{options}"] if options else [])]
    lines += ["", "Settings, which every design takes:"]
    lines += [f"  {key:20}{meaning}" for key, meaning in SETTINGS.items()]
    return "\n".join([*lines, f"  {'PATH':20}any number of the CPU's file, such as caches.2.size"])


def _typed(value: Value) -> str:
    return format_size(value) if isinstance(value, int) and value >= KIB else str(value).lower()


def describe_simulation(simulation: Simulation) -> str:
    return "\n\n".join(_parts(simulation))


def _parts(simulation: Simulation) -> Iterator[str]:
    results = simulation.results
    approximate = "; walk_cycles is approximate" if simulation.detail == "pages" else ""
    instructions = f"{simulation.instructions:,} instructions, " if simulation.instructions else ""
    yield (
        f"Simulated on {simulation.cpu}: {instructions}"
        f"{results[0].accesses:,} loads and stores{approximate}."
    )
    yield _misses("design", {it.design: it for it in results})
    if fetches := {it.design: it.fetches for it in results if it.fetches}:
        yield _misses("fetches", fetches)
    if siblings := {it.design: it.sibling for it in results if it.sibling}:
        yield _misses("the sibling", siblings)
    header = ["memory", "faults", "shootdowns", "resident", "bloat", "pages"]
    yield format_table(header, map(_memory, results))
    if simulation.detail == "lines":
        yield _caches(results)
    yield from _curves(simulation)
    yield from (_hottest(result) for result in results if result.profile)
    if basis := simulation.predicted_from:
        yield (
            f"Predicted by the {basis.model} model of {basis.study}, in {basis.runtime_unit}; "
            f"4K pages measured {basis.measured_runtime:.4g}.\n\n{_predictions(results)}"
        )


def _misses(title: str, rows: dict[str, Misses]) -> str:
    cells = ([name, *(f"{getattr(it, key):,}" for key in _COUNTS)] for name, it in rows.items())
    return format_table([title, *_COUNTS], cells)


def _memory(result: DesignResult) -> list[str]:
    memory = result.memory
    pages = [f"{count:,}×{format_size(size)}" for size, count in memory.pages.items()]
    if len(pages) > _MOST_SIZES_SHOWN:
        sizes = " to ".join(format_size(pick(memory.pages)) for pick in (min, max))
        pages = [f"{sum(memory.pages.values()):,} of {sizes}"]
    counts = [f"{memory.faults:,}", f"{result.shootdowns:,}"]
    size, bloat = describe_size(memory.resident_bytes), f"{memory.bloat:z.1%}"
    return [result.design, *counts, size, bloat, " ".join(pages)]


def _caches(results: list[DesignResult]) -> str:
    levels = [it.level for it in max((result.caches for result in results), key=len)]
    rows = []
    for result in results:
        served = {it.level: f"{it.data_refs:,} + {it.walk_refs:,}" for it in result.caches}
        rows.append([result.design, *(served.get(level, "–") for level in levels)])
    return format_table(["data + walk reads served by", *levels], rows)


def _curves(simulation: Simulation) -> Iterator[str]:
    for level, title in (("l1", "L1 misses"), ("l2", "walks")):
        rates: dict[str, dict[int, float]] = {}
        for point in simulation.curves:
            if point.level == level:
                rates.setdefault(point.design, {})[point.entries] = 1000 * point.miss_rate
        sizes = sorted({size for curve in rates.values() for size in curve})
        rows = (
            [name, *(optional(it.get(size), ".3f") for size in sizes)] for name, it in rates.items()
        )
        if rates:
            header = f"{title} in 1000 accesses, by {level.upper()} entries"
            yield format_table([header, *map(str, sizes)], rows)


def _hottest(result: DesignResult) -> str:
    regions = sorted(result.profile or [], key=lambda region: -region.walks)[:_HOTTEST_REGIONS]
    rows = [
        [it.label(), f"{it.l2_hits:,}", f"{it.walks:,}", f"{it.walks / max(1, result.walks):.1%}"]
        for it in regions
    ]
    return format_table([f"hottest regions, {result.design}", "l2_hits", "walks", "share"], rows)


def _predictions(results: list[DesignResult]) -> str:
    rows = []
    for result in results:
        if it := result.prediction:
            times = (it.runtime, it.low, it.high, it.user_time, it.system_time)
            three_part = it.three_part.runtime if it.three_part else None
            cells = [optional(time, ".4g") for time in (*times, three_part)]
            flag = "yes" if it.extrapolated else "no"
            rows.append([result.design, *cells, optional(it.speedup, ".2f"), flag])
    header = ["runtime", "low", "high", "user", "system", "three-part", "speed-up", "extrapolated"]
    return format_table(["design", *header], rows)
