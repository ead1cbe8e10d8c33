"""Tells the forms of a recording apart by their content."""

from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.files import StrPath, note_input, require_within_limit, scratch_directory
from pagelab.formats.recordings.mosmodel_bins import BINS_HEADER, read_bins
from pagelab.formats.recordings.perf_data import read_perf_data
from pagelab.formats.recordings.perf_text import read_perf_text
from pagelab.formats.recordings.profile import Profile
from pagelab.formats.recordings.recording import Recording
from pagelab.tables import read_text
from pagelab.units import MIB

_PERF_DATA = b"PERFILE2"
_FOREIGN_PERF_DATA = (b"2ELIFREP", b"PERFFILE")
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"PK\x03\x04")
_AS_TEXT = "save the output of `perf script`, and give that"


def read_recording(path: StrPath) -> Recording:
    """Reads `perf.data`, `perf script`, `perf mem report -D` or Mosmodel's bins."""
    path = Path(path)
    if path.is_dir():
        raise PagelabError(f"{path} is a directory; give a recording's file, or {_AS_TEXT}")
    note_input(path)
    if path.is_file():
        return _read(path, path)
    with scratch_directory() as scratch:  # A pipe cannot be read twice.
        copy = scratch / "recording"
        with file_errors("read", path), path.open("rb") as source, copy.open("wb") as target:
            while chunk := source.read(MIB):
                target.write(chunk)
                require_within_limit(target.tell(), path)
        return _read(copy, path)


def _read(file: Path, name: Path) -> Recording:
    with file_errors("read", name), file.open("rb") as opened:
        magic = opened.read(len(_PERF_DATA))
    if magic == _PERF_DATA:
        return _read_perf_data(file, name).misses(str(name))
    if magic.startswith(_COMPRESSED):
        raise PagelabError(f"{name} is compressed or an archive; unpack it first")
    if magic.startswith(_FOREIGN_PERF_DATA):
        raise PagelabError(f"{name} is from a big-endian machine or a very old perf; {_AS_TEXT}")
    text = read_text(file)
    if not text.strip():
        raise PagelabError(f"{name} is empty; record it again")
    if BINS_HEADER.search(text, endpos=4096):
        return read_bins(name, text)
    profile = read_perf_text(text, str(name))
    if not profile.groups:
        raise PagelabError(
            f"{name} holds no samples that pagelab can read; give perf.data, the output of "
            "`perf script` or `perf mem report -D`, or Mosmodel's mem_bins_2mb.csv"
        )
    return profile.misses(str(name))


def _read_perf_data(file: Path, name: Path) -> Profile:
    profile = read_perf_data(file, name)
    if not profile.groups and any("arm_spe" in event for event in profile.events):
        raise PagelabError(f"only perf can decode the Arm SPE samples in {name}; {_AS_TEXT}")
    return profile
