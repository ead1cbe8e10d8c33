"""The paper's Figure 7."""

from collections.abc import Mapping

from pagelab.big.recipes.distributions import describe, tail_plot
from pagelab.big.recipes.recipe import SIMULATED, Findings, Guest, Outcome, Recipe, Row
from pagelab.big.recipes.scripts import MEMCACHED, script
from pagelab.units import GIB, KIB

_PHASES = {"alone": "alone", "busy": "beside a busy loop", "compaction": "under compaction"}
_MOST_REQUESTS = 100_000


def _guests(memory: int) -> list[Guest]:
    count = min(memory // (512 * KIB), _MOST_REQUESTS)
    phases = f"""
        store="--socket /tmp/memcached --size $(percent 20) --value 30K"
        requests() {{ step requests $store --count {count} --interval 200000 --out "/out/$1.csv"; }}
        beside() {{
            nice -n 19 sh -c "while :; do $2; done" &
            requests "$1"
            kill $!
            wait $! 2>/dev/null || true
        }}

        # The values go into the holes of a hog, whose end leaves them scattered.
        mkfifo /tmp/ready
        pagelab-workload guest hold --size "$(percent 80)" --holes --ready /tmp/ready &
        hog=$!
        cat /tmp/ready
        step fill memcached $store
        kill $hog
        wait $hog 2>/dev/null || true

        counted alone requests alone
        counted busy beside busy :
        counted compaction beside compaction 'echo 1 >/proc/sys/vm/compact_memory'
    """
    quiet = """
        huge_pages never
        if [ ! -e /proc/sys/vm/compact_memory ]; then
            echo 'this kernel lacks CONFIG_COMPACTION' >&2
            exit 1
        fi
        proactiveness=/proc/sys/vm/compaction_proactiveness
        [ ! -e $proactiveness ] || echo 0 >$proactiveness
    """
    return [Guest("guest", script(quiet, MEMCACHED, phases), memory, ("memcached", "nice"))]


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    guest = outcomes["guest"]
    histograms = {name: guest.table(f"{phase}.csv") for phase, name in _PHASES.items()}
    rows: list[Row] = [
        {
            "requests": name,
            **describe(histograms[name]),
            "moved_pages": guest.growth(phase, "pgmigrate_success"),
            "source": SIMULATED,
        }
        for phase, name in _PHASES.items()
    ]
    warnings = [] if rows[-1]["moved_pages"] else ["compaction moved no page, and only scanned"]
    return Findings(rows, [tail_plot("requests", "A request to memcached", histograms)], warnings)


RECIPE = Recipe(
    "Request latency under compaction",
    "memcached's values lie scattered between free pages. A client asks for 30 KiB every 200,000 "
    "guest cycles, and counts latency from when each request was due. It runs alone, beside a "
    "busy loop, and beside a loop that has the kernel compact all memory. The guest has one "
    "processor, so both loops have the lowest priority, and the busy one shows how much of the "
    "delay is merely from sharing it.",
    4 * GIB,
    _guests,
    _analyse,
)
