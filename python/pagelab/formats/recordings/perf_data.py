"""Reads `perf.data` in a process of its own.

The library that decodes it trusts the file's counts and lengths, and Rust answers an allocation
that fails by ending the process. In ours, that could be a user's notebook.
"""

import signal
import subprocess
import sys
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError, file_errors
from pagelab.formats.recordings.profile import Profile

_REFUSED = 3
_READER = f"""
import sys
sys.path.append(sys.argv[1])
import _native
try:
    sys.stdout.buffer.write(_native.read_perf_data("/proc/self/fd/0").encode())
except (_native.Refusal, OSError) as error:
    sys.stdout.buffer.write(str(error).encode())
    sys.exit({_REFUSED})
"""


def read_perf_data(file: Path, name: Path) -> Profile:
    """`name` is what the user calls the file."""
    command = [sys.executable, "-I", "-S", "-c", _READER, str(Path(_native.__file__).parent)]
    # Passed open, since a name such as /dev/fd/5 means nothing there.
    with file_errors("read", name), file.open("rb") as opened:
        done = subprocess.run(command, stdin=opened, capture_output=True, check=False)
    if done.returncode == 0:
        return Profile.from_native(done.stdout.decode())
    cause = "it is damaged; record again, or read `perf script`'s output"
    if done.returncode == _REFUSED:
        cause = done.stdout.decode()
    elif done.returncode == -signal.SIGKILL:
        cause = "its reader was killed, perhaps for lack of memory; record a shorter run"
    raise PagelabError(f"cannot read {name}: {cause}")
