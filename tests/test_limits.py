"""The pools work under limits on memory, or name the one in the way."""

import re
from pathlib import Path

import pytest

from support import MIB, SMALL_GUPS, kernel_setting, output_of, pagelab, pagelab_json, python

pytestmark = pytest.mark.usefixtures("thp")

#: One byte in each 2 MiB: 1 MiB natively, and 512 MiB on huge pages.
SPARSE = python("""
    memory = mmap.mmap(-1, 512 << 20, flags=PRIVATE)
    memory[:: 2 << 20] = bytes(256)
""")


def under_ulimit(flag, mib):
    return ["sh", "-c", f'ulimit {flag} {mib << 10}; exec "$@"', "sh"]


@pytest.mark.parametrize("flag", ["-v", "-d"])
@pytest.mark.parametrize("linking", ["-O1", "-static"])
def test_the_pools_need_no_room_of_their_own(c_program, flag, linking):
    program = [c_program("own_smaps", linking), 8, 100]
    result, done = pagelab_json("run", "--huge=all", *program, prefix=under_ulimit(flag, 130))
    assert (result["huge_share"], result["denials"]) == (1, 0)
    assert "warning" not in done.stderr


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_limit_that_stops_the_program_is_named(c_program, flag):
    command = [*under_ulimit(flag, 64), c_program("own_smaps"), 1, 100]
    done = pagelab("run", "--huge=all", "--", *command, status=1)
    assert f"for memory under `ulimit {flag}` of 64.0 MiB" in done.stderr


def test_memory_that_fits_only_on_4k_pages_gets_them_and_the_limit_is_named():
    program = python("""
        import resource
        size = lambda: int(open("/proc/self/statm").read().split()[0]) * 4096
        start = (48 << 40) + (1 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (size() + (1 << 20),) * 2)
        assert call("mmap", start, 128 << 10, 3, PRIVATE | 0x10, -1, 0) == start
        ctypes.memset(start, 1, 128 << 10)
        print("done")
    """)
    done = pagelab("run", "--huge=all", "--", *program)
    assert done.stdout == "done\n"
    assert "`ulimit -v`" in done.stderr


def test_strict_overcommit_is_no_obstacle_until_it_is_named():
    figures = dict(re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text()))
    if int(figures["Committed_AS"]) > int(figures["CommitLimit"]) - (1 << 20):
        pytest.skip("this machine lacks the memory to run under strict overcommit")
    program = python("""
        print(*(call("mmap", 0, 1 << 40, prot, PRIVATE, -1, 0) > 0 for prot in (0, 1)))
        print(call("mmap", 0, 1 << 40, 3, PRIVATE, -1, 0))
    """)
    with kernel_setting("/proc/sys/vm/overcommit_memory", 2):
        result, _ = pagelab_json("run", "--huge=all", "--", *SMALL_GUPS)
        done, native = pagelab("run", "--huge=all", "--", *program), output_of(program)
    assert (result["huge_share"], result["denials"]) == (1, 0)
    assert done.stdout == native == "True True\n-1\n"
    assert "strict overcommit (vm.overcommit_memory = 2)" in done.stderr


def test_a_cgroup_limit_is_no_obstacle_until_it_is_named(in_small_cgroup):
    result, _ = pagelab_json("run", "--huge=all", "--", *SMALL_GUPS, **in_small_cgroup)
    assert (result["huge_share"], result["killed_because"]) == (1, None)
    pagelab("run", "--", *SPARSE, **in_small_cgroup)
    hog = python("kept = b'x' * (400 << 20)")
    done = pagelab("run", "--huge=all", "--", *hog, status=-9, **in_small_cgroup)
    assert re.search("was killed: the cgroup limit of 200.0 MiB in .*pagelab-test", done.stderr)


def test_processes_that_map_sparse_shared_memory_at_once_stay_within_a_cgroup(in_small_cgroup):
    program = python("""
        ready, done = os.pipe()
        children = [os.fork() for _ in range(3)]
        memory = mmap.mmap(-1, 40 << 20)
        memory[0] = 1
        os.close(done)
        os.read(ready, 1)
        os.write(1, b".")
        while call("wait", 0) > 0:
            pass
    """)
    result, done = pagelab_json("run", "--huge=shared", "--", *program, **in_small_cgroup)
    assert (done.stdout, result["killed_because"]) == ("." * 8, None)
    assert 0 < result["memory"]["shared"]["huge"] < 200 * MIB


@pytest.mark.parametrize("pool", ["brk", "mmap", "file"])
def test_a_full_pool_is_reported_even_if_the_program_dies(tmp_path, pool):
    (tmp_path / "small.csv").write_text(f"type,pageSize,startOffset,endOffset\n{pool},-1,0,8M\n")
    program = python("""
        call("sbrk", 16 << 20)
        call("mmap", 0, 16 << 20, 3, PRIVATE, -1, 0)
        call("mmap", 0, 16 << 20, 1, mmap.MAP_PRIVATE, os.open("/bin/sh", 0), 0)
        os.kill(os.getpid(), 9)
    """)
    done = pagelab("run", "--layout", tmp_path / "small.csv", "--", *program, status=-9)
    assert f"the {pool} pool was full" in done.stderr
