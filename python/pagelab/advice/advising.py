"""`advise`: reads studies, shares out any budget, and advises on each program."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

from pagelab.advice.adviser import Adviser
from pagelab.advice.findings import Findings
from pagelab.advice.reruns import Reruns
from pagelab.advice.results import Advice, Objective
from pagelab.advice.split import split_budget
from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.layouts.layout import PAGE_2M
from pagelab.timing.engine import Progress
from pagelab.units import parse_size


def advise(
    directories: StrPath | Sequence[StrPath],
    *,
    budget: int | str | None = None,
    core_budget: int | None = None,
    objective: Objective = "time",
    run: bool = True,
    repeats: int | None = None,
    reserve: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Advice:
    """Says where to spend huge pages in the program of each study, and how to deploy that.

    The arguments are the flags of `pagelab advise`; `budget` is bytes, or a size such as "40M".
    """
    named = [directories] if isinstance(directories, str | os.PathLike) else directories
    paths = list(map(Path, named))
    size = parse_size(budget) if isinstance(budget, str) else budget
    _check(paths, size, core_budget, objective, repeats)
    studies = list(map(Findings.read, paths))
    pages = None if size is None else size // PAGE_2M
    is_shared = (len(paths) > 1 and size is not None) or core_budget or objective != "time"
    reruns = Reruns(repeats, reserve, on_progress) if run else None
    with ExitStack() as claims:
        for findings in studies:
            claims.enter_context(findings.folder.claimed())
        advisers = [Adviser(*each, reruns) for each in zip(paths, studies, strict=True)]
        split = None
        limits: list[tuple[int | None, int | None]] = [(pages, None)] * len(paths)
        if is_shared:
            claimants = [it.claimant(core_budget is not None, objective) for it in advisers]
            split = split_budget(claimants, pages, core_budget, objective)
            limits = [(share.huge_pages, share.cores) for share in split.shares]
        elif pages is not None:
            advisers[0].require_layout_within(pages)
        is_scarce = pages is not None and pages < sum(it.all_pages for it in advisers)
        programs = [
            it.advise(*limit, is_scarce) for it, limit in zip(advisers, limits, strict=True)
        ]
    return Advice(budget_bytes=size, core_budget=core_budget, programs=programs, split=split)


def _check(
    paths: list[Path], budget: int | None, cores: int | None, objective: str, repeats: int | None
) -> None:
    if not paths:
        raise PagelabError("no study given; name the directory of `pagelab study -o DIR`")
    if len({path.resolve() for path in paths}) < len(paths):
        raise PagelabError("a study is named twice; for two instances of a program, copy its study")
    if budget is not None and budget < PAGE_2M:
        raise PagelabError(
            f"a --budget of {budget} bytes is less than one huge page; give 2M or more, with a unit"
        )
    if cores is not None and cores < 1:
        raise PagelabError("--core-budget is a number of cores; give 1 or more")
    if objective not in get_args(Objective):
        raise PagelabError(f"{objective!r} is not an objective; choose time, slowdown or energy")
    if repeats is not None and repeats < 2:
        raise PagelabError("an interval needs --repeats of 2 or more; --no-run goes without runs")
