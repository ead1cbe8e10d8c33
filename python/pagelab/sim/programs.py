"""Where each program of a trace had the pools whose addresses no layout fixes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from pagelab.layouts.layout import HEAP_POOLS, Layout
from pagelab.run.evidence import Frames, Process

#: An address space's number, its process, and the process that it is a copy of, if any.
Origin = tuple[int, int, int | None]
#: Start and end addresses, and the page size.
PlacedWindow = tuple[int, int, int]


class TracedPrograms(BaseModel):
    """Programs that, with the processes that they forked, had the same frames."""

    #: Those in which they started.
    address_spaces: list[int]
    #: Those of the bss pool too.
    frames: list[Frames]


def programs_of(origins: Iterable[Origin], processes: Iterable[Process]) -> list[TracedPrograms]:
    """Pairs the address spaces of a trace with the processes that its run's log tells of."""
    history: dict[tuple[int, bool], list[int]] = defaultdict(list)
    running: dict[int | None, int] = {}
    for space, pid, parent in sorted(origins, key=lambda it: it[0]):
        running[pid] = running.get(parent, space)
        history[pid, parent is not None].append(running[pid])
    frames: dict[int, set[Frames]] = defaultdict(set)
    # From the last, since a shell that is no target execs its program and leaves no record.
    for process in reversed(list(processes)):
        if programs := history[process.pid, process.is_forked]:
            start, end = process.pools.get("bss", (0, 0))
            bss: list[Frames] = [("bss", start, end, 0)] if start < end else []
            frames[programs.pop()].update(process.frames, bss)
    alike: dict[frozenset[Frames], list[int]] = defaultdict(list)
    for program, own in sorted(frames.items()):
        alike[frozenset(own)].append(program)
    return [
        TracedPrograms(address_spaces=spaces, frames=sorted(own))
        for own, spaces in alike.items()
        if own
    ]


def placed_windows(layout: Layout, frames: Sequence[Frames]) -> list[PlacedWindow]:
    """What a layout makes huge in a program with these frames; in order, and disjoint."""
    found = [
        (*layout.addresses(it), it.page_size) for it in layout.windows if it.pool in HEAP_POOLS
    ]
    for window in (it for it in layout.windows if it.pool not in HEAP_POOLS):
        size = window.page_size
        for pool, base, limit, offset in frames:
            if pool == window.pool:
                # As in a run, a window keeps the whole pages that fit.
                start = max(base, base + window.start - offset)
                end = min(limit, base + window.end - offset)
                found.append((start + -start % size, end - end % size, size))
    # Frames overlap where one mapping has taken the place of another.
    windows: list[PlacedWindow] = []
    for start, end, size in sorted(found):
        if (first := max(start, windows[-1][1] if windows else 0)) < end:
            windows.append((first, end, size))
    return windows
