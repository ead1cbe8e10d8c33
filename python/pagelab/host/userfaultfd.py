"""What this user may do with userfaultfd, found by trying."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

_SYS_USERFAULTFD = 323
_USER_MODE_ONLY = 1
_USERFAULTFD_IOC_NEW = 0xAA00
_UFFDIO_API, _API_VERSION = 0xC018AA3F, 0xAA
_FEATURE_MOVE = 1 << 16


def why_unavailable() -> str | None:
    """Why not even a program's own faults can be handled, and the remedy."""
    try:
        _offered_features()
    except OSError as error:
        if error.errno == errno.EINVAL:
            return why_no_kernel_faults()
        return (
            f"`big` needs userfaultfd, which fails here ({error.strerror}); use a kernel with "
            "CONFIG_USERFAULTFD, and in a container a seccomp profile that allows the call"
        )
    return None


def why_no_kernel_faults() -> str | None:
    try:
        _features(0)
    except OSError:
        return (
            "this user may not handle the faults of system calls, which `big run` must; "
            "run `sudo sysctl vm.unprivileged_userfaultfd=1`, get read and write access to "
            "/dev/userfaultfd (Linux 6.1), or run as root (CAP_SYS_PTRACE)"
        )
    return None


def can_move() -> bool:
    return bool(_offered_features() & _FEATURE_MOVE)


def _offered_features() -> int:
    try:
        return _features(0)
    except PermissionError:
        # Before Linux 5.11 this flag is invalid.
        return _features(_USER_MODE_ONLY)


def _open(flags: int) -> int:
    file: int = ctypes.CDLL(None, use_errno=True).syscall(_SYS_USERFAULTFD, flags)
    if file >= 0:
        return file
    code = ctypes.get_errno()
    # From Linux 6.1, access to this device stands in for the privilege.
    with suppress(OSError), Path("/dev/userfaultfd").open("r+b", buffering=0) as device:
        return fcntl.ioctl(device, _USERFAULTFD_IOC_NEW, flags)
    raise OSError(code, os.strerror(code))


def _features(flags: int) -> int:
    file = _open(flags | os.O_CLOEXEC)
    try:
        reply = fcntl.ioctl(file, _UFFDIO_API, struct.pack("3Q", _API_VERSION, 0, 0))
    finally:
        os.close(file)
    return int(struct.unpack("3Q", reply)[1])
