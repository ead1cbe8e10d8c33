"""The bundled benchmarks. The crate's own tests show that their checks find wrong results."""

import ctypes
import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import workload_models
from support import MIB, WORKLOAD

#: Each benchmark's flag for the amount of work.
WORK = {
    "bfs": "searches",
    "pagerank": "iterations",
    "xs": "lookups",
    "cg": "solves",
    "chase": "steps",
    "store": "requests",
    "hog": "sweeps",
}


def workload(*arguments, status=0, prefix=(), **options):
    command = [*prefix, WORKLOAD, *map(str, arguments)]
    options.setdefault("stdout", subprocess.PIPE)
    done = subprocess.run(
        command, stderr=subprocess.PIPE, text=True, timeout=60, check=False, **options
    )
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments, **options):
    done = workload(*arguments, status=2, **options)
    assert not done.stdout
    return done.stderr.splitlines()[0]


def bytes_of(field, path):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(path).read_text())[1]) << 10


@contextmanager
def holding_hog(folder, *flags, prefix=(), **options):
    """Yields the hog's folder in /proc once it is ready."""
    ready = folder / "ready"
    command = [*prefix, WORKLOAD, "hog", "--sweeps=0", "--hold=60", "--ready", ready, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as hog:
        try:
            while not ready.exists() and hog.poll() is None:
                time.sleep(0.005)
            if hog.poll() is not None:
                message = hog.stderr.read()
                if "needs io_uring" in message:
                    pytest.skip("this process lacks the privilege to use io_uring")
                pytest.fail(message)
            yield Path(f"/proc/{hog.pid}")
        finally:
            hog.kill()


def test_every_benchmark_is_tested_and_documented():
    listed = re.findall(r"^  (\w+)  ", workload("--help").stdout, re.MULTILINE)
    assert set(listed) == {*WORK, "gups", "help"}
    manual = (Path(__file__).parents[1] / "docs/workloads.md").read_text()
    for name in [*WORK, "gups"]:
        assert f"| `{name}` |" in manual
        for flag in set(re.findall(r"--[a-z-]+", workload(name, "--help").stdout)) - {"--help"}:
            assert f"`{flag}" in manual


@pytest.mark.parametrize(("size", "seed"), [("64K", 0), ("101K", 2**64 - 1)])
@pytest.mark.parametrize(
    ("name", "work", "flags"),
    [
        ("bfs", 3, []),
        ("bfs", 1, ["--edge-factor=5"]),
        ("pagerank", 3, []),
        ("xs", 300, []),
        ("cg", 2, []),
        ("chase", 5000, []),
        ("store", 5000, []),
        ("hog", 7, []),
    ],
)
def test_results_match_an_independent_solution(name, work, flags, size, seed):
    done = workload(
        name, "--size", size, "--seed", seed, f"--{WORK[name]}", work, *flags, "--json=-"
    )
    result = json.loads(done.stdout)
    assert (result["workload"], result[WORK[name]]) == (name, work)
    expected = getattr(workload_models, name)(result, workload_models.SplitMix(seed))
    for field, value in expected.items():
        assert result[field] == (
            pytest.approx(value, rel=1e-7) if isinstance(value, float) else value
        )


@pytest.mark.parametrize("name", WORK)
def test_output_depends_on_the_seed_alone(name, tmp_path):
    plain = workload(name, "--size=64K")
    timed = workload(name, "--size=64kib", "--seed=1", "--phases", "--json", tmp_path / "result")
    assert plain.stdout == timed.stdout != workload(name, "--size=64K", "--seed=2").stdout
    assert not plain.stderr
    assert re.fullmatch(r"CPU seconds: set-up [\d.]+, work [\d.]+, check [\d.]+\n", timed.stderr)
    fields = (line.split(": ") for line in plain.stdout.splitlines())
    saved = json.loads((tmp_path / "result").read_text())
    assert saved == {field: json.loads(value) for field, value in fields}


@pytest.mark.parametrize("name", WORK)
def test_size_is_the_memory_that_the_kernel_counts(name):
    def peak(size):
        timed = ["/usr/bin/time", "--format=%M"]
        return int(workload(name, "--size", size, f"--{WORK[name]}=1", prefix=timed).stderr) << 10

    assert peak("24M") - peak("64K") == pytest.approx(24 * MIB, rel=0.1)


@pytest.mark.parametrize("name", [*WORK, "gups"])
@pytest.mark.parametrize("size", ["1T", "40M"])
def test_a_lack_of_memory_is_an_error_and_no_abort(name, size):
    limited = ["prlimit", f"--as={32 * MIB}"]
    assert "choose a smaller --size" in refusal(name, "--size", size, prefix=limited)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("bfs --size=63K", "from 64K to 64T"),
        ("xs --size=65T", "from 64K to 64T"),
        ("cg --size=big", "such as 512M"),
        ("pagerank --edge-factor=0", "1..=256"),
        ("chase --steps=0", "at least 1"),
        ("hog --hold=-1", "number of seconds"),
        ("hog --hold=nan", "number of seconds"),
        ("hog --size=64K --ready=/nonexistent/ready", "/nonexistent/ready: No such file"),
    ],
)
def test_bad_flags_are_named(arguments, remedy):
    assert remedy in refusal(*arguments.split())


@pytest.mark.parametrize("name", ["bfs", "pagerank"])
@pytest.mark.parametrize("factor", [1, 256])
def test_the_smallest_graph_takes_any_edge_factor(name, factor):
    result = json.loads(workload(name, "--size=64K", "--edge-factor", factor, "--json=-").stdout)
    assert result["edges"] == factor * result["vertices"] > 0


def test_unwritable_output_is_an_error_and_the_result_is_still_saved(tmp_path):
    with Path("/dev/full").open("w") as full:
        message = refusal("chase", "--size=64K", "--json", tmp_path / "result", stdout=full)
    assert "standard output: No space left" in message
    assert json.loads((tmp_path / "result").read_text())["nodes"] == 1024


def test_an_old_ready_file_is_refused_and_kept(tmp_path):
    (ready := tmp_path / "ready").write_text("mine")
    assert "exists" in refusal("hog", "--size=64K", "--ready", ready)
    assert ready.read_text() == "mine"


@pytest.mark.parametrize(("flag", "field"), [("--pin", "VmPin"), ("--lock", "VmLck")])
def test_any_user_holds_memory_up_to_the_limit(flag, field, unprivileged):
    folder, options = unprivileged
    with holding_hog(folder, "--size=1M", flag, **options) as process:
        assert bytes_of(field, process / "status") == MIB
    options["prefix"] = ["prlimit", f"--memlock={MIB}", *options.get("prefix", [])]
    assert "ulimit -l" in refusal("hog", "--size=2M", flag, **options)


@pytest.mark.parametrize(("flag", "movable"), [("--lock", True), ("--pin", False)])
def test_the_kernel_moves_locked_pages_but_not_pinned_ones(flag, movable, tmp_path, thp):
    """Collapsing small pages into a huge one moves them."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to collapse another process's pages")
    process_madvise, madv_collapse = 440, 25
    with holding_hog(tmp_path, "--size=7M", flag) as process:
        before = bytes_of("AnonHugePages", process / "smaps_rollup")
        spans = re.findall(r"^(\w+)-(\w+) rw-p", (process / "maps").read_text(), re.MULTILINE)
        start, length = max(
            ((int(start, 16), int(end, 16) - int(start, 16)) for start, end in spans),
            key=lambda span: span[1],
        )
        if before:
            pytest.skip("the kernel gave huge pages unasked, which leaves none to collapse")
        descriptor, span = os.pidfd_open(int(process.name)), (ctypes.c_size_t * 2)(start, length)
        ctypes.CDLL(None).syscall(process_madvise, descriptor, span, 1, madv_collapse, 0)
        os.close(descriptor)
        assert (bytes_of("AnonHugePages", process / "smaps_rollup") > 0) == movable
