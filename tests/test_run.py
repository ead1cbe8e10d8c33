"""`pagelab run` as a stand-in for the program itself."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import pagelab as library
from support import (
    MIB,
    PAGELAB,
    SMALL_GUPS,
    error_of,
    output_of,
    pagelab,
    pagelab_here,
    pagelab_json,
    python,
)

pytestmark = pytest.mark.usefixtures("thp")


def test_streams_and_status_pass_through():
    done = pagelab(
        "run", "-q", "--", "sh", "-c", "cat; echo said >&2; exit 7", input="text", status=7
    )
    assert (done.stdout, done.stderr) == ("text", "said\n")


def test_death_by_a_signal_passes_through():
    pagelab("run", "--", "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2])
def test_a_signal_reaches_the_program(number):
    # Python handles a signal that comes just before a sleep only after that sleep.
    script = (
        f"import signal, sys, time; signal.signal({number.value}, lambda *_: sys.exit(42)); "
        "print(flush=True); [time.sleep(0.05) for _ in range(1200)]"
    )
    command = [PAGELAB, "run", "--", sys.executable, "-c", script]

    def undo_nohup():
        signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=undo_nohup) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 42


def test_the_program_inherits_only_what_it_would_natively():
    # The last seven digits of a mask are the signals below glibc's own.
    script = r"""
        env | grep -v '^PAGELAB_PLAN=\|^LD_PRELOAD=' | sort
        sed -n 's/^Sig[BI].*\(.\{7\}\)$/\1/p' /proc/self/status
        ls /proc/self/fd
    """
    environment = {"PATH": os.environ["PATH"]}
    native = output_of(["sh", "-c", script], env=environment)
    assert pagelab("run", "--", "sh", "-c", script, env=environment).stdout == native


def test_the_users_own_preload_survives():
    environment = os.environ | {"LD_PRELOAD": "libanl.so.1"}
    assert "libanl" in pagelab("run", "--", "cat", "/proc/self/maps", env=environment).stdout


def test_children_get_the_layout_too():
    gups = " ".join(SMALL_GUPS)
    result, done = pagelab_json("run", "--huge", "all", "--", "sh", "-c", f"{gups}; {gups} | cat")
    assert done.stdout == 2 * output_of(SMALL_GUPS)
    assert (result["placed_programs"], result["unplaced_programs"]) == (4, 0)
    assert result["windows"][1]["touched_bytes"] >= 64 * MIB
    assert result["huge_share"] > 0.95


def test_threads_allocate_inside_the_pools():
    script = """if True:
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            kept = list(pool.map(lambda _: [b"x" * n for n in range(1000, 9000)], range(4)))
    """
    result, _ = pagelab_json("run", "--huge", "all", "--", sys.executable, "-c", script)
    assert result["anonymous_bytes"] > 150 * MIB
    assert min(result["pool_share"], result["huge_share"]) > 0.97


def test_a_run_that_gets_no_huge_pages_says_so():
    program = python("set_thp_disabled(1); kept = b'x' * (64 << 20)")
    result, done = pagelab_json("run", "--huge", "all", "--", *program)
    assert result["huge_share"] < 0.3
    assert re.search("missed its layout.*switches THP off for itself", done.stderr)


def test_a_program_out_of_reach_is_reported(c_program, tmp_path):
    privileged = tmp_path / "privileged"
    shutil.copy(c_program("own_smaps", "-static"), privileged)
    privileged.chmod(0o4755)
    script = f"{privileged} 1 1; /bin/true; /dev/null; :"
    result, done = pagelab_json("run", "--", "sh", "-c", script)
    assert (result["unplaced_programs"], result["missed_layout"]) == (1, None)
    assert re.search("ran outside the pools.*gains privileges", done.stderr)
    assert "did not load the pools" in pagelab("run", "--", privileged, 1, 1).stderr


@pytest.mark.parametrize("command", [["run"], ["trace", "-o", "t"], ["sim"], ["study", "-o", "d"]])
def test_a_missing_program_is_named(tmp_path, command):
    message = error_of(*command, "--", "no-such-program", cwd=tmp_path)
    assert "program not found in PATH: no-such-program" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("contents", "mode", "cause"),
    [
        ("#!/bin/sh\n", 0o644, "not executable"),
        ("#!/no/such/shell\n", 0o755, "interpreter is missing"),
        ("echo\n", 0o755, "no #! line"),
    ],
)
def test_a_program_that_cannot_start_is_explained(tmp_path, contents, mode, cause):
    (tmp_path / "script").write_text(contents)
    (tmp_path / "script").chmod(mode)
    assert cause in error_of("run", "--", tmp_path / "script")


def test_an_unwritable_result_is_refused_before_the_run(tmp_path):
    message = error_of("run", "--json", "absent/result.json", "--", "touch", "ran", cwd=tmp_path)
    assert "absent is not a directory" in message
    assert not (tmp_path / "ran").exists()


def test_the_library_runs_a_program_too(capfd):
    result = library.run(SMALL_GUPS, huge="mmap:0-16M")
    assert (result.exit.status, result.proof.huge_share, result.proof.miss) == (0, 1.0, None)
    assert result.exit.faults == pytest.approx(16 * 256, abs=400)
    assert "checksum" in capfd.readouterr().out


def test_every_public_name_resolves():
    assert all(callable(getattr(library, name)) for name in library.__all__)


def test_gups_matches_a_plain_implementation():
    mask, table, state = (1 << 64) - 1, list(range(1024)), 5
    for _ in range(3000):
        state = (state + 0x9E3779B97F4A7C15) & mask
        mixed = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & mask
        mixed = ((mixed ^ mixed >> 27) * 0x94D049BB133111EB) & mask
        mixed ^= mixed >> 31
        table[mixed * len(table) >> 64] += mixed
    checksum = sum(word * (len(table) - 1 - index) for index, word in enumerate(table)) & mask
    done = pagelab(
        "workload", "gups", "--size", "8KiB", "--updates", 3000, "--seed", 5, "--json", "-"
    )
    assert json.loads(done.stdout)["checksum"] == f"{checksum:016x}"


SPLIT_64M = """
import time
set_thp_disabled(1)
kept = b"x" * (64 << 20)
set_thp_disabled(0)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "os.execve(os.open('/bin/true', os.O_RDONLY), ['true'], os.environ)",
        "os.execv('/bin/true', ['true'])",
        "os._exit(0)",
        "del kept; huge = b'y' * (64 << 20)",
        "[os.wait() if os.fork() else os._exit(sum(range(10**6)) * 0) for _ in range(9)]",
    ],
)
def test_no_ending_hides_or_multiplies_memory_that_missed(ending):
    result, _ = pagelab_json("run", "--huge=all", "--", *python(SPLIT_64M, "time.sleep(1)", ending))
    assert result["huge_share"] < 0.5
    assert 64 * MIB < result["anonymous_bytes"] < 100 * MIB


def test_a_worker_with_memory_of_its_own_is_in_the_proof():
    program = python("if os.fork(): os.wait(); os._exit(0)", SPLIT_64M)
    assert pagelab_json("run", "--huge=all", "--", *program)[0]["missed_layout"]


def test_a_shells_split_page_does_not_fail_its_pipeline():
    assert (
        pagelab_json("run", "--huge=all", "--", "bash", "-c", "ls / | wc -l")[0]["huge_share"] == 1
    )


def test_looks_that_overlap_the_program_are_not_taken_off_its_runtime():
    script = """if True:
        import os, time
        started, kept = time.monotonic(), b"x" * (32 << 20)
        for _ in range(24):
            if os.fork() == 0:
                own = b"y" * (64 << 20)
                os._exit(0)
        time.sleep(2)
        print(time.monotonic() - started)
    """
    result, done = pagelab_json("run", "--", sys.executable, "-c", script)
    assert result["runtime"] >= float(done.stdout)


def test_limits_and_dispositions_that_are_natively_harmless_stay_so():
    assert pagelab("run", "--", "sh", "-c", "ulimit -f 0; /bin/echo hi").stdout == "hi\n"
    pagelab(
        "run",
        "--",
        "false",
        status=1,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )


@pytest.mark.parametrize(("script", "said"), [(":", "never touched"), ("kill -9 $$", "not seen")])
def test_a_window_is_untouched_only_if_every_process_was_seen(script, said):
    command = ["sh", "-c", f"sh -c '{script}'; true"]
    assert f"mmap:0-:2M: {said}" in pagelab_here("run", "--huge", "all", "--", *command)
