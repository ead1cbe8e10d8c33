"""Eight real jobs of one to five seconds, and a noisy neighbour to run them beside."""

import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pagelab

_SOURCES = Path(__file__).with_name("programs")
_DICT = """
keys = 1_200_000
table = {key * 7919: str(key) for key in range(keys)}
print(sum(len(table[step * 104729 % keys * 7919]) for step in range(keys)))
"""
_DUCKDB = """
import duckdb
db = duckdb.connect(config={"threads": 2})
groups = "select hash(i) % 4000000 k, count(*) c, sum(i) s from range(9000000) t(i) group by k"
print(db.sql(f"select count(*), max(c), sum(s) from ({groups})").fetchall())
"""
_HEAVY_FILE = """
#include <regex>
#include <string>
bool matches(const std::string &text, const std::string &pattern) {
    return std::regex_search(text, std::regex(pattern));
}
"""
_KEYS, _REQUESTS = 1_000_000, 1_000_000
#: In the form of key that redis-benchmark asks for.
_REDIS_FILL = f"for k = 0, {_KEYS - 1} do redis.call('set', string.format('key:%012d', k), k) end"


@dataclass(frozen=True)
class Job:
    """It runs in the current folder."""

    command: list[str]
    #: Set for a server.
    client: str | None = None
    load: str | None = None
    ready: str | None = None


def _redis() -> Job:
    return Job(
        ["redis-server", "--port", "0", "--unixsocket", "redis.socket", "--save", ""],
        client=f"redis-benchmark -s redis.socket -t get -n {_REQUESTS} -r {_KEYS} -P 64 -c 16 -q",
        load=f'redis-cli -s redis.socket eval "{_REDIS_FILL}" 0',
        # The socket may be one that an earlier server left.
        ready="redis-cli -s redis.socket ping",
    )


def _script(name: str, source: str) -> Job:
    Path(name).write_text(source)
    return Job([sys.executable, name])


def _compiler() -> Job:
    Path("heavy.cc").write_text(_HEAVY_FILE)
    return Job(["g++", "-O0", "-c", "heavy.cc", "-o", "heavy.o"])


def _jvm() -> Job:
    subprocess.run(["javac", "-d", ".", _SOURCES / "Heap.java"], check=True)
    return Job(["java", "-Xmx1g", "-cp", ".", "Heap", "160"])


def _numbers() -> str:
    if not (path := Path("numbers.txt")).exists():
        generator = random.Random(1)
        path.write_text("".join(f"{generator.getrandbits(60)}\n" for _ in range(2_200_000)))
    return str(path)


def _gups() -> Job:
    return Job(pagelab.workload_command("gups", "--size", "512M", "--updates", "24M"))


JOBS: dict[str, Callable[[], Job]] = {
    "redis": _redis,
    "duckdb": lambda: _script("group_by.py", _DUCKDB),
    "g++": _compiler,
    "jvm": _jvm,
    "python": lambda: _script("lookups.py", _DICT),
    "sort": lambda: Job(["sort", _numbers()]),
    "gups": _gups,
    "gzip": lambda: Job(["gzip", "-4", "-c", _numbers()]),
}


@contextmanager
def noisy_neighbour() -> Iterator[None]:
    subprocess.run(
        ["cc", "-O1", "-pthread", "-o", "neighbour", _SOURCES / "neighbour.c"], check=True
    )
    with subprocess.Popen(["./neighbour"], stdin=subprocess.PIPE):
        yield
