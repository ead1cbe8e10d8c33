"""Pieces of shell that the recipes share."""

import textwrap

#: With its header it fills a size class of memcached, and one of Redis's allocator.
VALUE = "500K"
_PREAMBLE = """\
    set -eu
    echo 1 >/proc/sys/vm/overcommit_memory
    # A terabyte of malloc's 1 MiB blocks can exceed the default.
    echo 2000000000 >/proc/sys/vm/max_map_count
    # In KiB, less what the programs need for themselves.
    available=$(($(awk '/^MemAvailable/ { print $2 }' /proc/meminfo) - 32768))

    percent() { echo "$((available / 100 * $1))K"; }
    step() { pagelab-workload guest "$@" >/dev/null; }
    huge_pages() {
        thp=/sys/kernel/mm/transparent_hugepage/enabled
        [ ! -e $thp ] || echo "$1" >$thp
    }
    counted() {
        phase=$1
        shift
        cat /proc/vmstat >"/out/$phase.before.vmstat"
        "$@"
        cat /proc/vmstat >"/out/$phase.after.vmstat"
    }
"""
_ENDING = """
    if grep -q '^oom_kill [1-9]' /proc/vmstat; then
        echo 'it ran out of memory, and the kernel killed a process' >&2
        exit 1
    fi
"""
MEMCACHED = """
    memcached -u root -s /tmp/memcached -t 1 -M -m $((available / 1024)) \\
        -o no_lru_crawler,no_lru_maintainer &
"""
REDIS = """
    redis-server --port 0 --unixsocket /tmp/redis --dir /tmp --save '' --rdbchecksum no \\
        --logfile /tmp/redis.log &
"""


def script(*pieces: str) -> str:
    return "".join(map(textwrap.dedent, [_PREAMBLE, *pieces, _ENDING]))
