"""The decision as one screen, in the words that the terminal and the reports share."""

import textwrap

from pagelab.report.table import Table
from pagelab.study.decision import Decision, Tried
from pagelab.timing.estimates import describe_speedup
from pagelab.timing.subject import ALL_2M
from pagelab.units import describe_size

_WIDTH = 100


def about_layout(decision: Decision) -> str | None:
    """It introduces `with_proof`."""
    if decision.with_proof in (None, decision.action):
        return None
    return (
        "Keep the folder that those variables name. This does the same and checks the result, but "
        "takes about 0.2 s longer to start:"
    )


def facts(decision: Decision) -> dict[str, str]:
    """By their labels."""
    found, today, after = {}, decision.memory_today, decision.memory
    if today:
        found["On huge pages"] = (
            f"{today.huge_share:.0%} of {describe_size(today.anonymous)} of heap today"
            + (f", and {after.huge_share:.0%} with the change" if after else "")
        )
    if today and after:
        found["Memory"] = _change(today.resident, after.resident)
        found["Page tables"] = _change(today.page_tables, after.page_tables)
    if (tried := decision.tried) and tried.speedup:
        found["Measured in"] = _method(decision, tried)
    return found


def _change(before: int, after: int) -> str:
    sign = "+" if after >= before else "−"
    difference = f"{sign}{describe_size(abs(after - before))}"
    return (
        f"{describe_size(before)} today, and {describe_size(after)} with the change ({difference})"
    )


def _method(decision: Decision, tried: Tried) -> str:
    plain = f"{tried.unsliced_rounds} pair(s) of runs"
    if tried.sliced_rounds:
        text = f"{tried.sliced_rounds} pair(s) of runs that took turns in time slices"
        whole = tried.cold or tried.unsliced
        alone = f" without slices, which gave {whole.value:.2f}×" if whole else ""
        text += f", and {tried.unsliced_rounds}{alone}" if alone else ""
    elif decision.measure == "CPU time":
        text = f"{plain}, by CPU time for equal work, because wall time was too noisy"
    else:
        text = plain
    return text + (f"; {tried.stalls} left out, since a run stalled" if tried.stalls else "")


def name_of(tried: Tried) -> str:
    return "whole heap, by pagelab" if tried.name == ALL_2M else tried.name


def candidates_table(decision: Decision) -> Table | None:
    rows = [
        [
            name_of(it),
            f"{it.memory.huge_share:.0%}" if it.memory else "–",
            describe_size(it.memory.resident) if it.memory else "–",
            describe_speedup(it.speedup, "likely " * it.is_range) if it.speedup else "not timed",
            str(it.sliced_rounds + it.unsliced_rounds or "–"),
        ]
        for it in decision.candidates
    ]
    header = ["candidate", "on huge pages", "memory", "speed over today (measured)", "pairs"]
    return Table(header, rows) if rows else None


def untimed(decision: Decision) -> list[str]:
    return [
        f"Not timed, {name_of(it)}: {it.untimed_because}."
        for it in decision.candidates
        if it.untimed_because
    ]


def as_text(decision: Decision, with_systemd: bool) -> str:
    """Only prose is wrapped, so that a command can be copied whole."""

    def wrapped(text: str, label: str = "") -> str:
        return textwrap.fill(
            text,
            _WIDTH,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_long_words=False,
            break_on_hyphens=False,
        )

    def pasted(title: str, text: str) -> str:
        return f"{title}\n{textwrap.indent(text, '  ')}"

    parts = [wrapped(decision.sentence)]
    parts += [
        pasted("Run it like this:", decision.action)
        if decision.outcome == "helps"
        else wrapped(decision.action)
    ]
    if decision.systemd and with_systemd:
        parts.append(
            pasted("Or, for a service, put this in `systemctl edit NAME`:", decision.systemd)
        )
    if note := about_layout(decision):
        parts.append(pasted(wrapped(note), decision.with_proof or ""))
    if decision.madvise:
        parts.append(pasted("Or, in the source (this has not been timed):", decision.madvise))
    parts.append(
        "\n".join(wrapped(text, f"{label + ':':<15}") for label, text in facts(decision).items())
    )
    parts.append("\n".join(wrapped(it, "Caveat: ") for it in decision.caveats))
    parts.append(
        "\n".join([str(candidates_table(decision) or ""), *map(wrapped, untimed(decision))])
    )
    return "\n\n".join(filter(None, parts))
