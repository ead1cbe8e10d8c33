"""A small valid input of each kind, for the fuzzer to damage. A name starts with its reader's."""

import gzip
import json
import os
import struct
from pathlib import Path

ROOT = Path(__file__).parents[1]
EVENTS = ["cycles", "instructions", "dtlb_load_misses.walk_active", "page-faults"]
COUNTS = dict(zip(EVENTS, [9000000, 7000000, 800000, 600], strict=True))
PERF_TEXT = "".join(
    [
        " Performance counter stats for 'prog' (3 runs):\n\n",
        "              1.50 msec task-clock     #    0.9 CPUs utilized  ( +-  1.00% )\n",
        *(f"{count:>18,}      {name}      (50.00%)\n" for name, count in COUNTS.items()),
        "\n       1.500000000 seconds time elapsed\n\n       1.200000000 seconds user\n",
    ]
)
PERF_CSV = "".join(f"{count},,{name},1000000,50.00,,\n" for name, count in COUNTS.items())
PERF_INTERVALS = "".join(
    f"{second}.000100000,CPU{cpu},{line}\n"
    for second in (1, 2)
    for cpu in (0, 1)
    for line in PERF_CSV.splitlines()
)
PERF_JSON = "".join(
    json.dumps({"counter-value": f"{count}.0", "unit": "", "event": name, "pcnt-running": 50.0})
    + "\n"
    for name, count in COUNTS.items()
)
SAMPLES = "layout,runtime,l2_hits,walks,walk_cycles\n" + "".join(
    f"l{it},{9000 + 85 * it + it % 3},{50 - it},{it},{40 * it}\n" for it in range(1, 7)
)
TEXTS = {
    "layout": "type,pageSize,startOffset,endOffset\nbrk,-1,0,1G\nbrk,2097152,0,4194304\n",
    "layout-lists": "pool_type,pool_size,ragions_list_2mb,offset_2mb,ragions_list_1gb,offset_1gb\n"
    "brk,4GB,[0-8,12],0,[1],0\nmmap,200MB,[],0,[],0\n",
    "layout-flags": "-fps 1GB -bps 90112 -aps 2GB -as1 0 -ae1 0 -as2 2MB -ae2 4MB\n",
    "spec": "mmap:1G-2G:1G",
    "base": "mmap:2G",
    "size": "1,024.0 MiB",
    "duration": "1.5e2 ms",
    "count": "1,500.5K",
    "cores": "{0}-{0},{0}".format(min(os.sched_getaffinity(0))),
    "design": "tps:threshold=50%,vector_bits=16,l2.entries=1536,levels=5,memory=1G",
    "design-nested": "thp:host_pages=2M,splintered=0.25,cores=2,caches.1.size=1M,l1.ways=4",
    "design-fragmented": "mthp:memory=1G,fragmentation=0.5,compaction=false",
    "design-rivals": "colt:entries=8\nl3-tlb:entries=65536\nrmm\nreservation:threshold=50%",
    "merit": "GET: 12,345.67 requests per second, p50=0.1 msec\r\n",
    "script": "#!/bin/sh\r\necho 1 >/out/a\r\n",
    "samples": SAMPLES,
    "samples-saved": "Results 2024\n"
    + SAMPLES.replace("runtime", "Runtime (ms)").replace(",", ";").replace(";9", ";9,")
    + "Total;1;2;3;4\n",
    "samples-events": "name\tcycles:u\tdtlb_load_misses.walk_active:u\tseconds-elapsed\n"
    + "".join(f"l{it}\t9,00{it},000\t{it}00,000\t1.{it}\n" for it in range(1, 5)),
    "cpu": (ROOT / "python/pagelab/host/presets/skylake.toml").read_text(),
    "campaign": (ROOT / "examples/campaign.toml").read_text(),
    "stat": PERF_TEXT,
    "stat-csv": PERF_CSV,
    "stat-intervals": PERF_INTERVALS,
    "stat-json": PERF_JSON,
    "recording": "".join(
        f"            prog  71/71  10.00000{it}:          3 stlb_miss_loads:     "
        f"2000002{it}0000           40100{it} main+0x1 (/bin/prog)\n"
        for it in range(3)
    ),
    "recording-mem": "# PID, TID, IP, ADDR, LOCAL WEIGHT, DSRC, SYMBOL\n"
    + "71 71 0x401000 0x200000200000 225 0x11a68100242 /bin/prog:main\n" * 2,
    "recording-bins": "PAGE_NUMBER,PAGE_TYPE,NUM_ACCESSES\n0,brk,10\n3,anon,7\n0,unknown,1\n",
    "buddyinfo": "Node 0, zone   Normal" + "    120" * 11 + "\n",
    "trace-lackey": "==1== Lackey\n" + "I  00401000,3\n L 7ff000120,8\n S 00601040,4\n" * 4,
    "trace-pin": "0x401000: R 0x7ff000120\n0x401003: W 0x601040\n" * 4 + "#eof\n",
    "trace-dinero": "i 401000 3\nr 7ff000120 8\nw 601040 4\n" * 4,
}
DRMEMTRACE = [(25, 0, 7), (22, 4, 1), (24, 4, 1), (10, 3, 0x401000), (0, 8, 0x601040), (26, 0, 0)]
VALID = {name: text.encode() for name, text in TEXTS.items()} | {
    "trace-drmemtrace": b"".join(struct.pack("<HHQ", *it) for it in DRMEMTRACE),
    "trace-champsim": struct.pack("<8Q", 0x7F0000401000, 0, 0x7F0000601040, 0, 0, 0, 0, 0) * 4,
    "trace-gz": gzip.compress(TEXTS["trace-lackey"].encode(), mtime=0),
}


def _padded(text):
    return text + bytes(8 - len(text) % 8)


def _string(text):
    return struct.pack("<I", len(_padded(text))) + _padded(text)


def _record(kind, body, misc=2):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def _perf_data():
    """As Linux's perf.data-file-format.txt has it: the file, and the stream for a pipe."""
    ip_tid_time_addr_period = 0x10F
    attribute = struct.pack("<IIQQQ", 4, 64, 0x11D0, 1, ip_tid_time_addr_period) + bytes(32)
    mapping = struct.pack("<IIQQQ24xII", 7, 7, 0x400000, 4096, 0, 5, 2) + _padded(b"/bin/prog")
    records = _record(3, struct.pack("<II", 7, 7) + _padded(b"prog"), misc=0x2002)
    records += _record(10, mapping) + _record(7, struct.pack("<IIIIQ", 8, 7, 8, 7, 1))
    for it in range(3):
        records += _record(9, struct.pack("<QIIQQQ", 0x400100, 7 + it, 7, it, it << 21, 3))
    records += _record(71, struct.pack("<QQQIIII", 8, 0, 0, 0, 7, 0, 0)) + bytes(8)  # AUXTRACE
    records += _record(2, struct.pack("<QQ", 1, 2)) + _record(68, b"")
    events = struct.pack("<II", 1, 64) + attribute + struct.pack("<I", 1)
    features = {
        2: _record(0, struct.pack("<i", -1) + bytes(range(1, 25)) + _padded(b"/bin/prog")),
        3: _string(b"elsewhere"),
        12: events + _string(b"stlb_miss_loads") + struct.pack("<Q", 1),
    }
    stream = b"PERFILE2" + struct.pack("<Q", 16) + _record(64, attribute + struct.pack("<Q", 1))
    stream += b"".join(_record(80, struct.pack("<Q", bit) + it) for bit, it in features.items())
    sections = (104, 80, 184, len(records), 0, 0)
    file = b"PERFILE2" + struct.pack("<9Q24x", 104, 80, *sections, sum(1 << it for it in features))
    file += attribute + bytes(16) + records
    at = len(file) + 16 * len(features)
    for feature in features.values():
        file += struct.pack("<QQ", at, len(feature))
        at += len(feature)
    return file + b"".join(features.values()), stream + records


PERF_DATA, PERF_STREAM = _perf_data()
BZIMAGE = bytes(0x1F1) + struct.pack("<B2xI10x4s48xH", 1, 4, b"HdrS", 1) + bytes(600)
