"""Studies of servers under a client."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import pagelab as library
from pagelab.host.isolation import Pinning
from pagelab.run.service import Service
from pagelab.study.warnings import about_runs
from pagelab.timing.records import RunRecord
from pagelab.timing.subject import Subject
from support import PAGELAB, pagelab, study_here, wait_until

pytestmark = pytest.mark.usefixtures("thp", "obeyed_tunable")

#: Burns CPU and faults before it listens. A request makes it touch 4,000 pages.
SERVER = """
import mmap, os, signal, socket, sys, time
def touch(pages):
    memory = mmap.mmap(-1, pages << 12, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    memory[::4096] = bytes(pages)
    return memory
kept = touch(9000)
if "stubborn" in sys.argv:
    os.fork() or (os.setsid(), time.sleep(600))
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
listener = socket.socket(socket.AF_UNIX)
listener.bind("\\0" + sys.argv[1])
listener.listen()
while True:
    with listener.accept()[0] as connection:
        if "crash" in sys.argv:
            sys.exit("out of luck")
        served = touch(4000)
        connection.send(b"!")
"""
CLIENT = """
import os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect("\\0" + sys.argv[1])
assert connection.recv(1)
waste = bytearray(64 << 20)
server = sorted(os.sched_getaffinity(int(os.environ["PAGELAB_SERVER"]))) if sys.argv[2:] else 0
print("cores", sorted(os.sched_getaffinity(0)), server)
print("rate: 1,250.5")
"""


@pytest.fixture
def name():
    """A word that only this test's processes have in their command lines."""
    return uuid.uuid4().hex


def server(name, *ways):
    return [sys.executable, "-Sc", SERVER, name, *ways]


def client(name, *ways):
    return shlex.join([sys.executable, "-Sc", CLIENT, name, *ways])


def processes_with(word):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if word.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


def test_redis_is_studied_under_its_benchmark_and_leaves_nothing_behind(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    redis = f"--port {port} --bind 127.0.0.1 --enable-debug-command yes --dir {tmp_path} --save"
    study_here(
        *("-o", tmp_path / "study", "--cpu", "skylake", "--layouts", 1, "--repeats", 1),
        *("--ready", f"redis-cli -p {port} ping | grep PONG"),
        *("--load", f"redis-cli -p {port} debug populate 30000 key 3000"),
        *("--client", f"redis-benchmark -p {port} -t get -n 4000 -P 16 -c 2 -q"),
        *("--merit", "([0-9.]+) requests per second"),
        *("--", "redis-server", *redis.split(), ""),
    )
    assert not processes_with(f"127.0.0.1:{port}")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert runs["layout"].nunique() == 3
    # The client's own rate leaves out its start, so it is never below ours.
    assert (runs["merit"] >= 4000 / runs["runtime"]).all()
    # Loading makes 20,000 faults, and most of the trace's instructions.
    assert (runs["faults"] < 2000).all()
    trace = json.loads((tmp_path / "study/simulation.json").read_text())["trace"]
    start, end = trace["served"]
    assert 4000 * 500 < end - start < start


def test_the_server_alone_is_measured_and_only_while_its_client_runs(tmp_path, name):
    study_here(
        *("-o", tmp_path, "--quick", "--repeats", 1, "--client", client(name, "cores")),
        *("--merit", "rate: (.*)", "--", *server(name)),
    )
    native = pd.read_csv(tmp_path / "native.csv").iloc[0]
    assert 4000 <= native["faults"] < 4200
    assert native["merit"] == 1250.5
    cores = (tmp_path / "output/client.stdout").read_text().splitlines()[0]
    ours, theirs = (set(json.loads(f"[{it}")) for it in cores.split("[")[1:])
    assert ours.isdisjoint(theirs) == (len(os.sched_getaffinity(0)) > 1)


def test_the_trace_counts_what_a_server_does_for_its_client_and_no_more(tmp_path, name, c_program):
    """All the work of either process would fit in one of the tracer's blocks."""
    options = {"client": client(name), "cpu": "skylake", "layouts": 0, "repeats": 1}
    command = [c_program("known_server"), name, "3000"]
    study = library.study(command, tmp_path, warm_memory=False, **options)
    assert sum(it.walks for it in study.profile if it.area == "mmap") == 2 * 3000
    assert study.layouts["all-4k"].counts["walks"] == pytest.approx(2 * 3000, abs=100)
    assert study.layouts["all-4k"].faults == pytest.approx(2 * 3000, abs=100)
    assert 2 * 3000 * 100 < study.simulated_instructions < 2 * 3000 * 1000
    assert any("counts and profile are rough" in warning for warning in study.warnings)


def test_a_client_that_asks_for_nothing_gets_no_simulated_counts(tmp_path, name, c_program):
    options = {"client": client(name), "cpu": "skylake", "layouts": 0, "repeats": 1}
    command = [c_program("known_server"), name, "0"]
    study = library.study(command, tmp_path, warm_memory=False, **options)
    assert "did too little for its client" in study.untraced_because
    assert pd.read_csv(tmp_path / "runs.csv")["walks"].isna().all()


def test_a_user_can_study_a_server_that_detaches(unprivileged, name):
    folder, options = unprivileged
    flags = ["--quick", "--repeats", 1, "--no-warm-memory", "--client", client(name)]
    pagelab("study", *flags, "--", "setsid", "--fork", *server(name), **options)
    assert 4000 <= pd.read_csv(folder / "pagelab-study/native.csv")["faults"][0] < 4500
    assert not processes_with(name)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_server_outlives_an_interrupted_study(tmp_path, name, ending):
    began = tmp_path / "began"
    waiting = f"touch {began}; while kill -0 $PAGELAB_SERVER; do sleep 0.05; done # {name}"
    command = [PAGELAB, "study", "-o", tmp_path / "study", "--cpu=skylake", "--client", waiting]
    with subprocess.Popen([*command, "--", *server(name, "stubborn")]) as study:
        wait_until(began.exists, "the client")
        assert len(processes_with(name)) >= 4
        study.send_signal(ending)
    wait_until(lambda: not processes_with(name), "the server to end")


@pytest.mark.parametrize(
    ("ways", "options", "message"),
    [
        (["crash"], {}, "the server exited with status 1 too soon .it said: out of luck"),
        ([], {"ready": "false", "timeout": 0.3}, "not ready in 0.3 s"),
        ([], {"ready": "no-such-command"}, "the --ready command exited with status 127"),
        ([], {"load": "echo no data >&2; false"}, "the --load command .* no data"),
        ([], {"client": "exit 3"}, "the --client command exited with status 3"),
        ([], {"merit": "latency (.*)"}, "--merit matches nothing"),
        ([], {"merit": "(rate)"}, "'rate', which is not a number"),
    ],
)
def test_a_service_that_fails_is_explained_and_ended(tmp_path, name, ways, options, message):
    options = {"client": client(name), "cpu": "skylake"} | options
    with pytest.raises(library.PagelabError, match=message):
        library.study(server(name, *ways), tmp_path, quick=True, **options)
    assert not processes_with(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ready": "true"}, "--ready is for a server"),
        ({"client_cores": "0"}, "--client-cores is for a server"),
        ({"client": " "}, "--client is empty"),
        ({"client": "echo {threads}", "threads": [1, 2]}, "command only, not --client"),
        ({"client": "true", "merit": "("}, "not a regular expression"),
        ({"client": "true", "merit": "ops"}, "needs brackets"),
        ({"client": "true", "lower_is_better": True}, "give --merit"),
        ({"client": "true", "cores": "0", "client_cores": "0"}, "would share core 0"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_run(tmp_path, options, message):
    with pytest.raises(library.PagelabError, match=message):
        library.study(["true"], tmp_path / "study", cpu="skylake", **options)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("printed", "merit"),
    [
        ("12.5 ops\n", 12.5),
        ("1 ops\r2 ops\r1,234,567 ops\r\n", 1234567),
        ("12,5 ops", 12.5),
        ("0,125 ops", 0.125),
        ("1.5e3 ops", 1500),
    ],
)
def test_the_last_figure_counts_however_it_is_written(printed, merit):
    assert Service(client="c", merit=r"^(\S+) ops").read_merit(printed) == merit


@pytest.mark.parametrize(
    ("expression", "printed"),
    [
        ("([0-9.]+) ops", "1,234,567 ops"),
        (".*([0-9.]+) ops", "rate 1234 ops"),
        ("rate ([0-9]+)", "rate 12.5"),
        ("rate ([0-9.]+)", "rate 1.5e6"),
    ],
)
def test_part_of_a_number_is_never_taken_for_the_figure(expression, printed):
    with pytest.raises(ValueError, match="only part of"):
        Service(client="c", merit=expression).read_merit(printed)


@pytest.mark.parametrize(
    ("runtimes", "figure", "words"),
    [
        (range(10, 20), lambda seconds: 1 / seconds, None),
        (range(10, 20), lambda seconds: seconds, "upside down"),
        (range(10, 20), lambda seconds: (1000 if seconds > 15 else 1) / seconds, "its unit"),
        ([10] * 19 + [11], lambda _: 5, "set time"),
    ],
)
def test_a_client_whose_figures_mislead_is_called_out(runtimes, figure, words):
    subject = Subject.model_construct(
        service=Service(client="c"), client_pinning=Pinning(cpus=[0]), warm_memory=False
    )
    runs = [
        RunRecord.model_construct(
            layout="native", runtime=it, user_time=it, system_time=0, merit=figure(it)
        )
        for it in runtimes
    ]
    assert [words in it.text for it in about_runs(subject, runs, on_layouts=True)] == [True] * bool(
        words
    )


def test_the_verdict_follows_the_figure_of_merit(tmp_path, name):
    """The client reports a latency that halves when the server has huge pages."""
    asking = "grep -q 'AnonHugePages: *0 ' /proc/$PAGELAB_SERVER/smaps_rollup && echo 8 || echo 4"
    holding = SERVER.replace("memory.madvise(mmap.MADV_NOHUGEPAGE)", "pass")
    options = {"client": asking, "merit": r"(\d+)", "lower_is_better": True, "warm_memory": False}
    command = [sys.executable, "-Sc", holding, name]
    study = library.study(command, tmp_path, quick=True, repeats=2, cpu="skylake", **options)
    assert study.verdict.over_4k.speedup.value == pytest.approx(2)
    with pytest.raises(library.PagelabError, match="another --client"):
        library.study(command, tmp_path, cpu="skylake", **options | {"client": "echo 1"})
