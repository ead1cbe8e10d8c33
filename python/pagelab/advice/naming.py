"""Names the memory in a layout by the call stacks that allocated it."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from pagelab.advice.results import HotMemory
from pagelab.layouts.generators import Region
from pagelab.layouts.layout import Layout
from pagelab.sim.allocations import ANONYMOUS, SYSTEM_V, Allocations, Frame, Site
from pagelab.units import describe_size

#: Stacks that share this many of the program's own frames are one place.
TELLING_FRAMES = 3
_MOST_PLACES, _MOST_FUNCTIONS = 5, 3
#: Of the layout's walks.
_LEAST_SHARE = 0.01
_RUNTIME_MODULES = re.compile(
    r"(ld-linux|ld-musl|lib(c|stdc\+\+|c\+\+|gcc_s|pthread|jemalloc|mimalloc|tcmalloc))[-_.].*"
)
_RUNTIME_SOURCES = re.compile(r".*/include/c\+\+/|/usr/include/|/rustc/|.*/lib/rustlib/")
_RUNTIME_FUNCTIONS = re.compile(
    r"_start$|__libc_start|<?(std|core|alloc|__gnu_cxx)::|__rust|__rdl_"
)

#: A name, and the program's own frames.
_Place = tuple[str, ...]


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
    # Code goes by its offset, which may equal an address of something else.
    inside = {
        (pool == "code", bases[pool] + offset): count
        for (pool, offset), count in walks.items()
        if any(it.pool == pool and it.start <= offset < it.end for it in layout.windows)
    }
    places: dict[_Place, list[Site]] = defaultdict(list)
    owners: dict[tuple[bool, int], Counter[_Place]] = defaultdict(Counter)
    for site in allocations.sites:
        place = (_name(site), *map(str, own_frames(site.stack)))
        if regions := {(site.kind == "code", at) for at in site.misses} & inside.keys():
            places[place].append(site)
        for region in regions:
            owners[region][place] += site.misses[region[1]]
    blamed: dict[_Place, float] = defaultdict(float)
    for region, misses in owners.items():
        for place, count in misses.items():
            blamed[place] += inside[region] * count / misses.total()
    pages = Counter(misses.most_common(1)[0][0] for misses in owners.values())
    return [
        _describe(places[place], blamed[place] / all_walks, pages[place])
        for place in sorted(blamed, key=lambda it: -blamed[it])[:_MOST_PLACES]
        if blamed[place] >= _LEAST_SHARE * sum(inside.values())
    ]


def _describe(sites: list[Site], walk_share: float, pages: int) -> HotMemory:
    """Of the `sites` of one place, that with the most misses comes first."""
    site = sites[0]
    hot = HotMemory(
        kind=site.kind, name=_name(site), stack=site.stack, walk_share=walk_share, huge_pages=pages
    )
    if site.kind == "code":
        frames = [it.stack[0] for it in sites if it.stack[0].address]
        hot.stack, hot.mapped = [], site.stack[0].module
        hot.functions = [it.function for it in frames if it.function][:_MOST_FUNCTIONS]
    elif site.kind in ("shared", "file"):
        hot.mapped = site.variable
    return hot


def _name(site: Site) -> str:
    if site.kind == "static":
        return f"the static variable {site.variable}"
    if site.kind == "code":
        return f"the code of {site.stack[0].module}"
    if site.kind in ("shared", "file"):
        return _name_mapping(site)
    if site.kind == "unknown" or not site.stack:
        return "memory of unknown origin"
    if site.kind == "allocator":
        return f"the bookkeeping and free memory of {_allocator(site) or 'the allocator'}"
    return _call(site)


def _name_mapping(site: Site) -> str:
    path = (site.variable or "").removesuffix(" (deleted)")
    if site.kind == "file":
        what = f"the file {path}"
    elif path in (ANONYMOUS, SYSTEM_V):
        what = f"{path} shared memory"
    else:
        what = f"the shared memory {path.replace('/memfd:', 'memfd:')}"
    origin = f", from {_call(site)}" if site.stack else ""
    return f"{describe_size(site.size or 0)} of {what}{origin}"


def _allocator(site: Site) -> str:
    function = (site.stack[0].function or "").partition("(")[0]
    return re.sub(r"^(__libc_|__GI_|__)+|64$", "", function)


def _call(site: Site) -> str:
    return f"{_allocator(site) or 'an allocation'} at {(own_frames(site.stack) or site.stack)[0]}"
