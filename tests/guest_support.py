"""Booting guests cheaply, and watching their processes."""

import fcntl
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from pagelab.big.guest.kernel import find_kernel
from support import PAGELAB

#: Calibrating that timer is half of a small guest's boot, and tracing a quarter of the rest.
QUICK = (
    "noapictimer mitigations=off "
    "initcall_blacklist=ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs"
)


def distribution_kernel(config):
    """Fetched once for all workers and runs, unless the machine has one."""
    cache = config.cache.mkdir("kernel")
    with pytest.MonkeyPatch.context() as patch, (cache / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        patch.setenv("XDG_CACHE_HOME", str(cache))
        return find_kernel(None)


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def processes_using(temporary):
    """The live processes whose TMPDIR this is, as their programs' names by their IDs."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={temporary}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "exe").readlink().name
    return found


def process_named(start, temporary):
    return next((pid for pid, it in processes_using(temporary).items() if it.startswith(start)), 0)


@contextmanager
def booting(kernel, temporary, *flags, append="", **options):
    """`big boot` as a terminal's job. It must leave no process and no file."""
    temporary.mkdir(exist_ok=True)
    command = [PAGELAB, "big", "boot", "--kernel", kernel, "--append", f"{QUICK} {append}", *flags]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | {"TMPDIR": str(temporary)},
        start_new_session=True,
        # A test run in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes | options,
    ) as process:
        try:
            yield process
            wait_for(lambda: not processes_using(temporary), seconds=20)
            assert not list(temporary.iterdir())
        finally:
            for pid in processes_using(temporary):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def ending(process):
    """The status, output and messages."""
    stdout, stderr = process.communicate(timeout=300)
    assert b"Traceback" not in stderr
    return process.returncode, stdout, stderr.decode(errors="surrogateescape")
