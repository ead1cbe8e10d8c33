"""`runs.csv` and `native.csv`: the journal's samples, joined with their simulated counts."""

from collections.abc import Sequence

import pandas as pd

from pagelab.files import write_text
from pagelab.measure.placement import placement_mismatch
from pagelab.models.samples import INPUTS
from pagelab.runner.directory import StudyDirectory
from pagelab.runner.records import NATIVE, RunRecord, SimulationFile

_TIMES = ["runtime", "runtime_unit", "user_time", "system_time"]
_WHEN = ["phase", "repeat", "finished"]
_NATIVE_COLUMNS = [*_TIMES, "faults", *_WHEN]
_COUNTS = [*INPUTS, "faults", "energy", "counts_source", "counts_missing_because", "clock_hz"]
_COLUMNS = ["layout", *_TIMES, *_COUNTS, "pool_share", "huge_share", *_WHEN]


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
        if not run.rejected:
            fixed = {"runtime_unit": "seconds", "clock_hz": round(self._clock_hz)}
            self._rows.append(run.model_dump() | fixed | self._counts(run))

    def _counts(self, run: RunRecord) -> dict[str, object]:
        if self._simulation is None or self._simulation.trace is None or run.layout == NATIVE:
            return {"counts_missing_because": "the program has not been traced"}
        if run.split_by_forks:
            return {"counts_missing_because": "its huge pages were split after a fork"}
        if mismatch := placement_mismatch(
            self._simulation.trace.placement, self._touched, run.placement
        ):
            return {"counts_missing_because": mismatch}
        counts = self._simulation.counts[run.layout].model_dump(include=set(INPUTS))
        return counts | {"counts_source": "simulated"}

    def runs(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["layout"] != NATIVE]
        return pd.DataFrame(rows, columns=_COLUMNS).round(6).astype(dict.fromkeys(INPUTS, "Int64"))

    def native(self) -> pd.DataFrame:
        rows = [row for row in self._rows if row["layout"] == NATIVE]
        return pd.DataFrame(rows, columns=_NATIVE_COLUMNS).round(6)

    def write(self, directory: StudyDirectory) -> None:
        for table, path in (
            (self.runs(), directory.runs_table),
            (self.native(), directory.native_table),
        ):
            write_text(path, table.to_csv(index=False))
