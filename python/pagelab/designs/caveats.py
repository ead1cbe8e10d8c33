"""The reasons to doubt a design's predicted runtime."""

from collections.abc import Callable, Iterator, Sequence

from pagelab.designs.scaling import Scaling, model_counts
from pagelab.models.fitted import Fit
from pagelab.models.samples import INPUTS
from pagelab.sim.results import DesignResult, Prediction
from pagelab.text import list_some

#: A scale is far from 1 beyond this factor, unless the counts are too small to cost any time.
_FAR_SCALE, _FEW_EVENTS = 1.25, 1000
#: A change of less than this share of the baseline's is not worth a caveat.
_NOTABLE = 0.05
#: Simulated walks have been seen to cost half of what real ones do, but not a third.
_MOST_CYCLES_A_CYCLE = 3
_MOST_NAMES = 5
_ROUNDING = 1e-9


def doubts_about_model(fit: Fit) -> Iterator[str]:
    name, model = fit.default, fit.models[fit.default]
    if not set(model.columns()) & set(INPUTS):
        yield (
            f"The study's model, {name}, found no effect of H, M or C, so every design is given "
            "the same user time. Noise may hide a real effect; more --repeats would tell."
        )
    elif model.is_in_doubt:
        yield (
            f"On held-out layouts the study's model, {name}, is not clearly better than "
            f"{model.yardstick}, so differences in predicted user time may be noise; more "
            "--repeats would tell."
        )
    if model.interval is None:
        yield (
            "The study has too few layouts to hold any out, so the error of the predictions is "
            "unknown; a study with more --layouts gives intervals."
        )


def doubts_about_slope(cycles_a_cycle: float) -> Iterator[str]:
    if cycles_a_cycle > _MOST_CYCLES_A_CYCLE:
        yield (
            f"In the study, 2M pages saved {cycles_a_cycle:.1f} times as many user cycles as they "
            "removed from translation. The rest may be noise, or what faults do to the caches, "
            "which no TLB design saves; so the predicted gains may be that much too large."
        )


def doubts_about_scales(scaling: Scaling) -> Iterator[str]:
    far = [
        f"{name} {simulated:,} against {studied:,.0f}"
        for name, simulated in scaling.simulated.items()
        if abs((studied := scaling.studied[name]) - simulated) > _FEW_EVENTS
        and max(studied, simulated) > _FAR_SCALE * min(studied, simulated)
    ]
    if far:
        yield (
            f"On 4K pages this simulation is far from the study ({'; '.join(far)}): it may be of "
            "another input, a part of the trace, or another program. The predictions are for the "
            "study's run, and hold only if each design changes that run in the same proportion."
        )
    if unseen := [
        name for name, it in scaling.studied.items() if it and not scaling.simulated[name]
    ]:
        yield (
            f"On 4K pages this simulation has no {' and no '.join(unseen)}, so no design is "
            "credited with removing any of the study's."
        )


def doubts_about_designs(
    fit: Fit,
    baseline: DesignResult,
    on_4k: Prediction,
    results: Sequence[DesignResult],
    predictions: Sequence[Prediction],
) -> Iterator[str]:
    columns = fit.models[fit.default].columns()

    def is_slower_with_less(result: DesignResult, prediction: Prediction) -> bool:
        if prediction.user_time is None or on_4k.user_time is None:
            return False
        has_less = all(model_counts(result)[it] <= model_counts(baseline)[it] for it in INPUTS)
        return has_less and prediction.user_time > on_4k.user_time * (1 + _ROUNDING)

    doubts: dict[str, Callable[[DesignResult, Prediction], bool]] = {
        "The model gives no positive user time, and so no prediction, for {}.": (
            lambda _, prediction: prediction.runtime is None
        ),
        "The counts of {} are unlike any that the study sampled. These predictions are "
        "extrapolated, and their intervals do not hold.": (
            lambda _, prediction: prediction.extrapolated and prediction.runtime is not None
        ),
        "The model gives more user time to {} than to 4K pages, with no more H, M or C. That "
        "comes from the shape of the model, and is no evidence against a design.": (
            is_slower_with_less
        ),
        "The model has no term in H, and takes L2 TLB hits to go with walks as they did in the "
        "study, which may not hold for {}. The three-part estimate prices them apart.": (
            lambda result, prediction: (
                prediction.extrapolated
                and "l2_hits" not in columns
                and result.l2_hits > _NOTABLE * baseline.l1_misses
            )
        ),
        "System time did not fall with the faults in the study, so the change in faults of {} "
        "is not priced.": (
            lambda result, _: (
                "faults" not in columns
                and abs(result.require_memory().faults - baseline.require_memory().faults)
                > _NOTABLE * baseline.require_memory().faults
            )
        ),
        "System time is predicted from the number of faults alone. Clearing unused memory, "
        "merging, copying and shootdowns are not priced, which favours {}.": (
            lambda result, _: _adds_kernel_work(result, baseline)
        ),
        "The model sees loads and stores only, so the change in instruction walks of {} is not "
        "priced.": (
            lambda result, _: (
                abs(_fetch_cycles(result) - _fetch_cycles(baseline))
                > _NOTABLE * (baseline.walk_cycles + _fetch_cycles(baseline))
            )
        ),
        "The study ran without an SMT sibling, so the predictions for {} leave out all that a "
        "sibling costs apart from translation.": lambda result, _: result.sibling is not None,
    }
    for sentence, applies in doubts.items():
        pairs = zip(results, predictions, strict=True)
        if names := [result.design for result, it in pairs if applies(result, it)]:
            yield sentence.format(list_some(names, _MOST_NAMES))


def _fetch_cycles(result: DesignResult) -> int:
    return result.fetches.walk_cycles if result.fetches else 0


def _adds_kernel_work(result: DesignResult, baseline: DesignResult) -> bool:
    events = baseline.require_memory().events
    return (
        result.require_memory().bloat > baseline.require_memory().bloat + _NOTABLE
        or (result.shootdowns or 0) > (baseline.shootdowns or 0)
        or any(
            count > events.get(name, 0) for name, count in result.require_memory().events.items()
        )
    )
