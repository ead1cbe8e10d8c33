"""Renders a comparison of simulated designs as one HTML file."""

from collections.abc import Iterator, Sequence

from pagelab.designs import bars as design_bars
from pagelab.designs import lines as design_lines
from pagelab.designs.sweeps import find_sweeps
from pagelab.report.drawing import Chart
from pagelab.report.page import render_page
from pagelab.sim.results import DesignResult, Simulation
from pagelab.text import printable

#: What "Tailored Page Sizes" compares its designs with.
_PAPER_BASELINE = "reservation"


def render_comparison(simulation: Simulation) -> str:
    simulation = Simulation.model_validate(_printable(simulation.model_dump()))
    results = simulation.results
    baseline = _choose_baseline(results) if len(results) > 1 else None
    removed = _removed_shares(results, baseline) if baseline else {}
    coverage = _coverage(results)
    charts = dict(_prediction_charts(simulation))
    if any(share is not None for shares in removed.values() for share in shares):
        charts["removed"] = design_bars.removed_shares(results, removed)
    numbered = {
        "sweep": [
            chart
            for sweep in find_sweeps(results)
            for chart in design_lines.sweep_charts(sweep, simulation)
        ],
        "curves": list(design_lines.miss_rate_charts(simulation.curves)),
        "coverage": list(design_lines.coverage_charts(coverage)) if coverage else [],
    }
    for kind, group in numbered.items():
        charts |= {f"{kind}-{number}": chart for number, chart in enumerate(group, start=1)}
    return render_page(
        "designs/page.html",
        charts,
        simulation=simulation,
        baseline=baseline,
        removed=removed,
        coverage=coverage,
        cache_levels=list(dict.fromkeys(it.level for row in results for it in row.caches)),
        share=_share,
    )


def _printable(value: object) -> object:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {_printable(key): _printable(each) for key, each in value.items()}
    return list(map(_printable, value)) if isinstance(value, list) else value


def _choose_baseline(results: Sequence[DesignResult]) -> DesignResult:
    return min(results, key=lambda it: (it.design != _PAPER_BASELINE, it.series != _PAPER_BASELINE))


def _share(part: float | None, whole: float) -> float | None:
    return part / whole if whole and part is not None else None


def _removed_shares(
    results: Sequence[DesignResult], baseline: DesignResult
) -> dict[str, list[float | None]]:
    misses, references = baseline.l1_misses, baseline.walk_refs
    return {
        "L1 misses": [_share(misses - it.l1_misses, misses) for it in results],
        "walk references": [_share(references - it.walk_refs, references) for it in results],
    }


def _coverage(results: Sequence[DesignResult]) -> dict[str, dict[int, float]]:
    """By label. Designs mostly start from the same free memory, which is then shown once."""
    starts = {it.design: start for it in results if (start := it.memory.coverage_at_start)}
    peaks = {it.design: peak for it in results if (peak := it.memory.coverage_at_peak)}
    first = next(iter(starts.values()), None)
    if first and all(start == first for start in starts.values()):
        lines = {"at the start": first}
    else:
        lines = {f"{name}, at the start": start for name, start in starts.items()}
    return lines | {f"{name}, at its peak": peak for name, peak in peaks.items()}


def _prediction_charts(simulation: Simulation) -> Iterator[tuple[str, Chart]]:
    results, basis = simulation.results, simulation.predicted_from
    predictions = [result.prediction for result in results if result.prediction]
    if basis and any(it.runtime is not None for it in predictions):
        yield "runtime", design_bars.predicted_runtimes(results, basis)
    if basis and any(it.three_part for it in predictions):
        yield "three-parts", design_bars.three_parts(results, basis.runtime_unit)
