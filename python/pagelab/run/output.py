"""The files that hold what unattended programs print."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pagelab.errors import file_errors
from pagelab.files import require_space
from pagelab.masking import mask_output
from pagelab.run.launch import Command, Exit, Unattended, launch
from pagelab.run.program import user_environment


@dataclass(frozen=True)
class Output:
    folder: Path
    #: On the monotonic clock, for all that runs.
    deadline: float = math.inf

    def streams(
        self, name: str, stdin: Path | None = None, timeout: float | None = None
    ) -> Unattended:
        stdout, stderr = (self.folder / f"{name}.{stream}" for stream in ("stdout", "stderr"))
        return Unattended(stdin or Path(os.devnull), stdout, stderr, timeout, self.deadline)

    def shell(
        self,
        name: str,
        line: str,
        timeout: float | None = None,
        variables: Mapping[str, str] = {},
        afterwards: ExitStack | None = None,
    ) -> Exit:
        """Runs the shell command that the option `name` gave."""
        command = Command(["sh", "-c", line], {**user_environment(), **variables})
        return launch(command, self.streams(name, timeout=timeout), afterwards)

    def printed(self, name: str) -> str:
        """All that such a command printed."""
        files = self.streams(name)
        with file_errors("read", files.stdout):
            printed = b"\n".join(it.read_bytes() for it in (files.stderr, files.stdout))
        return printed.decode(errors="replace")

    def shell_failure(self, name: str, ended: Exit) -> str | None:
        failure = self.explain(ended.failure, self.streams(name))
        return failure and f"the --{name} command {failure}"

    def explain(self, failure: str | None, streams: Unattended) -> str | None:
        """Adds the last words of a process that failed. A full disk is an error of its own."""
        return failure and self._with_last_words(failure, streams.stderr)

    def explain_server(self, failure: str, streams: Unattended) -> str:
        """Many servers log to standard output."""
        return self._with_last_words(failure, streams.stderr, streams.stdout)

    def _with_last_words(self, failure: str, *files: Path) -> str:
        require_space(self.folder)
        last_words = next(filter(None, map(_last_line, files)), None)
        return f"{failure} (it said: {last_words})" if last_words else failure


def _last_line(path: Path) -> str:
    with file_errors("read", path), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        line = "".join(file.read().decode(errors="replace").strip().splitlines()[-1:])
    return mask_output(line)[-300:]
