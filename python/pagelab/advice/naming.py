"""Names the memory in a layout by the call stacks that allocated it."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from pagelab.advice.results import HotMemory
from pagelab.layouts.generators import Region
from pagelab.layouts.layout import Layout
from pagelab.sim.allocations import Allocations, Frame, Site

#: Stacks that share this many of the program's own frames are one place.
TELLING_FRAMES = 3
_MOST_PLACES = 5
#: Of the layout's walks.
_LEAST_SHARE = 0.01
_RUNTIME_MODULES = re.compile(
    r"(ld-linux|ld-musl|lib(c|stdc\+\+|c\+\+|gcc_s|pthread|jemalloc|mimalloc|tcmalloc))[-_.].*"
)
_RUNTIME_SOURCES = re.compile(r".*/include/c\+\+/|/usr/include/|/rustc/|.*/lib/rustlib/")
_RUNTIME_FUNCTIONS = re.compile(
    r"_start$|__libc_start|<?(std|core|alloc|__gnu_cxx)::|__rust|__rdl_"
)


def own_frames(stack: list[Frame]) -> list[Frame]:
    """The callers of the allocating function, without those in the language's library."""
    own = [
        frame
        for frame in stack[1:]
        if not _RUNTIME_MODULES.fullmatch(Path(frame.module).name)
        and not _RUNTIME_SOURCES.match(frame.file or "")
        and not _RUNTIME_FUNCTIONS.match(frame.function or "")
    ]
    return (own or stack[1:])[:TELLING_FRAMES]


def name_hot_memory(
    allocations: Allocations, layout: Layout, walks: dict[Region, int], all_walks: int
) -> list[HotMemory]:
    """Divides each huge page's `walks` among its owners, by their misses in it."""
    bases = {pool: layout.pool_base(pool) for pool, _ in walks} | {"bss": allocations.bss or 0}
    inside = {
        bases[pool] + offset: count
        for (pool, offset), count in walks.items()
        if any(it.pool == pool and it.start <= offset < it.end for it in layout.windows)
    }
    places: dict[tuple[str, ...], Site] = {}
    owners: dict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for site in allocations.sites:
        place = (_name(site), *map(str, own_frames(site.stack)))
        for address in site.misses.keys() & inside.keys():
            places.setdefault(place, site)
            owners[address][place] += site.misses[address]
    blamed: dict[tuple[str, ...], float] = defaultdict(float)
    for address, misses in owners.items():
        for place, count in misses.items():
            blamed[place] += inside[address] * count / misses.total()
    pages = Counter(misses.most_common(1)[0][0] for misses in owners.values())
    return [
        HotMemory(
            kind=places[place].kind,
            name=place[0],
            stack=places[place].stack,
            walk_share=blamed[place] / all_walks,
            huge_pages=pages[place],
        )
        for place in sorted(blamed, key=lambda it: -blamed[it])[:_MOST_PLACES]
        if blamed[place] >= _LEAST_SHARE * sum(inside.values())
    ]


def _name(site: Site) -> str:
    if site.kind == "static":
        return f"the static variable {site.variable}"
    if site.kind == "unknown" or not site.stack:
        return "memory of unknown origin"
    function = (site.stack[0].function or "").partition("(")[0]
    function = re.sub(r"^(__libc_|__GI_|__)+|64$", "", function)
    if site.kind == "allocator":
        return f"the bookkeeping and free memory of {function or 'the allocator'}"
    callers = own_frames(site.stack)
    return f"{function or 'an allocation'} at {(callers or site.stack)[0]}"
