from pathlib import Path
from typing import Annotated

from typer import Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import emit, exit_like, require_writable, say, warn
from pagelab.layouts.layout import Window
from pagelab.measure.evidence import Proof
from pagelab.units import describe_size

_MOST_WINDOWS_LISTED = 8


def run(
    command: options.Program,
    layout: Annotated[Path | None, Option(metavar="FILE", help="A layout file.")] = None,
    huge: options.Huge = None,
    backing: options.Backing = "auto",
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings.")] = False,
    json: options.Json = None,
) -> None:
    """Run a program on a mosaic of 4K, 2M and 1G pages."""
    require_writable(json)
    result = pagelab.run(command, layout=layout, huge=huge or (), backing=backing)
    if not quiet:
        _describe(result.proof)
    if result.proof.miss:
        warn(f"the run missed its layout: {result.proof.miss}")
    for caveat in result.caveats:
        warn(caveat)
    emit(result.to_dict(), json)
    exit_like(result.exit.status)


def _describe(proof: Proof) -> None:
    if proof.pool_share is None:
        return
    size = describe_size(proof.anonymous_bytes)
    say(f"{proof.pool_share:.1%} of {size} of anonymous memory was in the pools (measured)")
    if len(proof.windows) > _MOST_WINDOWS_LISTED:
        touched = sum(window.touched_bytes for window in proof.windows)
        backed = _backed(proof.huge_share, touched, "huge pages")
        say(f"{len(proof.windows)} windows: {backed}; --json lists each")
        return
    for each in proof.windows:
        backed = _backed(each.huge_share, each.touched_bytes, f"huge pages ({each.backing})")
        say(f"{Window(each.pool, each.start, each.end, each.page_size)}: {backed}")


def _backed(share: float | None, touched: int, pages: str) -> str:
    if share is None:
        return "never touched"
    return f"{share:.1%} of the {describe_size(touched)} touched was on {pages}"
