"""The footprint, against programs whose sizes are known."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from pagelab.run.footprint import (
    footprint_of_children,
    footprint_of_process,
    look_at,
)
from pagelab.run.processes import glance_under
from support import MIB, python, wait_until

HOLD = """
    def touched(size, advice):
        memory = mmap.mmap(-1, size << 20, flags=PRIVATE)
        memory.madvise(advice)
        memory[::4096] = bytes(size << 8)
        return memory
    def ready():
        print(flush=True)
        os.read(0, 1)
"""
#: The interpreter's own memory.
SLACK = 8 * MIB


@contextmanager
def holding(source):
    with subprocess.Popen(python(HOLD, source), stdin=-1, stdout=-1) as process:
        assert process.stdout.readline()
        yield process


@pytest.mark.usefixtures("thp")
def test_anonymous_huge_and_file_memory(tmp_path):
    (tmp_path / "data").write_bytes(bytes(32 * MIB))
    source = f"""
        small, huge = touched(48, mmap.MADV_NOHUGEPAGE), touched(64, mmap.MADV_HUGEPAGE)
        file = mmap.mmap(os.open("{tmp_path}/data", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        file[::4096], ready()
    """
    with holding(source) as process:
        sample = look_at([process.pid])
    assert 112 * MIB <= sample.anonymous <= 112 * MIB + SLACK
    assert 60 * MIB <= sample.huge <= 64 * MIB + SLACK
    assert 32 * MIB <= sample.resident - sample.anonymous <= 32 * MIB + 2 * SLACK


def test_memory_that_a_fork_shares_counts_once():
    source = """
        shared = touched(64, mmap.MADV_NOHUGEPAGE)
        if os.fork() == 0:
            own = touched(32, mmap.MADV_NOHUGEPAGE)
            ready()
        else:
            os.wait()
    """
    with holding(source) as process:
        tree = glance_under(process.pid)
        sample = look_at(tree)
    assert len(tree) == 2
    assert 96 * MIB <= sample.anonymous <= 96 * MIB + SLACK


def test_a_childs_working_set_is_what_it_keeps_using():
    source = """
        import select
        cold, hot = touched(96, mmap.MADV_NOHUGEPAGE), touched(32, mmap.MADV_NOHUGEPAGE)
        print(flush=True)
        while not select.select([0], [], [], 0.03)[0]:
            hot[::4096]
    """
    with holding("ready()"), footprint_of_children() as footprint, holding(source):
        seen = len(footprint.samples)
        wait_until(
            lambda: sum(it.referenced is not None for it in footprint.samples[seen:]) >= 3,
            "three windows",
        )
        last = [it for it in footprint.samples if it.referenced is not None][-1]
    # The process that was there before is not in it.
    assert 128 * MIB <= footprint.peak.anonymous <= 128 * MIB + SLACK
    # A page that stays in the TLB is not marked again.
    assert 16 * MIB <= last.referenced <= 32 * MIB + SLACK


def test_another_process_keeps_its_referenced_bits():
    with holding("memory = touched(32, mmap.MADV_NOHUGEPAGE); ready()") as process:
        with footprint_of_process(process.pid) as footprint:
            wait_until(
                lambda: footprint.samples and footprint.samples[-1].time > 0.3, "a late sample"
            )
        assert look_at([process.pid]).referenced >= 32 * MIB
    assert {it.referenced for it in footprint.samples} == {None}


def test_a_process_that_has_ended_has_no_sample():
    with holding("ready()") as process:
        process.stdin.close()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert Path(f"/proc/{process.pid}").exists()
        assert look_at([process.pid]) is None
    assert look_at([process.pid]) is None
