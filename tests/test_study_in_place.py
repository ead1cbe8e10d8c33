"""Studies that flip a server's pages in place, and the flips from inside that need no privilege."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import pagelab as library
from pagelab.errors import PagelabError
from pagelab.run.in_place.arch import advise_from_inside
from pagelab.run.in_place.flips import Flipper
from pagelab.run.in_place.held import holding
from pagelab.run.in_place.pagemap import can_scan
from pagelab.run.in_place.survey import Memory
from pagelab.study import screen
from support import MIB

pytestmark = [
    pytest.mark.usefixtures("thp", "obeyed_tunable"),
    pytest.mark.skipif(not can_scan(), reason="this kernel lacks PAGEMAP_SCAN, from Linux 6.7"),
]

#: Each start adds a line to `starts`.
SERVER = """
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
data = b"x" * (96 << 20)
print(file=open("starts", "a"), flush=True)
open("ready", "w").close()
signal.pause()
"""
#: Its figure of merit is known: HUGE if the server has huge pages, and 100 if not.
CLIENT = (
    "awk '/AnonHuge/ { print ($2 > 50000 ? HUGE : 100), \"a second\" }' "
    "/proc/$PAGELAB_SERVER/smaps_rollup; sleep 0.02"
)


def study(client, **options):
    return library.study(
        [sys.executable, "-Sc", SERVER],
        "study",
        quick=True,
        client=client,
        ready="rm ready",
        merit=r"(\d+) a second",
        warm_memory=False,
        **options,
    )


@pytest.fixture
def starts(tmp_path, monkeypatch):
    if "[always]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
        pytest.skip("this machine gives every program huge pages, so there is nothing to flip")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")
    return lambda: len(Path("starts").read_text())


@pytest.mark.parametrize(("huge", "outcome"), [(150, "helps"), (100, "does not help")])
def test_a_server_starts_once_and_one_restart_confirms(starts, huge, outcome):
    client = CLIENT.replace("HUGE", str(huge))
    decision = study(client, in_place=True).decision
    assert (decision.outcome, decision.candidate, starts()) == (outcome, "glibc tunable", 2)
    assert decision.speedup.value == decision.in_place.restart == pytest.approx(huge / 100)
    assert ("GLIBC_TUNABLES" in decision.action) == (outcome == "helps")
    assert "flipped in place" in " ".join(screen.as_text(decision, True).split())
    assert (study(client).decision, starts()) == (decision, 2)


def test_flips_that_a_restart_does_not_confirm_decide_nothing(starts):
    has_switch = "grep -qa GLIBC_TUNABLES /proc/$PAGELAB_SERVER/environ && echo 100 a second"
    client = f"{CLIENT.replace('HUGE', '150')}; {has_switch}; true"
    decision = study(client, in_place=True).decision
    assert decision.in_place is None
    assert decision.candidate != "glibc tunable"
    assert starts() > 4


def test_in_place_refuses_what_needs_restarts(starts):
    with pytest.raises(PagelabError, match="leave out --in-place"):
        study("true", in_place=True, repeats=3)
    with pytest.raises(PagelabError, match="give --client"):
        library.study(["true"], "study", in_place=True)


def test_a_flip_from_inside_leaves_a_waiting_call_and_the_signals_as_they_were():
    source = """if True:
        import ctypes, os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)
        data, line = b"x" * (16 << 20), ctypes.create_string_buffer(9)
        ctypes.CDLL(None).prctl(41, 0, 0, 0, 0)
        print(flush=True)
        print(ctypes.CDLL(None).read(0, line, 9), line.value, data.count(b"x"))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Sc", source], **pipes) as child:
        child.stdout.readline()

        def field(file, name):
            return re.search(rf"{name}:\s+(\w+)", Path(f"/proc/{child.pid}/{file}").read_text())[1]

        os.kill(child.pid, signal.SIGUSR1)
        with holding(child.pid) as tree, closing(Memory(tree, advise=advise_from_inside)) as memory:
            memory.survey()
            (flipper := Flipper(memory)).collapse(memory.reachable)
            assert int(field("smaps_rollup", "AnonHugePages")) << 10 >= 14 * MIB
            assert not flipper.split()
            assert field("smaps_rollup", "AnonHugePages") == "0"
        assert {field("status", it) for it in ("SigBlk", "ShdPnd")} == {f"{1 << 9:016x}"}
        assert field("status", "TracerPid") == "0"
        assert child.communicate(b"go")[0] == f"2 b'go' {16 * MIB}\n".encode()
