"""The lines of `perf stat -j`. They are read pair by pair, since many are not valid JSON."""

import re

from pagelab.formats.numbers import PLAIN, plain
from pagelab.formats.perf_stat.rows import NO_COUNT, Row

_PAIR = re.compile(rf'"([\w-]+)"\s*:\s*(?:"((?:[^"\\]|\\.)*)"|({PLAIN}))')
_CPU_PLACES = ("cpu", "core", "cache", "cluster", "die", "socket", "node")


def json_row(number: int, line: str) -> Row | None:
    pairs = {key: text or figure for key, text, figure in _PAIR.findall(line)}
    count, share = pairs.get("counter-value", ""), pairs.get("pcnt-running", "")
    if not (pairs.get("event") and re.fullmatch(f"{PLAIN}|{NO_COUNT}", count)):
        return None
    time = pairs.get("interval") or pairs.get("timestamp") or "0"
    run = pairs.get("event-runtime") or pairs.get("runtime") or "0"
    if not all(re.fullmatch(PLAIN, text) for text in (share, time, run)):
        return None
    cpus = next((pairs[key] for key in _CPU_PLACES if key in pairs), "")
    return Row(
        number,
        pairs["event"].replace("\\/", "/"),
        count,
        pairs.get("unit", ""),
        time=plain(time) or None,
        place=cpus or pairs.get("thread", ""),
        is_of_cpus=bool(cpus),
        cgroup=pairs.get("cgroup", ""),
        running=float(plain(share) / 100),
        run_nanoseconds=int(plain(run)),
        is_repeated="variance" in pairs,
        decimals=[count, share],
    )
