"""Watches a program's system calls for whatever would make copies of it disturb each other.

It runs as a script, in a Python of its own, as the program's parent. The file that it is given
holds the request, and afterwards the answer. At the first obstacle it lets the program go, so one
that makes many calls is slowed only briefly. The numbers are those of x86-64.
"""

import ctypes
import errno
import marshal
import os
import signal
import stat
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

_SYSCALL, _DETACH, _SEIZE, _GET_SYSCALL_INFO = 24, 17, 0x4206, 0x420E
#: Marks system-call stops, and follows fork, vfork, clone and exec.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10
_EXEC_EVENT, _ALL_CHILDREN, _ENTRY, _EXIT = 4, 0x40000000, 1, 2
_X86_64 = 0xC000003E
_AT_IGNORE, _AT_SYSINFO_EHDR, _AT_FDCWD, _AF_UNIX = 1, 33, -100, 1

#: A start-up or a last report reads the clock too. Reads in this many tenths of the run, or this
#: many in all, may steer the work.
_MOST_TENTHS, _MOST_CLOCK_READS = 5, 5000
_MOST_CALLS = 200_000
_HARMLESS_DEVICES = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

_SOCKET, _CONNECT, _FCNTL, _FUTEX, _CLOCK_GETTIME = 41, 42, 72, 202, 228
_WAITS, _READS_CLOCK = "sleeps or sets a timer", "keeps reading the clock"
_ALWAYS = {
    "binds a socket": (49,),
    _WAITS: (35, 38, 222, 230, 283),
    "shares System V objects or message queues": (29, 64, 68, 240),
    "locks a file": (73,),
    "starts a process group of its own": (109, 112),
    "makes calls that pagelab cannot follow": (101, 165, 272, 308, 425, 437),
}
_OBSTACLES = {number: why for why, numbers in _ALWAYS.items() for number in numbers}
#: The argument that holds a timeout: in milliseconds, or else behind a pointer.
_MILLISECONDS, _TIMEOUTS = {7: 2, 37: 0, 232: 3, 281: 3}, {23: 4, 128: 2, 270: 4, 271: 2, 441: 3}
_FUTEX_WAITS, _FILE_LOCKS, _CPU_CLOCKS = (0, 6, 9, 11, 13), (6, 7, 37, 38), (2, 3)
#: `gettimeofday`, `time` and `clock_gettime`.
_CLOCKS = (96, 201, _CLOCK_GETTIME)
#: The argument that holds the flags of `open`; `creat` has none.
_OPENS = {2: 1, 257: 2, 85: None}
#: For calls that change what a path names: the arguments with each directory and path.
_CHANGES: dict[int, list[tuple[int | None, int]]] = {
    **{number: [(None, 0)] for number in (76, 83, 84, 87, 90, 92, 94, 133)},
    **{number: [(0, 1)] for number in (258, 259, 260, 263, 268)},
    82: [(None, 0), (None, 1)],
    86: [(None, 1)],
    88: [(None, 1)],
    264: [(0, 1), (2, 3)],
    316: [(0, 1), (2, 3)],
    265: [(2, 3)],
    266: [(1, 2)],
}
_MKDIRS = (83, 258)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long] * 4
_info = ctypes.create_string_buffer(88)


def _signed(argument: int) -> int:
    return ctypes.c_int(argument).value


class _Observer:
    def __init__(self) -> None:
        self.obstacle: str | None = None
        #: The files and folders that the program made under a name that was free.
        self.made: set[str] = set()
        self._calls, self._started = 0, time.monotonic()
        self._clock_reads: list[float] = []
        self._entered: dict[int, tuple[int, list[int]]] = {}
        self._own_output = {os.path.realpath(f"/proc/self/fd/{it}") for it in (1, 2)}

    def on_stop(self, thread: int, status: int) -> int:
        """Returns the signal to pass on."""
        number, event = os.WSTOPSIG(status), status >> 16
        if number != signal.SIGTRAP | 0x80 and not event:
            return number
        if self.obstacle:
            return 0
        if _libc.ptrace(_GET_SYSCALL_INFO, thread, len(_info), ctypes.addressof(_info)) < 0:
            if ctypes.get_errno() != errno.ESRCH:
                self.obstacle = "cannot be watched on this kernel"
            return 0
        stage, arch, _, stack, first, *arguments = struct.unpack_from("<BxxxI2Qq6Q", _info)
        try:
            if arch != _X86_64:
                self.obstacle = "makes 32-bit system calls"
            elif event == _EXEC_EVENT:
                _hide_vdso(thread, stack)
            elif stage == _ENTRY:
                self._entered[thread] = first, arguments
                self.obstacle = self._on_entry(first, arguments)
            elif stage == _EXIT and thread in self._entered:
                self.obstacle = self._on_exit(thread, *self._entered.pop(thread), first)
        except OSError:
            self.obstacle = "hides from pagelab what it does"
        return 0

    def on_end(self) -> None:
        seconds = time.monotonic() - self._started
        if len({int(10 * at / seconds) for at in self._clock_reads}) >= _MOST_TENTHS:
            self.obstacle = self.obstacle or _READS_CLOCK
        if kept := min(filter(os.path.lexists, self.made), default=None):
            self.obstacle = self.obstacle or f"writes {kept}"

    def _on_entry(self, call: int, arguments: list[int]) -> str | None:
        self._calls += 1
        if call in _CLOCKS and not (call == _CLOCK_GETTIME and arguments[0] in _CPU_CLOCKS):
            self._clock_reads.append(time.monotonic() - self._started)
        if len(self._clock_reads) > _MOST_CLOCK_READS:
            return _READS_CLOCK
        if self._calls > _MOST_CALLS:
            return "makes too many system calls to watch them all"
        if call == _SOCKET and arguments[0] != _AF_UNIX:
            return "opens a network socket"
        if call == _FCNTL and arguments[1] in _FILE_LOCKS:
            return "locks a file"
        if (
            (call in _MILLISECONDS and _signed(arguments[_MILLISECONDS[call]]) > 0)
            or (call in _TIMEOUTS and arguments[_TIMEOUTS[call]])
            or (call == _FUTEX and arguments[1] & 0x7F in _FUTEX_WAITS and arguments[3])
        ):
            return _WAITS
        return _OBSTACLES.get(call)

    def _on_exit(self, thread: int, call: int, arguments: list[int], result: int) -> str | None:
        if call == _CONNECT and result != -errno.ENOENT:  # libc looks for nscd.
            return "connects to a socket"
        if result < 0:
            return None
        if call in _OPENS:
            at = _OPENS[call]
            return self._on_open(thread, result, os.O_WRONLY if at is None else arguments[at])
        for folder, name in _CHANGES.get(call, ()):
            path = _path(thread, None if folder is None else arguments[folder], arguments[name])
            # Only `mkdtemp`'s mode: `mkdir -p` would share a folder that is named by the time.
            if call in _MKDIRS and arguments[name + 1] & 0o777 == 0o700:
                self.made.add(path)
            elif obstacle := self._on_write(path):
                return obstacle
        return None

    def _on_open(self, thread: int, file: int, flags: int) -> str | None:
        link = Path(f"/proc/{thread}/fd/{file}")
        path, mode = str(link.readlink()), link.stat().st_mode
        if path in _HARMLESS_DEVICES or path.startswith(("/proc/", "pipe:")):
            return None
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return f"opens the device or pipe {path}"
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return None
        if flags & os.O_CREAT and flags & os.O_EXCL:
            self.made.add(path)
        is_written = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        return self._on_write(path) if is_written else None

    def _on_write(self, path: str) -> str | None:
        is_own = path in self._own_output or {path, *map(str, Path(path).parents)} & self.made
        return None if is_own else f"writes {path}"


def _path(thread: int, folder: int | None, address: int) -> str:
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
    is_relative = folder is not None and _signed(folder) != _AT_FDCWD
    whole = Path(f"/proc/{thread}", f"fd/{_signed(folder or 0)}" if is_relative else "cwd", name)
    return str(whole.parent.resolve() / whole.name)


def _hide_vdso(thread: int, stack: int) -> None:
    """Without the vDSO, libc reads the clock by a system call, which we see."""
    with Path(f"/proc/{thread}/mem").open("r+b", buffering=0) as memory:

        def word(at: int) -> int:
            return int.from_bytes(os.pread(memory.fileno(), 8, at), "little")

        at = stack + 8 * (word(stack) + 2)  # Past the count of arguments, and those.
        while word(at):
            at += 8
        at += 8  # Past the environment, to the auxiliary vector.
        while kind := word(at):
            if kind == _AT_SYSINFO_EHDR:
                os.pwrite(memory.fileno(), _AT_IGNORE.to_bytes(8, "little"), at)
            at += 16


def _start(
    program: str, arguments: list[str], environment: dict[str, str], ignored: dict[int, bool]
) -> tuple[int, bool]:
    """The program's PID, and whether we could attach to it."""
    found = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
    wait, go = os.pipe()
    if not (child := os.fork()):
        os.close(go)
        os.read(wait, 1)
        for each, is_ignored in {**ignored, signal.SIGCHLD: found}.items():
            signal.signal(each, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
        with suppress(OSError):
            os.execve(program, arguments, environment)
        os._exit(127)
    is_attached = _libc.ptrace(_SEIZE, child, 0, _OPTIONS) == 0
    os.close(go)
    return child, is_attached


def main(file: Path) -> None:
    observer = _Observer()
    child, is_attached = _start(*marshal.loads(file.read_bytes()))
    if not is_attached:
        observer.obstacle = "cannot be watched, because ptrace is not allowed here"
    while True:
        thread, status = os.waitpid(-1, _ALL_CHILDREN)
        if os.WIFSTOPPED(status):
            passed_on = observer.on_stop(thread, status)
            _libc.ptrace(_DETACH if observer.obstacle else _SYSCALL, thread, 0, passed_on)
        elif thread == child:
            break
    observer.on_end()
    answer = os.waitstatus_to_exitcode(status), observer.obstacle, sorted(observer.made)
    file.write_bytes(marshal.dumps((*answer, *os.times()[:2])))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
