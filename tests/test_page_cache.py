"""Files on the layout's pages, and what is left of that and of lasting shared memory afterwards."""

import ctypes
import mmap
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from other_memory import (
    HUGE,
    SIZE,
    SMALL,
    as_others_see,
    in_tmpfs,
    regions,
    sums,
    write_small_pages,
)
from support import MIB, PAGELAB, hugetlb_pages, output_of, pagelab, pagelab_json, wait_until

pytestmark = pytest.mark.usefixtures("thp")

WINDOW, WINDOWED = "--huge=file:4M-12M", "..HHHH.."


@pytest.fixture
def program(c_program):
    return c_program("other_memory")


def drop_from_cache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_as_huge_pages(path):
    drop_from_cache(path)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        view.madvise(mmap.MADV_HUGEPAGE)
        view[:: 2 * MIB]


@pytest.fixture
def data(tmp_path, program):
    """A file that has just been written, on a file system whose cache can have huge pages."""
    read_as_huge_pages(trial := write_small_pages(tmp_path / "trial"))
    if as_others_see(program, "private", trial) != HUGE:
        pytest.skip("this machine's temporary folder has no huge pages in its page cache")
    return write_small_pages(tmp_path / "data")


def expect_window(program, kind, path, **options):
    done = pagelab("run", WINDOW, program, kind, path, **options)
    assert regions(done.stdout) == [WINDOWED] * 2
    assert "100.0% of the 8.0 MiB touched" in done.stderr
    assert "stayed on" not in done.stderr
    assert as_others_see(program, kind, path) == SMALL
    assert sums(done.stdout) == sums(output_of([program, kind, path]))


@pytest.mark.parametrize(("kind", "flag"), [("private", "-O1"), ("shared", "-static")])
def test_a_dirty_file_is_huge_where_the_layout_says_and_only_meanwhile(c_program, data, kind, flag):
    expect_window(c_program("other_memory", flag), kind, data)


def test_so_is_another_users_file_that_is_not_cached(program, data, unprivileged):
    folder, options = unprivileged
    drop_from_cache(path := write_small_pages(folder / data.name))
    expect_window(shutil.copy(program, folder), "shared", path, **options)


def test_so_is_a_file_on_tmpfs(program):
    with in_tmpfs() as folder:
        expect_window(program, "private", write_small_pages(folder / "data"))


@pytest.mark.parametrize("is_cached", [True, False])
def test_without_collapse_the_file_is_read_again(c_program, program, data, is_cached):
    if not is_cached:
        drop_from_cache(data)
    expect_window(program, "private", data, prefix=[c_program("refusing"), "MADV_COLLAPSE"])


def test_what_the_kernel_lacks_is_named(c_program, program, data):
    old_kernel = [c_program("refusing"), "MADV_POPULATE_READ"]
    result, _ = pagelab_json("run", WINDOW, program, "private", data, prefix=old_kernel)
    assert "MADV_POPULATE_READ" in result["missed_layout"]
    assert as_others_see(program, "private", data) == SMALL


def test_a_huge_cache_shows_only_in_windows_and_is_kept(program, data):
    read_as_huge_pages(data)
    assert regions(pagelab("run", program, "private", data).stdout) == [SMALL] * 2
    assert regions(pagelab("run", WINDOW, program, "private", data).stdout) == [WINDOWED] * 2
    assert as_others_see(program, "private", data) == HUGE


def test_a_file_of_which_another_process_maps_one_page_is_left_alone(program, data):
    with data.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        view[7 * MIB]
        result, done = pagelab_json("run", WINDOW, program, "private", data)
    assert regions(done.stdout) == [SMALL] * 2
    assert "another process" in result["missed_layout"]
    assert as_others_see(program, "private", data) == SMALL


@pytest.fixture
def scratch():
    """For what a killed pagelab leaves. Its path must be short."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def held(program, data, scratch):
    """A run whose program is yet to map the file, and what lets it take its next step."""
    command = [PAGELAB, "run", "-q", WINDOW, program, "private", data]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"HOLD": "1", "TMPDIR": str(scratch)}
    with subprocess.Popen(
        command, **streams, env=environment, text=True, start_new_session=True
    ) as run:
        assert run.stdout.readline() == "ready\n"

        def map_it():
            print(file=run.stdin, flush=True)
            return regions(run.stdout.readline() + run.stdout.readline())

        yield run, map_it


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill of pagelab", "kill of all", "rename"])
def test_the_cache_is_put_back_however_the_run_ends(program, data, scratch, ending):
    with held(program, data, scratch) as (run, map_it):
        assert map_it() == [WINDOWED] * 2
        assert as_others_see(program, "private", data) != SMALL
        if ending == "rename":
            data = data.rename(data.with_name("renamed"))
        elif ending == "kill of pagelab":
            run.kill()
        else:
            os.killpg(run.pid, signal.SIGINT if ending == "Ctrl-C" else signal.SIGKILL)
    patience = 30 if "kill" in ending else 0
    wait_until(lambda: as_others_see(program, "private", data) == SMALL, "small pages", patience)


def test_a_program_that_outlives_pagelab_changes_no_more(program, data, scratch):
    with held(program, data, scratch) as (run, map_it):
        run.kill()
        wait_until(lambda: not any(scratch.glob("*/*.changes")), "the restorer")
        assert map_it() == [SMALL] * 2


def test_what_cannot_be_put_back_is_named(program, data, scratch):
    with held(program, data, scratch) as (run, map_it):
        map_it()
        with data.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
            view[:: 2 * MIB]
            _, warnings = run.communicate()
    assert f"8 MiB of {data} stayed on huge pages" in warnings


@pytest.mark.parametrize("kind", ["posix", "extended"])
def test_lasting_posix_memory_is_put_back(program, kind):
    with in_tmpfs() as folder:
        done = pagelab("run", "--huge=all", program, kind, folder / "memory")
        assert regions(done.stdout) == [HUGE] * 2
        after = output_of([program, "shared", folder / "memory"], env={"ALIGNED": "1"})
    assert (sums(after), regions(after)) == (sums(done.stdout), [SMALL] * 2)


@contextmanager
def removing(segment):
    try:
        yield segment
    finally:
        assert ctypes.CDLL(None).shmctl(segment, 0, None) == 0


def test_a_lasting_segment_is_put_back(program):
    with removing(ctypes.CDLL(None).shmget(0, SIZE, 0o600)) as segment:
        done = pagelab("run", "--huge=all", program, "segment", segment)
        assert regions(done.stdout) == [HUGE] * 2
        assert as_others_see(program, "segment", segment) == SMALL


def test_a_segment_that_stays_on_hugetlb_is_named():
    with hugetlb_pages(2 * MIB, 2):
        done = pagelab("run", "--huge=shared", "--backing=hugetlb", "ipcmk", "-M", 4 * MIB)
        with removing(int(done.stdout.split()[-1])):
            assert "4 MiB of a System V segment stayed on huge pages" in done.stderr
