"""A file that is written again stays whole and as private as it was, whatever befalls a writer."""

import errno
import os
import stat
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import pagelab
from pagelab.files import replacing, write_text
from support import PAGELAB

NOBODY, ACL, DEFAULT_ACL = 65534, "system.posix_acl_access", "system.posix_acl_default"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs the privilege to change users")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def let_nobody_read(path, attribute):
    """The kernel's form of `u::rwx,u:65534:r,g::-,m::r,o::-`."""
    entries = [(1, 7, -1), (2, 4, NOBODY), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *it) for it in entries)
    try:
        os.setxattr(path, attribute, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("the disk has no support for ACLs")
    return value


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_text("old")
    return tmp_path / "file"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
def test_the_mode_is_kept_and_no_one_can_look_in_on_the_way(old, mode):
    old.chmod(mode)
    with replacing(old) as partial:
        partial.write_text("new")
        assert mode_of(partial.parent) == 0o700
    assert (old.read_text(), mode_of(old), list(old.parent.iterdir())) == ("new", mode, [old])


def test_a_new_file_gets_what_any_other_would(tmp_path):
    let_nobody_read(tmp_path, DEFAULT_ACL)
    (tmp_path / "plain").write_text("")
    write_text(tmp_path / "ours", "")
    plain, ours = (
        (mode_of(tmp_path / it), os.getxattr(tmp_path / it, ACL)) for it in ("plain", "ours")
    )
    assert ours == plain


def test_an_acl_is_kept(old):
    value = let_nobody_read(old, ACL)
    write_text(old, "new")
    assert os.getxattr(old, ACL) == value


def test_the_folders_acl_is_not_gained(old):
    old.chmod(0o640)
    let_nobody_read(old.parent, DEFAULT_ACL)
    write_text(old, "new")
    assert ACL not in os.listxattr(old)


@as_root
def test_owner_and_group_are_kept(old):
    os.chown(old, NOBODY, NOBODY - 1)
    write_text(old, "new")
    assert (old.stat().st_uid, old.stat().st_gid) == (NOBODY, NOBODY - 1)


@as_root
def test_a_group_that_cannot_be_kept_does_not_pass_its_access_on(unprivileged):
    folder, options = unprivileged
    (path := folder / "r.json").touch()
    os.chown(path, NOBODY, 0)
    path.chmod(0o640)
    command = [*options.pop("prefix"), PAGELAB, "sim", "--list", "--json", path]
    subprocess.run(command, check=True, capture_output=True, **options)
    assert (path.stat().st_gid, mode_of(path)) == (NOBODY, 0o600)


def test_a_link_stays_a_link(old):
    (link := old.with_name("link")).symlink_to(old.name)
    old.chmod(0o600)
    write_text(link, "new")
    assert (link.is_symlink(), old.read_text(), mode_of(old)) == (True, "new", 0o600)


def test_a_loop_of_links_is_explained(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(pagelab.PagelabError, match="symbolic links"):
        write_text(tmp_path / "loop", "")


def test_the_longest_name_can_be_written(tmp_path):
    write_text(tmp_path / ("x" * 255), "new")
    assert (tmp_path / ("x" * 255)).read_text() == "new"


def test_of_two_writers_the_last_wins_whole(old):
    with replacing(old) as first, first.open("w", buffering=1) as file:
        file.write("first\n")
        write_text(old, "the second, which is longer")
        assert old.read_text() == "the second, which is longer"
        file.write("again\n")
    assert (old.read_text(), list(old.parent.iterdir())) == ("first\nagain\n", [old])


def test_an_interrupted_writer_leaves_the_old_file(old):
    with suppress(KeyboardInterrupt), replacing(old) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert (old.read_text(), list(old.parent.iterdir())) == ("old", [old])


def test_the_next_writer_removes_what_a_killed_one_left(old):
    source = f"""import os, pathlib, pagelab.files
with pagelab.files.replacing(pathlib.Path({str(old)!r})) as it:
    it.write_text("half"); os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", source], check=False).returncode == -9
    assert (old.read_text(), len(list(old.parent.iterdir()))) == ("old", 2)
    write_text(old, "new")
    assert list(old.parent.iterdir()) == [old]


def test_a_pipe_and_a_device_get_the_bytes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "new")
        assert reader.read() == "new"
    write_text(Path(os.devnull), "new")
    assert pipe.is_fifo()
    assert Path(os.devnull).is_char_device()


def test_a_descriptor_is_appended_to_as_the_shell_opened_it(old):
    with old.open("a") as file:
        write_text(Path(f"/dev/fd/{file.fileno()}"), " new")
        file.write(" later")
    assert old.read_text() == "old new later"
