"""`pagelab mosalloc`, in place of `runMosalloc.py`."""

import csv
import json
import re
import subprocess

import pytest

from support import BIN, MIB, error_of, hugetlb_pages, output_of, pagelab, published, python
from turns import sole_use_of_hugetlb

pytestmark = pytest.mark.usefixtures("thp")

LAYOUT = (
    "type,pageSize,startOffset,endOffset\n"
    "brk,-1,0,268435456\nmmap,-1,0,134217728\nfile,-1,0,16777216\nbrk,2097152,12288,67121152\n"
)
FLAGS = "-bps 256MB -aps 128MB --file_pool_size=16MB -bs2 12KB -be2 65548KB -as1 0 -ae1 0"
#: Natively, malloc would map both blocks, and give the thread an arena of its own.
TWO_BLOCKS = python("""
    libc.malloc.restype = ctypes.c_long
    def fill():
        ctypes.memset(start := call("malloc", 40 << 20), 1, 40 << 20)
        print(start >> 40, flush=True)
    fill()
    thread = threading.Thread(target=fill)
    thread.start()
    thread.join()
    print(os.getpid())
""")


@pytest.fixture(autouse=True)
def _hugetlb_turn():
    """The command reserves hugetlb pages, or takes those that are free."""
    with sole_use_of_hugetlb():
        yield


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "layout.csv").write_text(LAYOUT)
    return tmp_path


@pytest.mark.parametrize("layout", ["-cpf layout.csv", FLAGS])
def test_the_whole_heap_is_in_the_brk_pool_and_the_analysis_says_so(folder, layout):
    options = [*layout.split(), "-z", "-d", "-l", "libmosalloc.so", "--json", "result"]
    done = pagelab("mosalloc", *options, "--", *TWO_BLOCKS, cwd=folder)
    *terabytes, pid = done.stdout.split()
    assert terabytes == ["32", "32"]
    [window] = json.loads((folder / "result").read_text())["windows"]
    assert (window["start"], window["touched_bytes"], window["huge_share"]) == (12288, 64 * MIB, 1)

    header, *rows = csv.reader((folder / f"mosalloc_hpbrs_sizes.{pid}.csv").read_text().split())
    assert header == ["region", "max-size"]
    assert [row[0] for row in rows] == ["brk", "anon-mmap", "file-mmap"]
    assert 80 * MIB < int(rows[0][1]) < 90 * MIB
    header, row = (folder / "pools_base_pointers.out").read_text().split()
    assert header == (
        "pid,tid,anon-mmap-start,anon-mmap-end,brk-start,brk-end,file-mmap-start,file-mmap-end"
    )
    assert re.fullmatch(rf"{pid},{pid}(,0x[0-9a-f]+){{6}}", row)
    ends = [int(address, 16) for address in row.split(",")[2:]]
    assert [(ends[at + 1] - ends[at]) // MIB for at in (0, 2, 4)] == [128, 256, 16]
    assert (ends[2] + 12288) % (2 * MIB) == 0


def test_the_analysed_sizes_are_just_enough_for_the_next_run(folder, c_program):
    program = [c_program("own_smaps"), 7, 33]
    done = pagelab("mosalloc", "-z", "-bps", "1MB", *program, cwd=folder)
    assert "the brk pool is too small" in done.stderr
    [sizes] = folder.glob("mosalloc_hpbrs_sizes.*.csv")
    brk, anonymous, file = (int(line.split(",")[1]) for line in sizes.read_text().split()[1:])
    assert (brk, anonymous, file) == (7 * MIB, 33 * MIB, 4096)
    assert not pagelab("mosalloc", "-bps", brk, "-aps", anonymous, "-fps", file, *program).stderr
    assert "mmap pool was full" in pagelab("mosalloc", "-aps", anonymous - 4096, *program).stderr


def test_pages_are_reserved_unless_in_debug_mode(folder):
    free = ["cat", "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"]
    with hugetlb_pages(2 * MIB, 0):
        reserving = pagelab("mosalloc", "-cpf", "layout.csv", *free, cwd=folder)
        debugging = pagelab("mosalloc", "-d", "-cpf", "layout.csv", *free, cwd=folder)
        assert output_of(free) == debugging.stdout == "0\n"
    assert int(reserving.stdout) in (31, 32)
    assert "2M windows are on THP, not on hugetlb" in debugging.stderr


def test_the_programs_own_flags_and_status_pass_through(folder):
    command = ["-cpf", "layout.csv", "-d", "sh", "-c", 'echo "$@"; exit 9', "sh", "-a", "--", "-d"]
    done = subprocess.run(
        [BIN / "pagelab-mosalloc", *command],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (9, "-a -- -d\n")
    assert [path.name for path in folder.iterdir()] == ["layout.csv"]


def test_each_published_line_of_flags_is_a_command():
    for line in filter(None, published("layouts/flags_mcf.txt").read_text().splitlines()):
        assert pagelab("mosalloc", "-d", *line.split(), "--", "echo", "ran").stdout == "ran\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("true", "either with -cpf"),
        ("-cpf layout.csv -bps 1GB true", "either with -cpf"),
        ("-cpf absent.csv true", "cannot read absent.csv"),
        ("-bps lots true", "-bps: 'lots' is not a size"),
        ("-bps 1GB", "no program given"),
        ("-bps", "expected one argument"),
    ],
)
def test_bad_flags_are_named(folder, options, cause):
    assert cause in error_of("mosalloc", *options.split(), cwd=folder)


def test_a_killed_program_gets_no_sizes(folder):
    done = pagelab("mosalloc", "-z", "-bps", "1GB", "sh", "-c", "kill -9 $$", cwd=folder, status=-9)
    assert "its sizes are unknown" in done.stderr
    assert not list(folder.glob("mosalloc_*"))
