"""The experiments of "0sim: Preparing System Software for a World with Terabyte-scale Memories"."""

#: Each is the `RECIPE` in the file of that name.
NAMES = (
    "latency",
    "memcached",
    "fragmentation",
    "boot",
    "reclaim",
    "compaction",
    "compressibility",
    "validation",
)
