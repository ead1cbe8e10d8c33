"""`runs.csv` and `native.csv`: the journal's samples, joined with their counts."""

from collections.abc import Sequence

import pandas as pd

from pagelab.files import write_text
from pagelab.measure.placement import placement_mismatch
from pagelab.models.samples import INPUTS
from pagelab.runner.directory import StudyDirectory
from pagelab.runner.records import NATIVE, RunRecord, SimulationFile

_TIMES = ["runtime", "runtime_unit", "user_time", "system_time"]
_WHEN = ["phase", "repeat", "finished"]
_NATIVE_COLUMNS = [*_TIMES, "faults", "energy", "merit", *_WHEN]
_COUNTS = [*INPUTS, "faults", "energy", "counts_source", "counts_missing_because", "clock_hz"]
_COLUMNS = ["layout", *_TIMES, *_COUNTS, "merit", "pool_share", "huge_share", *_WHEN]
_WHOLE = dict.fromkeys(INPUTS, "Int64")


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    numbers = table.astype({"energy": float, "merit": float})
    return numbers.round(6).assign(merit=numbers["merit"])


class SampleTables:
    def __init__(
        self, runs: Sequence[RunRecord], simulation: SimulationFile | None, clock_hz: float
    ) -> None:
        self._simulation, self._clock_hz = simulation, clock_hz
        self._touched = (
            sorted(region.address for region in simulation.profile) if simulation else []
        )
        self._rows: list[dict[str, object]] = []
        for run in runs:
            self.add(run)

    def add(self, run: RunRecord) -> None:
        if not run.rejected and run.phase != "threads":
            fixed = {"runtime_unit": "seconds", "clock_hz": round(self._clock_hz)}
            self._rows.append(run.model_dump() | fixed | self._counts(run))

    def _counts(self, run: RunRecord) -> dict[str, object]:
        """A column has one source: what the PMU failed to count is not filled in."""
        wanted = [name for name in INPUTS if name not in run.counts]
        simulated = self._simulated(run) if wanted else {}
        if isinstance(simulated, str):
            filled, reason = {}, run.counts_missing_because or simulated
        else:
            filled, reason = {it: simulated[it] for it in wanted}, run.counts_missing_because
        source = "simulated" if filled else None
        if any(value is not None for value in run.counts.values()):
            source = "measured" + "".join(f", {name} simulated" for name in filled)
        return {**run.counts, **filled, "counts_source": source, "counts_missing_because": reason}

    def _simulated(self, run: RunRecord) -> dict[str, int] | str:
        """The counts, or why there are none."""
        if self._simulation is None or self._simulation.trace is None or run.layout == NATIVE:
            return "the program has not been traced"
        if run.split_by_forks:
            return "its huge pages were split after a fork"
        traced = self._simulation.trace.placement
        mismatch = placement_mismatch(traced, self._touched, run.placement)
        return mismatch or self._simulation.counts[run.layout].model_dump(include=set(INPUTS))

    def runs(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["layout"] != NATIVE]
        return pd.DataFrame(rows, columns=_COLUMNS).pipe(_tidy).astype(_WHOLE)

    def native(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["layout"] == NATIVE]
        return pd.DataFrame(rows, columns=_NATIVE_COLUMNS).pipe(_tidy)

    def write(self, directory: StudyDirectory) -> None:
        for table, path in (
            (self.runs(), directory.runs_table),
            (self.native(), directory.native_table),
        ):
            write_text(path, table.to_csv(index=False))
