"""Fills a server on a Unix socket and reads it back. Usage: server.py redis|memcached MIB"""

import getpass
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRWPair
from pathlib import Path

VALUE = 4000


@contextmanager
def serving(command: list[str], folder: str) -> Iterator[BufferedRWPair]:
    server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            while connection.connect_ex(f"{folder}/socket") and server.poll() is None:
                time.sleep(0.02)
            yield connection.makefile("rwb")
    finally:
        server.terminate()
        status = server.wait()
    if status:
        sys.exit(f"{command[0]} exited with {status}")


def ask(stream: BufferedRWPair, request: str) -> bytes:
    stream.write(request.encode() + b"\r\n")
    stream.flush()
    line = stream.readline()
    return stream.read(int(line[1:]) + 2) if line.startswith(b"$") else line


def redis(count: int, folder: str) -> None:
    command = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
    with serving([*command, "--enable-debug-command", "yes"], folder) as stream:
        ask(stream, f"DEBUG POPULATE {count} key {VALUE}")
        ask(stream, "BGSAVE")
        # Writes while the snapshot's child shares the memory.
        for index in range(0, count, 50):
            ask(stream, f"SETRANGE key:{index} 100 changed")
        while b"rdb_bgsave_in_progress:1" in (status := ask(stream, "INFO persistence")):
            time.sleep(0.02)
        print(b"rdb_last_bgsave_status:ok" in status, ask(stream, "DEBUG DIGEST"))
        ask(stream, "DEBUG RELOAD NOSAVE")
        print("snapshot:", ask(stream, "DEBUG DIGEST"), (Path(folder) / "dump.rdb").exists())


def memcached(count: int, folder: str) -> None:
    command = ["memcached", "-s", "socket", "-m", "4096", "-u", getpass.getuser()]
    with serving(command, folder) as stream:
        for index in range(count):
            value = f"{index:08}".encode() * (VALUE // 8)
            stream.write(b"set %d 0 0 %d noreply\r\n%s\r\n" % (index, VALUE, value))
        checksum = 0
        for index in range(0, count, 7):
            header = ask(stream, f"get {index}")
            if not header.startswith(b"VALUE"):
                sys.exit(f"memcached lost {index}")
            checksum = zlib.crc32(stream.read(VALUE + len(b"\r\nEND\r\n")), checksum)
        print(checksum)


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
    {"redis": redis, "memcached": memcached}[sys.argv[1]](
        (int(sys.argv[2]) << 20) // VALUE, scratch
    )
