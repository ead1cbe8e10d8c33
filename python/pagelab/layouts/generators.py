"""Growing, random and sliding windows, which spread samples between all-4K and all-2M.

They follow section VI-B of "Predicting Execution Times With Partial Simulations in Virtual Memory
Research: Why and How". The space that they slide over is the list of touched 2 MiB regions, pool by
pool, so that no window is spent on memory that the program only reserves.
"""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice

from pagelab.layouts.layout import (
    HEAP_POOLS,
    PAGE_1G,
    PAGE_2M,
    READ_ONLY_POOLS,
    Layout,
    Pool,
    Window,
)

PAPER_LAYOUT_COUNT = 54
#: A pool and the offset of a 2 MiB region in it.
Region = tuple[Pool, int]

# When the count does not divide evenly, the families that spread samples best get the rest.
_FAMILIES = ("growing", "sliding80", "random", "sliding40", "sliding60", "sliding20")


def generate_layouts(
    walks: Mapping[Region, int] | Set[Region], count: int = PAPER_LAYOUT_COUNT, seed: int = 0
) -> dict[str, Layout]:
    """Names `count` distinct layouts for a program that makes these walks on 4K pages.

    None equals a baseline. Random windows replace duplicates; a program that touches very few
    regions gets fewer layouts. Given only the regions, there is no hot span to slide from.
    """
    regions = sorted(walks)
    weights = [walks[region] for region in regions] if isinstance(walks, Mapping) else []
    families = _FAMILIES if weights else ("growing", "random")
    everything = range(len(regions))
    chosen: dict[range, str] = (
        {everything: "everything"} if count and differs_from_2m(regions) else {}
    )
    rest = count - len(chosen)

    def choose(family: str, candidates: Iterator[range], wanted: int) -> None:
        fresh = (span for span in candidates if span and span != everything and span not in chosen)
        for number, span in enumerate(islice(fresh, wanted), start=1):
            chosen[span] = f"{family}-{number}"

    for position, family in enumerate(families):
        share = len(range(position, rest, len(families)))
        if family == "growing":
            choose(family, _growing(len(regions), share), share)
        elif family.startswith("sliding"):
            hot = hot_span(weights, int(family.removeprefix("sliding")) / 100)
            choose(family, _sliding(hot, len(regions), share), share)
    choose("random", _random(len(regions), count, random.Random(seed)), count - len(chosen))
    return {name: layout_of(regions[span.start : span.stop]) for span, name in chosen.items()}


def differs_from_2m(regions: Iterable[Region]) -> bool:
    """Whether all of them make a layout of its own: it has code or files, or lacks the heaps."""
    pools = {pool for pool, _ in regions}
    return bool(pools & {*READ_ONLY_POOLS}) or pools == {"shared"}


def hot_span(weights: Sequence[int], share: float) -> range:
    """The shortest run of regions that holds `share` of the weight."""
    wanted = share * sum(weights)
    best, start, inside = range(len(weights)), 0, 0
    for end, weight in enumerate(weights, start=1):
        inside += weight
        while start < end - 1 and inside - weights[start] >= wanted:
            inside -= weights[start]
            start += 1
        if inside >= wanted and end - start < len(best):
            best = range(start, end)
    return best


def _growing(size: int, count: int) -> Iterator[range]:
    # The paper's first and last steps are the two baselines.
    return (range(round(step * size / (count + 1))) for step in range(1, count + 1))


def _sliding(hot: range, size: int, count: int) -> Iterator[range]:
    direction = -1 if hot.start > size - hot.stop else 1
    for step in range(count):
        # With few steps, the last would be spent on a window clear of the hot span.
        offset = direction * round(step * len(hot) / max(count - 1, 2))
        yield range(max(0, hot.start + offset), min(size, hot.stop + offset))


def _random(size: int, count: int, generator: random.Random) -> Iterator[range]:
    # Bounded, since a small space runs out of distinct windows.
    for _ in range(200 * count if size else 0):
        length = generator.randint(1, size)
        start = generator.randint(0, size - length)
        yield range(start, start + length)


def layout_of(regions: Sequence[Region]) -> Layout:
    return Layout(Window(pool, offset, offset + PAGE_2M) for pool, offset in regions)


def on_1g_pages(regions: Iterable[Region]) -> Layout:
    """The fewest 1G pages that hold the regions. Only the heaps can always have them."""
    sizes = {region: PAGE_1G if region[0] in HEAP_POOLS else PAGE_2M for region in regions}
    pages = {(pool, offset // size * size, size) for (pool, offset), size in sizes.items()}
    return Layout(Window(pool, start, start + size, size) for pool, start, size in pages)
