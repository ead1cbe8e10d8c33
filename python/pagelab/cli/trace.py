from pathlib import Path
from typing import Annotated

from typer import Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import (
    emit,
    exit_like,
    require_file,
    require_writable,
    say,
    stdout_kept_for,
    warn,
)
from pagelab.units import describe_size


def trace(
    command: options.Program,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The trace to write.")],
    detail: options.Detail = "pages",
    layout: Annotated[
        Path | None,
        Option(metavar="FILE", help="Size and shift the pools as this layout does; rarely needed."),
    ] = None,
    no_pools: options.NoPools = False,
    target: options.Target = None,
    json: options.Json = None,
) -> None:
    """Record a program's memory accesses and mapping calls."""
    require_file(output)
    require_writable(json)
    with stdout_kept_for(json):
        info = pagelab.trace(
            command, output, detail=detail, layout=layout, pools=not no_pools, target=target
        )
    accesses, size = info.loads + info.stores, output.stat().st_size
    say(
        f"traced {info.instructions:,} instructions and {accesses:,} accesses "
        f"into {output} ({describe_size(size)})"
    )
    if info.failure:
        warn(f"the program {info.failure}")
    emit({"source": "measured", "accesses": accesses, "bytes": size, **info.model_dump()}, json)
    exit_like(info.exit_status)
