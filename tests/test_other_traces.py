"""Other tools' traces through `sim`. `crates/sim/import` tests the readers themselves."""

import gzip
import lzma
import subprocess
from pathlib import Path

import pytest

import pagelab as library
from support import error_of, pagelab_json, published

FORMATS = ["champsim", "champsim-cloudsuite", "drmemtrace", "lackey", "pinatrace", "dinero"]
# Without an instruction TLB, since pinatrace has no fetches to share the L2 with.
DATA_SIDE = library.load_cpu("haswell").model_copy(update={"l1_itlb": []})


def counts(trace):
    row = library.simulate(trace, cpu=DATA_SIDE, designs="4k").results[0]
    return row.accesses, row.l1_misses, row.walks


@pytest.fixture(scope="module")
def exported(tmp_path_factory, c_program):
    """A trace of ours, and a function that writes it in another format."""
    ours = tmp_path_factory.mktemp("export") / "scattered.trace"
    library.trace(
        [c_program("scattered", "-nostdlib", "-static")], ours, detail="lines", pools=False
    )
    # `cargo test` has built the examples with this profile and these packages.
    build = ["cargo", "build", "--quiet", "--locked", "--profile", "test", "--examples"]
    root = Path(__file__).parents[1]
    subprocess.run([*build, "--workspace", "--exclude", "pagelab-python"], cwd=root, check=True)

    def export(name):
        path = ours.with_name(name)
        subprocess.run([root / "target/debug/examples/export", name, ours, path], check=True)
        return path

    return ours, export


@pytest.mark.parametrize("name", FORMATS)
def test_a_trace_of_ours_gives_the_same_counts_in_each_format(exported, name):
    ours, export = exported
    assert counts(export(name)) == counts(ours)
    assert counts(ours)[0] == 40_000


@pytest.mark.parametrize(
    ("name", "accesses"),
    [
        ("champsim_standard.trace", 0),
        ("dinero_cc1.din", 533),
        ("drmemtrace_small_v1.trace", 56),
        ("drmemtrace_threadsig.trace.zip", 20_641),
        ("lackey_trans.trace", 218),
        ("pinatrace_plain.out", 2000),
    ],
)
def test_published_traces_load_under_every_design(name, accesses):
    simulation = library.simulate(published(f"traces/{name}"), cpu="skylake", designs="all")
    assert {row.accesses for row in simulation.results} == {accesses}


def test_the_champsim_fork_is_refused_by_its_record_size():
    assert "152" in error_of("sim", published("traces/champsim_fork_152byte.trace"))


def test_compression_and_conversion_change_no_count(tmp_path):
    plain = published("traces/pinatrace_plain.out")
    (tmp_path / "gz").write_bytes(gzip.compress(plain.read_bytes()))
    (tmp_path / "xz").write_bytes(lzma.compress(plain.read_bytes()))
    info, _ = pagelab_json("trace", "--from", tmp_path / "xz", "-o", tmp_path / "ours")
    assert info["accesses"] == 2000
    assert {counts(tmp_path / name) for name in ("gz", "xz", "ours")} == {counts(plain)}


def test_a_partial_record_is_an_error_with_its_offset(exported, tmp_path):
    _, export = exported
    with export("champsim").open("rb") as whole:
        (tmp_path / "cut").write_bytes(whole.read(64 * 1000 + 10))
    message = error_of("sim", tmp_path / "cut", "--format", "champsim")
    assert "64000" in message.replace(",", "")
