"""A plan's passes, and how their readings become quantities."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from pagelab.formats.readings import Counts, Reading
from pagelab.host.events import Terms
from pagelab.run.counters.encoding import split_mode
from pagelab.run.counters.passes import Pass

# Less than this share of the time on a counter is no count, but an estimate.
_WHOLE_TIME = 0.999
_TOLERATED_SPREAD = 0.05
_MEASURES_OF_WORK = ("instructions", "cycles")
_NOT_FOLLOWED = (
    "no program started, or the kernel stopped counting one that gains privileges (as sudo does) "
    "or whose file is unreadable; run pagelab as root"
)


@dataclass(frozen=True)
class CounterPlan:
    #: At least one, though it may be empty. Run the program once for each.
    passes: list[Pass]
    #: Why a quantity or an extra event cannot be counted here.
    missing: dict[str, str]
    #: The other quantities, as sums of events by their labels.
    sums: dict[str, Terms] = field(default_factory=dict)
    #: The events that the kernel refuses.
    unsupported: tuple[str, ...] = ()
    #: The events that a hypervisor may accept and then not count.
    filterable: frozenset[str] = frozenset()
    #: Set on a hybrid processor.
    performance_cores: str = ""

    def combine(self, readings: Sequence[Mapping[str, Reading]]) -> Counts:
        """Joins the readings of the passes. An event that several counted gets their mean."""
        repeats: dict[str, list[Reading]] = {}
        for each in readings:
            for label, reading in each.items():
                repeats.setdefault(label, []).append(reading)
        events = {label: _mean(each) for label, each in repeats.items()}
        counts = Counts(missing=self.missing, caveats=self._disagreement(repeats))
        for quantity, terms in self.sums.items():
            reasons = (self._why_unusable(label, events) for label in terms)
            if reason := next(filter(None, reasons), None):
                counts.missing[quantity] = reason
            elif (total := sum(by * (events[it].value or 0) for it, by in terms.items())) < 0:
                counts.missing[quantity] = f"the difference of {' and '.join(terms)} is negative"
            else:
                counts.quantities[quantity] = float(total)
        terms_used = {label for terms in self.sums.values() for label in terms}
        for label, reading in events.items():
            is_doubtful = label not in terms_used and not reading.value
            if is_doubtful and (reason := self._why_unusable(label, events)):
                counts.missing[label] = reason
                events[label] = reading.model_copy(update={"value": None, "status": "not counted"})
        if partial := [label for label, it in events.items() if 0 < it.running < _WHOLE_TIME]:
            counts.caveats.append(
                f"These were counted for part of the time and scaled up: {', '.join(partial)}; "
                f"{self._remedy_for_sharing}."
            )
        refused = Reading(value=None, status="not supported")
        counts.events = events | dict.fromkeys(self.unsupported, refused)
        return counts

    @property
    def _remedy_for_sharing(self) -> str:
        if self.performance_cores:
            return (
                f"only the performance cores count, so keep the program on {self.performance_cores}"
                ", with --cores or taskset"
            )
        return "stop whatever else uses the counters, such as perf"

    def _why_unusable(self, label: str, events: Mapping[str, Reading]) -> str | None:
        if label not in events:
            return f"no run counted {label}"
        if events[label].running < _WHOLE_TIME:
            return (
                f"{label} had a counter for {events[label].running:.1%} of the time; "
                f"{self._remedy_for_sharing}"
            )
        if events[label].value is None:
            return _NOT_FOLLOWED
        name, _ = split_mode(label)
        modes = [reading for each, reading in events.items() if split_mode(each)[0] == name]
        if name in self.filterable and not any(reading.value for reading in modes):
            return (
                f"{name} counted nothing: either it never happened, or the hypervisor filters that "
                "event; use bare metal"
            )
        return None

    def _disagreement(self, repeats: Mapping[str, list[Reading]]) -> list[str]:
        for measure in _MEASURES_OF_WORK:
            sums = (self.sums.get(measure + mode, {}) for mode in ("", ":u"))
            for label in (label for terms in sums for label in terms):
                values = _whole_counts(repeats.get(label, []))
                if split_mode(label)[1] == ":k" or len(values) < 2 or not any(values):
                    continue
                if (spread := (max(values) - min(values)) / fmean(values)) > _TOLERATED_SPREAD:
                    return [
                        f"The runs that counted different events differ by {spread:.0%} in "
                        f"{measure}, so ratios between events may be off by as much; give the "
                        "program the same work each time, or let it run longer."
                    ]
        return []


def _whole_counts(readings: Iterable[Reading]) -> list[float]:
    return [it.value for it in readings if it.value is not None and it.running >= _WHOLE_TIME]


def _mean(readings: Sequence[Reading]) -> Reading:
    best = max(readings, key=lambda reading: (reading.value is not None, reading.running))
    values = _whole_counts(readings)
    return best.model_copy(update={"value": fmean(values)}) if len(set(values)) > 1 else best
