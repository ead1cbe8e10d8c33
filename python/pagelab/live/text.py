"""What `try` and `apply` add to the decision's screen, for the terminal and the report."""

import textwrap
from collections.abc import Mapping, Sequence

from pagelab.live.results import Applied, Lasting, Part, Trial
from pagelab.report.table import Table
from pagelab.run.in_place.flips import Stalls
from pagelab.study import screen
from pagelab.study.decision import Memory
from pagelab.text import list_some, printable, wrapped
from pagelab.timing.estimates import describe_speedup
from pagelab.units import describe_size, optional

_CHOICES = {
    "trial": "by what paid in the last `pagelab try`",
    "use": "by how much each region is used; `pagelab try --budget` would time it",
}


def _stalls(stalls: Stalls) -> str:
    return (
        f"at most {stalls.longest * 1e3:.1f} ms at a time, and {stalls.total:.2f} s in all, in "
        f"{stalls.calls:,} calls"
    )


def _state(memory: Memory) -> str:
    huge = sum(it.huge for it in memory.kinds.values())
    return f"{describe_size(memory.resident)} resident, with {describe_size(huge)} on huge pages"


def _where(ranges: Sequence[tuple[int, int, int]], most: int = 2) -> str:
    largest = sorted(ranges, key=lambda it: it[1] - it[2])
    has_several = len({pid for pid, _, _ in ranges}) > 1
    texts = (f"PID {pid} " * has_several + f"{start:x}-{end:x}" for pid, start, end in largest)
    return list_some(texts, most)


def _lasting(lasting: Lasting) -> str:
    return f"To keep huge pages across restarts, {lasting.sentence} That has not been timed."


def facts(trial: Trial) -> dict[str, str]:
    found = {}
    if trial.stalls.calls:
        found["Stalls"] = _stalls(trial.stalls)
    if trial.flip_seconds:
        found["A flip took"] = f"{trial.flip_seconds:.1f} s, with its pauses"
    if trial.stalls.calls and (today := trial.decision.memory_today):
        found["Before"] = _state(today)
    if trial.stalls.calls and trial.memory_afterwards:
        found["Afterwards"] = _state(trial.memory_afterwards)
    if best := trial.budget:
        gain = ""
        if best.speedup and best.speedup_of_all:
            gain = (
                f" gave {describe_speedup(best.speedup)} over split pages, where all of the memory "
                f"gave {describe_speedup(best.speedup_of_all)}"
            )
        found["Best use"] = (
            f"{describe_size(best.size)} at {_where(best.ranges)}{gain}. "
            f"`pagelab apply --pid {trial.pid} --budget {best.size >> 20}M` takes just that."
        )
    if trial.lasting:
        found["Restarts"] = _lasting(trial.lasting)
    return found


def parts_table(parts: Sequence[Part]) -> Table | None:
    rows = [
        [
            f"{it.what} at {_where(it.ranges, most=1)}",
            describe_size(it.size),
            optional(it.used, ".0%"),
            describe_speedup(it.speedup) if it.speedup else "too few runs",
        ]
        for it in parts
    ]
    header = ["memory", "size", "in use", "speed (measured)"]
    caption = "Each part alone on huge pages, over split pages:"
    return Table(header, rows, caption) if rows else None


def _labelled(facts: Mapping[str, str]) -> str:
    return "\n".join(wrapped(text, f"{label + ':':<15}") for label, text in facts.items())


def _drop_in(lasting: Lasting | None) -> str:
    if not (lasting and lasting.systemd):
        return ""
    return f"For that, put this in `systemctl edit NAME`:\n{textwrap.indent(lasting.systemd, '  ')}"


def describe_trial(trial: Trial) -> str:
    parts = [screen.as_text(trial.decision, with_systemd=False), _labelled(facts(trial))]
    parts += [_drop_in(trial.lasting), str(parts_table(trial.parts) or "")]
    return "\n\n".join(filter(None, parts))


def describe_applied(applied: Applied) -> str:
    who, size = f"PID {applied.pid} ({printable(applied.name)})", describe_size(applied.changed)
    if applied.is_undo:
        sentence = f"{size} of {who} is back on small pages."
        if not (applied.changed or applied.failed):
            sentence = f"{who} has no huge pages that pagelab gave it."
    elif applied.changed:
        sentence = (
            f"{size} of {who} is now on huge pages, as the kernel confirms. "
            f"`pagelab apply --pid {applied.pid} --undo` takes that back."
        )
    else:
        sentence = f"No more of the memory of {who} went on huge pages."
    found = {}
    if applied.chosen_by:
        found["Chosen"] = f"{_where(applied.ranges)}, {_CHOICES[applied.chosen_by]}"
    if applied.before and applied.after:
        found |= {"Before": _state(applied.before), "Now": _state(applied.after)}
    if applied.stalls.calls:
        found["Stalls"] = _stalls(applied.stalls)
    if applied.lasting:
        found["Restarts"] = _lasting(applied.lasting)
    caveats = "\n".join(wrapped(it, "Caveat: ") for it in applied.caveats)
    parts = [wrapped(sentence), _labelled(found), _drop_in(applied.lasting), caveats]
    return "\n\n".join(filter(None, parts))
