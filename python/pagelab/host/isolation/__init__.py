"""Keeping a measurement to its own cores and node, and noticing what disturbs it."""

from pagelab.host.isolation.load import Watch, watching
from pagelab.host.isolation.pinning import Pinning, choose_pinning, other_cores, pinned
from pagelab.host.isolation.settings import Disturbance, disturbances
from pagelab.host.isolation.topology import format_list

__all__ = [
    "Disturbance",
    "Pinning",
    "Watch",
    "choose_pinning",
    "disturbances",
    "format_list",
    "other_cores",
    "pinned",
    "watching",
]
