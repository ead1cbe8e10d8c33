"""What the tests of shared memory, code and files have in common."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import MIB, output_of

#: What `other_memory.c` maps, and how it prints that when all or none of it is huge.
SIZE = 16 * MIB
HUGE, SMALL = "HHHHHHHH", "........"


def regions(output):
    return [line.split()[1] for line in output.splitlines()]


def sums(output):
    return [line.split()[0] for line in output.splitlines()]


def write_small_pages(path):
    """A large write could make huge pages by itself. The file is left dirty."""
    with path.open("wb", buffering=0) as file:
        for _ in range(SIZE // (64 << 10)):
            file.write(os.urandom(64 << 10))
    return path


def as_others_see(program, kind, name):
    """The regions that are huge for a program outside pagelab."""
    return regions(output_of([program, kind, str(name)], env={"ALIGNED": "1"}))[0]


@contextmanager
def in_tmpfs():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield Path(name)


@contextmanager
def mounted(folder, kind, *options):
    folder.mkdir()
    if subprocess.run(["mount", "-t", kind, *options, kind, folder], check=False).returncode:
        pytest.skip(f"needs root, to mount a {kind}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)
