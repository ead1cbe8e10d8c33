"""`sim` as an architect uses it: designs, settings, windows and predictions."""

import json
import random
from pathlib import Path

import pytest

import pagelab as library
from support import MIB, SMALL_GUPS, error_of, pagelab, pagelab_json, published

EXAMPLE = Path(__file__).parents[1] / "examples" / "third_level.py"
COUNTS = ("accesses", "l1_misses", "l2_hits", "walks", "walk_refs", "walk_cycles")
DESIGNS = ("4k", "2m", "1g", "thp", "reservation", "mthp", "tps", "colt", "rmm", "direct-segment")


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("sim") / "gups.trace"
    library.trace(SMALL_GUPS, path)
    return path


def rows(trace, *designs, cpu="haswell", **options):
    return library.simulate(trace, cpu=cpu, designs=designs, **options).results


def counts(result):
    return [getattr(result, name) for name in COUNTS]


def test_one_command_compares_every_design(trace, tmp_path):
    report = tmp_path / "designs.html"
    simulation, done = pagelab_json(
        "sim", trace, "--cpu", "haswell", "--design", "all", "--report", report
    )
    by_name = {row["design"]: row for row in simulation["results"]}
    for name in DESIGNS:
        assert by_name[name].keys() >= set(COUNTS)
        assert name in done.stdout
        assert name in report.read_text()
    base = by_name["4k"]
    assert by_name["rmm"]["l1_misses"] == base["l1_misses"]
    assert by_name["perfect-l1"]["l1_misses"] == by_name["perfect-l2"]["walks"] == 0
    assert by_name["perfect-walk-cache"]["walk_refs"] == base["walks"]
    assert by_name["tps"]["memory"]["resident_bytes"] == base["memory"]["resident_bytes"]
    for name in ("2m", "thp", "reservation", "tps", "rmm", "direct-segment"):
        assert by_name[name]["walks"] < base["walks"] / 10


def test_a_live_run_counts_as_its_trace_does(trace):
    live = library.simulate_command(SMALL_GUPS, cpu="haswell", designs=["4k", "tps"]).results
    for ours, stored in zip(live, rows(trace, "4k", "tps"), strict=True):
        # Two runs differ in their temporary files' names.
        assert counts(ours) == pytest.approx(counts(stored), rel=0.002, abs=20)


def test_faults_are_those_that_the_kernel_takes_for_more_memory():
    def faults(size):
        command = library.workload_command("gups", "--size", size, "--updates", "1K")
        simulated = library.simulate_command(command, designs="4k").results[0].memory.faults
        return simulated, library.run(command).exit.faults

    added = [large - small for small, large in zip(faults("4M"), faults("32M"), strict=True)]
    assert added == pytest.approx([28 * MIB // 4096] * 2, rel=0.01)


def test_walks_follow_the_share_of_the_table_that_the_l2_covers(trace):
    sweep = {"l2.entries": [1024, 2048, 4096]}
    for row in rows(trace, "4k", sweep=sweep, settings={"l2.ways": "full"}):
        updates, table_pages = 300 * 1024, 32 * MIB // 4096
        # The last pass, which sums the table, misses on nearly every page.
        expected = updates * (1 - row.swept["l2.entries"] / table_pages) + table_pages
        assert row.walks - row.cold_walks == pytest.approx(expected, rel=0.02)


def test_a_curve_passes_through_the_row_and_a_sweep(trace):
    simulation = library.simulate(trace, cpu="haswell", designs="4k", curves=True)
    curve = {(it.level, it.entries): it.misses for it in simulation.curves}
    assert curve["l1", 64] == simulation.results[0].l1_misses
    assert curve["l2", 4096] == rows(trace, "4k", settings={"l2.entries": 4096})[0].walks


def test_skipped_and_counted_parts_add_up(trace):
    whole = rows(trace, "4k")[0]
    head, tail = rows(trace, "4k", limit="5M")[0], rows(trace, "4k", warmup="5M")[0]
    assert 0 < head.walks < whole.walks
    assert [a + b for a, b in zip(counts(head), counts(tail), strict=True)] == counts(whole)


def test_skipping_leaves_the_tlbs_cold_where_warming_up_fills_them(trace):
    def after(flag):
        simulation, _ = pagelab_json("sim", trace, "--cpu", "haswell", "--design", "4k", flag, "5M")
        return simulation["results"][0]

    skipped, warmed = after("--skip"), after("--warmup")
    assert skipped["accesses"] == warmed["accesses"] < rows(trace, "4k")[0].accesses
    # GUPS is still filling its table here, so only its code returns to earlier pages.
    assert skipped["fetches"]["walks"] > warmed["fetches"]["walks"]


def test_a_limit_ends_a_program_that_never_would():
    simulation, _ = pagelab_json("sim", "--limit", "2M", "--", "sh", "-c", "while :; do :; done")
    assert simulation["instructions"] == pytest.approx(2e6, rel=0.02)


def test_the_python_example_counts_as_the_rust_one(trace):
    python, rust = rows(trace, f"{EXAMPLE}:entries=4K", "l3-tlb:entries=4K")
    assert counts(python) == counts(rust)
    assert rust.walks < rows(trace, "4k")[0].walks * 0.7


def test_a_python_designs_mistake_is_reported_with_its_place(trace, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import pagelab\nclass Broken(pagelab.Design):\n"
        "    def serve(self, misses):\n        return 1 / 0\n"
    )
    message = error_of("sim", trace, "--design", tmp_path / "broken.py")
    assert "ZeroDivisionError" in message
    assert "broken.py:4" in message


def test_sandy_bridges_l2_holds_no_huge_page(trace):
    small = {"l1_tlb.1.entries": 4}
    old, new = (rows(trace, "2m", cpu=it, settings=small)[0] for it in ("sandybridge", "haswell"))
    assert (old.l2_hits, old.walks) == (0, new.l1_misses)
    assert new.walks < 100


def test_splintered_huge_pages_miss_as_4k_pages_do(trace):
    base = rows(trace, "4k")[0]
    whole, split = rows(trace, "2m", sweep={"host_pages": ["2M", "4K"]})
    assert whole.walks < 100
    # Unmapping part of a huge page drops no entry.
    assert split.walks == pytest.approx(base.walks, rel=0.001)


def test_a_sibling_takes_its_share_of_the_tlb(trace):
    alone, beside = rows(trace, "4k")[0], rows(trace, "4k", sibling=trace)[0]
    assert beside.accesses == alone.accesses
    # Of the table's 8,192 pages, the TLB holds 512 in place of 1,024.
    assert beside.walks - alone.walks == pytest.approx((300 << 10) * 512 / 8192, rel=0.05)


def test_the_cache_levels_of_a_line_trace_serve_every_access():
    command = library.workload_command("gups", "--size", "4M", "--updates", "10K")
    row = library.simulate_command(command, detail="lines", cpu="haswell", designs="4k").results[0]
    assert sum(level.data_refs for level in row.caches) == row.accesses
    assert row.caches[-1].data_refs >= 4 * MIB // 64


@pytest.mark.parametrize("name", ["fragmented", "two_nodes"])
def test_a_saved_buddyinfo_gives_the_coverage_of_its_blocks(trace, name):
    path = published(f"buddyinfo/buddyinfo_{name}.txt")
    zones = [line.split() for line in path.read_text().splitlines()]
    blocks = [list(map(int, zone[4:])) for zone in zones if zone[3] != "DMA"]
    pages = [sum(counts) << order for order, counts in enumerate(zip(*blocks, strict=True))]
    memory = rows(trace, "thp", settings={"fragmentation": path})[0].memory
    assert memory.coverage_at_start[2 * MIB] == pytest.approx(sum(pages[9:]) / sum(pages))


def test_fragmented_memory_is_sized_for_a_program_that_scatters_its_first_touches(tmp_path):
    pages = random.Random(0).sample(range(1 << 16), 1 << 16)
    (tmp_path / "pages.din").write_text("".join(f"r {page:x}000 4\n" for page in pages))
    (result,) = rows(tmp_path / "pages.din", "reservation:fragmentation=0.5")
    # Half of the free memory is in 2M blocks, and all 128 regions ask for one at the start.
    assert result.memory.pages[2 * MIB] == pytest.approx(0.5 * 1.1 * 128, abs=2)
    assert "set `memory`" in error_of(
        "sim", "--design=thp:fragmentation=0.5", "--limit=1M", "--", "ls"
    )


def test_a_perfect_tlb_leaves_a_studys_system_time_unchanged(gups_study):
    directory, _ = gups_study
    designs = ["--design", "4k", "--design", "perfect-l1", "--design", "tps"]
    simulation, done = pagelab_json("sim", "--study", directory, *designs)
    base, perfect, _ = (row["prediction"] for row in simulation["results"])
    assert perfect["system_time"] == base["system_time"]
    measured = json.loads((directory / "summary.json").read_text())["layouts"]["all-4k"]["runtime"]
    assert simulation["predicted_from"]["measured_runtime"] == pytest.approx(measured, abs=1e-5)
    assert "predicted" in done.stdout.lower()


def test_an_unprivileged_user_compares_designs_live(unprivileged):
    _, options = unprivileged
    done = pagelab("sim", "--design", "tps", "--json", "-", "--", "true", **options)
    assert json.loads(done.stdout)["results"][0]["walks"] > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"designs": "tpss"}, "tps"),
        ({"designs": "tps:treshold=1"}, "threshold"),
        ({"designs": "tps:threshold=150%"}, "threshold"),
        ({"settings": {"l2.entries": 1000, "l2.ways": 12}}, "1000 entries"),
        ({"settings": {"levels": 3}}, "levels"),
        ({"settings": {"colour": 3}}, "colour"),
        ({"designs": "thp", "settings": {"memory": "8M"}}, "memory"),
        ({"settings": {"favour_tables": True}}, "lines"),
        ({"skip": "100G"}, "nothing is left"),
        ({"limit": "soon"}, "limit"),
        ({"study": "/nonexistent"}, "/nonexistent"),
    ],
)
def test_a_bad_request_is_refused_by_cause(trace, options, cause):
    with pytest.raises(library.PagelabError, match=cause):
        library.simulate(trace, **{"cpu": "skylake"} | options)
