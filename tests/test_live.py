"""`try`, `apply` and `stat --pid` on running processes, checked against the kernel's figures."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import pagelab as library
from pagelab.errors import PagelabError
from pagelab.live import access
from pagelab.live.text import describe_applied, describe_trial
from pagelab.run.in_place.flips import Flipper, NoRoom
from pagelab.run.in_place.held import MADV_COLLAPSE, Held, holding
from pagelab.run.in_place.pagemap import can_scan, splits_free_zeros
from pagelab.run.in_place.survey import Memory
from services import memcached, running
from support import MIB, PAGELAB, error_of, pagelab, pagelab_here, wait_until


@dataclass
class Service:
    process: subprocess.Popen
    heap: int
    hot: int
    progress: str

    @property
    def pid(self):
        return self.process.pid

    def children(self):
        return Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()

    def sizes(self, pid=None):
        """Resident, and on huge pages."""
        text = Path(f"/proc/{pid or self.pid}/smaps_rollup").read_text()
        found = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", text)}
        return found["Rss"], found["AnonHugePages"] + found["ShmemPmdMapped"]

    @property
    def huge(self):
        return self.sizes()[1]

    @contextmanager
    def restored(self):
        resident, huge = self.sizes()
        yield
        assert self.sizes() == (pytest.approx(resident, rel=0.02), huge)


@pytest.fixture
def start(c_program, tmp_path, thp):
    if not can_scan():
        pytest.skip("this kernel lacks PAGEMAP_SCAN, which came in Linux 6.7")
    if os.geteuid():
        pytest.skip("needs root, to advise another process")
    with ExitStack() as cleanup:

        def started(way, heap=32, hot=2, **options):
            command = [c_program("busy_service"), way, str(heap), str(hot)]
            process = subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, **options
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            addresses = (int(it, 16) for it in process.stdout.readline().split())
            return Service(process, *addresses, f"cat {tmp_path}/count")

        yield started


@pytest.mark.parametrize(
    ("way", "gained"), [("plain", 32), ("half", 16), ("shared", 32), ("holes", 10)]
)
def test_apply_is_proved_and_undo_leaves_what_was_there(start, way, gained):
    service = start(way, hot=0)
    resident, huge = service.sizes()
    with service.restored():
        applied = library.apply_to_process(service.pid, max_slowdown=1)
        if way == "holes":  # As many as add a tenth to its size.
            assert 0 < applied.changed <= gained * MIB
            assert service.sizes()[0] <= 1.11 * resident
        else:
            assert applied.changed == gained * MIB
        assert service.huge == huge + applied.changed
        assert all(
            service.heap <= it[1] < it[2] <= service.heap + 32 * MIB for it in applied.ranges
        )
        assert "--undo" in describe_applied(applied)
        assert library.undo_apply(service.pid).changed == applied.changed
    assert "no huge pages that pagelab gave" in describe_applied(library.undo_apply(service.pid))


@pytest.mark.parametrize(
    ("way", "obstacle", "words"),
    [
        ("sparse", "sparse", "--sparse"),
        ("zeros", "zeros", "--sparse"),
        ("forked", "forked", "since a fork"),
        ("crowded", "one-way", "--one-way"),
        ("locked", "one-way", "--one-way"),
        ("unaligned", "unaligned", "shmem_enabled"),
    ],
)
def test_what_cannot_be_put_back_is_left_and_named(start, way, obstacle, words):
    if way == "zeros" and not splits_free_zeros():
        pytest.skip("this kernel keeps pages of zeros when it splits a huge page")
    service = start(way, hot=0)
    time.sleep(0.05)
    with service.restored():
        applied = library.apply_to_process(service.pid)
    assert applied.changed == 0
    assert words in applied.caveats[0]
    if way != "zeros":  # `stat` does not read the memory.
        listed = library.stat_process(service.pid, 0.01, functions=0).mappings
        heap = next(it for it in listed if it.start == service.heap)
        assert (heap.reachable, max(heap.skipped, key=heap.skipped.get)) == (0, obstacle)


def test_one_way_memory_goes_huge_in_every_process_when_asked(start):
    service = start("crowded")
    wait_until(lambda: service.sizes(service.children()[0])[0] > 32 * MIB, "the child")
    assert library.apply_to_process(service.pid, one_way=True).changed == 32 * MIB
    assert service.huge == 32 * MIB


@pytest.mark.parametrize(
    ("way", "words"), [("nohuge", "MADV_NOHUGEPAGE"), ("disabled", "PR_SET_THP_DISABLE")]
)
def test_a_process_that_refuses_huge_pages_is_told_so_up_front(start, way, words):
    service = start(way)
    with pytest.raises(PagelabError, match=f"{words}.*restart it"):
        library.apply_to_process(service.pid)
    with pytest.raises(PagelabError, match=words):
        library.try_process(service.pid, progress=service.progress, time=4)


def test_a_lack_of_privilege_or_an_old_kernel_is_named(start, unprivileged, monkeypatch):
    service = start("plain")
    assert "CAP_SYS_NICE" in error_of("apply", "--pid", service.pid, **unprivileged[1])
    monkeypatch.setattr(access, "can_scan", lambda: False)
    with pytest.raises(PagelabError, match=r"Linux 6\.7"):
        library.apply_to_process(service.pid)


def test_a_budget_goes_to_the_hot_part(start):
    service = start("plain", heap=40, hot=8)
    applied = library.apply_to_process(service.pid, budget="10M")
    assert (applied.chosen_by, service.huge) == ("use", 10 * MIB)
    assert any(it[1] <= service.hot and service.hot + 8 * MIB <= it[2] for it in applied.ranges)
    assert library.apply_to_process(service.pid, budget="10M").changed == 0
    with pytest.raises(PagelabError, match="--undo first"):
        library.apply_to_process(service.pid, budget="4M")


def test_a_trial_decides_finds_the_hot_part_and_puts_the_pages_back(start, tmp_path):
    service = start("half", heap=64, hot=8)
    with service.restored():
        trial = library.try_process(
            service.pid, progress=service.progress, time=7, budget="10M", max_slowdown=1
        )
    assert trial.flipped == 32 * MIB
    assert trial.decision.tried.unsliced_rounds
    assert (
        trial.decision.tried.memory.huge_share
        > 0.95
        > 0.55
        > trial.decision.memory_today.huge_share
    )
    assert trial.stalls.calls >= 2 * 16
    assert trial.budget.size == 10 * MIB
    assert any(it[1] <= service.hot <= it[2] - 8 * MIB for it in trial.budget.ranges)
    assert "work for each CPU second" in " ".join(describe_trial(trial).split())
    library.write_trial_report(trial, tmp_path / "report.html")
    assert f"{service.heap:x}" in (tmp_path / "report.html").read_text()
    applied = library.apply_to_process(service.pid, budget="10M")
    assert (applied.chosen_by, applied.ranges) == ("trial", trial.budget.ranges)


def test_a_client_sees_both_page_sizes_of_shared_memory(start, tmp_path):
    service = start("shared")
    client = f"grep ShmemPmdMapped /proc/$PAGELAB_SERVER/smaps_rollup >>{tmp_path}/seen; sleep 0.02"
    with service.restored():
        flags = ["--client", client, "--time=2s", "--max-slowdown=1", "--json", tmp_path / "json"]
        pagelab_here("try", "--pid", service.pid, *flags)
    seen = re.findall(r"\d+", (tmp_path / "seen").read_text())
    assert set(seen) == {"0", "32768"}
    assert seen.count("32768") > 2
    decision = json.loads((tmp_path / "json").read_text())["decision"]
    assert {"outcome", "action", "speedup"} <= decision.keys()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_trial_is_taken_back(start, ending):
    service = start("half")
    # It waits for ever once it finds the memory on huge pages.
    client = (
        "grep -q 'AnonHuge.*32768' /proc/$PAGELAB_SERVER/smaps_rollup && exec sleep 5; sleep .01"
    )
    command = [PAGELAB, "try", "--pid", str(service.pid), "--client", client]
    with service.restored(), subprocess.Popen(command, stderr=subprocess.DEVNULL) as trial:
        wait_until(lambda: service.huge == 32 * MIB, "the first flip")
        with pytest.raises(PagelabError, match="another pagelab"):
            library.apply_to_process(service.pid)
        trial.send_signal(ending)
        assert trial.wait() == (-ending if ending == signal.SIGKILL else 130)
        if ending == signal.SIGKILL:
            pagelab("--version")


def test_a_trial_stops_once_the_service_slows_or_a_request_fails(start, tmp_path):
    service = start("plain")
    flipped = (
        f"grep -q 'AnonHugePages: *[1-9]' /proc/{service.pid}/smaps_rollup && touch {tmp_path}/f"
    )
    for harm, words in (("sleep 0.1", "--max-slowdown allows 30%"), ("exit 7", "status 7")):
        (tmp_path / "f").unlink(missing_ok=True)
        client = f"{flipped}; sleep 0.02; if test -e {tmp_path}/f; then {harm}; fi"
        with service.restored():
            trial = library.try_process(service.pid, client=client)
        assert words in trial.stopped_because
        assert words in " ".join(describe_trial(trial).split())


def test_freed_memory_is_not_filled_and_a_fork_only_delays_the_way_back(start):
    service = start("plain", hot=0)
    with holding(service.pid) as tree, closing(Memory(tree)) as memory:
        memory.survey()
        service.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: service.sizes()[0] < 28 * MIB, "the memory to be freed")
        (flipper := Flipper(memory)).collapse(memory.reachable)
        assert service.huge == 24 * MIB
        service.process.send_signal(signal.SIGUSR1)
        (child,) = wait_until(service.children, "the fork")
        assert flipper.split(patience=0), "a page that two processes map cannot be split"
        os.kill(int(child), signal.SIGKILL)
        assert not flipper.split(patience=3)
    assert service.huge == 0


def test_memcacheds_lasting_setting_gives_it_huge_pages(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = replace(memcached(7591), load="./key_client 7591 set 600000")
    with running(service, service.today) as pid:
        sentence = library.apply_to_process(pid, max_slowdown=1).lasting.sentence
    with running(service, f"env {sentence.split('`')[1]} {service.today}") as pid:
        resident, huge = Service(None, 0, 0, "").sizes(pid)
    assert huge > 0.9 * resident


def test_shared_memory_that_an_idle_process_maps_is_left_where_another_may_come(start):
    service = start("shared", hot=0)
    service.process.send_signal(signal.SIGUSR1)
    wait_until(service.children, "the child")
    reachable = []
    for dropping in (None, signal.SIGUSR2, signal.SIGURG):
        if dropping:
            before = service.sizes()[0]
            service.process.send_signal(dropping)
            wait_until(lambda before=before: service.sizes()[0] < before, "unmapping")
        with holding(service.pid) as tree, closing(Memory(tree)) as memory:
            memory.survey()
            reachable.append(sum(it.mapping.kind == "shared" for it in memory.reachable.values()))
    # Only once the mapped regions are few does their process not seem to do all the work.
    assert reachable == [16, 16, 14]


def test_no_flip_starts_without_room(start, monkeypatch):
    service = start("plain")
    with holding(service.pid) as tree, closing(Memory(tree)) as memory:
        memory.survey()
        monkeypatch.setattr(Memory, "room", lambda _: 8 * MIB)
        with pytest.raises(NoRoom):
            Flipper(memory).collapse(memory.reachable)
    assert service.huge == 0


def test_a_sparse_heap_stays_within_its_cgroup(in_small_cgroup, start):
    service = start("sparse", heap=1600, hot=0, **in_small_cgroup)
    before = service.sizes()[0]
    trial = library.try_process(service.pid, progress=service.progress, time=4)
    assert (trial.flipped, trial.decision.outcome) == (0, "cannot tell")
    applied = library.apply_to_process(service.pid, sparse=True, max_slowdown=1)
    assert "cgroup" in applied.caveats[0]
    assert before + 10 * MIB < service.sizes()[0] < before + (200 * MIB - before) // 3
    assert service.process.poll() is None


def test_a_process_that_has_ended_is_never_advised(start):
    service = start("plain")
    with closing(Held(service.pid)) as held:
        service.process.kill()
        service.process.wait()
        assert held.has_ended
        assert held.advise(service.heap, 2 * MIB, MADV_COLLAPSE)
        with pytest.raises(OSError, match="No such"):
            held.read("maps")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "one of --client"),
        ({"progress": "echo 1 2"}, "printed 2 numbers"),
        ({"progress": "exit 3"}, "status 3"),
        ({"progress": "echo $((9000000000000 - $(date +%s%3N)))"}, "fell"),
        ({"progress": "true", "merit": "(1)"}, "give --client"),
        ({"client": "sleep 0.02", "merit": r"(\d+)"}, "matches nothing"),
        ({"client": "true", "time": 0}, "--time"),
        ({"client": "true", "budget": "1M"}, "2M or more"),
        ({"client": "true", "max_slowdown": 30}, "0.1 for 10%"),
    ],
)
def test_bad_input_names_its_cause(start, options, words):
    with pytest.raises(PagelabError, match=words):
        library.try_process(start("plain", heap=4).pid, **options)


def test_a_missing_process_is_named():
    for pid in (0, -1, 2**40):
        with pytest.raises(PagelabError, match="no running process"):
            library.apply_to_process(pid)


def test_stat_lists_the_mappings(start):
    service = start("half")
    done = pagelab("stat", "--pid", service.pid, "--duration", 0.05, "--functions", 0)
    assert re.search(rf"{service.heap:x} +heap +32.0 MiB +32.0 MiB +50% +16.0 MiB", done.stdout)
    assert max(map(len, done.stdout.splitlines())) <= 100
