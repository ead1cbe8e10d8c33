"""`sim --sample` beside native runs and whole traces, on programs of about five seconds or more."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from markdown_table import print_table

_SOURCES = Path(__file__).with_name("programs")
_ENVIRONMENT = os.environ | {"PYTHONHASHSEED": "0", "LC_ALL": "C"}
_DICT = """
keys = 3_600_000
table = {key * 7919: str(key) for key in range(keys)}
print(sum(len(table[step * 104729 % keys * 7919]) for step in range(4 * keys)))
"""
_SQL = """
create table t(a integer primary key, b, c);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 1700000)
insert into t select i, i * 2654435761 % 4294967291, printf('%x', i * 40503 % 1000003) from n;
create index by_b on t(b);
select count(distinct c) from t;
select sum(length(u.c)) from t join t u on u.b = (t.a * 7919 % 1700000) * 2654435761 % 4294967291;
"""
_DUCKDB = """
import duckdb
db = duckdb.connect(config={"threads": 2})
db.sql("set enable_progress_bar = false")
groups = "select hash(i) % 8000000 k, count(*) c, sum(i) s from t group by k"
db.sql("create table t as select * from range(66000000) t(i)")
for _ in range(2):
    print(db.sql(f"select count(*), max(c), sum(s) from ({groups})").fetchall())
"""
_NODE = """
let state = 1, sum = 0;
const next = () => (state = (state * 48271) % 2147483647);
for (let round = 0; round < 26; round++) {
  const items = Array.from({ length: 400000 }, (_, at) => ({ key: next(), at }));
  sum += items.sort((one, other) => one.key - other.key)[5].at;
  const n = 200, cells = new Float64Array(n * n).map(next);
  for (let cell = 0; cell < 8 * n * n; cell++) {
    const row = Math.floor(cell / n) % n, column = cell % n;
    let product = 0;
    for (let at = 0; at < n; at++) product += cells[row * n + at] * cells[at * n + column];
    sum += product % 7;
  }
}
console.log(sum);
"""
_HEAVY_FILE = """
#include <algorithm>
#include <map>
#include <regex>
template <class T>
bool matches(const std::basic_string<T> &text, const std::basic_string<T> &rule) {
    return std::regex_search(text, std::basic_regex<T>(rule));
}
template bool matches(const std::string &, const std::string &);
template bool matches(const std::wstring &, const std::wstring &);
std::string without(const char *text, const std::regex &rule) {
    return std::regex_replace(text, rule, "");
}
template <class T> void order(std::vector<std::map<T, std::basic_string<T>>> &all) {
    std::stable_sort(all.begin(), all.end());
    std::sort(all.rbegin(), all.rend());
}
template void order(std::vector<std::map<char, std::string>> &);
template void order(std::vector<std::map<wchar_t, std::wstring>> &);
template void order(std::vector<std::map<char16_t, std::u16string>> &);
template void order(std::vector<std::map<char32_t, std::u32string>> &);
"""
#: The share of the touched regions that a layout may make huge.
_BUDGET = 0.25
_LAYOUT_TARGET = 0.95


def _file(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def _numbers(count: int) -> str:
    generator = random.Random(1)
    return _file(f"{count}.txt", "".join(f"{generator.getrandbits(60)}\n" for _ in range(count)))


def _built(*command: object) -> str:
    subprocess.run(list(map(str, command)), check=True, env=os.environ | {"CGO_ENABLED": "0"})
    return "."


def _redis() -> list[str]:
    """The work is a script of the server's own, so no client is traced with it."""
    work = (
        "for k = 0, 1200000 do redis.call('set', 'key:' .. k, k) end local sum = 0 "
        "for k = 0, 3600000 do sum = sum + redis.call('get', 'key:' .. k * 7919 % 1200000) end "
        "return sum"
    )
    client = "redis-cli -s socket"
    server = "redis-server --port 0 --unixsocket socket --save '' --busy-reply-threshold 0"
    ready = f"until {client} ping >/dev/null 2>&1; do sleep .05; done"
    return [
        "sh",
        "-c",
        f'{server} >log & {ready}; {client} eval "{work}" 0; {client} shutdown; wait',
    ]


def _go() -> list[str]:
    _built("go", "build", "-o", "heap", _SOURCES / "heap.go")
    return ["./heap", "1000"]


def _gathers() -> list[str]:
    _built("cc", "-O3", "-march=native", "-o", "gathers", _SOURCES / "gathers.c")
    return ["./gathers", "512", "35"]


PROGRAMS: dict[str, Callable[[], list[str]]] = {
    "Python": lambda: [sys.executable, "-S", "-c", _DICT],
    "xz": lambda: ["xz", "-6", "-T1", "-c", _numbers(500_000)],
    "SQLite": lambda: ["sqlite3", ":memory:", _SQL],
    "sort": lambda: ["sort", "--parallel=1", "-S1G", _numbers(12_000_000)],
    "g++": lambda: ["g++", "-O3", "-S", "-o-", _file("heavy.cc", _HEAVY_FILE)],
    "Redis": _redis,
    "JVM": lambda: [
        *("java", "-Xmx3g", "-cp", _built("javac", "-d", ".", _SOURCES / "Heap.java")),
        *("Heap", "1100"),
    ],
    "Go": _go,
    "DuckDB": lambda: [sys.executable, "-c", _DUCKDB],
    "AVX-512": _gathers,
    "Node": lambda: ["node", "-e", _NODE],
}


def timed(command: list[str]) -> tuple[float, int]:
    """Its seconds, and a hash of what it printed."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        subprocess.run(command, env=_ENVIRONMENT, stdout=output, stderr=output, check=True)
        seconds = time.perf_counter() - started
        output.seek(0)
        return seconds, hash(output.read())


def simulated(command: list[str], cpu: str, *flags: str) -> tuple[float, int, Any]:
    words = [sys.executable, "-m", "pagelab", "sim", f"--cpu={cpu}", "--design=4k", "--profile"]
    with Path("result.json").open("w") as result, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        # With its JSON on standard output, pagelab prints nothing else but warnings.
        words += ["--json=-", *flags, "--", *command]
        subprocess.run(words, env=_ENVIRONMENT, stdout=result, stderr=output, check=True)
        seconds = time.perf_counter() - started
        output.seek(0)
        printed = output.read().partition(b"pagelab: warning")[0]
    return seconds, hash(printed), json.loads(Path("result.json").read_text())


def walks_removed(chosen_by: Any, whole: Any) -> int:
    """By the whole trace's profile, if the hottest regions of the pools are made huge."""
    walks = {(it["area"], it["offset"]): it["walks"] for it in whole if it["offset"] is not None}
    ranked = sorted(
        (it for it in chosen_by if it["offset"] is not None), key=lambda it: -it["walks"]
    )
    chosen = ranked[: max(1, round(_BUDGET * len(walks)))]
    return sum(walks.get((it["area"], it["offset"]), 0) for it in chosen)


def whole_trace(name: str, command: list[str], cpu: str) -> Any:
    kept = Path(f"{name}-{cpu}.json")
    if not kept.exists():
        seconds, _, whole = simulated(command, cpu)
        kept.write_text(json.dumps(whole | {"seconds": seconds}))
    return json.loads(kept.read_text())


def layout_share(chosen_by: Any, whole: Any) -> float:
    ours, best = (walks_removed(it["profile"], whole["profile"]) for it in (chosen_by, whole))
    return ours / max(1, best)


def compare(name: str, options: argparse.Namespace, covered: list[bool]) -> list[str]:
    command = PROGRAMS[name]()
    whole = whole_trace(name, command, options.cpu)
    exact, rounds = whole["results"][0], []
    for _ in range(options.rounds):
        native, expected = timed(command)
        seconds, printed, sampled = simulated(command, options.cpu, "--sample")
        row = sampled["results"][0]
        figures = {"native": native, "time": seconds / native, "same": printed == expected}
        figures["instructions"] = sampled["instructions"] / whole["instructions"] - 1
        for count in ("walks", "l1_misses"):
            rate, interval = 1000 * exact[count] / whole["instructions"], row["intervals"][count]
            figures[count] = row[count] / exact[count] - 1
            figures[f"{count} rate"] = 1000 * row[count] / sampled["instructions"] / rate - 1
            covered.append(interval["low"] <= exact[count] <= interval["high"])
            covered.append(interval["rate_low"] <= rate <= interval["rate_high"])
        rounds.append(figures | {"layout": layout_share(row, exact)})
    layout, control = min(it["layout"] for it in rounds), ""
    if layout < _LAYOUT_TARGET:
        # Some programs place their data differently in each run, whoever traces them.
        again = whole_trace(f"{name}-again", command, options.cpu)["results"][0]
        control = f" ({layout_share(again, exact):.0%})"

    def middle(key: str) -> float:
        return statistics.median(it[key] for it in rounds)

    def worst(key: str) -> str:
        return f"{max((it[key] for it in rounds), key=abs):+.0%}"

    return [
        name,
        f"{middle('native'):.1f} s",
        f"{middle('time'):.2f}×",
        f"{whole['seconds'] / middle('native'):.1f}×",
        "same" if all(it["same"] for it in rounds) else "differs",
        f"{1000 * exact['walks'] / whole['instructions']:.2f}",
        *map(worst, ("walks rate", "l1_misses rate", "instructions", "walks", "l1_misses")),
        f"{layout:.0%}{control}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", default="skylake")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep the whole traces' counts"
    )
    options = parser.parse_args()
    rows, covered = [], list[bool]()
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        for name in options.programs:
            rows.append(compare(name, options, covered))
            print(*rows[-1], sep="\t", file=sys.stderr)
    header = ["program", "native", "sampled", "whole", "output", "walks PKI"]
    errors = ["walks PKI", "L1 MPKI", "instructions", "walks", "L1 misses"]
    header += [*(f"error: {it}" for it in errors), "layout"]
    print_table(header, rows)
    print(f"The 95% intervals covered {sum(covered)} of {len(covered)} true values.")


if __name__ == "__main__":
    main()
