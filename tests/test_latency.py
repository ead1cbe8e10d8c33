"""The tail latency in what clients print, and its place in a decision."""

import subprocess

import pytest

from pagelab.run.latency import Latency
from pagelab.run.service import Service
from pagelab.study.downsides import tail_latency
from pagelab.timing.records import RunRecord
from support import output_of, wait_until

FORMS = {
    "wrk": "  Latency Distribution\n     50%  250.00us\n     90%  1.10ms\n     99%    5.80ms\n",
    "wrk2": " 50.000%    1.00ms\n 99.000%    5.80ms\n 99.900%    9.00ms\n 99.990%   12.00ms\n",
    "hey": "Latency distribution:\n  95% in 0.0031 secs\n  99% in 0.0058 secs\n",
    "key and value": "GET: 1000 requests per second, p50=1.0 msec p99=5800us p99.9=9 ms\r",
    "k6": "http_req_duration: avg=1ms p(95)=3ms p(99)=5.8ms",
    "sysbench": "Latency (ms):\n   min:  0.1\n   max:  20\n   99th percentile:   5.80\n",
    "YCSB": "[READ], 95thPercentileLatency(us), 3000\n[READ], 99thPercentileLatency(us), 5800\n",
    "memtier": (
        "Type   Ops/sec   Hits/sec   p50 Latency   p99 Latency   p99.9 Latency\n-----\n"
        "Sets   100.00    ---        1.00000       7.00000       9.00000\n"
        "Totals 1100.00   10.00      1.00000       5.80000       9.00000\n"
    ).replace("Totals ", "Totals  "),
    "the last of several": "p99: 9 ms\np99: 5.8 ms\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_the_usual_forms_are_read(form):
    found = Service(client="c").read_latency(FORMS[form])
    assert (found.percentile, found.value) == (99, pytest.approx(0.0058))


@pytest.mark.parametrize(
    "printed",
    [
        "",
        "hit rate 99% 12 shards",
        "199% 3 ms",
        "latency average = 0.2 ms",
        "p99=1,234 us",
        "p50=1 ms",
    ],
)
def test_other_figures_are_not_taken_for_it(printed):
    assert Service(client="c").read_latency(printed) is None


@pytest.mark.parametrize("flags", [[], ["--csv"]])
def test_redis_benchmark_is_read(tmp_path, flags):
    socket = tmp_path / "socket"
    command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(socket.exists, "Redis")
            printed = output_of(
                ["redis-benchmark", "-s", socket, "-t", "set,get", "-n", "500", *flags]
            )
        finally:
            server.terminate()
    last_row = printed.replace('"', "").replace(",", " ").strip().splitlines()[-1]
    assert Service(client="c").read_latency(printed) == Latency(
        99, float(last_row.split()[-2]) * 1e-3
    )


def test_the_users_expression_must_match():
    service = Service(client="c", latency=r"worst (\d+)")
    assert service.read_latency("worst 12 p99=1ms") == Latency(None, 12)
    with pytest.raises(ValueError, match="--latency matches nothing"):
        service.read_latency("p99=1ms")


def test_a_longer_tail_is_a_ratio_above_one():
    common = {"phase": "baselines", "runtime": 1, "user_time": 1, "system_time": 0, "faults": 0}
    samples = [
        RunRecord(layout=name, round=at, latency=Latency(99, value + at / 1e5), **common)
        for at in range(5)
        for name, value in (("native", 0.002), ("change", 0.003))
    ]
    found = tail_latency(samples, "change")
    assert 1.45 < found.ratio.low < found.ratio.high < 1.5
    assert (found.today, found.changed) == pytest.approx((0.00202, 0.00302))
