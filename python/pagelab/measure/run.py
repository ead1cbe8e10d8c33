"""One run of a program on a layout."""

from dataclasses import asdict, dataclass, replace

from pagelab.files import require_space, scratch_directory
from pagelab.host.machine import require_supported_platform
from pagelab.layouts.layout import Layout
from pagelab.measure.backing import BackingChoice, choose_backings
from pagelab.measure.evidence import Proof, read_evidence
from pagelab.measure.launch import Exit, Unattended, launch
from pagelab.measure.placement import Span
from pagelab.measure.plan import Plan
from pagelab.measure.program import find_program, require_preloadable, user_environment

_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.02, 0.01


@dataclass(frozen=True)
class RunResult:
    #: Its times leave out what gathering the proof took.
    exit: Exit
    proof: Proof
    placement: list[Span]

    @property
    def caveats(self) -> list[str]:
        share = self.proof.residual_overhead / self.exit.runtime
        overhead = (
            f"looks by child processes or threads, whose time stays in the runtime: {share:.0%}"
        )
        is_notable = share > _NOTABLE_SHARE and self.proof.residual_overhead > _NOTABLE_SECONDS
        return self.proof.caveats + ([overhead] if is_notable else [])

    def to_dict(self) -> dict[str, object]:
        return {
            "source": "measured",
            "exit_status": self.exit.status,
            "runtime": self.exit.runtime,
            "runtime_unit": "seconds",
            "user_time": self.exit.user_time,
            "system_time": self.exit.system_time,
            "faults": self.exit.faults,
            "missed_layout": self.proof.miss,
            **asdict(self.proof),
        }


def run_on_layout(
    arguments: list[str],
    layout: Layout,
    backing: BackingChoice = "auto",
    unattended: Unattended | None = None,
) -> RunResult:
    require_supported_platform()
    require_preloadable(find_program(arguments[0]))
    backings = choose_backings(layout, backing)
    with scratch_directory() as scratch:
        plan = Plan(scratch, layout, backings)
        ended = launch(arguments, plan.applied_to(user_environment()), unattended)
        evidence = read_evidence(plan, ended.pid)
        if unattended and evidence.proof.miss:
            require_space(scratch)
    ended = replace(
        ended,
        runtime=ended.runtime - evidence.delay,
        system_time=max(ended.system_time - evidence.looking_cpu_time, 0.0),
    )
    return RunResult(ended, evidence.proof, evidence.placement)
