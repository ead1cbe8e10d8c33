"""A decision covers shared memory, code and files, and says what was out of reach."""

import mmap
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

import pagelab as library
from pagelab.layouts.kinds import Held
from pagelab.run.accounts import Account, account_of
from pagelab.run.footprint import look_at
from pagelab.run.processes import processes_under
from pagelab.study import screen
from pagelab.study.directory import StudyDirectory
from pagelab.study.scope import Scope
from support import BIN, MIB

pytestmark = pytest.mark.usefixtures("madvise_mode", "no_drawing", "obeyed_tunable")


@pytest.fixture
def data_file(tmp_path):
    """Written in small pieces, so that the page cache has it on small pages."""
    with (tmp_path / "data").open("wb", buffering=0) as file:
        for _ in range(1024):
            file.write(b"x" * 65536)
        os.fsync(file.fileno())
    return tmp_path / "data"


def decide(command, directory, **options):
    return library.study(command, directory, quick=True, warm_memory=False, **options).decision


@pytest.mark.parametrize(
    ("kind", "candidate"), [("shared", "all-2m"), ("code", "all-2m+code"), ("file", "all-2m+file")]
)
def test_each_kind_of_memory_can_be_what_helps(c_program, data_file, tmp_path, kind, candidate):
    command = [c_program("sleeper", *["-DWITH_CODE"] * (kind == "code")), kind, data_file]
    if library.run(command, huge=kind).proof.out_of_reach:
        pytest.skip(f"this kernel has no huge pages for {kind} memory here")
    decision = decide(command, tmp_path / "study", sliced=False)
    assert (decision.outcome, decision.candidate) == ("helps", candidate)
    assert kind in decision.scope.varied
    assert decision.memory_today.share(kind) == 0
    assert decision.memory.share(kind) > 0.75
    assert "out of reach" not in decision.sentence
    assert re.search(
        r"0% of [\d.]+ MiB of (shared memory|code|files) today, and", str(screen.facts(decision))
    )
    again = subprocess.run(
        decision.with_proof, shell=True, env={"PATH": f"{BIN}:/bin"}, capture_output=True, text=True
    )
    assert re.search(rf"{kind}:0-:2M: 100.0%", again.stderr)
    runs = StudyDirectory(tmp_path / "study").read_runs()
    assert min(it.runtime for it in runs if it.layout in ("native", "all-4k")) > 0.2


def test_a_decision_says_first_that_most_memory_was_out_of_reach(c_program, tmp_path):
    decision = decide([c_program("sleeper"), "stack"], tmp_path, repeats=3)
    assert decision.outcome == "cannot tell"
    assert re.match(
        r"Most of this program's memory was out of reach: 6\d.\d MiB .* stacks", decision.sentence
    )
    assert "stack" not in decision.scope.varied


def test_growth_during_a_snapshot_is_measured(c_program, tmp_path):
    decision = decide([c_program("sleeper"), "snapshot"], tmp_path, repeats=1, sliced=False)
    # The parent writes to a quarter of its 64 MiB while its child lives.
    assert decision.memory_today.fork_growth == pytest.approx(16 * MIB, abs=MIB)
    assert decision.memory_today.kinds["heap"].resident == pytest.approx(80 * MIB, rel=0.06)


def test_shared_memory_counts_once_over_processes():
    source = (
        "import mmap,sys; m=mmap.mmap(int(sys.argv[1]),0); m[::4096]; print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with os.fdopen(os.memfd_create("shared"), "r+b") as file, ExitStack() as stack:
        file.truncate(32 * MIB)
        command, pids = [sys.executable, "-Sc", source, str(file.fileno())], []
        for _ in range(3):
            child = stack.enter_context(
                subprocess.Popen(command, pass_fds=[file.fileno()], **pipes)
            )
            child.stdout.readline()
            pids.append(child.pid)
            assert account_of(pids).kinds["shared"] == Held(32 * MIB, 0)


def scope(walks, cpu_time=1.0, files=4 * MIB):
    today = Account(kinds={"heap": Held(100 * MIB, 0), "file": Held(files, 0)})
    huge = Account(kinds={"heap": Held(100 * MIB, 100 * MIB), "file": Held(files, 0)})
    return Scope.of(today, [huge], walks, cpu_time)


def test_where_the_walks_are_known_they_decide_what_was_out_of_reach():
    small_but_hot = scope({"heap": 10**6, "file": 9 * 10**6})
    assert small_but_hot.is_mostly_unreached
    assert small_but_hot.opening().startswith(
        "Most of this program's page walks were out of reach: 90%"
    )
    assert scope({"heap": 10, "file": 90}).opening() is None
    large_but_cold = scope({"heap": 10**7, "file": 10}, files=500 * MIB)
    assert not large_but_cold.is_mostly_unreached
    assert large_but_cold.opening().endswith("It has 0% of the page walks.")
    assert scope({}, files=500 * MIB).is_mostly_unreached
    assert "in files, kept its page size" in scope({}, files=60 * MIB).caveat()


def test_a_baseline_is_refused_while_the_page_cache_is_huge(c_program, data_file, tmp_path):
    command = [c_program("sleeper"), "file", data_file]
    options = {"repeats": 1, "precision": 0}
    if not any("file" in it.varied for it in decide(command, tmp_path / "s", **options).candidates):
        pytest.skip("this kernel has no huge pages for files here")
    with data_file.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        view.madvise(25)  # MADV_COLLAPSE
    with pytest.raises(library.PagelabError, match=r"the page cache holds .*data on huge pages"):
        decide(command, tmp_path / "s", **options | {"repeats": 2})


def test_memory_counts_once_while_those_who_share_it_come_and_go():
    script = """if True:
        import mmap, os
        memory = mmap.mmap(-1, 128 << 20)
        memory[::4096] = bytes(32768)
        print(flush=True)
        while True:
            for _ in range(3):
                if not os.fork():
                    os._exit(sum(memory[::65536]))
            for _ in range(3):
                os.wait()
    """
    with subprocess.Popen([sys.executable, "-Sc", script], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            alone = look_at([server.pid]).resident
            looks = [look_at(processes_under(server.pid)).resident for _ in range(150)]
            shared = [account_of(processes_under(server.pid)).kinds["shared"] for _ in range(50)]
        finally:
            server.kill()
    assert max(it.resident for it in shared) == 128 * MIB
    assert max(looks) < alone + 12 * MIB
