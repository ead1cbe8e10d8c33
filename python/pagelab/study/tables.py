"""`runs.csv`, `native.csv` and `threads.csv`: the journal's samples, joined with their counts."""

from collections.abc import Sequence
from itertools import zip_longest

import pandas as pd

from pagelab.formats.samples.table import read_samples
from pagelab.models.samples import INPUTS, LEVELLED
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import SimulationFile, counts_fetches
from pagelab.tables import write_table
from pagelab.timing.comparison import is_bound_by_cpu
from pagelab.timing.levelling import levelled_runtimes
from pagelab.timing.records import RunRecord, samples_of
from pagelab.timing.subject import ALL_1G, ALL_2M, ALL_4K, NATIVE

_TIMES = ["runtime", "runtime_unit", "user_time", "system_time"]
_WHEN = ["phase", "repeat", "finished", "round", "sliced", LEVELLED]
_NATIVE_COLUMNS = [*_TIMES, "faults", "energy", "merit", *_WHEN]
_COUNTS = [*INPUTS, "faults", "energy", "counts_source", "counts_missing_because", "clock_hz"]
_COLUMNS = ["layout", *_TIMES, *_COUNTS, "merit", "pool_share", "huge_share", *_WHEN]
_WHOLE = dict.fromkeys(INPUTS, "Int64")


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    numbers = table.astype({"energy": float, "merit": float, LEVELLED: float})
    return numbers.round(6).assign(merit=numbers["merit"])


class SampleTables:
    def __init__(
        self, runs: Sequence[RunRecord], simulation: SimulationFile | None, clock_hz: float
    ) -> None:
        self._simulation = simulation
        samples = samples_of(runs)
        #: The samples outside the sweep of thread counts, each with its levelled runtime.
        self.samples = [run for run in samples if not run.threads]
        self.levelled = levelled_runtimes(self.samples, is_bound_by_cpu(runs))
        self._layouts = {ALL_4K, ALL_2M, *(simulation.layouts if simulation else ())}
        fixed = {"runtime_unit": "seconds", "clock_hz": round(clock_hz)}
        swept = [run for run in samples if run.threads]
        self._rows = [
            run.model_dump(include={*_COLUMNS, "threads"})
            | fixed
            | self._counts(run)
            | {LEVELLED: level}
            for run, level in zip_longest(self.samples + swept, self.levelled)
        ]

    def _counts(self, run: RunRecord) -> dict[str, object]:
        """A column has one source: what the PMU failed to count is not filled in."""
        wanted = [name for name in INPUTS if name not in run.counts]
        with_fetches = counts_fetches(self._simulation, run.counts)
        simulated = self._simulated(run, with_fetches) if wanted else {}
        measured = {name: run.counts[name] for name in INPUTS if name in run.counts}
        for name, count in measured.items() if with_fetches else ():
            fetches = run.counts[f"fetch_{name}"]
            measured[name] = None if count is None or fetches is None else count + fetches
        reason = run.counts_missing_because
        filled: dict[str, int] = {}
        if isinstance(simulated, str):
            reason = reason or simulated
        else:
            filled = {it: simulated[it] for it in wanted}
        source = "simulated" if filled else None
        if any(value is not None for value in measured.values()):
            source = "measured" + "".join(f", {name} simulated" for name in filled)
        return {**measured, **filled, "counts_source": source, "counts_missing_because": reason}

    def _simulated(self, run: RunRecord, with_fetches: bool) -> dict[str, int] | str:
        """The counts, or why there are none."""
        if self._simulation is None or run.layout not in self._simulation.counts:
            return "the program has not been traced"
        reason = self._simulation.why_undescribed(run)
        result = self._simulation.counts[run.layout]
        result = result.with_fetches() if with_fetches else result
        return reason or result.model_dump(include=set(INPUTS))

    def runs(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["layout"] in self._layouts]
        return pd.DataFrame(rows, columns=_COLUMNS).pipe(_tidy).astype(_WHOLE)

    def native(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["layout"] == NATIVE]
        return pd.DataFrame(rows, columns=_NATIVE_COLUMNS).pipe(_tidy)

    def threads(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["threads"]]
        return pd.DataFrame(rows, columns=["threads", *_NATIVE_COLUMNS]).pipe(_tidy)

    def write(self, directory: StudyDirectory) -> None:
        tables = {directory.runs_table: self.runs(), directory.native_table: self.native()}
        if len(swept := self.threads()):
            tables[directory.threads_table] = swept
        for path, table in tables.items():
            write_table(path, table)


def scarce_counts(table: pd.DataFrame) -> list[str]:
    """The counts that at most half the layouts have. Models do better without them."""
    layouts = table["layout"].nunique()
    return [it for it in INPUTS if 2 * table.dropna(subset=it)["layout"].nunique() <= layouts]


def model_samples(table: pd.DataFrame, with_1g: bool = False) -> pd.DataFrame:
    """What a study's models are fitted to. The 1G layout is kept from them, to test them."""
    rows = table if with_1g else table[table["layout"] != ALL_1G]
    return read_samples(rows.drop(columns=scarce_counts(table)))
