"""`run`: a program on a mosaic of page sizes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.layouts.layout import Layout, Pool
from pagelab.layouts.rule import SizeRule
from pagelab.layouts.specs import build_layout
from pagelab.run.backing import BackingChoice, page_needs, pages_at_hand
from pagelab.run.on_layout import ObservedRun, RunResult, run_on_layout
from pagelab.run.perf_maps import naming_copied_code
from pagelab.run.plan import Conditions
from pagelab.run.program import Arguments, as_arguments, require_runnable


@dataclass(frozen=True)
class PinnedRunResult(ObservedRun):
    cores: list[int]
    node: int | None
    #: Each with its remedy.
    disturbances: list[str]

    @property
    def caveats(self) -> list[str]:
        return super().caveats + self.disturbances

    def to_dict(self) -> dict[str, object]:
        pinning = {"cores": self.cores, "node": self.node, "disturbances": self.disturbances}
        return super().to_dict() | pinning


def run(
    command: Arguments,
    *,
    layout: Layout | StrPath | None = None,
    huge: str | Iterable[str] = (),
    rule: SizeRule | None = None,
    backing: BackingChoice = "auto",
    reserve: bool = False,
    strict: bool = False,
    target: str | None = None,
    bases: Mapping[Pool, int] | None = None,
    cores: str | None = None,
    node: int | None = None,
) -> RunResult:
    """Runs a command on a layout, with our streams, and proves what backed its memory.

    A program that fails raises nothing: see `exit.status`, and `proof.miss`. With `cores`
    (`0-3,8`, `auto`, `auto:N`) or a NUMA `node`, it is pinned, and `caveats` says what may have
    disturbed it.
    """
    arguments, placed = as_arguments(command), build_layout(layout, huge=huge, bases=bases)
    if rule and placed.windows:
        raise PagelabError("--above chooses huge pages by itself; leave out the layout's windows")
    conditions = Conditions(backing, strict, target, rule)
    require_runnable(arguments)

    def run_once() -> RunResult:
        with (
            pages_at_hand(page_needs(placed, rule), backing, reserve) as chosen,
            naming_copied_code(placed),
        ):
            return run_on_layout(arguments, placed, replace(conditions, backing=chosen))

    if cores is None and node is None:
        return run_once()
    from pagelab.host import isolation  # Late, since it loads pydantic.

    pinning = isolation.choose_pinning(cores, node)
    assert pinning
    # Pinned first, so that hugetlb pages are reserved on the program's node.
    with isolation.pinned(pinning), isolation.watching(pinning.cpus) as watch:
        result = run_once()
    found = isolation.disturbances(pinning.cpus, pinning.node) + watch.disturbances()
    return PinnedRunResult(
        **vars(result), cores=pinning.cpus, node=node, disturbances=list(map(str, found))
    )
