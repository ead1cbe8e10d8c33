"""The tail latency that a server's client prints."""

import re
from dataclasses import dataclass

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}
_UNIT = r"(?P<unit>ns|[uµμ]s|ms|s)(?:ecs?|econds)?\b"
_VALUE = r"(?P<value>\d+(?:\.\d+)?)(?![\d,]|\.\d)"
_PERCENTILE = r"(?P<percentile>9[59](?:\.\d+)?)"
#: As in `p99=1.2 msec`, `99%  1.2ms` (wrk), `99% in 0.0012 secs` (hey) or `p(95)=1.2ms` (k6).
_WITH_UNIT = re.compile(
    rf"(?:\bp\(?(?=9)|(?<![\w.])(?=9[\d.]+(?:%|th))){_PERCENTILE}(?:\)|%|th)?"
    rf"(?: percentile)?(?: latency| in)?[ \t:=]+{_VALUE} ?{_UNIT}",
    re.IGNORECASE,
)
#: Clients that give the unit in a heading: sysbench, YCSB and ApacheBench.
_UNDER_HEADING = [
    re.compile(rf"Latency \({_UNIT}\):.{{0,400}}?{_PERCENTILE}th percentile: +{_VALUE}", re.DOTALL),
    re.compile(rf"{_PERCENTILE}thPercentileLatency\({_UNIT}\), {_VALUE}"),
    re.compile(
        rf"certain time \({_UNIT}\).{{0,400}}?^ +(?P<percentile>99)% +{_VALUE}", re.S | re.M
    ),
]
#: A table's heading and the row that sums it up, in milliseconds: redis-benchmark's two forms, and
#: memtier_benchmark's. Each gives the groups of the heading, and of the row.
_TABLES = [
    (re.compile(r"latency summary \(msec\):\n(.*)\n(.*)"), r"\s+"),
    (re.compile(r'^("test".*)\n(?:".*\n)*(".*)', re.MULTILINE), ","),
    (re.compile(r"^(Type .*)\n(?:.*\n){1,9}?(Totals .*)", re.MULTILINE), r"\s{2,}"),
]


@dataclass(frozen=True)
class Latency:
    """Measured by the client."""

    #: None if the user's own expression found it.
    percentile: float | None
    #: In seconds; without a percentile, in the client's own unit.
    value: float


def find_tail_latency(printed: str) -> Latency | None:
    """The last figure for the 99th percentile, or else for the one nearest to it."""
    found = [
        Latency(float(it["percentile"]), float(it["value"]) * _SECONDS[it["unit"].lower()])
        for pattern in (_WITH_UNIT, *_UNDER_HEADING)
        for it in pattern.finditer(printed)
    ]
    for pattern, separator in _TABLES:
        for table in pattern.finditer(printed):
            cells = (re.split(separator, row.replace('"', "").strip()) for row in table.groups())
            found += [
                Latency(99, float(value) * 1e-3)
                for name, value in zip(*cells, strict=False)
                if re.match(r"p99(?![.\d])", name) and re.fullmatch(_VALUE, value)
            ]
    usable = [it for it in reversed(found) if it.value > 0]
    return min(usable, key=lambda it: abs((it.percentile or 0) - 99), default=None)
