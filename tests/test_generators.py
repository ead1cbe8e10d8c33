from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pagelab.layouts.generators import generate_layouts, hot_span

REGION = 2 << 20


def regions_of(layout):
    return {
        (window.pool, offset)
        for window in layout.windows
        for offset in range(window.start, window.end, REGION)
    }


def mmap_pool(weights):
    return {("mmap", index * REGION): weight for index, weight in enumerate(weights)}


def indices(layout):
    return sorted(offset // REGION for _, offset in regions_of(layout))


def test_the_default_is_the_papers_mix():
    layouts = generate_layouts(mmap_pool([1] * 333 + [1000] * 200 + [1] * 467))
    families = ["growing", "random", *(f"sliding{x}" for x in (20, 40, 60, 80))]
    assert Counter(name.split("-")[0] for name in layouts) == dict.fromkeys(families, 9)
    assert [indices(layouts[f"growing-{step}"]) for step in range(1, 10)] == [
        list(range(100 * step)) for step in range(1, 10)
    ]


def test_a_window_slides_off_the_hot_region_towards_the_room():
    hot_top = generate_layouts(mmap_pool([0] * 180 + [10_000] * 20))
    assert [indices(hot_top[f"sliding80-{step}"])[0] for step in (1, 2, 9)] == [180, 178, 164]
    hot_bottom = generate_layouts(mmap_pool([10_000] * 20 + [0] * 180))
    assert indices(hot_bottom["sliding80-1"]) == list(range(16))
    assert indices(hot_bottom["sliding80-9"]) == list(range(16, 32))


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30), st.sampled_from([0.2, 0.5, 0.8]))
def test_the_hot_span_is_the_shortest_that_will_do(weights, share):
    ends = range(len(weights) + 1)
    enough = [b - a for a in ends for b in ends if sum(weights[a:b]) >= share * sum(weights)]
    span = hot_span(weights, share)
    assert sum(weights[span.start : span.stop]) >= share * sum(weights)
    assert len(span) == min(enough)


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["brk", "mmap"]), st.integers(0, 500).map(lambda n: n * REGION)),
        st.integers(1, 1000),
        max_size=40,
    ),
    st.integers(0, 60),
)
def test_layouts_are_distinct_and_cover_only_touched_memory(walks, count):
    layouts = generate_layouts(walks, count)
    covered = [frozenset(regions_of(layout)) for layout in layouts.values()]
    possible = max(0, len(walks) * (len(walks) + 1) // 2 - 1)
    assert len(set(covered)) == len(covered) == min(count, possible)
    assert all(frozenset() < regions < set(walks) for regions in covered)
    assert layouts == generate_layouts(walks, count)
