"""Blanks the times, rates and dates in a program's output, which differ under Valgrind.

Natively, a coarse one may be the same in every run.
"""

import re

_NUMBER = r" *\d[\d.,:]*(e[-+]\d+)?"
_RATE_OR_UNIT = r"/s(ec)?\b|\d ?(s|ms|us|µs|ns|secs?)\b"
#: Any number in such a line may be a time, but for a checksum.
_TIMING = re.compile(rf"(?i)time|elapsed|took|second|{_RATE_OR_UNIT}")
_CHECKSUM_OR_NUMBER = re.compile(
    r"(?i)(?P<kept>(sum|hash|crc\d*|digest)[ :=]+(0x)?[\da-f]++\b"
    rf"(?![.,]\d| ?(\S*/s|[mµun]?s\b|\w*sec)))|{_NUMBER}"
)
#: These words have other meanings too, so only the number that follows counts.
_LABELLED = re.compile(
    r"(?i)\b(?P<kept>(real|user|sys|system|cpu)[\s:=]+(?=\d+[.,]\d)"
    r"|(wall|duration|latency|throughput|(done|finished|completed?|ran) (in|after))[\s:=]+)"
    + _NUMBER
)
_MONTH = r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(
    r"(?<![\d:])[ 0-2]?\d:[0-5]\d(:[0-6]\d([.,]\d+)?)?(?![\d:])"
    r"(( [AP]M)?( UTC| [A-Z]{1,3}T| [-+]\d{2,4})? 20\d\d\b| ?[AP]M)?"
    r"|\b(20\d\d[-/.][01]\d[-/.][0-3]\d|[0-3]?\d[/.][0-3]?\d[/.]20\d\d|[0-3]\d/[0-3]\d/\d\d)(?!\d)"
    r"|\b20\d\d[01]\d[0-3]\d[T_-][0-2]\d[0-5]\d[0-6]\d"
    rf"|\b[0-3]?\d[ /-]{_MONTH}[ /-]20\d\d:?|\b{_MONTH} +[0-3]?\d\b(, 20\d\d)?"
    r"|\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)(day|sday|nesday|rsday|urday)?\b"
)
#: Seconds since 1970, or a thousandth of them and so on.
_STAMP = re.compile(r"\b(?P<seconds>\d{10})(\.\d+|(\d{3}){,3})\b")
_MONTH_SECONDS = 30 * 24 * 3600


def without_times(line: str, written: float) -> str:
    """`written` is about when the line was printed, by which a time stamp is told from a sum."""

    def unstamped(it: re.Match[str]) -> str:
        return "0" if abs(int(it["seconds"]) - written) < _MONTH_SECONDS else it[0]

    line = _LABELLED.sub(r"\g<kept>0", _DATE.sub("0", _STAMP.sub(unstamped, line)))
    if _TIMING.search(line):
        return _CHECKSUM_OR_NUMBER.sub(lambda it: it["kept"] or "0", line)
    return line
