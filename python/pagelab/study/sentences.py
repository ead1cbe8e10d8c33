"""A study's further findings in words, for the terminal and the report alike."""

from pagelab.study.summary import Study
from pagelab.timing.estimates import describe_interval
from pagelab.timing.subject import ALL_1G, ALL_2M, NATIVE

#: Extra system time on 1G pages is mentioned once it is this share of the runtime.
_NOTABLE_ZEROING = 0.05


def describe_model(study: Study) -> str | None:
    if not (fit := study.fit) or (error := fit.models[fit.default].cv_max_error) is None:
        return None
    layouts = len(fit.points)
    text = f"A runtime model of {layouts} layouts is off by at most {error:.1%} on an unseen one"
    if fit.models[fit.default].beats_constant is False:
        return f"{text}, which is no better than a constant."
    return text + ("." if study.count_sources else "; it has only page faults to go by.")


def describe_1g(study: Study) -> str | None:
    if not (check := study.validation_1g):
        return None
    opening = f"On 1G pages the program took {check.measured:.3g} s (measured)."
    trained = f"Fitted to {check.fitted_layouts} layouts of 4K and 2M pages, {check.model}"
    if check.predicted is None:
        return f"{opening} {trained} gives no prediction for it."
    interval = ""
    if check.low is not None and check.high is not None:
        interval = f" (95% interval {check.low:.3g}–{check.high:.3g} s)"
    beyond = " Its counts lie outside those layouts'." if check.extrapolated else ""
    extra = study.layouts[ALL_1G].system_time - study.layouts[ALL_2M].system_time
    zeroing = (
        f" It took {extra:.3g} s more system time than all-2M; the kernel zeroes whole 1G pages, "
        "which no count foretells."
        if extra > _NOTABLE_ZEROING * check.measured
        else ""
    )
    return (
        f"{opening} {trained} predicted {check.predicted:.3g} s{interval}, which is off by "
        f"{check.predicted / check.measured - 1:+.1%}.{beyond}{zeroing}"
    )


def describe_scaling(study: Study) -> str | None:
    if not (scaling := study.scaling):
        return None
    law, first, last = scaling.runtime, scaling.counts[0], scaling.counts[-1]
    added = f", and each further thread adds {law.crosstalk:.1%}" if law.crosstalk else ""
    proof = (
        "two counts cannot test that"
        if law.cv_max_error is None
        else f"it is off by at most {law.cv_max_error:.1%} on a count that it has not seen"
    )
    by_merit = ", by the client's figure of merit" if study.layouts[NATIVE].merit else ""
    return (
        f"With {last.threads} threads the program runs at {scaling.speedup.value:.2f}× its speed "
        f"with {first.threads} (measured; {describe_interval(scaling.speedup)}){by_merit}. By the "
        f"law fitted to its runtimes, {law.serial:.0%} of its time is serial{added}; {proof}."
    )
