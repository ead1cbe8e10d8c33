"""Makes a process that we started call `madvise` itself, which needs no privilege. x86-64 only.

One of its threads stops for the call, as under a debugger, so this is not for a service in use.
"""

import ctypes
import errno
import os
import signal
from functools import lru_cache

import numpy as np

from pagelab.run.in_place.held import Held, libc

_CONT, _GETREGS, _SETREGS, _DETACH, _SYSCALL = 7, 12, 13, 17, 24
_SEIZE, _INTERRUPT, _GETSIGMASK, _SETSIGMASK = 0x4206, 0x4207, 0x420A, 0x420B
#: Stops at system calls are marked, and the process dies with us, rather than run on our registers.
_OPTIONS = 0x1 | 0x100000
_AT_A_CALL, _EVENT_STOP, _ANY_CHILD = signal.SIGTRAP | 0x80, 128, 0x40000000
#: Places in `user_regs_struct`.
_RAX, _RDX, _RSI, _RDI, _ORIG_RAX, _RIP = 10, 12, 13, 14, 15, 16
_Registers = ctypes.c_long * 27
_MADVISE, _SYSCALL_INSTRUCTION = 28, b"\x0f\x05"


def _ptrace(request: int, pid: int, data: int = 0, address: int = 0) -> None:
    if libc.ptrace(request, pid, ctypes.c_void_p(address), ctypes.c_void_p(data)) < 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def _await(pid: int, resume: int, is_wanted: int) -> None:
    """Until the stop with this status. Signals that come first are passed on."""
    while os.WIFSTOPPED(status := os.waitpid(pid, _ANY_CHILD)[1]):
        is_event = status >> 16 == _EVENT_STOP
        if is_event if is_wanted == _EVENT_STOP else status >> 8 == is_wanted:
            return
        _ptrace(resume, pid, 0 if is_event else os.WSTOPSIG(status))
        if is_wanted == _EVENT_STOP:
            _ptrace(_INTERRUPT, pid)
    raise ProcessLookupError(errno.ESRCH, "it has ended")


@lru_cache(maxsize=256)
def _syscall_instruction(process: Held) -> int:
    """The kernel's own library has some."""
    for mapping in (it for it in process.mappings(with_sizes=False) if it.name == "[vdso]"):
        code = np.zeros(mapping.end - mapping.start, np.uint8)
        process.copy_out([(mapping.start, len(code))], code.ctypes.data)
        if (offset := code.tobytes().find(_SYSCALL_INSTRUCTION)) >= 0:
            return mapping.start + offset
    raise OSError(errno.ENOSYS, "no system call instruction")


def advise_from_inside(process: Held, address: int, length: int, advice: int) -> int:
    """As `Held.advise`."""
    # An interruption must not leave the thread with our registers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        if process.has_ended:
            return errno.ESRCH
        return _call(process.pid, _syscall_instruction(process), address, length, advice)
    except OSError as error:
        return error.errno or errno.ESRCH
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _call(pid: int, instruction: int, *arguments: int) -> int:
    saved, mask, all_signals = _Registers(), ctypes.c_long(), ctypes.c_long(-1)
    _ptrace(_SEIZE, pid, _OPTIONS)
    _ptrace(_INTERRUPT, pid)
    _await(pid, _CONT, _EVENT_STOP)
    _ptrace(_GETREGS, pid, ctypes.addressof(saved))
    _ptrace(_GETSIGMASK, pid, ctypes.addressof(mask), 8)
    _ptrace(_SETSIGMASK, pid, ctypes.addressof(all_signals), 8)
    ours = _Registers.from_buffer_copy(saved)
    ours[_RDI], ours[_RSI], ours[_RDX] = arguments
    # Without a call in progress, the kernel restarts none.
    ours[_RIP], ours[_RAX], ours[_ORIG_RAX] = instruction, _MADVISE, -1
    _ptrace(_SETREGS, pid, ctypes.addressof(ours))
    for _ in ("entry", "exit"):
        _ptrace(_SYSCALL, pid)
        _await(pid, _SYSCALL, _AT_A_CALL)
    _ptrace(_GETREGS, pid, ctypes.addressof(ours))
    # It leaves from the kind of stop that it entered, where an interrupted call is restarted.
    _ptrace(_INTERRUPT, pid)
    _ptrace(_CONT, pid)
    _await(pid, _CONT, _EVENT_STOP)
    _ptrace(_SETREGS, pid, ctypes.addressof(saved))
    _ptrace(_SETSIGMASK, pid, ctypes.addressof(mask), 8)
    _ptrace(_DETACH, pid)
    return max(0, -int(ours[_RAX]))
