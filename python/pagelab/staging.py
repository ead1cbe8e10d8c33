"""A private folder for a file that is being written, and the access of the file it replaces."""

import errno
import fcntl
import itertools
import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CONTENTS, _LOCK = "contents", "lock"
_ACL = "system.posix_acl_access"
#: Who may read a file, beyond its mode: on a local disk, on NFS 4, and under SELinux.
_ACCESS_ATTRIBUTES = (_ACL, "system.nfs4_acl", "security.selinux")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a new name on the disk of `target`, which no other writer has and no user can read.

    A file that is created there gets the mode, group and ACL that it would get beside `target`.
    """
    folder = _new_folder(target)
    try:
        with (folder / _LOCK).open("x") as lock:
            with suppress(OSError):  # Where nothing can be locked, nothing seems abandoned either.
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield folder / _CONTENTS
            finally:
                (folder / _CONTENTS).unlink(missing_ok=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _new_folder(target: Path) -> Path:
    """The names are predictable, so that a retry finds what a killed writer left."""
    numbers = itertools.count()
    while True:
        name = f".pagelab-{zlib.crc32(os.fsencode(target.name)):08x}-{next(numbers)}.partial"
        folder = target.with_name(name)
        _remove_if_abandoned(folder)
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            return folder


def _remove_if_abandoned(folder: Path) -> None:
    """A writer holds the lock for as long as the contents exist, unless it has been killed."""
    with suppress(OSError):
        if folder.is_symlink():
            return
        with (folder / _LOCK).open("r+b", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), (folder / _LOCK).stat()):
                return
            (folder / _CONTENTS).unlink()
        shutil.rmtree(folder)


def copy_access(old: Path, new: Path) -> None:
    """Gives `new` the owner, group, mode and ACL of `old`, as far as we may; never wider access."""
    before = old.stat()
    for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
        with suppress(OSError):  # Only root gives a file away, and only a member to a group.
            os.chown(new, owner, group)
    mode, attributes = stat.S_IMODE(before.st_mode) & 0o777, _access_attributes(old)
    if new.stat().st_gid != before.st_gid:
        # The same bits would now let other people in.
        everyone = 0 if attributes.pop(_ACL, None) else mode & mode >> 3 & 0o7
        mode = mode & 0o700 | everyone << 3 | everyone
    inherited = _access_attributes(new)
    if _ACL in inherited:
        os.removexattr(new, _ACL)
    if stat.S_IMODE(new.stat().st_mode) != mode:  # FAT has one mode, and refuses to set any.
        new.chmod(mode)
    for name, value in attributes.items():
        if name == _ACL or inherited.get(name) != value:
            os.setxattr(new, name, value)


def _access_attributes(path: Path) -> dict[str, bytes]:
    found = {}
    for name in _ACCESS_ATTRIBUTES:
        try:
            found[name] = os.getxattr(path, name)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
    return found
