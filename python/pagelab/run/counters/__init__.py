"""Counting events over a program's threads and children, in as many runs as the PMU needs."""

from pagelab.run.counters.access import why_no_counters, why_no_kernel_counts
from pagelab.run.counters.counting import Counter, counting_children, counting_process
from pagelab.run.counters.encoding import Encoding, Event, encode, events_here
from pagelab.run.counters.passes import Pass
from pagelab.run.counters.plan import CounterPlan
from pagelab.run.counters.planning import plan_counters, why_no_pmu

__all__ = [
    "Counter",
    "CounterPlan",
    "Encoding",
    "Event",
    "Pass",
    "counting_children",
    "counting_process",
    "encode",
    "events_here",
    "plan_counters",
    "why_no_counters",
    "why_no_kernel_counts",
    "why_no_pmu",
]
