import functools
import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from cgroups import memory_cgroup
from pagelab.host.hugepages import thp_mode, why_no_thp
from pagelab.host.probe_analysis import Findings
from pagelab.host.probe_cache import keep
from pagelab.host.userfaultfd import why_no_kernel_faults
from pagelab.stat import command as stat_command
from support import BIN, MIB, PAGELAB, SMALL_GUPS, pagelab
from turns import beside_others

NOBODY = 65534

settings.register_profile("steady", deadline=None, derandomize=True, database=None)
settings.load_profile("steady")

# `nohup` and a shell's background jobs ignore these, and so would the programs that tests signal.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    with beside_others():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory, pytestconfig):
    """Every test run builds the tracer afresh, and leaves nothing in the user's cache."""
    # Go takes half a minute to compile its own library, so all workers and runs share that.
    os.environ["GOCACHE"] = str(pytestconfig.cache.mkdir("go"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    # So that `host` never probes, and no test depends on what a probe happens to find.
    keep(Findings(splinters=True))


@pytest.fixture(autouse=True)
def _no_noted_secrets(monkeypatch):
    monkeypatch.setattr("pagelab.secret_values._noted", set())


@pytest.fixture(scope="session")
def thp():
    if reason := why_no_thp():
        pytest.skip(reason)


@pytest.fixture
def madvise_mode(thp):
    if thp_mode() != "madvise":
        pytest.skip("this machine's THP gives huge pages unasked, and changing that needs root")


@pytest.fixture(scope="module")
def obeyed_tunable():
    """With lazy binding, an older glibc ignores its tunable for huge pages at random, and chance
    would decide which candidates a study times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_BIND_NOW", "1")
        yield


@pytest.fixture
def no_pmu(monkeypatch):
    for name in ("why_no_pmu", "why_no_sampling"):
        monkeypatch.setattr(stat_command, name, lambda *_: "the test says so")


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")


@pytest.fixture(scope="session")
def paging():
    if reason := why_no_kernel_faults():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def c_program(tmp_path_factory):
    """Compiles a file of tests/programs and returns the executable."""
    folder = tmp_path_factory.mktemp("programs")

    @functools.cache
    def build(name, *flags, compiler="cc"):
        source = Path(__file__).with_name("programs") / f"{name}.c"
        output = folder / (source.stem + "".join(flags) + compiler.removeprefix("cc"))
        subprocess.run([compiler, "-O1", "-pthread", *flags, "-o", output, source], check=True)
        return str(output)

    return build


@pytest.fixture(scope="session")
def gups_study(tmp_path_factory, thp):
    """A finished study, for tests that only read it."""
    directory = tmp_path_factory.mktemp("gups") / "study"
    # By default a slow first run would bring slices, and with them other numbers of runs.
    flags = ["--cpu", "skylake", "--layouts", 12, "--repeats", 2, "--no-sliced"]
    environment = os.environ | {"LD_BIND_NOW": "1"}  # As in `obeyed_tunable`.
    done = pagelab("study", "-o", directory, *flags, "--", *SMALL_GUPS, env=environment)
    return directory, done


@pytest.fixture
def unprivileged():
    """A folder, and the options that run pagelab in it as a user without privileges."""
    with tempfile.TemporaryDirectory() as name:
        options = {"cwd": name, "env": {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": "/nonexistent"}}
        if os.geteuid() == 0:
            os.chown(name, NOBODY, NOBODY)
            prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            if subprocess.run(
                [*prefix, PAGELAB, "-h"], capture_output=True, check=False
            ).returncode:
                pytest.skip("another user lacks the privilege to read this checkout or its Python")
            options["prefix"] = prefix
        yield Path(name), options


@pytest.fixture
def in_small_cgroup():
    """Options that start a process in a cgroup of 200 MiB, inside our own."""
    with ExitStack() as cleanup:
        try:
            enter = cleanup.enter_context(memory_cgroup(200 * MIB))
        except OSError as error:
            pytest.skip(f"needs the right to make a memory cgroup: {error}")
        yield {"preexec_fn": enter}
