"""Reads samples from the output of `perf script` and of `perf mem report -D`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pagelab.errors import PagelabError
from pagelab.formats.recordings.profile import Profile
from pagelab.formats.recordings.recording import UNKNOWN, Function

_MEM_HEADER = re.compile(r"^# PID\W+TID\W+IP\W+ADDR\b", re.MULTILINE)
_MEM_ROW = re.compile(
    r"\s*-?\d+(?P<separator>\W)\s*-?\d+\W0x(?P<ip>[0-9a-f]+)\W0x(?P<address>[0-9a-f]+)\W"
    r".*?\d\W0x(?P<source>[0-9a-f]+)\W(?P<module>[^:]*):(?P<function>.*)"
)
_TIME = re.compile(r"(?<!\S)\d+\.\d{6,9}:(?=\s)")
_LOST = re.compile(r"PERF_RECORD_LOST lost (\d{1,20})")
_EVENT = re.compile(r"(?<!\S)(\S+):(?=\s|$)")
_NUMBER = re.compile(r"(?<!\s)\s*(?<!\S)([0-9a-f]{1,16})(?!\S)")
_PERIOD = re.compile(r"[ \d]{9}\d(?= *$)")
_ONLY_IDS = re.compile(r"[-\d/\[\] ]*")
_CODE = re.compile(
    r"\s*(?P<function>.*?)(?:\+0x[0-9a-f]+)?(?:\s*(?<= )\((?P<module>[/\[].*)\))?\s*"
)
_AFTER_MODULE = re.compile(r"(?<=\)) +(?:[0-9a-f]+|\d+[KMG]|N/A)(?: +(?:\d+[KMG]|N/A))* *$")
#: perf pads addresses to this width, which tells them from names such as `add`.
_ADDRESS_WIDTH = 16
#: Wider than any of perf's padding. The expressions would take quadratic time over it.
_VAST_GAP = " " * 1000
#: A file with more lines than this before its first sample is something else.
_MOST_LEADING_LINES = 50_000


class _Sample(NamedTuple):
    event: str
    data_source: int
    period: int | None
    ip: int
    address: int
    function: Function


def read_perf_text(text: str, name: str) -> Profile:
    """A profile without samples if the text is neither."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    is_mem_report = _MEM_HEADER.search(text) or any(map(_MEM_ROW.match, lines[:1]))
    if not is_mem_report and _TIME.search(text) and not any("  " in line for line in lines):
        raise PagelabError(
            f"{name} has lost the spacing that tells perf's fields apart; save it again with "
            "`perf script -F +addr > FILE`, or give perf.data"
        )
    profile, skipped, has_periods = Profile(), 0, True
    for sample in _mem_samples(lines) if is_mem_report else _script_samples(lines):
        if sample is None:
            skipped += 1
            if skipped > _MOST_LEADING_LINES and not profile.groups:
                return profile
            continue
        event, data_source, period, ip, address, function = sample
        has_periods &= period is not None
        profile.add(event, data_source, period or 1, ip, address, function)
    profile.note_losses(sum(map(int, _LOST.findall(text))))
    if skipped:
        profile.caveats.append(f"Lines of {name} that are not samples are left out: {skipped:,}.")
    if not has_periods:
        profile.caveats.append(
            f"{name} gives no periods, so each sample counts once; that is right only if it was "
            "recorded with `-c`."
        )
    return profile


def _mem_samples(lines: list[str]) -> Iterator[_Sample | None]:
    is_first = True
    for row in map(_MEM_ROW.match, lines):
        if row is None:
            yield None
            continue
        address = row["address"]
        # A misplaced width in perf's format, used until it has set its default separator.
        if is_first and row["separator"] == " ":
            address = address.removeprefix("016") or "0"
        is_first = False
        function = _function(row["function"].strip(), row["module"])
        yield _Sample(
            "", int(row["source"], 16), None, int(row["ip"], 16), int(address, 16), function
        )


def _script_samples(lines: list[str]) -> Iterator[_Sample | None]:
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if not line.startswith("\t") and "PERF_RECORD_" not in line:
            # The first frame of a call chain is the sampled instruction.
            yield _script_sample(line, following if following.startswith("\t") else None)


def _script_sample(line: str, frame: str | None) -> _Sample | None:
    """The fields are optional, but have one order: time, period, event, addr, data_src, ip."""
    if _VAST_GAP in line or _VAST_GAP in (frame or ""):
        return None
    time = _TIME.search(line)
    rest = line[time.end() :] if time else line
    event = _EVENT.search(rest)
    if event:
        head, rest = rest[: event.start()], rest[event.end() :]
    else:
        head = rest[: next((it.start() for it in _padded_numbers(rest)), 0)]
    period = _PERIOD.search(head)
    rest = _AFTER_MODULE.sub("", rest)
    numbers = _padded_numbers(rest)
    if not (numbers or (frame and event)) or not (time or event or _ONLY_IDS.fullmatch(head)):
        return None
    decoded = next((it for it in numbers if rest[it.end() :].startswith(" |")), None)
    code = None
    if frame:
        code = _NUMBER.match(frame)
    elif numbers[-1] is not decoded:
        # An ip has one more space before it than a data address, and may have a name after it.
        is_wider = len(numbers[0][0]) > _ADDRESS_WIDTH + (numbers[0].start() > 0 or rest != line)
        if len(numbers) > 1 or is_wider or rest[numbers[-1].end() :].strip():
            code = numbers.pop()
    names = _CODE.fullmatch(code.string[code.end() :]) if code else None
    return _Sample(
        event=event[1] if event else "",
        data_source=int(decoded[1], 16) if decoded else 0,
        period=int(period[0].split()[-1]) if period else None,
        ip=int(code[1], 16) if code else 0,
        address=int(numbers[0][1], 16) if numbers and numbers[0] is not decoded else 0,
        function=_function(names["function"], names["module"]) if names else (UNKNOWN, UNKNOWN),
    )


def _padded_numbers(text: str) -> list[re.Match[str]]:
    return [number for number in _NUMBER.finditer(text) if len(number[0]) >= _ADDRESS_WIDTH]


def _function(function: str | None, module: str | None) -> Function:
    def known(name: str | None) -> str:
        return name if name and name != "???" else UNKNOWN

    return known(function), known(module)
