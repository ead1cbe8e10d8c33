"""What a reader of `stat`'s numbers should know before acting on them."""

from collections.abc import Iterable, Iterator

from pagelab.stat.results import Configuration, StatRun, by_label

#: A difference in instructions that hardly comes from faults or interrupts.
_OTHER_WORK = 0.1
#: Runs that differ by more than this are hardly repeats.
_UNLIKE = 0.5
_SHOULD_REPEAT = {"walks": "walks", "load_walks": "walks", "cycles": "cycles"}
#: Seconds. Linux divides CPU time into user and system time by ticks of up to 10 ms.
_FEW_TICKS = 0.2


def doubts_about(
    runs: list[StatRun], configurations: list[Configuration], is_same_work: bool
) -> Iterator[str]:
    yield from _of_runs(runs)
    accepted = [run for run in runs if not run.rejected]
    groups = by_label(accepted)
    for it in configurations:
        yield from _of_shares(it)
        yield from _of_repeats(it.label, groups[it.label])
    for scope in ("all", "user"):
        alike = (run.metrics for run in accepted if run.scope == scope)
        spread = _spread(it["instructions:u"] or it["instructions"] for it in alike)
        if spread > _OTHER_WORK:
            cause = "so they may not have done the same work" if is_same_work else "as did the load"
            yield (
                f"The runs' instructions differ by up to {spread:.0%}, {cause}; compare rates "
                "rather than totals."
            )


def _of_runs(runs: list[StatRun]) -> Iterator[str]:
    concerned: dict[str, dict[str, None]] = {}
    for run in runs:
        for caveat in run.caveats:
            concerned.setdefault(caveat, {})[run.label] = None
    everyone = len(by_label(runs))
    for caveat, labels in concerned.items():
        yield caveat if len(labels) == everyone else f"{', '.join(labels)}: {caveat}"
    yield from (f"A run of {it.label} is left out: {it.rejected}." for it in runs if it.rejected)


def _of_shares(it: Configuration) -> Iterator[str]:
    is_converted = it.sources.get("cycles") == "converted"
    if is_converted and (it.metrics["user_time"] or 0) < _FEW_TICKS:
        yield (
            f"The program spends under {_FEW_TICKS} s in user mode, which Linux times by its "
            "ticks, so cycles and all that is divided by them are rough; give it more work."
        )
    if (share := it.metrics["walk_share"] or 0) > 1:
        yield (
            f"{it.label} has {share:.1f} walk cycles for each cycle. Walks that overlap were "
            "each counted in full, so this is not a share of the runtime."
        )


def _of_repeats(label: str, runs: list[StatRun]) -> Iterator[str]:
    for metric, name in _SHOULD_REPEAT.items():
        spread = _spread(it.metrics[metric] for it in runs if it.sources.get(metric) == "measured")
        if spread > _UNLIKE:
            yield (
                f"The runs of {label} are averaged as repeats, yet differ by up to {spread:.0%} in "
                f"{name}; see each in --json, or label them apart."
            )
            return


def _spread(values: Iterable[float | None]) -> float:
    known = [it for it in values if it]
    return max(known) / min(known) - 1 if known else 0
