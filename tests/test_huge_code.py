"""Code on the layout's pages, and its functions in perf and gdb."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from other_memory import regions, sums
from pagelab import run as run_here
from pagelab.run import perf_maps
from pagelab.run.processes import children_of
from support import PAGELAB, output_of, pagelab, pagelab_json, python, wait_until

pytestmark = pytest.mark.usefixtures("thp")

#: The code that the program prints starts 2 MiB into its segment.
WINDOW, WINDOWED = "--huge=code:4M-8M", ".HH."
LIBRARY = ["-DLIBRARY", "-shared", "-fPIC"]


def expect_window(*command, rounds=1, **options):
    result, done = pagelab_json("run", WINDOW, "--", *command, **options)
    assert (sums(done.stdout), regions(done.stdout)) == (["42"] * rounds, [WINDOWED] * rounds)
    assert (result["missed_layout"], result["huge_share"], result["varied"]) == (None, 1, ["code"])


@pytest.mark.parametrize(
    ("flag", "compiler"),
    [
        ("-O1", "cc"),
        ("-no-pie", "cc"),
        ("-static", "cc"),
        ("-static-pie", "cc"),
        ("-O1", "musl-gcc"),
    ],
)
def test_an_executables_code_is_huge_where_the_layout_says(c_program, flag, compiler):
    expect_window(c_program("large_code", flag, compiler=compiler))


def test_so_is_a_needed_librarys(c_program):
    library = Path(c_program("large_code", *LIBRARY))
    search = {"LIBRARY_PATH": str(library.parent), "LD_LIBRARY_PATH": str(library.parent)}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in search.items():
            patch.setenv(name, value)
        expect_window(c_program("large_code", "-DHOST", "-Wl,--no-as-needed", f"-l:{library.name}"))


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_so_is_that_of_a_library_that_is_loaded_twice(c_program, compiler):
    host = c_program("large_code", "-DHOST", compiler=compiler)
    command = [host, "load", c_program("large_code", *LIBRARY, compiler=compiler)]
    expect_window(*command, rounds=2)
    assert regions(pagelab("run", *command).stdout) == ["...."] * 2


def test_code_that_the_program_discards_comes_back(c_program):
    expect_window(c_program("large_code", "-O1"), "discard")


@pytest.mark.parametrize("lack", ["MADV_COLLAPSE", "MADV_POPULATE_READ", "PAGEMAP_SCAN"])
def test_an_old_kernel_does_as_well(c_program, lack):
    expect_window(c_program("large_code", "-O1"), prefix=[c_program("refusing"), lack])


def test_the_peak_does_not_hold_the_code_twice(c_program):
    program = python(f"""
        os.posix_spawn("{c_program("sleeper", "-DWITH_CODE")}", ["sleeper", "code"], os.environ)
        print(os.wait4(-1, 0)[2].ru_maxrss)
    """)
    plain, copied = (
        int(pagelab("run", *huge, "--", *program).stdout.split()[-1])
        for huge in ([], ["--huge=code"])
    )
    assert copied < plain + 4096


def test_a_ban_on_executable_memory_is_named(c_program):
    command = [c_program("refusing"), "mprotect of 2M", c_program("large_code", "-O1")]
    result, done = pagelab_json("run", WINDOW, "--", *command)
    assert done.stdout == "42 ....\n"
    assert "refused to make that executable" in result["missed_layout"]


def test_a_mapping_beyond_its_files_end_is_not_read(tmp_path):
    (tmp_path / "code").write_bytes(b"\xc3" * (5 << 20))
    program = python(f"""
        at = call("mmap", 0, 16 << 20, 5, mmap.MAP_PRIVATE, os.open("{tmp_path}/code", 0), 0)
        ctypes.CFUNCTYPE(None)(at + (3 << 20))()
    """)
    pagelab("run", "--huge=code", "--", *program)


@pytest.fixture
def spinner(c_program):
    return [c_program("large_code", "-O1"), "spin"]


@pytest.fixture
def record(tmp_path):
    command = [
        "perf",
        "record",
        "-q",
        "-N",
        "-B",
        "-e",
        "cpu-clock:u",
        "-o",
        tmp_path / "perf.data",
    ]
    if subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("this user lacks the privilege to sample with perf")
    return command


def samples_in_copy(tmp_path):
    names = output_of(["perf", "script", "-F", "ip,sym", "-i", tmp_path / "perf.data"])
    return names.count("count_down")


def test_perf_names_the_functions_from_outside_and_from_inside(spinner, record, tmp_path):
    run, program = [PAGELAB, "run", "-q", "--huge=code", "--"], [*spinner, "0.1"]
    for command in ([*record, *run, *program], [*run, *record, *program]):
        assert output_of(command) == "42 HHHH\n"
        assert samples_in_copy(tmp_path) > 50


GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]


def test_gdb_stops_in_code_that_was_copied_under_its_breakpoint(spinner):
    steps = ["break count_down", "run", "delete", "continue"]
    gdb = [*GDB, *(f"--eval-command={step}" for step in steps), "--args", *spinner, "0"]
    output = pagelab("run", "--huge=code", "--target=large_code*", "--", *gdb).stdout
    assert " in count_down ()" in output
    assert "42 HHHH" in output


@contextmanager
def running(*command):
    """Yields the program's process."""
    with subprocess.Popen(
        [PAGELAB, "run", "-q", "--huge=code", "--", *command], stdout=subprocess.PIPE
    ) as run:
        try:
            assert run.stdout.readline() == b"42 HHHH\n"
            yield children_of(run.pid)[0]
        finally:
            run.terminate()


def test_perf_and_gdb_name_the_functions_when_they_attach(spinner, record, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("needs root, to attach to a process that is not a child")
    with running(*spinner, "100") as pid:
        output_of([*record, "-p", str(pid), "sleep", "0.2"])
        assert " in count_down ()" in output_of(
            [*GDB, "-ex", "tbreak count_down", "-ex", "c", "-p", str(pid)]
        )
        names = Path(f"/tmp/perf-{pid}.map")
        wait_until(lambda: names.exists() and names.stat().st_size, "the map of functions")
    try:
        assert samples_in_copy(tmp_path) > 10
        assert names.stat().st_mode & 0o777 == 0o600
    finally:
        names.unlink()


def test_maps_go_to_forked_children_spare_a_jits_and_do_not_pile_up(
    c_program, tmp_path, monkeypatch
):

    monkeypatch.setattr(perf_maps, "_FOLDER", tmp_path)
    monkeypatch.setattr(perf_maps, "_PERIOD_SECONDS", 0.02)
    for age, pid in enumerate(range(10**8, 10**8 + 20)):
        (old := tmp_path / f"perf-{pid}.map").write_bytes(perf_maps._LAST_LINE)
        os.utime(old, (time.time() - 60 - age,) * 2)
    program = python(f"""
        import time
        from pathlib import Path
        def names(pid):
            return Path("{tmp_path}", f"perf-{{pid}}.map")
        names(os.getpid()).write_text("1000 10 compiled\\n")
        Path("{tmp_path}/jit").symlink_to(names(os.getpid()))
        ctypes.CDLL("{c_program("large_code", *LIBRARY)}")
        ready, done = os.pipe()
        children = [os.fork() or os.close(done) or os.read(ready, 1) or os._exit(0) for _ in "12"]
        for _ in range(3000):
            if all(names(it).exists() and "count_down" in names(it).read_text() for it in children):
                os._exit(0)
            time.sleep(0.01)
        os._exit(1)
    """)
    assert run_here(program, huge="code").exit.status == 0
    assert (tmp_path / "jit").read_text() == "1000 10 compiled\n"
    assert 1 + 8 <= len(list(tmp_path.glob("perf-*.map"))) <= 1 + 8 + 2
    assert not old.exists()
