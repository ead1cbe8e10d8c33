"""What makes a program a server: how it gets its load, and how that load is judged."""

import math
import re

from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.run.latency import Latency, find_tail_latency
from pagelab.run.verbatim import Verbatim

_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_NUMBER = re.compile(rf"{_GROUPED.pattern}(?!\d)|\d+(\.\d+)?([eE][-+]?\d+)?")


class Service(BaseModel):
    """The commands are for the shell, and find the server's PID in `PAGELAB_SERVER`."""

    #: The server is measured while this runs.
    client: Verbatim
    #: Repeated until it succeeds. By default, the server is ready once it listens on a socket.
    ready: Verbatim | None = None
    #: Runs before the client, unmeasured.
    load: Verbatim | None = None
    #: Makes the server exit. By default, its processes get SIGTERM.
    stop: Verbatim | None = None
    #: A regular expression whose first group, in its last match, is the client's figure of merit.
    merit: Verbatim | None = None
    lower_is_better: bool = False
    #: The same for its tail latency. By default, the forms of the usual clients are read.
    latency: Verbatim | None = None

    def check(self) -> None:
        if not self.client.strip():
            raise PagelabError("--client is empty; give the command that sends the requests")
        if self.merit is None and self.lower_is_better:
            raise PagelabError("--lower-is-better describes a figure of merit; give --merit")
        _check_expression("--merit", self.merit, "([0-9.]+) requests per second")
        _check_expression("--latency", self.latency, "p99: ([0-9.]+)")

    def read_merit(self, printed: str) -> float:
        """Raises ValueError, with the reason, if the client printed none."""
        return _read_number("--merit", self.merit or "", printed)

    def read_latency(self, printed: str) -> Latency | None:
        """Raises ValueError if the user's own expression finds none."""
        if self.latency is None:
            return find_tail_latency(_as_lines(printed))
        return Latency(None, _read_number("--latency", self.latency, printed))


def _check_expression(option: str, expression: str | None, example: str) -> None:
    try:
        if expression is not None and not re.compile(expression).groups:
            raise PagelabError(f"{option} needs brackets around the number, as in '{example}'")
    except re.error as error:
        raise PagelabError(f"{option} is not a regular expression: {error}") from error


def _as_lines(printed: str) -> str:
    """Progress lines end in a bare carriage return."""
    return re.sub("\r\n?", "\n", printed)


def _read_number(option: str, expression: str, printed: str) -> float:
    matches = list(re.finditer(expression, _as_lines(printed), re.MULTILINE))
    if not matches:
        raise ValueError(f"{option} matches nothing that the client printed")
    text = (matches[-1][1] or "").strip()
    if whole := _number_cut_by(matches[-1]):
        raise ValueError(f"{option} found {text!r}, which is only part of {whole!r}")
    try:
        number = float(text.replace(",", "" if _GROUPED.fullmatch(text) else "."))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ValueError(f"{option} found {text!r}, which is not a number above 0")
    return number


def _number_cut_by(match: re.Match[str]) -> str | None:
    """`.*([0-9.]+)` takes a number's last digit, and `([0-9.]+)` one group of 1,234,567.

    A separator that the expression itself matches is taken to end the number.
    """
    text, (start, end) = match.string, match.span(1)
    for number in _NUMBER.finditer(text, text.rfind("\n", 0, start) + 1):
        for edge, is_open in ((start, start == match.start()), (end, end == match.end())):
            is_inside = number.start() < edge < number.end()
            if is_inside and (is_open or text[edge - 1 : edge + 1].isdigit()):
                return number[0]
    return None
