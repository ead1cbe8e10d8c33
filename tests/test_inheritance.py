"""However pagelab starts a program, it inherits what it would have natively."""

import os
import shlex
import signal
import subprocess

import pytest

from pagelab.run.launch import Command, launch
from pagelab.run.output import Output
from pagelab.run.processes import is_alive
from support import PAGELAB, wait_until

WORDS = [b"", b"--", b"-h", b"two\nlines\n", b"caf\xe9", b"\\xe9", b"*", b"$HOME"]
#: With no locale, Python would add LC_CTYPE.
ENVIRONMENT = {b"PATH": os.environb[b"PATH"], b"ODD": b"\xff=\n", b"EMPTY": b"", b"caf\xe9": b"1"}
UNUSUAL = (signal.SIGPIPE, signal.SIGCHLD, signal.SIGHUP, signal.SIGRTMIN + 1)


def start_unusually():
    for each in UNUSUAL:
        signal.signal(each, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2, signal.SIGWINCH})
    os.umask(0o027)


def states(folder, program, *prefix, start=start_unusually):
    """What each run of the program has noted."""
    log = folder / "log"
    log.unlink(missing_ok=True)
    done = subprocess.run(
        [*prefix, program, log, *WORDS],
        env=ENVIRONMENT | {b"HOME": os.fsencode(folder)},
        preexec_fn=start,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return [tuple(it.split(b"\0")) for it in log.read_bytes().split(b"END\0")[:-1]]


@pytest.mark.parametrize(
    ("command", "linking", "start"),
    [
        ("run", "-O1", None),
        ("run", "-O1", start_unusually),
        ("run", "-static", start_unusually),
        ("stat --repeats 2 --no-simulate", "-O1", start_unusually),
        ("big run --cap 16M", "-O1", start_unusually),
    ],
)
def test_a_program_starts_as_natively(c_program, tmp_path, request, command, linking, start):
    if command.startswith("big"):
        request.getfixturevalue("paging")
    program = c_program("starting_state", linking)
    ours = states(tmp_path, program, PAGELAB, *command.split(), "--", start=start)
    assert set(ours) == set(states(tmp_path, program, start=start))


@pytest.mark.usefixtures("thp")
@pytest.mark.parametrize("options", ["", "--client true --ready 'test -s log'"])
def test_every_run_of_a_study_starts_as_natively(c_program, tmp_path, options):
    program = c_program("starting_state", "-O1", *["-DSERVES"] * ("--client" in options))
    study = [PAGELAB, "study", "--quick", "--repeats=1", "--no-warm-memory", *shlex.split(options)]
    ours = states(tmp_path, program, *study, "--")
    (native,) = states(tmp_path, c_program("starting_state", "-O1"))
    assert len(ours) > 2
    assert set(ours) == {native}


def test_a_run_whose_child_never_finishes_has_failed(tmp_path, monkeypatch):
    monkeypatch.setitem(launch.__globals__, "_PATIENCE", 0.2)
    command = Command(["sh", "-c", "while :; do :; done &"], os.environ)
    assert "went on working" in launch(command, Output(tmp_path).streams("program")).failure


def test_a_child_may_finish_the_output_of_an_unattended_program(tmp_path):
    script = "(sleep 0.3; echo late) & sleep 900 & echo $! >&2"
    streams = Output(tmp_path).streams("program")
    ended = launch(Command(["sh", "-c", script], os.environ), streams)
    assert (ended.left, ended.failure) == ("idle", None)
    assert streams.stdout.read_text() == "late\n"
    wait_until(lambda: not is_alive(int(streams.stderr.read_text())), "the idle child to end")
