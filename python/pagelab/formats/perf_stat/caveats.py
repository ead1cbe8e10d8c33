"""What a reader of some counts should know about the way that perf took them."""

import re
from collections import Counter
from collections.abc import Mapping

from pagelab.formats.perf_stat.blocks import Block
from pagelab.formats.perf_stat.rows import Row
from pagelab.formats.readings import Reading
from pagelab.text import list_some

_MOST_NAMED = 4


def multiplexing(events: Mapping[str, Reading]) -> list[str]:
    shares = {name: it.running for name, it in events.items() if it.value is not None}
    scaled = sorted((name for name in shares if shares[name] < 1), key=lambda name: shares[name])
    if not scaled:
        return []
    named = list_some((f"{name} {shares[name]:.2%}" for name in scaled), _MOST_NAMED)
    return [
        f"multiplexed: perf scaled up counts that ran for part of the time ({named}), so "
        "they are estimates; count fewer events in each run"
    ]


def lost_shares(block: Block, rows: list[Row]) -> dict[str, float]:
    """For each event that is a sum of rows, the share of them that could not be read."""
    shares = {}
    for event, read in Counter(row.event for row in rows if row.time or row.place).items():
        named = re.compile(rf"(?<![\w./-]){re.escape(event)}(?![\w./-]|:[a-z])")
        lost = sum(bool(named.search(line)) for line in block.damaged.values())
        shares[event] = lost / (lost + read)
    return shares


def doubts_about(block: Block, rows: list[Row]) -> list[str]:
    doubts = []
    if block.damaged:
        lines = ", ".join(map(str, list(block.damaged)[:_MOST_NAMED]))
        doubts.append(
            f"left out {len(block.damaged)} line(s) that are cut short or mixed with other output "
            f"({lines}); save perf's output with -o FILE"
        )
    if block.subject is not None and not block.footer:
        doubts.append("perf's last lines are missing, so the output may be cut short")
    if rows[0].time:
        first, last = (
            {it.event for it in rows if it.time == end.time} for end in (rows[0], rows[-1])
        )
        if lacking := sorted(first ^ last):
            doubts.append(
                f"the first or last interval lacks {lacking[0]}, so the output may be cut"
            )
    if any(row.lacks_share for row in rows):
        doubts.append("the rows give no running time, so multiplexing would not show")
    if (block.repeats or 1) > 1 or any(row.is_repeated for row in rows):
        doubts.append(
            "perf repeated the run (-r): the counts are for one run, and some versions, such as "
            "6.1, print the last run's in place of the mean"
        )
    return doubts
