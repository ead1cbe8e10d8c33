"""`trace` and `sim`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath, scratch_directory
from pagelab.host.cpu import Cpu, load_cpu
from pagelab.layouts.layout import Layout
from pagelab.layouts.specs import build_layout
from pagelab.measure.program import Arguments, as_arguments
from pagelab.sim.recording import Detail, TraceInfo, record_trace
from pagelab.sim.simulator import Simulation, replay, require_design


def trace(
    command: Arguments,
    output: StrPath,
    *,
    detail: Detail = "pages",
    layout: Layout | StrPath | None = None,
    pools: bool = True,
    target: str | None = None,
) -> TraceInfo:
    """Records a trace of a command, which gets our streams.

    One trace serves every layout with aligned windows. Give `layout` only if it sizes the pools or
    has windows that shift them. Without `pools`, the program keeps Valgrind's own addresses.
    """
    if (layout is not None or target is not None) and not pools:
        raise PagelabError("a layout or a target needs the pools; leave out it or --no-pools")
    placed = build_layout(layout) if pools else None
    return record_trace(as_arguments(command), Path(output), detail, placed, target=target)


def simulate(
    trace: StrPath,
    *,
    cpu: StrPath | Cpu = "host",
    designs: Iterable[str] = (),
    layouts: Mapping[str, Layout | StrPath] | None = None,
    profile: bool = False,
) -> Simulation:
    """Replays a trace under each design and each named layout; by default, `4k` and `2m`."""
    return replay(Path(trace), load_cpu(cpu), _choose(designs, layouts), profile)


def simulate_command(
    command: Arguments,
    *,
    cpu: StrPath | Cpu = "host",
    designs: Iterable[str] = (),
    layouts: Mapping[str, Layout | StrPath] | None = None,
    profile: bool = False,
    detail: Detail = "pages",
    pools: bool = True,
    target: str | None = None,
) -> Simulation:
    """Like `simulate`, on a trace that is recorded now and not kept."""
    chosen, loaded = _choose(designs, layouts), load_cpu(cpu)
    first_layout = next((each for each in chosen.values() if isinstance(each, Layout)), None)
    with scratch_directory() as scratch:
        trace(
            command,
            scratch / "trace",
            detail=detail,
            layout=first_layout,
            pools=pools,
            target=target,
        )
        return replay(scratch / "trace", loaded, chosen, profile)


def _choose(
    designs: Iterable[str], layouts: Mapping[str, Layout | StrPath] | None
) -> dict[str, Layout | str]:
    names = map(require_design, [designs] if isinstance(designs, str) else designs)
    chosen: dict[str, Layout | str] = {name: name for name in names}
    for name, layout in (layouts or {}).items():
        if name in chosen:
            raise PagelabError(f"a layout and a design are both named {name}; rename the layout")
        chosen[name] = build_layout(layout)
    return chosen or {"4k": "4k", "2m": "2m"}
