"""`apply`: puts a running process on huge pages, or takes that back."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from time import monotonic
from typing import Literal

from pagelab.errors import PagelabError
from pagelab.layouts.layout import PAGE_2M
from pagelab.live.access import left_out, require_access, require_consent
from pagelab.live.heat import IDLE, hottest_first, measure_heat
from pagelab.live.lasting import lasting_setting
from pagelab.live.ledger import Ledger, describe_leftover, ledger_of
from pagelab.live.options import MOST_SLOWDOWN, budget_of, require_slowdown
from pagelab.live.results import Applied
from pagelab.run.in_place.flips import Flipper, NoRoom
from pagelab.run.in_place.held import holding
from pagelab.run.in_place.survey import Memory, Region, Rules
from pagelab.study import decision as decisions
from pagelab.timing.flipping import use_of
from pagelab.units import describe_size

_log = logging.getLogger(__name__)
_HEAT_SECONDS = 15


def apply_to_process(
    pid: int,
    *,
    budget: int | str | None = None,
    max_slowdown: float = MOST_SLOWDOWN,
    sparse: bool = False,
    one_way: bool = False,
) -> Applied:
    """Puts the memory of a running process and its descendants on huge pages, and proves it.

    The arguments are the flags of `pagelab apply`. An interruption puts the pages back.
    """
    require_slowdown(max_slowdown)
    most_bytes, rules = budget_of(budget), Rules(sparse, one_way, is_lasting=True)
    with holding(pid) as tree, closing(Memory(tree, rules)) as memory:
        require_access(tree)
        with ledger_of(tree) as ledger:
            before = use_of(memory)
            memory.survey()
            require_consent(memory)
            flipper = ledger.flipper(memory, duty=max_slowdown)
            earlier = flipper.huge(ledger.entries.applied)
            wanted, chosen_by = _choose(memory, ledger, most_bytes, len(earlier) * PAGE_2M)
            resident = sum(it.resident for it in memory.mappings)
            caveats = [f"Left out: {it}" for it in left_out(memory.skipped(), resident)]
            huge = _collapse(flipper, ledger, wanted, earlier, caveats)
            after = use_of(memory)
            return Applied(
                pid=pid,
                name=tree.root.name,
                changed=len(huge) * PAGE_2M,
                failed=(len(wanted) - len(huge)) * PAGE_2M,
                ranges=memory.ranges(huge),
                chosen_by=chosen_by,
                before=decisions.Memory.of(before),
                after=decisions.Memory.of(after),
                stalls=flipper.stalls,
                lasting=lasting_setting(memory, after) if huge else None,
                caveats=caveats,
            )


def _choose(
    memory: Memory, ledger: Ledger, budget: int | None, spent: int
) -> tuple[list[Region], Literal["trial", "use"] | None]:
    regions = list(memory.reachable)
    if budget is None:
        return regions, None
    if spent > budget:
        raise PagelabError(
            f"an earlier `apply` put {describe_size(spent)} on huge pages, which is over this "
            "budget; give --undo first"
        )
    count = (budget - spent) // PAGE_2M
    if count >= len(regions) or not count:
        return regions[:count], None
    ranked = [it for it in ledger.entries.ranking if it in memory.reachable]
    if len(ranked) >= count:
        return ranked[:count], "trial"
    _log.info("Looking for the memory that is used most.")
    heat = measure_heat(memory, monotonic() + _HEAT_SECONDS)
    if max(heat.values(), default=0) < IDLE / 10:
        raise PagelabError(
            f"no memory of PID {memory.tree.root.pid} was seen in use, so nothing shows where the "
            "budget would pay; apply it while the service has its load, or run `pagelab try` first"
        )
    return hottest_first(regions, heat)[:count], "use"


def _collapse(
    flipper: Flipper,
    ledger: Ledger,
    wanted: Sequence[Region],
    earlier: set[Region],
    caveats: list[str],
) -> set[Region]:
    try:
        try:
            flipper.collapse(wanted)
        except NoRoom:
            caveats.insert(
                0, "The machine or the cgroup ran short of memory, so the rest was left."
            )
        huge = flipper.huge(wanted)
        ledger.save(trying=[], applied=sorted(earlier | huge))
    except BaseException:
        with suppress(PagelabError):
            ledger.restore(flipper)
        raise
    if refusal := next(iter(flipper.refusals.values()), None):
        size = describe_size(len(flipper.refusals) * PAGE_2M)
        caveats.insert(
            0,
            f"The kernel refused {size} ({refusal}). Free memory may be too fragmented, or the "
            "pages may be pinned for I/O; give the same command again later.",
        )
    return huge


def undo_apply(pid: int, *, max_slowdown: float = MOST_SLOWDOWN) -> Applied:
    """Splits the huge pages that pagelab gave a running process, and no others."""
    require_slowdown(max_slowdown)
    with holding(pid) as tree, closing(Memory(tree)) as memory:
        require_access(tree)
        with ledger_of(tree) as ledger:
            before = use_of(memory)
            memory.find_shared()
            huge = Flipper(memory).huge(ledger.entries.applied)
            left = ledger.take_back(memory, ledger.entries.applied, max_slowdown)
            ledger.save(applied=sorted(left))
            return Applied(
                pid=pid,
                name=tree.root.name,
                is_undo=True,
                changed=len(huge - left) * PAGE_2M,
                failed=len(left) * PAGE_2M,
                before=decisions.Memory.of(before),
                after=decisions.Memory.of(use_of(memory)),
                caveats=[describe_leftover(len(left) * PAGE_2M, pid)] if left else [],
            )
