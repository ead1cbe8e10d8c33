"""Running processes, held so that a reused PID is never taken for one of them."""

import ctypes
import errno
import os
import re
import select
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.run.processes import Usage, children_of, glance_under, task_status
from pagelab.text import as_text

MADV_COLD, MADV_POPULATE_READ, MADV_COLLAPSE = 20, 22, 25
_PROCESS_MADVISE = 440  # On every architecture; glibc has a wrapper only since 2.36.
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_MOST_VECTORS = 1024
libc = ctypes.CDLL(None, use_errno=True)


def _vectors(spans: Sequence[tuple[int, int]]) -> "ctypes.Array[ctypes.c_size_t]":
    return (ctypes.c_size_t * (2 * len(spans)))(*(it for span in spans for it in span))


class Held:
    """One process. Once it has ended, its methods raise OSError or return an error number."""

    def __init__(self, pid: int) -> None:
        self.pid, self._pidfd = pid, os.pidfd_open(pid)
        self._folder = -1
        try:
            self._folder = os.open(f"/proc/{pid}", os.O_DIRECTORY)
            status = self.read("stat").rpartition(b")")[2].split()
            self.name = as_text(os.fsdecode(self.read("comm"))).strip()
            # It is still there, so the folder is its own.
            if self.has_ended:
                raise ProcessLookupError
        except OSError:
            self.close()
            raise
        self.parent = int(status[1])
        #: With its time of start, which tells it from any later one.
        self.key = f"{pid}-{int(status[19])}"

    def close(self) -> None:
        for descriptor in (self._pidfd, self._folder):
            if descriptor >= 0:
                os.close(descriptor)
        self._pidfd = self._folder = -1

    @property
    def has_ended(self) -> bool:
        if self._pidfd < 0:
            return True
        ending = select.poll()
        ending.register(self._pidfd, select.POLLIN)
        return bool(ending.poll(0))

    def open(self, name: str) -> BinaryIO:
        """A file of its folder in /proc."""
        return os.fdopen(os.open(name, os.O_RDONLY, dir_fd=self._folder), "rb", buffering=0)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def mappings(self, with_sizes: bool = True) -> list[_native.Mapping]:
        executable = 0
        with suppress(OSError):
            executable = os.stat("exe", dir_fd=self._folder).st_ino
        return _native.parse_mappings(self.read("smaps" if with_sizes else "maps"), executable)

    @property
    def forbids_thp(self) -> bool:
        return bool(re.search(rb"^THP_enabled:\s+0", self.read("status"), re.MULTILINE))

    def cpu_time(self) -> float:
        return _cpu_time(self.pid)

    def advise(self, address: int, length: int, advice: int) -> int:
        """Returns the error's number, or 0."""
        vector, one = _vectors([(address, length)]), ctypes.c_size_t(1)
        done = libc.syscall(_PROCESS_MADVISE, self._pidfd, vector, one, advice, 0)
        return ctypes.get_errno() if done < 0 else 0

    def copy_out(self, spans: Sequence[tuple[int, int]], buffer: int) -> int:
        """Reads (address, length) pairs to an address of ours. Returns the error's number, or 0."""
        for first in range(0, len(spans), _MOST_VECTORS):
            if self.has_ended:  # This call takes a PID, but changes nothing.
                return errno.ESRCH
            part = spans[first : first + _MOST_VECTORS]
            size = sum(length for _, length in part)
            ours, counts = _vectors([(buffer, size)]), map(ctypes.c_size_t, (1, len(part), 0))
            done = libc.process_vm_readv(self.pid, ours, next(counts), _vectors(part), *counts)
            if done != size:
                return ctypes.get_errno() if done < 0 else errno.EFAULT
            buffer += size
        return 0


class Tree:
    """A process and its descendants, which may come and go."""

    def __init__(self, root: Held) -> None:
        self.root = root
        self._members = {root.key: root}

    def add(self, process: Held) -> None:
        self._members[process.key] = process

    def get(self, key: str) -> Held | None:
        return self._members.get(key)

    def members(self) -> list[Held]:
        """Parents come first. One that has left the tree stays a member for as long as it lives."""
        for key, member in list(self._members.items()):
            if member.has_ended:
                self._members.pop(key).close()
        found = list(self._members.values())
        pids = {os.getpid(), *(it.pid for it in found)}
        for parent in found:
            for pid in set(children_of(parent.pid)) - pids:
                with suppress(FileNotFoundError, ProcessLookupError):
                    child = Held(pid)
                    if child.parent == parent.pid and not parent.has_ended:
                        found.append(self._members.setdefault(child.key, child))
                        pids.add(pid)
                    else:
                        child.close()
        return found

    def close(self) -> None:
        for member in self._members.values():
            member.close()

    def usage(self) -> Usage:
        """Since their start, with the children that they have waited for. The sum of the times is
        finer than a clock tick, which would be 1% of a short run."""
        for _ in range(10):
            pids = glance_under(self.root.pid)
            each = list(map(_usage_of, pids))
            # A child that was reaped meanwhile has counted twice, or not at all.
            if set(pids) <= set(glance_under(self.root.pid)):
                break
        user, system, faults = map(sum, zip(*each, strict=True))
        return Usage(user, system, faults)


def _cpu_time(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # As `clock_getcpuclockid` makes it.


def _usage_of(pid: int) -> Usage:
    if not (status := task_status(pid)):
        return Usage(0, 0, 0)
    user, system, reaped_user, reaped_system = (int(it) / _TICKS_A_SECOND for it in status[11:15])
    with suppress(OSError):
        user = _cpu_time(pid) - system
    return Usage(user + reaped_user, system + reaped_system, sum(map(int, status[7:11])))


@contextmanager
def holding(pid: int) -> Iterator[Tree]:
    try:
        tree = Tree(Held(pid))
    except (OSError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSYS:
            raise PagelabError(
                "this kernel cannot hold a process; use Linux 6.7 or later"
            ) from None
        raise PagelabError(
            f"no running process has the PID {pid}; find it with `pgrep -a NAME`"
        ) from None
    try:
        yield tree
    finally:
        tree.close()
