"""Four services on loopback, each with its data, a client and a counter of its work."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from pagelab.live.lasting import FOR_MEMCACHED

PORT = int(os.environ.get("PORT", "7500"))
_PROGRAMS = Path(__file__).with_name("programs")
_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"
_SHARED_THP = Path("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
_POOL = Path("/proc/sys/vm/nr_hugepages")


@dataclass(frozen=True)
class Service:
    """Commands for the shell."""

    #: As it runs today, and with its own setting for huge pages.
    today: str
    huge: str
    ready: str
    load: str
    #: About a second's work. It fails if a request does.
    client: str
    #: Prints the work done so far. None if the trial is to use the client.
    progress: str | None
    hugetlb_pages: int = 0
    #: Without this, Linux puts shared memory where no huge page fits.
    is_aligned: bool = False


def shell(line: str) -> str:
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


def redis(port: int = PORT, keys: int = 5_000_000) -> Service:
    server = f"redis-server --port {port} --bind 127.0.0.1 --save '' --enable-debug-command yes"
    return Service(
        server,
        f"env MALLOC_CONF=thp:always {server}",
        f"redis-cli -p {port} ping",
        # With the names that redis-benchmark asks for, which `debug populate` does not give.
        f'redis-cli -p {port} eval "for n = 0, {keys - 1} do '
        "redis.call('set', string.format('key:%012d', n), n .. ' of the values') end\" 0",
        f"redis-benchmark -p {port} -t get -n 700000 -r {keys} -P 64 -c 8 -q",
        f"redis-cli -p {port} info stats | grep keyspace_hits",
    )


def _keyed(port: int, today: str, huge: str, keys: int, batches: int) -> Service:
    shell(f"cc -O2 -o key_client {_PROGRAMS}/key_client.c")
    count, load = f"./key_client {port} count", f"./key_client {port} set {keys}"
    return Service(today, huge, count, load, f"./key_client {port} get {keys} {batches}", count)


def memcached(port: int) -> Service:
    server = f"memcached -u nobody -l 127.0.0.1 -p {port} -t 1 -m 700 -o hashpower=22"
    huge = f"env {FOR_MEMCACHED} {server}"
    return _keyed(port, server, huge, 3_000_000, 4000)


def jvm(port: int) -> Service:
    shell(f"javac -d . {_PROGRAMS}/KeyServer.java")
    java, rest = "java -Xms900m -Xmx900m -Xmn100m -XX:+UseSerialGC", f"-cp . KeyServer {port}"
    return _keyed(
        port, f"{java} {rest}", f"{java} -XX:+UseTransparentHugePages {rest}", 2_500_000, 1500
    )


def postgresql(port: int, is_aligned: bool) -> Service:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    Path.cwd().chmod(0o755)
    data = Path(f"data-{port}")
    data.mkdir()
    shutil.chown(data, 65534, 65534)
    shell(f"{_NOBODY} {programs}/initdb -N -U lab -A trust {data}")
    where = f"-h 127.0.0.1 -p {port} -U lab"
    server = (
        f"{_NOBODY} {programs}/postgres -D {data} -p {port} -h 127.0.0.1 -k '' -c fsync=off "
        "-c shared_buffers=640MB -c autovacuum=off -c huge_pages="
    )
    query = f"{programs}/psql {where} -d postgres -c"
    service = Service(
        f"{server}off",
        f"{server}on",
        f"{programs}/pg_isready {where}",
        f"{query} \"select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')\"",
        f"{programs}/pgbench {where} -S -n -M prepared -c 2 -t 15000 postgres",
        None,
        hugetlb_pages=350,
        is_aligned=is_aligned,
    )
    with running(service, service.today, is_loaded=False):
        shell(f"{programs}/pgbench {where} -i -s 40 -q postgres")
        shell(f"{query} 'create extension pg_prewarm' -c checkpoint")
    return service


SERVICES: dict[str, Callable[[int], Service]] = {
    "Redis": redis,
    "memcached": memcached,
    "JVM": jvm,
    "PostgreSQL": partial(postgresql, is_aligned=True),
    "PostgreSQL, unaligned": partial(postgresql, is_aligned=False),
}


@contextmanager
def _setting(path: Path, value: object) -> Iterator[None]:
    before = path.read_text().split("[")[-1].split("]")[0]
    path.write_text(str(value))
    try:
        yield
    finally:
        path.write_text(before)


@contextmanager
def running(service: Service, command: str, is_loaded: bool = True) -> Iterator[int]:
    """Yields the PID."""
    quiet: dict[str, Any] = {"shell": True, "stdout": DEVNULL, "stderr": DEVNULL}
    with ExitStack() as cleanup:
        with _setting(_SHARED_THP, "advise") if service.is_aligned else nullcontext():
            server = subprocess.Popen(f"exec taskset -c 0 {command}", **quiet)
            cleanup.enter_context(server)
            cleanup.callback(server.terminate)
            while subprocess.call(service.ready, **quiet):
                if server.poll() is not None:
                    raise RuntimeError(f"{command} ended with status {server.returncode}")
                time.sleep(0.05)
        if is_loaded:
            shell(service.load)
        yield server.pid


@contextmanager
def under_load(service: Service) -> Iterator[None]:
    """Repeats the client meanwhile, and raises if it ever failed."""
    loop = ["taskset", "-c", "1", "sh", "-c", f"while {service.client}; do :; done"]
    with subprocess.Popen(loop, stdout=DEVNULL, start_new_session=True) as load:
        try:
            yield
        finally:
            if load.poll() is not None:
                raise RuntimeError("a request failed")
            os.killpg(load.pid, signal.SIGKILL)


def hugetlb_for(service: Service) -> AbstractContextManager[None]:
    pages = service.hugetlb_pages
    return _setting(_POOL, int(_POOL.read_text()) + pages) if pages else nullcontext()
