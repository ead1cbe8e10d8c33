import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import emit, format_table, require_writable, stdout_kept_for, warn
from pagelab.errors import PagelabError

if TYPE_CHECKING:
    from pagelab.sim.simulator import DesignResult

_COUNTS = ("accesses", "l1_misses", "l2_hits", "walks", "walk_refs", "walk_cycles")
_HOTTEST_REGIONS = 10


def sim(
    source: Annotated[
        list[str], Argument(metavar="TRACE | -- PROGRAM [ARGS]...", show_default=False)
    ],
    cpu: options.CpuName = "host",
    design: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Everything on one page size: 4k, 2m or 1g. [default: 4k, 2m]"),
    ] = None,
    layout: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A layout file; repeat for more.")
    ] = None,
    huge: options.Huge = None,
    profile: Annotated[bool, Option("--profile", help="Count misses by 2 MiB region.")] = False,
    format: Annotated[Literal["pagelab"], Option(help="The format of TRACE.")] = "pagelab",
    detail: options.Detail = "pages",
    no_pools: options.NoPools = False,
    target: options.Target = None,
    json: options.Json = None,
) -> None:
    """Simulate TLB misses and page walks, from a trace or for a program."""
    require_writable(json)
    layouts = {str(path): pagelab.read_layout(path) for path in layout or []}
    if huge:
        layouts["+".join(huge)] = pagelab.build_layout(huge=huge)
    # The parser drops the `--` that tells a program from a trace.
    if "--" in sys.argv:
        with stdout_kept_for(json):
            simulation = pagelab.simulate_command(
                source,
                cpu=cpu,
                designs=design or (),
                layouts=layouts,
                profile=profile,
                detail=detail,
                pools=not no_pools,
                target=target,
            )
    elif len(source) > 1 or no_pools or target or detail != "pages":
        raise PagelabError(
            "give one trace, or `--` and a program; --detail, --no-pools and --target "
            "need the latter"
        )
    else:
        simulation = pagelab.simulate(
            source[0], cpu=cpu, designs=design or (), layouts=layouts, profile=profile
        )
    for caveat in simulation.caveats:
        warn(caveat)
    approximate = "; walk_cycles is approximate" if simulation.detail == "pages" else ""
    rows = [
        [each.design, *(f"{getattr(each, name):,}" for name in _COUNTS)]
        for each in simulation.results
    ]
    parts = [
        f"Simulated on {simulation.cpu}: {simulation.instructions:,} instructions{approximate}.",
        format_table(["design", *_COUNTS], rows),
        *(_hottest(result) for result in simulation.results if result.profile),
    ]
    emit(simulation.to_dict(), json, "\n\n".join(parts))


def _hottest(result: "DesignResult") -> str:
    regions = sorted(result.profile or [], key=lambda region: -region.walks)[:_HOTTEST_REGIONS]
    rows = [
        [
            region.label(),
            f"{region.l2_hits:,}",
            f"{region.walks:,}",
            f"{region.walks / result.walks:.1%}",
        ]
        for region in regions
    ]
    return format_table([f"hottest regions, {result.design}", "l2_hits", "walks", "share"], rows)
