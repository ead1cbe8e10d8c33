"""What a campaign found: the contents of its `summary.json`, and all that its report shows."""

from typing import ClassVar

import pandas as pd
from pydantic import BaseModel

from pagelab.host.machine import Machine
from pagelab.sim.results import Simulation
from pagelab.stored import Document
from pagelab.study.verdict import Verdict

_KEYS = ["machine", "program", "input"]
_STUDY_COLUMNS = [
    *("samples", "runtime", "runtime_unit", "speedup", "speedup_low", "speedup_high", "outcome"),
    *("source", "model", "cv_max_error", "study"),
]
_COUNTS = ["accesses", "l1_misses", "l2_hits", "walks", "walk_refs", "walk_cycles"]
_PREDICTED = ["runtime", "low", "high", "speedup", "extrapolated"]


class SimulatedOnCpu(BaseModel):
    #: Within the campaign's directory, as are the other paths.
    report: str
    simulation: Simulation


class ProgramResult(BaseModel):
    """One program on one input. All its samples come from one kind of machine."""

    name: str
    program: str
    input: str | None
    command: list[str]
    machine: str
    study: str
    samples: int
    #: The median without pagelab, measured, in seconds.
    runtime: float
    verdict: Verdict
    model: str | None
    cv_max_error: float | None
    warnings: list[str]
    cpus: dict[str, SimulatedOnCpu]


class Campaign(Document):
    """The results of a campaign."""

    FORMAT: ClassVar[str] = "pagelab-campaign-summary"

    machines: dict[str, Machine]
    programs: list[ProgramResult]
    #: Why each job without a result has none.
    failures: dict[str, str]
    warnings: list[str]

    def studies(self) -> pd.DataFrame:
        """A row for each program and input. `speedup` is that of all-2M over today's run."""
        rows = [
            it.model_dump(include={*_KEYS, *_STUDY_COLUMNS})
            | {
                "runtime_unit": "seconds",
                "speedup": it.verdict.over_today.speedup.value,
                "speedup_low": it.verdict.over_today.speedup.low,
                "speedup_high": it.verdict.over_today.speedup.high,
                "outcome": it.verdict.outcome,
                "source": "measured",
            }
            for it in self.programs
        ]
        return pd.DataFrame(rows, columns=[*_KEYS, *_STUDY_COLUMNS])

    def designs(self) -> pd.DataFrame:
        """A row for each program, input, CPU and design."""
        rows = [
            it.model_dump(include=set(_KEYS))
            | {"cpu": cpu, "instructions": on.simulation.instructions, "counts_source": "simulated"}
            | result.model_dump(include={"design", *_COUNTS})
            | {f"predicted_{name}": getattr(result.prediction, name, None) for name in _PREDICTED}
            for it in self.programs
            for cpu, on in it.cpus.items()
            for result in on.simulation.results
        ]
        columns = [*_KEYS, "cpu", "design", "instructions", *_COUNTS, "counts_source"]
        return pd.DataFrame(rows, columns=columns + [f"predicted_{name}" for name in _PREDICTED])
