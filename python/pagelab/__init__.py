"""A lab for virtual-memory performance on Linux.

The names in `__all__` are the public interface; the submodules are not.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pagelab.advice.results import Advice
    from pagelab.big.guest.results import GuestRun
    from pagelab.big.recipes.results import RecipeResult
    from pagelab.big.results import BigRun
    from pagelab.big.statistics import PagerStatistics
    from pagelab.campaigns.results import Campaign
    from pagelab.errors import PagelabError
    from pagelab.host.cpu import Cpu, load_cpu
    from pagelab.layouts.formats import read_layout, read_layouts, write_layout
    from pagelab.layouts.layout import Layout, Window
    from pagelab.layouts.rule import SizeRule
    from pagelab.layouts.specs import build_layout
    from pagelab.measure.run import RunResult
    from pagelab.models.fitted import Fit
    from pagelab.models.mmu.results import Stat
    from pagelab.runner.summary import Study
    from pagelab.sim.python_design import Design, MissBatch
    from pagelab.sim.recording import TraceInfo
    from pagelab.sim.results import Simulation
    from pagelab.workflows.advising import advise
    from pagelab.workflows.campaigning import campaign
    from pagelab.workflows.doctor import Diagnosis, doctor
    from pagelab.workflows.guests import big_boot
    from pagelab.workflows.modelling import fit, import_mosmodel, load_fit, predict
    from pagelab.workflows.mosalloc import run_like_mosalloc
    from pagelab.workflows.paged_runs import big_run
    from pagelab.workflows.recipes import big_recipe
    from pagelab.workflows.reporting import build_report, export_figures
    from pagelab.workflows.running import run
    from pagelab.workflows.simulation import (
        import_trace,
        simulate,
        simulate_command,
        trace,
        write_sim_report,
    )
    from pagelab.workflows.stat.command import stat
    from pagelab.workflows.stat.files import stat_files, write_stat_report
    from pagelab.workflows.stat.process import stat_process
    from pagelab.workflows.study_steps import Progress
    from pagelab.workflows.studying import study
    from pagelab.workflows.workloads import workload_command

__all__ = [
    "Advice",
    "BigRun",
    "Campaign",
    "Cpu",
    "Design",
    "Diagnosis",
    "Fit",
    "GuestRun",
    "Layout",
    "MissBatch",
    "PagelabError",
    "PagerStatistics",
    "Progress",
    "RecipeResult",
    "RunResult",
    "Simulation",
    "SizeRule",
    "Stat",
    "Study",
    "TraceInfo",
    "Window",
    "advise",
    "big_boot",
    "big_recipe",
    "big_run",
    "build_layout",
    "build_report",
    "campaign",
    "doctor",
    "export_figures",
    "fit",
    "import_mosmodel",
    "import_trace",
    "load_cpu",
    "load_fit",
    "predict",
    "read_layout",
    "read_layouts",
    "run",
    "run_like_mosalloc",
    "simulate",
    "simulate_command",
    "stat",
    "stat_files",
    "stat_process",
    "study",
    "trace",
    "workload_command",
    "write_layout",
    "write_sim_report",
    "write_stat_report",
]

# Loaded on first use, so that `pagelab run` does not wait for pandas and scikit-learn.
_HOMES = {
    "big.guest.results": ["GuestRun"],
    "advice.results": ["Advice"],
    "big.recipes.results": ["RecipeResult"],
    "big.results": ["BigRun"],
    "big.statistics": ["PagerStatistics"],
    "campaigns.results": ["Campaign"],
    "errors": ["PagelabError"],
    "host.cpu": ["Cpu", "load_cpu"],
    "layouts.formats": ["read_layout", "read_layouts", "write_layout"],
    "layouts.layout": ["Layout", "Window"],
    "layouts.rule": ["SizeRule"],
    "layouts.specs": ["build_layout"],
    "measure.run": ["RunResult"],
    "models.fitted": ["Fit"],
    "models.mmu.results": ["Stat"],
    "runner.summary": ["Study"],
    "sim.recording": ["TraceInfo"],
    "sim.python_design": ["Design", "MissBatch"],
    "sim.results": ["Simulation"],
    "workflows.campaigning": ["campaign"],
    "workflows.doctor": ["Diagnosis", "doctor"],
    "workflows.guests": ["big_boot"],
    "workflows.advising": ["advise"],
    "workflows.modelling": ["fit", "import_mosmodel", "load_fit", "predict"],
    "workflows.mosalloc": ["run_like_mosalloc"],
    "workflows.recipes": ["big_recipe"],
    "workflows.paged_runs": ["big_run"],
    "workflows.reporting": ["build_report", "export_figures"],
    "workflows.running": ["run"],
    "workflows.simulation": [
        "import_trace",
        "simulate",
        "simulate_command",
        "trace",
        "write_sim_report",
    ],
    "workflows.stat.command": ["stat"],
    "workflows.stat.files": ["stat_files", "write_stat_report"],
    "workflows.stat.process": ["stat_process"],
    "workflows.study_steps": ["Progress"],
    "workflows.studying": ["study"],
    "workflows.workloads": ["workload_command"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"pagelab.{home}"), name)
        raise AttributeError(f"module 'pagelab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
