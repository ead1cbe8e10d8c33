"""The programs of `bursts.py`. Each function prepares one in the current folder."""

import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

_SOURCES = Path(__file__).with_name("programs")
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
_RUBY = """
h = {}; 3000000.times { |i| h[i * 7919] = i.to_s }
s = 0; 9000000.times { |i| s += h[i * 104729 % 3000000 * 7919].size }; p s
"""
_PHP = """
$a = []; for ($i = 0; $i < 5000000; $i++) $a["k" . ($i * 7919 % 5000011)] = $i * 31 % 1000003;
asort($a); $s = 0; foreach ($a as $k => $v) $s += strlen($k) + $a[$k]; echo $s;
"""
_LUA = """
local t = {} for i = 1, 3500000 do t[i] = {k = i * 104729 % 1000003} end
table.sort(t, function(a, b) return a.k < b.k end) print(t[5].k)
"""
_LUAJIT = """
local t = {} for i = 1, 4000000 do t[i * 7919] = {i} end
local s = 0 for i = 1, 60000000 do s = s + t[(i * 104729 % 4000000 + 1) * 7919][1] end print(s)
"""
_AWK = "{ c[substr($1, 2, 6)] += length($1) } END { for (k in c) n += c[k]; print n }"
_R = (
    "set.seed(1); x <- runif(2e7); "
    "for (i in 1:2) { o <- order(x); print(sum(x[o]) + mean(cumsum(x)) + var(x)) }; "
    "print(length(table(round(x * 1e5)[1:3e6])))"
)
_HASKELL = """
import Data.List
import qualified Data.Map as M
add m i = M.insertWith (+) (i * 7919 `mod` 1000003) i m
main = print (M.foldl' (+) 0 (foldl' add M.empty [1 .. 5000000 :: Int]))
"""
_MAGICK = "-limit thread 1 -seed 1 -size 4000x4000 plasma: -rotate 33 -transpose -blur 0x2"
_NUMPY = """
import numpy
generator = numpy.random.default_rng(1)
values, total = generator.random(1 << 24), 0
for at in generator.integers(0, 1 << 24, 8000000):
    total += values[at] * values[at // 3]
print(total, numpy.argsort(values)[5])
"""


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


def _haskell() -> list[str]:
    _built("ghc", "-v0", "-O", _file("map.hs", _HASKELL))
    return ["./map"]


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
#: Nothing in pagelab may be chosen to suit these. `make` does not install them.
UNSEEN: dict[str, Callable[[], list[str]]] = {
    "Ruby": lambda: ["ruby", "-e", _RUBY],
    "PHP": lambda: ["php", "-d", "memory_limit=4G", "-r", _PHP],
    "Lua": lambda: ["lua5.4", "-e", _LUA],
    "LuaJIT": lambda: ["luajit", "-e", _LUAJIT],
    "gawk": lambda: ["gawk", _AWK, _numbers(5_000_000)],
    "R": lambda: ["Rscript", "-e", _R],
    "Haskell": _haskell,
    "ImageMagick": lambda: ["convert", *_MAGICK.split(), "-format", "%#", "info:"],
    "NumPy": lambda: [sys.executable, "-c", _NUMPY],
    "brotli": lambda: ["brotli", "-q", "9", "-w", "24", "-c", _numbers(1_000_000)],
}
