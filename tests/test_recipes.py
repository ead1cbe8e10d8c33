"""The recipes. A boot takes seconds, so most of their scripts share one small guest."""

import json
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pagelab
from guest_support import QUICK, distribution_kernel
from pagelab.big.guest.machine import find_qemu
from pagelab.big.recipes.distributions import percentile, tail_plot
from pagelab.big.recipes.folder import working_in
from pagelab.big.recipes.recipe import Outcome
from pagelab.big.recipes.running import load_recipe, write_results
from support import GIB, MIB, error_of

MEMORY = 256 * MIB
SHARING = ("reclaim", "fragmentation", "compaction", "memcached", "latency")


@pytest.fixture(scope="module")
def kernel(pytestconfig):
    return distribution_kernel(pytestconfig)


def run_together(kernel, folder):
    """Each script has /out to itself, and the kernel's stall time is noted around it."""
    guests = {name: load_recipe(name).guests(MEMORY)[0] for name in SHARING}
    # The ballast leaves the workloads less to fill.
    script = "set -e\nfallocate -l 90M /dev/shm/ballast\n"
    for name, guest in guests.items():
        # In little memory, the unaligned ends would be too much of what asks for huge pages.
        script += "rm /dev/shm/ballast\n" * (name == "latency")
        script += (
            f"cat >/run/script <<'END'\n{guest.script}END\n"
            "cat /proc/pressure/memory >/out/pressure\n"
            "sh /run/script\n"
            "cat /proc/pressure/memory >>/out/pressure\n"
            "kill -9 -1 || true\nusleep 100000\nrm -rf /tmp/*\n"
            f"mkdir /run/{name} && mv /out /run/{name}/guest && mkdir /out\n"
        )
    script += "rm /run/script\nmv /run/* /out\n"
    programs = [program for guest in guests.values() for program in guest.programs]
    options = {"kernel": kernel, "programs": programs, "output": folder, "capture": True}
    run = pagelab.big_boot(script, memory=MEMORY, cap="64M", append=f"{QUICK} psi=1", **options)
    assert run.exit_status == 0, run.stderr
    return run


def check_directory(folder, result):
    assert pagelab.RecipeResult.load(folder / "recipe.json") == result
    assert (folder / "report.html").read_text().count("<svg") == len(result.plots) > 0
    for plot in result.plots:
        assert len(pd.read_csv(folder / f"{plot}.csv")) > 0
        drawing = ElementTree.parse(folder / f"{plot}.svg").iter()
        assert any("role-mark" in it.get("class", "") and len(it) for it in drawing)


def check_reclaim(rows, guest):
    assert (rows["reclaimed_pages"] > 10 * MIB // 4096).all()
    # The kernel's pressure figures time both kinds of reclaim, in microseconds.
    lines = [it for it in guest.text("pressure").splitlines() if it.startswith("some")]
    before, after = (int(line.rpartition("=")[2]) for line in lines)
    assert rows["cycles"].sum() / 1000 == pytest.approx(after - before, rel=0.2)


def check_fragmentation(rows, guest):
    start, least = rows.loc["start"], rows.loc["least free"]
    assert least["free_bytes"] < 0.6 * start["free_bytes"]
    worst = rows.loc["most fragmented"]
    snapshot = guest.folder.parent / worst["snapshot"]
    zones = [it.split()[4:] for it in snapshot.read_text().splitlines() if " DMA " not in it]
    free = np.array(zones, dtype=int).sum(axis=0) * (4096 << np.arange(11))
    assert worst["free_bytes"] == free.sum()
    assert worst["below_2M_share"] == pytest.approx(free[:9].sum() / free.sum())

    # With more 2M regions than the snapshot has blocks for, the simulator falls back to 4K pages.
    addresses = guest.folder / "addresses.din"
    blocks = int(free[9:].sum() // (2 * MIB))
    addresses.write_text("".join(f"0 {GIB + it * 2 * MIB:x}\n" for it in range(blocks + 5)))
    walks = [
        pagelab.simulate(addresses, cpu="skylake", designs=["thp"], settings=settings).frame()
        for settings in ({}, {"fragmentation": str(snapshot)})
    ]
    assert walks[0]["walk_refs"].sum() < walks[1]["walk_refs"].sum()


def check_compaction(rows, guest):
    assert list(rows["count"]) == [512] * 3
    assert list(rows["moved_pages"] > 0) == [False, False, True]
    assert rows.loc["under compaction", "mean"] > rows.loc["alone", "mean"]


def check_latency(rows, guest):
    small, huge = rows.loc["touches, 4K pages"], rows.loc["touches, 2M pages"]
    assert rows.loc["timestamps", "median"] < 20
    # Clearing a page takes at least an instruction for each word.
    assert huge["median"] < 20 < 512 < small["median"] < 512 * 512 < huge["max"]


def check_memcached(rows, guest):
    batches, row = guest.table("batches.csv"), rows.loc["insertions"]
    assert row["stored_bytes"] == row["count"] * 500 * 1024 > 20 * MIB
    assert row["mean"] == pytest.approx(batches["cycles"].sum() / batches["insertions"].sum())


def check_validation(run, folder):
    """The guests are stand-ins: a real one's files, and those with one event slowed."""
    same, other = folder / "latency/guest", folder / "other"
    (folder / "memcached/guest/insertions.csv").rename(same / "insertions.csv")
    other.mkdir()
    for events in ("timestamps", "touches", "insertions"):
        table = pd.read_csv(same / f"{events}.csv")
        table.loc[table.index[-1], "cycles"] += events == "touches"
        table.to_csv(other / f"{events}.csv", index=False)
    recipe = load_recipe("validation")
    outcomes = {it.name: Outcome(run, other if it.paged else same) for it in recipe.guests(MEMORY)}
    findings = recipe.analyse(outcomes)
    assert [row["identical"] for row in findings.rows] == [True, False, True] * 2
    assert [row["source"] for row in findings.rows] == ["simulated"] * 3 + ["measured"] * 3
    assert [it.split(",")[0] for it in findings.warnings] == ["the timed touches differ"]


def check_compressibility(run, folder):
    result = write_results("compressibility", folder, {"mix": Outcome(run, folder)}, 64 * MIB)
    check_directory(folder, result)
    (row,) = result.rows
    assert row["ratio"] > row["nonzero_ratio"] > 1 > row["zero_share"] > 0.2


def test_recipes_agree_with_the_guests_kernel(kernel, tmp_path):
    run = run_together(kernel, tmp_path)
    checks = check_reclaim, check_fragmentation, check_compaction, check_memcached, check_latency
    for name, check in zip(SHARING, checks, strict=True):
        guest = Outcome(run, tmp_path / name / "guest")
        result = write_results(name, tmp_path / name, {"guest": guest}, 64 * MIB)
        assert result.warnings == []
        check_directory(tmp_path / name, result)
        rows = result.frame()
        check(rows.set_index(rows.columns[0]), guest)
    check_validation(run, tmp_path)
    check_compressibility(run, tmp_path)


def test_a_recipe_keeps_its_script_and_results_and_will_not_overwrite_them(kernel, tmp_path):
    options = {"memory": "1G", "kernel": kernel, "append": QUICK}
    result = pagelab.big_recipe("boot", tmp_path, **options)
    check_directory(tmp_path, result)
    small, large = result.rows
    # A `struct page` has eight words to write.
    assert small["cycles_an_added_page"] is None
    assert 8 < large["cycles_an_added_page"] < 200
    assert large["reserved_bytes"] - small["reserved_bytes"] == pytest.approx(12 * MIB, rel=0.25)
    # Booted this quickly, the kernel counts its ticks twice.
    assert large["page_init_seconds"] is None
    assert ["clock ran fast" in it for it in result.warnings] == [True]
    assert "dmesg" in (tmp_path / "1G/script.sh").read_text()
    with pytest.raises(pagelab.PagelabError, match="is not empty"):
        pagelab.big_recipe("boot", tmp_path, **options)
    assert json.loads((tmp_path / "recipe.json").read_text())["format"] == "pagelab-recipe"


def test_bad_requests_create_nothing(tmp_path):
    assert "choose from latency" in error_of("big", "recipe", "fast", "-o", tmp_path / "out")
    for options in ({"cap": None}, {"cap": "1G"}):
        with pytest.raises(pagelab.PagelabError, match="about evicted pages"):
            pagelab.big_recipe("validation", tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_missing_prerequisite_creates_nothing(kernel, tmp_path, monkeypatch):
    (tmp_path / "qemu-system-x86_64").symlink_to(find_qemu())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(pagelab.PagelabError, match="needs busybox"):
        pagelab.big_recipe("boot", tmp_path / "out", kernel=kernel)
    assert not (tmp_path / "out").exists()


def test_a_failed_recipe_blocks_no_retry_and_loses_nothing(kernel, tmp_path, monkeypatch):
    (tmp_path / "qemu-system-x86_64").write_text("#!/bin/sh\necho qemu: too old >&2; exit 1")
    (tmp_path / "qemu-system-x86_64").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    folder, options = tmp_path / "out", {"memory": "256M", "cap": None, "kernel": kernel}
    for _ in range(2):
        with pytest.raises(pagelab.PagelabError, match="QEMU stopped: too old"):
            pagelab.big_recipe("latency", folder, **options)
    assert len(list(folder.glob("unfinished-1/*/script.sh"))) == 1
    with working_in(folder), pytest.raises(pagelab.PagelabError, match="another pagelab"):
        pagelab.big_recipe("latency", folder, **options)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=150), st.integers(1, 99))
def test_percentiles_and_tails_are_those_of_the_sorted_events(events, percent):
    cycles, counts = np.unique(events, return_counts=True)
    histogram = pd.DataFrame({"cycles": cycles, "count": counts})
    rank = next(it for it in range(1, len(events) + 1) if it * 100 >= percent * len(events))
    expected = sorted(events)[rank - 1] if rank < len(events) else None
    assert percentile(histogram, Fraction(percent, 100)) == expected
    shares = tail_plot("", "", {"": histogram}).data["share_at_least"]
    assert list(shares) == pytest.approx([np.mean(np.array(events) >= it) for it in cycles])
