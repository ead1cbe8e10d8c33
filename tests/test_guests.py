"""`big boot`, in small guests of the distribution's kernel."""

import hashlib
import json
import os
import pty
import random
import re
import signal
import socket
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

import pytest

from guest_support import booting, distribution_kernel, ending, process_named, wait_for
from support import GIB, MIB

NOISE = random.Random(1).randbytes(2 * MIB)
SCRIPT = """
    cp data/noise /tmp/copy
    pagelab-workload guest touch --size 48M --out /tmp/touches.csv >/dev/null &
    sleep 2
    wait
    sleep 1000 &
    md5sum </tmp/copy
    ls /sys/class/net
    greet
    cat /proc/uptime /tmp/touches.csv /proc/buddyinfo >/out/times
    head -c 16 /dev/urandom >>/out/times
    mkdir '/out/a b' && mv /tmp/copy '/out/a b/noise'
    printf '\\377\\r\\n\\0' >&2
    exit 7
"""


@pytest.fixture(scope="module")
def kernel(pytestconfig):
    return distribution_kernel(pytestconfig)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The script, its data, and a program with a library that only its run path finds."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "data").mkdir()
    (folder / "data/noise").write_bytes(NOISE)
    (folder / "script").write_text(SCRIPT)
    (folder / "words.c").write_text('const char *words = "from a library";')
    (folder / "greet.c").write_text(
        "#include <stdio.h>\nextern const char *words; int main() { puts(words); }"
    )
    for command in (
        "cc -shared -fPIC -o libwords.so words.c",
        "cc -o greet greet.c -L. -lwords -Wl,-rpath,$ORIGIN",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    return folder


def run_script(kernel, home, name, *flags, meanwhile=lambda process, temporary: None):
    common = ["--memory", "1G", "--script", "script", "--file", "data", "--program", "./greet"]
    results = ["-o", name, "--json", f"{name}.json"]
    with booting(kernel, home / "tmp", *common, *results, *flags, cwd=home) as process:
        meanwhile(process, home / "tmp")
        status, stdout, stderr = ending(process)
    assert status == 7, stderr
    return json.loads((home / f"{name}.json").read_text()), stdout, stderr


def stall_at_random(process, temporary):
    """What a loaded host does to QEMU and the pager, without the cost."""
    stalls = random.Random(2)
    victims = [wait_for(lambda it=it: process_named(it, temporary)) for it in ("qemu", "_pager")]
    while process.poll() is None:
        victim = stalls.choice(victims)
        with suppress(ProcessLookupError):
            for action in (signal.SIGSTOP, signal.SIGCONT):
                os.kill(victim, action)
                time.sleep(stalls.uniform(0, 0.03))


def test_a_script_returns_its_results_in_the_same_cycles_under_any_cap_and_load(kernel, home):
    result, stdout, stderr = run_script(kernel, home, "calm", "--cap", "128M")
    assert stdout.decode().splitlines() == [
        f"{hashlib.md5(NOISE).hexdigest()}  -",
        "lo",
        "from a library",
    ]
    assert "\udcff\r\n\0" in stderr
    assert result["files"] == ["a b/noise", "times"]
    assert (home / "calm/a b/noise").read_bytes() == NOISE
    assert 0.9 * GIB < result["usable_memory"] < result["memory"] == GIB
    assert 2e9 < result["script_cycles"] < 2.5e9
    # The guest's kernel agrees with the cycles, though its clock starts a little later.
    uptime = float((home / "calm/times").read_bytes().split()[0])
    assert uptime == pytest.approx((result["boot_cycles"] + result["script_cycles"]) / 1e9, abs=0.3)

    flags = ["--cap", "32M", "--no-move"]
    stalled, *_ = run_script(kernel, home, "stalled", *flags, meanwhile=stall_at_random)
    assert stalled["pager"]["peak_resident"] <= 32 * MIB < result["pager"]["peak_resident"]
    assert stalled["pager"]["peak_touched"] > 4 * 32 * MIB
    for figure in ("boot_cycles", "script_cycles"):
        assert stalled[figure] == result[figure]
    assert (home / "stalled/times").read_bytes() == (home / "calm/times").read_bytes()
    assert (home / "stalled/a b/noise").read_bytes() == NOISE


def test_timed_vcpus_all_get_turns_and_a_panic_ends_the_run(kernel, tmp_path):
    (tmp_path / "script").write_text(
        "taskset 1 sh -c 'while :; do :; done' &\n"
        "taskset 2 nproc --all\n"
        "usleep 20000  # For the output to leave.\n"
        "echo c >/proc/sysrq-trigger\n"
    )
    flags = ["--memory", "256M", "--cap", "128M", "--cpus", 2, "--script", tmp_path / "script"]
    # Calibrating the second one's delay loop would take seconds.
    with booting(kernel, tmp_path / "tmp", *flags, append="lpj=4000000") as process:
        status, stdout, stderr = ending(process)
    assert (status, stdout) == (2, b"2\n"), stderr
    assert "error: the guest's kernel panicked: sysrq triggered crash" in stderr


@pytest.mark.parametrize(
    ("victim", "blow", "status", "words"),
    [
        ("job", signal.SIGINT, 130, ""),
        ("pagelab", signal.SIGKILL, -signal.SIGKILL, ""),
        ("_pager", signal.SIGKILL, 2, "error: the pager died"),
        ("qemu", signal.SIGKILL, 2, "error: QEMU stopped: Killed"),
    ],
)
def test_a_sudden_end_leaves_no_process_and_no_file(kernel, tmp_path, victim, blow, status, words):
    temporary, console = tmp_path / "tmp", tmp_path / "console"
    flags = ["--memory", "64G", "--cap", "8M", "--spill-dir", temporary, "--console", console]
    with booting(kernel, temporary, *flags) as process:
        wait_for(lambda: console.exists() and console.stat().st_size)
        known = {"job": -process.pid, "pagelab": process.pid}
        os.kill(known.get(victim) or wait_for(lambda: process_named(victim, temporary)), blow)
        ended, _, stderr = ending(process)
    assert ended == status, stderr
    assert words in stderr


def test_a_shell_takes_the_terminal_and_gives_it_back(kernel, tmp_path):
    keyboard, terminal = pty.openpty()
    os.set_blocking(keyboard, False)
    settings, screen = termios.tcgetattr(terminal), bytearray()

    def shows(pattern):
        with suppress(BlockingIOError):
            screen.extend(os.read(keyboard, 4096))
        return re.search(pattern, screen)

    flags = ["--memory", "256M", "--cap", "none", "--untimed", "--json", tmp_path / "json"]
    with booting(kernel, tmp_path / "tmp", *flags, stdin=terminal, stdout=terminal) as process:
        for keys, answer in (
            (b"", rb"guest:/work# "),
            (b"sh -c 'echo $((6 * 7)); exec sleep 999'\r", rb"\n42\r"),
            (b"\x03", rb"(?s)\n42.*# "),
        ):
            os.write(keyboard, keys)
            wait_for(lambda answer=answer: shows(answer))
        os.write(keyboard, b"exit 3\r")
        assert ending(process)[0] == 3
    assert termios.tcgetattr(terminal) == settings
    assert json.loads((tmp_path / "json").read_text())["script_cycles"] is None
    os.close(keyboard)
    os.close(terminal)


def test_gdb_finds_a_paused_guest_on_loopback_only(kernel, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def listeners():
        tables = "".join(it.read_text() for it in Path("/proc/net").glob("tcp*"))
        return re.findall(rf"(\w+):{port:04X} \w+:0000 0A", tables)

    flags = ["--memory", "256M", "--cap", "none", "--gdb", port, "--paused"]
    with booting(kernel, tmp_path / "tmp", *flags) as process:
        assert wait_for(listeners) == ["0100007F"]
        with socket.create_connection(("127.0.0.1", port), timeout=100) as gdb:
            gdb.sendall(b"$g#67")
            registers = gdb.makefile("rb").read(2 + 17 * 16)[2:]
        assert bytes.fromhex(registers[-16:].decode()) == (0xFFF0).to_bytes(8, "little")
        process.terminate()
        assert ending(process)[0] == 130
