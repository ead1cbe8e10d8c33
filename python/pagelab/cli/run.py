from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Option

import pagelab
from pagelab.cli import options
from pagelab.cli.output import emit, exit_like, say, stdout_kept_for, warn
from pagelab.errors import PagelabError
from pagelab.layouts.kinds import KIND_NAMES
from pagelab.layouts.layout import HEAP_POOLS, Window
from pagelab.layouts.rule import SizeRule
from pagelab.layouts.specs import parse_bases
from pagelab.run.on_layout import RunResult
from pagelab.run.proof import Proof
from pagelab.units import describe_size, parse_size

_MOST_WINDOWS_LISTED = 8


def run(
    command: options.Program,
    layout: Annotated[Path | None, Option(metavar="FILE", help="A layout file.")] = None,
    huge: options.Huge = None,
    above: Annotated[
        str | None,
        Option(metavar="SIZE", help="In place of windows: huge pages for allocations above SIZE."),
    ] = None,
    max_pages: Annotated[
        int | None, Option(metavar="N", help="With --above: the most for one allocation.")
    ] = None,
    page_size: Annotated[
        str | None, Option(metavar="2M|1G", help="With --above: their size. [default: 2M]")
    ] = None,
    backing: options.Backing = "auto",
    reserve: options.Reserve = False,
    strict: options.Strict = False,
    target: options.Target = None,
    base: options.Base = None,
    cores: options.Cores = None,
    node: options.Node = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings.")] = False,
    json: options.Json = None,
) -> None:
    """Run a program on a mosaic of 4K, 2M and 1G pages."""
    rule = None
    if above is not None:
        size = parse_size(page_size or "2M")
        rule = SizeRule(parse_size(above), max_pages=max_pages, page_size=size)
    elif max_pages is not None or page_size is not None:
        raise PagelabError("--max-pages and --page-size need --above SIZE")
    with stdout_kept_for(json):
        result = pagelab.run(
            command,
            layout=layout,
            huge=huge or (),
            rule=rule,
            backing=backing,
            reserve=reserve,
            strict=strict,
            target=target,
            bases=parse_bases(base or ()),
            cores=cores,
            node=node,
        )
    start = "" if max_pages is None else f"the first {max_pages} page(s) of "
    finish(result, command, json, quiet, above and f"{start}mappings above {above}")


def finish(
    result: RunResult, command: list[str], json: Path | None, quiet: bool, label: str | None = None
) -> NoReturn:
    if not quiet:
        _describe(result.proof, label)
    if result.killed_because:
        warn(f"a process was killed: {result.killed_because}")
    if result.proof.miss:
        warn(f"the run missed its layout: {result.proof.miss}")
    for caveat in result.caveats:
        warn(caveat)
    emit(result.to_dict() | {"command": command}, json)
    exit_like(result.exit.status)


def _describe(proof: Proof, label: str | None) -> None:
    if proof.pool_share is None:
        return
    size = describe_size(proof.anonymous_bytes)
    say(f"{proof.pool_share:.1%} of {size} of anonymous memory was in the pools (measured)")
    say(f"resident: {', '.join(_describe_kinds(proof))}")
    if len(proof.windows) > _MOST_WINDOWS_LISTED:
        touched = sum(window.touched_bytes for window in proof.windows)
        backed = _backed(proof, proof.huge_share, touched, "huge pages")
        say(f"{len(proof.windows)} windows: {backed}; --json lists each")
        return
    for each in proof.windows:
        backed = _backed(proof, each.huge_share, each.touched_bytes, f"huge pages ({each.backing})")
        if each.huge_share is None and (label or each.pool not in HEAP_POOLS):
            backed += ", or too small for a whole huge page"
        say(f"{label or Window(each.pool, each.start, each.end, each.page_size)}: {backed}")


def _describe_kinds(proof: Proof) -> Iterator[str]:
    for kind, held in proof.memory.items():
        how = "varied, " * (kind in proof.varied) + f"{held.huge / held.resident:.0%} huge"
        note = f" ({how})" if held.huge or kind in proof.varied else ""
        yield f"{KIND_NAMES[kind]} {describe_size(held.resident)}{note}"


def _backed(proof: Proof, share: float | None, touched: int, pages: str) -> str:
    if share is None:
        unseen = (proof.unfinished_programs, proof.lost_children, proof.sandboxed_processes)
        return "not seen" if any(unseen) or proof.is_partial else "never touched"
    return f"{share:.1%} of the {describe_size(touched)} touched was on {pages}"
