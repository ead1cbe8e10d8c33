"""`big run`: what it refuses, and that no ending leaves a process or a file."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import pagelab as library
from pagelab import PagelabError
from pagelab.big import leftovers, room
from pagelab.run.processes import processes_under, task_status
from pagelab.units import parse_duration
from support import GIB, PAGELAB, error_of, pagelab, python, without_fork_reports

NOISE = ["dd", "if=/dev/urandom", "of=/dev/null", "bs=24M", "count=1", "iflag=fullblock"]
#: A parent and a child that never stop faulting on spilled pages.
ENDLESS = """
    import signal, sys
    kept = os.urandom(12 << 20)
    digest = hash(kept[::4096])
    def check(*_):
        os.write(1, b"intact\\n" if hash(kept[::4096]) == digest else b"wrong\\n")
        os._exit(5)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL if sys.argv[1:] else check)
    reading, writing = os.pipe()
    if os.fork():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, check if sys.argv[1:] else signal.SIG_DFL)
        os.read(reading, 1)  # Python drops the signals that a child gets as it starts.
        print("ready", flush=True)
    else:
        os.write(writing, b".")
    while True:
        kept[::4096]
"""


def _is_running(pid):
    return task_status(pid)[:1] not in ([], [b"Z"])


@contextmanager
def endless_run(folder, *arguments, flags=()):
    """Yields pagelab on a terminal of its own, the pager's ID and the terminal's other end."""
    command = [PAGELAB, "big", "run", "--cap", "8M", *flags, "--", *python(ENDLESS), *arguments]
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *command],
        env={**os.environ, "TMPDIR": str(folder)},
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            everyone = processes_under(process.pid)
            assert len(everyone) == 4
            [pager] = (it for it in everyone if Path(f"/proc/{it}/comm").read_text() == "_pager\n")
            yield process, pager, keyboard
            deadline = time.monotonic() + 30
            while any(map(_is_running, everyone)):
                assert time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert list(folder.iterdir()) == []


@pytest.fixture
def folder(tmp_path_factory, paging):
    """Its path is short enough to hold the run's own directory."""
    return tmp_path_factory.mktemp("t")


def test_a_second_ctrl_c_lets_a_child_that_ignored_the_first_finish_and_leaves_nothing(folder):
    with endless_run(folder) as (process, _, keyboard):
        os.write(keyboard, b"\x03")
        assert any("waiting for processes that it left" in line for line in process.stderr)
        os.write(keyboard, b"\x03")
        assert process.wait(30) == -signal.SIGINT
        assert process.stdout.read() == "intact\n"
        assert "were sent SIGTERM" in process.stderr.read()


def test_a_program_that_handles_ctrl_c_still_has_its_memory(folder):
    with endless_run(folder, "handle", flags=["--no-wait"]) as (process, _, keyboard):
        os.write(keyboard, b"\x03")
        assert process.wait(30) == 5
        assert process.stdout.read() == "intact\n"


@pytest.mark.parametrize(
    "script",
    [
        "(sleep 0.3; echo late >$0) &",
        # Each ends as soon as it has started the next.
        "setsid -f sh -c 'setsid -f env -i sh -c \"sleep 0.3; echo late >$0\"' $0",
        # The pager does not serve a static program, nor its children.
        "setsid -f busybox env -i /bin/busybox sh -c 'sleep 0.3; echo late >$0' $0",
    ],
    ids=["subshell", "daemon", "unpaged"],
)
def test_processes_that_outlive_the_program_finish_their_work(paging, tmp_path, script):
    result = library.big_run(["sh", "-c", script, tmp_path / "late"], cap="4M")
    assert (tmp_path / "late").read_text() == "late\n"
    assert result.pager.processes == 0


def test_they_may_outlive_the_terminal(paging, tmp_path):
    script = "(trap '' HUP; sleep 0.4; kill -HUP $PPID; sleep 0.1; echo late >$0) &"
    pagelab("big", "run", "--cap", "4M", "sh", "-c", script, tmp_path / "late")
    assert (tmp_path / "late").read_text() == "late\n"


def test_a_long_wait_names_them_and_can_be_declined(paging, monkeypatch):
    monkeypatch.setattr(leftovers, "_SECONDS_BEFORE_SAYING", 0.1)
    told = []
    library.big_run(["setsid", "-f", "sleep", "0.6"], cap="4M", on_waiting=told.append)
    assert told in ([["sleep"]], [["setsid"]])
    script = "(while :; do :; done) & sleep 0.1"
    [caveat] = library.big_run(["sh", "-c", script], cap="4M", wait=False).caveats
    assert "outlived the program, and were killed" in caveat


def test_a_killed_pager_leaves_nothing_and_is_reported(folder):
    with endless_run(folder) as (process, pager, _):
        os.kill(pager, signal.SIGKILL)
        assert process.wait(30) == 2
        assert process.stderr.read().startswith("pagelab: error: the pager died (signal 9")


def test_a_killed_pagelab_leaves_nothing(folder):
    with endless_run(folder) as (process, _, _):
        process.kill()


@pytest.mark.parametrize(
    ("spill_limit", "cause"),
    [("0", "there is no spill file"), ("4M", "the spill file is full at 4.0 MiB")],
)
def test_a_full_store_stops_the_run(paging, spill_limit, cause):
    with pytest.raises(PagelabError, match=rf"full at 2.0 MiB \(--store-limit\), and {cause}"):
        library.big_run(NOISE, cap="4M", store_limit="2M", spill_limit=spill_limit)


def test_a_full_disk_stops_the_run(paging, tmp_path):
    mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && exec "$@"']
    if subprocess.run([*mount, tmp_path, "true"], capture_output=True, check=False).returncode:
        pytest.skip("mounting a small file system needs privilege")
    flags = ["--cap", "4M", "--store-limit", "2M", "--spill-dir", tmp_path]
    done = pagelab("big", "run", *flags, "--", *NOISE, prefix=[*mount, tmp_path], status=2)
    assert f"{tmp_path} is kept in memory" in done.stderr
    assert f"the disk of {tmp_path} is full" in done.stderr


def test_a_spill_file_that_cannot_grow_leaves_the_rest_in_memory(paging):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (17 << 20, 17 << 20))

    done = pagelab("big", "run", "--cap", "4M", "--", *NOISE, preexec_fn=limit)
    assert "17.0 MiB spilled" in done.stderr


@pytest.mark.parametrize("case", ["bare_advice", "bare_fork"])
def test_calls_that_bypass_libc_never_read_wrong_data(paging, c_program, case):
    command = [PAGELAB, "big", "run", "--cap", "4M", "--", c_program("paged_oddities"), case]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert "wrong" not in done.stdout
    assert "system call that bypasses libc" in done.stderr or done.stdout == "child faulted\n"


def test_a_fork_that_the_pager_cannot_see_faults(paging, c_program):
    command = ["big", "run", "--cap", "4M", "--", c_program("paged_oddities"), "bare_fork"]
    assert pagelab(*command, prefix=without_fork_reports(), status=3).stdout == "child faulted\n"


def test_without_privilege_nothing_starts(unprivileged):
    if Path("/proc/sys/vm/unprivileged_userfaultfd").read_text() == "1\n":
        pytest.skip("every user here has the privilege")
    folder, options = unprivileged
    message = error_of("big", "run", "--cap", "8M", "--", "touch", "started", **options)
    assert "sysctl vm.unprivileged_userfaultfd=1" in message
    assert not (folder / "started").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cap": "1M"}, "give at least 4M"),
        ({"cap": "lots"}, "is not a size"),
        ({"cap": "1000T"}, "too little for a cap of 1000.0 TiB; lower --cap"),
        ({"store_limit": "1000T"}, "lower --cap or --store-limit"),
        ({"spill_limit": -1}, "cannot be negative"),
        ({"spill_dir": "/nonexistent"}, "cannot spill to /nonexistent: it is not a dir"),
        ({"drift": "5"}, "write a number and a unit"),
        ({"drift": float("nan")}, "between 0 and an hour"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(PagelabError, match=message):
        library.big_run(["true"], **{"cap": "8M", **options})


def test_programs_that_would_escape_the_pager_are_refused(c_program, tmp_path):
    with pytest.raises(PagelabError, match=r"does not load glibc dynamically.*big boot"):
        library.big_run([c_program("scattered", "-nostdlib", "-static")], cap="8M")
    if os.geteuid() == 0:
        program = Path(shutil.copy("/bin/true", tmp_path))
        os.chown(program, 65534, 65534)
        program.chmod(0o4755)
        with pytest.raises(PagelabError, match="set-user-ID"):
            library.big_run([program], cap="8M")


def test_by_default_the_store_leaves_half_of_the_spare_memory(monkeypatch):
    monkeypatch.setattr(room, "available_memory", lambda: 5 * GIB)
    assert room.fitted_to_host(room.PagerSettings(GIB)).store_limit == 2 * GIB


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("2s", 2), (" 1.5 MS", 1.5e-3), ("50us", 5e-5), ("50µs", 5e-5), ("1e3ns", 1e-6)],
)
def test_times_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)
