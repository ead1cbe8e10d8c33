"""What makes a program a server: how it gets its load, and how that load is judged."""

import math
import re

from pydantic import BaseModel

from pagelab.errors import PagelabError

_GROUPED = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")


class Service(BaseModel):
    """The commands are for the shell, and find the server's PID in `PAGELAB_SERVER`."""

    #: The server is measured while this runs.
    client: str
    #: Repeated until it succeeds. By default, the server is ready once it listens on a socket.
    ready: str | None = None
    #: Runs before the client, unmeasured.
    load: str | None = None
    #: Makes the server exit. By default, its processes get SIGTERM.
    stop: str | None = None
    #: A regular expression whose first group, in its last match, is the client's figure of merit.
    merit: str | None = None
    lower_is_better: bool = False

    def check(self) -> None:
        if not self.client.strip():
            raise PagelabError("--client is empty; give the command that sends the requests")
        if self.merit is None:
            if self.lower_is_better:
                raise PagelabError("--lower-is-better describes a figure of merit; give --merit")
            return
        try:
            groups = re.compile(self.merit).groups
        except re.error as error:
            raise PagelabError(f"--merit is not a regular expression: {error}") from error
        if not groups:
            raise PagelabError(
                "--merit needs brackets around the number, as in '([0-9.]+) requests per second'"
            )

    def read_merit(self, printed: str) -> float:
        """Raises ValueError, with the reason, if the client printed none."""
        # Progress lines end in a bare carriage return.
        matches = list(re.finditer(self.merit or "", re.sub("\r\n?", "\n", printed), re.MULTILINE))
        if not matches:
            raise ValueError("--merit matches nothing that the client printed")
        text = (matches[-1][1] or "").strip()
        try:
            merit = float(text.replace(",", "" if _GROUPED.fullmatch(text) else "."))
        except ValueError:
            merit = math.nan
        if not 0 < merit < math.inf:
            raise ValueError(f"--merit found {text!r}, which is not a number above 0")
        return merit
