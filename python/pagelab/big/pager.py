"""The pager's own process, which keeps the store."""

import json
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from sysconfig import get_config_var

from pagelab.big.settings import PagerSettings
from pagelab.big.statistics import PagerStatistics
from pagelab.errors import PagelabError
from pagelab.files import scratch_directory

_PACKAGE = Path(__file__).parent.parent
_SERVER = _PACKAGE / "_pager"
_LIBRARY = _PACKAGE / f"_pager_preload{get_config_var('EXT_SUFFIX')}"


class Pager:
    """It answers each line with its statistics, and ends the run when its input ends."""

    def __init__(self, process: "subprocess.Popen[bytes]", directory: Path) -> None:
        self.process = process
        self.failure: str | None = None
        self._directory = directory
        self._lock = threading.Lock()
        self._latest: PagerStatistics | None = None

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        libraries = [str(self._directory / "pager.so"), inherited.get("LD_PRELOAD")]
        return {**inherited, "LD_PRELOAD": ":".join(filter(None, libraries))}

    def statistics(self) -> PagerStatistics:
        assert self.process.stdin
        assert self.process.stdout
        with self._lock, suppress(BrokenPipeError, ValueError):
            self.process.stdin.write(b"\n")
            reply = json.loads(self.process.stdout.readline())
            self.failure = reply["failure"]
            self._latest = PagerStatistics(**reply["statistics"])
        if self._latest is None:
            raise PagelabError(self.failure or "the pager could not start")
        return self._latest


@contextmanager
def running_pager(settings: PagerSettings) -> Iterator[Pager]:
    if not (_SERVER.exists() and _LIBRARY.exists()):
        raise PagelabError("this installation lacks the pager; run `make setup`")
    with scratch_directory() as directory:
        (directory / "pager.so").symlink_to(_LIBRARY)
        request = json.dumps(asdict(settings) | {"directory": directory}, default=str)
        pipes = subprocess.PIPE
        with subprocess.Popen([_SERVER, request], 0, stdin=pipes, stdout=pipes) as process:
            pager = Pager(process, directory)
            pager.statistics()
            yield pager
            pager.statistics()
    if pager.failure:
        raise PagelabError(pager.failure)
