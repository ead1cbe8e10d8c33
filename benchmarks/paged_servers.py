"""memcached and Redis under `big run`, driven from outside it. The tests use small sizes."""

import getpass
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Any

from pagelab.units import KIB, MIB

ZEROS = bytes(500 * KIB)
_REDIS_VALUE = 30_000
_BATCH = 64


@dataclass
class Server:
    connection: socket.socket
    stream: BufferedReader
    #: The pager's figures, once the server has ended.
    pager: dict[str, Any] = field(default_factory=dict)

    def send(self, *parts: bytes) -> None:
        for part in parts:
            self.connection.sendall(part)


@contextmanager
def serving(command: list[str], flags: Sequence[str] | None, folder: Path) -> Iterator[Server]:
    """`command` listens on `socket` in the folder. Without `big run`'s flags, it runs natively."""
    result = folder / "result.json"
    if flags is not None:
        pagelab = [sys.executable, "-m", "pagelab", "big", "run", "--json", str(result)]
        command = [*pagelab, *flags, "--", *command]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            while connection.connect_ex(str(folder / "socket")) and process.poll() is None:
                time.sleep(0.02)
            server = Server(connection, connection.makefile("rb"))
            yield server
    finally:
        process.terminate()
        process.wait()
    _require(process.returncode == 0, f"{command} exited with {process.returncode}")
    if flags is not None:
        server.pager = json.loads(result.read_text())["pager"]


def _require(condition: bool, failure: str) -> None:
    if not condition:
        raise RuntimeError(failure)


@dataclass(frozen=True)
class Fill:
    stored: int
    #: By the host's clock.
    seconds: float
    read_back: int
    read_seconds: float
    pager: dict[str, Any]


def fill_memcached(
    size: int, flags: Sequence[str] | None, read_every: int = 1, presized: bool = True
) -> Fill:
    """Stores `size` bytes of zero values, and reads them back. Each has its own key and flags.

    A hash table that is not `presized` has chains and grows, and both touch evicted items.
    """
    count = -(-size // len(ZEROS))
    command = ["memcached", "-s", "socket", "-u", getpass.getuser(), "-M", "-L"]
    command += ["-m", str(count // 2 + 128), "-o", "no_lru_crawler,no_lru_maintainer"]
    command += ["-o", f"hashpower={max(16, count.bit_length() + 1)}"] if presized else []
    with tempfile.TemporaryDirectory() as folder, serving(command, flags, Path(folder)) as server:
        line, value = server.stream.readline, ZEROS + b"\r\n"
        server.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        start = time.perf_counter()
        for first in range(0, count, _BATCH):
            keys = range(first, min(count, first + _BATCH))
            for key in keys:
                server.send(b"set %d %d 0 %d\r\n" % (key, 7 * key, len(ZEROS)), value)
            _require(all(line() == b"STORED\r\n" for _ in keys), f"a set after {first} failed")
        seconds = time.perf_counter() - start
        server.send(b"stats\r\n")
        _require(b"STAT curr_items %d\r\n" % count in list(iter(line, b"END\r\n")), "items went")
        start, keys = time.perf_counter(), range(0, count, read_every)
        _read_back(server, keys)
        read_seconds = time.perf_counter() - start
    return Fill(count * len(ZEROS), seconds, len(keys) * len(ZEROS), read_seconds, server.pager)


def _read_back(server: Server, keys: range) -> None:
    line, value = server.stream.readline, ZEROS + b"\r\n"
    received = bytearray(len(value))
    for first in range(0, len(keys), _BATCH):
        batch = keys[first : first + _BATCH]
        server.send(b"".join(b"get %d\r\n" % key for key in batch))
        for key in batch:
            expected = [b"VALUE %d %d %d\r\n" % (key, 7 * key, len(ZEROS)), len(value), b"END\r\n"]
            replies = [line(), server.stream.readinto(received), line()]
            _require(replies == expected and received == value, f"bad {key}")


def _ask_redis(server: Server, *words: bytes) -> bytes:
    server.send(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words))
    line = server.stream.readline()
    _require(line[:1] in (b"+", b":", b"$"), f"Redis answered {line!r}")
    is_bulk = line.startswith(b"$") and not line.startswith(b"$-")
    return server.stream.read(int(line[1:]) + 2)[:-2] if is_bulk else line.strip()


def _redis_value(key: int) -> bytes:
    """Half noise, and half text."""
    return random.Random(key).randbytes(_REDIS_VALUE // 2).ljust(_REDIS_VALUE, b"%d" % (key % 10))


def snapshot_redis(size: int, flags: Sequence[str]) -> dict[str, Any]:
    """Saves in the background, amid writes. A Redis without the pager must find every value.

    Returns the pager's figures.
    """
    keys = range(size // _REDIS_VALUE)
    command = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        with serving(command, flags, Path(folder)) as paged:
            for key in keys:
                _ask_redis(paged, b"SET", b"%d" % key, _redis_value(key))
            _ask_redis(paged, b"BGSAVE")
            for key in keys[::50]:
                _ask_redis(paged, b"SETRANGE", b"%d" % key, b"100", b"too late for the snapshot")
            while b"bgsave_in_progress:1" in (status := _ask_redis(paged, b"INFO", b"persistence")):
                time.sleep(0.05)
            _require(b"rdb_last_bgsave_status:ok" in status, "Redis could not save")
        with serving(command, None, Path(folder)) as native:
            while b"\nloading:1" in _ask_redis(native, b"INFO", b"persistence"):
                time.sleep(0.02)
            _require(_ask_redis(native, b"DBSIZE") == b":%d" % len(keys), "keys are missing")
            for key in keys:
                _require(_ask_redis(native, b"GET", b"%d" % key) == _redis_value(key), f"bad {key}")
    return paged.pager
