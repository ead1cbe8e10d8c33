"""`big run`: the data, the cap and the clocks."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import pagelab as library
from paged_servers import fill_memcached, snapshot_redis
from pagelab.big import watching
from pagelab.cli import big_progress
from pagelab.units import parse_duration
from support import GIB, MIB, disable_thp, pagelab, python, without_fork_reports

pytestmark = pytest.mark.usefixtures("paging")
BOTH_PATHS = pytest.mark.parametrize("move", [True, False], ids=["move", "copy"])


@pytest.fixture
def run(capfd):
    """Returns the result and the output of a program that must succeed."""

    def run(*command, cap="4M", **options):
        result = library.big_run(list(map(str, command)), cap=cap, **options)
        output, errors = capfd.readouterr()
        assert result.exit_status == 0, errors
        return result, output

    return run


@pytest.fixture(scope="module")
def sweep(c_program):
    return c_program("../../benchmarks/programs/sweep")


@BOTH_PATHS
@pytest.mark.parametrize("data", ["mixed", "incompressible"])
def test_seeded_data_survives_threads_mapping_calls_and_forks(run, c_program, move, data):
    kind = [data] if data == "incompressible" else []
    result, output = run(c_program("paged_churn"), 1 + move, 14, 3, 80, *kind, move=move)
    assert output == "intact\n"
    assert result.pager.uses_move <= move
    assert result.pager.peak_touched > 10 * 4 * MIB
    assert result.pager.peak_resident <= 4 * MIB
    assert result.pager.peak_spilled > (30 if kind else 3) * MIB
    assert result.caveats == []


def test_seeded_data_survives_in_huge_frames(run, c_program):
    """Only a cap of 16M or more brings whole chunks in."""
    assert run(c_program("paged_churn"), 3, 80, 2, 40, cap="16M")[1] == "intact\n"


def test_seeded_data_survives_without_fork_reports_or_huge_pages(c_program):
    command = ["big", "run", "--cap", "16M", "--", c_program("paged_churn"), 4, 24, 2, 60]
    done = pagelab(*command, prefix=without_fork_reports(), preexec_fn=disable_thp)
    assert done.stdout == "intact\n"


ODDITIES = """heap reallocation file_on_top unmapped closed_files locked other_user fork_by_number
    grandchild stopped_child coroutine own_stack signal_stack direct_io main_thread_ends"""


@BOTH_PATHS
@pytest.mark.parametrize("case", ODDITIES.split())
def test_unusual_uses_of_evicted_memory(run, c_program, monkeypatch, tmp_path, case, move):
    if case == "other_user" and os.geteuid() == 0 and not _has_capability(19):
        pytest.skip("a child that gives up root needs the pager to have CAP_SYS_PTRACE")
    monkeypatch.chdir(tmp_path)
    result, output = run(c_program("paged_oddities"), case, move=move)
    assert output == "intact\n"
    assert result.pager.evicted > 16 * MIB


def _has_capability(number):
    effective = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1]
    return int(effective, 16) >> number & 1


@BOTH_PATHS
def test_zeros_take_no_room_by_the_kernels_count(run, sweep, tmp_path, move):
    size, peak = (4 if move else 1) * GIB, tmp_path / "peak"
    timed = ["/usr/bin/time", "-o", peak, "-f", "%M", sweep, size // MIB]
    pager = run(*timed, cap="32M", move=move)[0].pager
    kernels_peak = int(peak.read_text()) << 10
    assert 16 * MIB < kernels_peak < 44 * MIB
    assert kernels_peak <= pager.peak_host_memory < 64 * MIB
    assert size <= pager.peak_touched < size + 4 * MIB
    assert pager.zero_share > 0.999
    assert pager.peak_stored < size / 4096 / 8 + MIB / 4


@BOTH_PATHS
def test_page_tables_of_evicted_memory_are_freed(run, move):
    source = """
        memory = mmap.mmap(-1, 2 << 30, flags=PRIVATE)
        memory[:: 2 << 20] = bytes(1024)
        print(open("/proc/self/status").read().split("VmPTE:")[1].split()[0])
    """
    assert int(run(*python(source), cap="8M", move=move)[1]) < 1024  # KiB; natively 4096.


def test_the_ratio_is_that_of_the_data(run):
    """Half of each page is noise, and every other page is zeros."""
    source = """
        memory = mmap.mmap(-1, 64 << 20, flags=PRIVATE)
        for at in range(0, len(memory), 8192):
            memory[at : at + 2048] = os.urandom(2048)
    """
    pager = run(*python(source), cap="8M")[0].pager
    assert pager.zero_share == pytest.approx(0.5, abs=0.03)
    assert pager.nonzero_compression_ratio == pytest.approx(2, rel=0.1)
    assert pager.compression_ratio == pytest.approx(4, rel=0.1)


def test_the_cap_covers_a_pipeline_even_after_the_environment_is_cleared(run):
    result, output = run("sh", "-c", "seq 300000 | env -i sort -S 64M -nr | tac | sed -n '1p;$p'")
    assert output == "1\n300000\n"
    assert result.pager.peak_touched > 12 * MIB
    assert result.pager.peak_resident <= 4 * MIB


def test_memcached_reads_back_sixteen_times_the_cap():
    pager = fill_memcached(512 * MIB, ["--cap", "32M"]).pager
    assert pager["peak_touched"] > 512 * MIB
    assert pager["peak_host_memory"] < 100 * MIB


def test_redis_saves_a_correct_snapshot_while_mostly_evicted():
    pager = snapshot_redis(24 * MIB, ["--cap", "6M"])
    assert pager["peak_processes"] == 2
    assert pager["peak_resident"] <= 6 * MIB


def test_clocks_leave_out_the_pagers_time(run, c_program):
    result, output = run(c_program("paged_clocks"), "alone")
    seen = json.loads(output)
    assert seen["reversals"] == 0
    # The rest went to starting and ending the process.
    assert 0.5 * result.pager.pager_time < seen["real"] - seen["shown"] <= result.pager.pager_time


def test_real_clocks_leave_out_nothing(run, c_program):
    result, output = run(c_program("paged_clocks"), "alone", real_clocks=True)
    seen = json.loads(output)
    assert seen["real"] - seen["shown"] < 0.25 * result.pager.pager_time


@pytest.mark.parametrize("drift", ["0", "20us", "2ms"])
def test_threads_clocks_agree_and_leave_out_the_pagers_time(run, c_program, drift):
    result, output = run(c_program("paged_clocks"), "threads", drift=drift)
    seen = json.loads(output)
    assert seen["reversals"] == seen["drift"] == 0
    assert seen["real"] - seen["shown"] > 0.5 * result.pager.pager_time - parse_duration(drift)


@pytest.mark.parametrize("deadlines", ["intervals", "dates"])
def test_no_wait_ends_early_by_the_programs_clock(run, c_program, deadlines):
    waits = json.loads(run(c_program("paged_clocks"), deadlines)[1])
    assert len(waits) == 5
    assert min(waits.values()) >= 0.02, waits


def test_progress_grows_while_the_program_runs(run, sweep, monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_BETWEEN_REPORTS", 0.01)
    snapshots = []
    run(sweep, 1024, cap="16M", on_progress=snapshots.append)
    midway = [it for it in snapshots if 64 * MIB < it.touched < GIB]
    assert midway[0].touched < midway[-1].touched
    pattern = r"\d+ s: .* MiB touched, .* MiB resident, compressed [\d,.]+×, slowdown [\d,.]+×"
    assert re.fullmatch(pattern, big_progress.describe_progress(midway[0]))


def test_progress_goes_on_when_a_recipes_next_guest_starts_from_zero(run, monkeypatch, capfd):
    last = run("true")[0].pager
    now = 0
    monkeypatch.setattr(big_progress, "time", SimpleNamespace(monotonic=lambda: now))
    show = big_progress.progress_lines()
    for now in range(120):
        show(replace(last, elapsed=now % 60))
    assert len(capfd.readouterr().err.splitlines()) == 6


def test_the_command_passes_on_streams_and_status_and_sums_up(tmp_path):
    command = ["big", "run", "--cap=8mb", "--json", tmp_path / "run.json", "sh", "-c"]
    done = pagelab(*command, "dd bs=32M iflag=fullblock; exit 7", input="x" * 20 * MIB, status=7)
    assert done.stdout == "x" * 20 * MIB
    assert re.search(r"touched 2\d\.\d MiB.* with [78]\.\d MiB resident", done.stderr)
    assert re.search(r"compression [\d,.]+×.*\n.*slowdown [\d,.]+×", done.stderr)
    result = json.loads((tmp_path / "run.json").read_text())
    assert (result["exit_status"], result["pager"]["source"]) == (7, "measured")


def test_what_escapes_the_pager_is_a_caveat(run, c_program):
    static = c_program("scattered", "-nostdlib", "-static")
    [caveat] = run("sh", "-c", f"{static}; true")[0].caveats
    assert caveat.startswith(f"{Path(static).name} ran without the pager")
    source = "import mmap; kept = mmap.mmap(-1, 80 << 20); kept[::4096] = bytes(20480); import os"
    [caveat] = run(sys.executable, "-c", f"{source}; os._exit(0)", cap="16M")[0].caveats
    assert re.match(r"8\d\.\d MiB of the program's memory was outside the cap", caveat)


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libmimalloc.so.2"])
def test_the_users_own_allocator_is_paged(run, monkeypatch, allocator):
    monkeypatch.setenv("LD_PRELOAD", allocator)
    script = (
        '{ kept[NR] = sprintf("%4000d", NR) } END { for (n in kept) sum += kept[n]; print sum }'
    )
    result, output = run("sh", "-c", f"seq 6000 | awk '{script}'", cap="8M")
    assert output == f"{sum(range(6001))}\n"
    assert result.pager.evicted > 12 * MIB
