"""Every kind of program, on both backings and under the tracer."""

import functools
import json
import os

import pandas as pd
import pytest

import pagelab as library
from catalogue import PROGRAMS
from support import MIB, hugetlb_pages, output_of, pagelab, pagelab_json, study_here

pytestmark = pytest.mark.usefixtures("thp")

HEAP_MIB = 200
#: Checks every block of a heap, in far less time than random reads check most of them.
READ_ONCE = {"READ_ONCE": "1"}
SLOW_TO_TRACE = ["Python with NumPy", "Node", "Redis with a snapshot"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """A program of the catalogue, and what it prints natively."""
    folder = tmp_path_factory.mktemp("catalogue")

    @functools.cache
    def build(name, size, **variables):
        built = PROGRAMS[name](folder, str(size))
        return built, output_of(built.command, env=os.environ | variables)

    return build


def expect_huge_heap(program, name, backing):
    built, native = program(name, HEAP_MIB + 20, **READ_ONCE)
    arguments = ["--huge=all", "--backing", backing, *built.arguments]
    result, done = pagelab_json("run", *arguments, env=os.environ | READ_ONCE)
    assert done.stdout == native != ""
    assert result["anonymous_bytes"] >= 0.9 * HEAP_MIB * MIB
    assert result["pool_share"] >= 0.98
    assert result["huge_share_before_fork"] >= 0.95
    assert (result["missed_layout"], result["unplaced_programs"]) == (None, 0)
    return result


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_heap_is_huge_on_thp(program, name):
    expect_huge_heap(program, name, "thp")


@pytest.fixture(scope="class")
def _hugetlb():
    with hugetlb_pages(2 * MIB, 700):
        yield


@pytest.mark.usefixtures("_hugetlb")
class TestOnHugetlb:
    @pytest.mark.parametrize("name", PROGRAMS)
    def test_a_heap_is_huge(self, program, name):
        result = expect_huge_heap(program, name, "hugetlb")
        assert result["huge_share"] >= 0.95


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_trace_finds_the_heap_in_the_pools(program, name, tmp_path):
    size = 2 if name in SLOW_TO_TRACE else 8
    built, native = program(name, size)
    assert pagelab("trace", "-o", tmp_path / "trace", *built.arguments).stdout == native
    layouts = {"4k": library.Layout(), "2m": library.build_layout(huge="all")}
    small, huge = library.simulate(
        tmp_path / "trace", cpu="haswell", layouts=layouts, profile=True
    ).results
    in_pools = sum(region.walks for region in small.profile if region.offset is not None)
    assert in_pools >= 0.5 * size * MIB / 4096
    assert huge.walks < small.walks - 0.5 * in_pools


@pytest.mark.parametrize("name", ["static PIE", "dynamic musl", "static array"])
def test_a_study_matches_its_trace_to_its_runs(program, name, tmp_path):
    built, _ = program(name, 24)
    study_here("-o", tmp_path, "--cpu", "haswell", "--layouts", 3, "--repeats", 1, *built.arguments)
    runs = pd.read_csv(tmp_path / "runs.csv").groupby("layout")[["walks", "faults"]].max()
    assert len(runs) == 5
    assert runs.notna().all(axis=None)
    # Measured faults and simulated walks must tell the same story.
    assert runs["walks"].corr(runs["faults"]) > 0.9
    has_bss = "bss" in (tmp_path / "layouts/all-2m.csv").read_text()
    assert has_bss == (name == "static array")


@pytest.mark.parametrize("name", ["Go", "Redis with a snapshot"])
def test_a_study_of_threads_or_forks_ends_with_a_model(program, name, tmp_path):
    built, _ = program(name, 24)
    options = ["--layouts", 2, "--repeats", 1, *(["--no-trace"] if built.target else [])]
    study_here("-o", tmp_path, *options, *built.arguments)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["output_unchanged"] is True
    assert len(summary["fit"]["points"]) >= 3
