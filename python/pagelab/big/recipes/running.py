"""`big recipe`: a ready experiment in guests, with its table and plots."""

import importlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from pagelab.big.guest.kernel import find_kernel
from pagelab.big.guest.machine import Machine, find_qemu
from pagelab.big.guest.results import GuestRun
from pagelab.big.guest.session import Streams, require_host_memory, run_guest
from pagelab.big.guests import guest_files, pager_settings, prepare_directory
from pagelab.big.recipes import NAMES
from pagelab.big.recipes.folder import require_free, working_in
from pagelab.big.recipes.page import draw, render_recipe
from pagelab.big.recipes.recipe import Guest, Outcome, Recipe
from pagelab.big.recipes.results import RecipeResult
from pagelab.big.watching import OnProgress
from pagelab.errors import PagelabError
from pagelab.files import StrPath, write_text
from pagelab.run.program import find_program
from pagelab.tables import write_table
from pagelab.units import as_size, describe_size, format_size

_log = logging.getLogger("pagelab")


def big_recipe(
    name: str,
    directory: StrPath,
    *,
    memory: int | str | None = None,
    cap: int | str | None = "128M",
    kernel: StrPath | None = None,
    append: str = "",
    store_limit: int | str | None = None,
    spill_dir: StrPath | None = None,
    spill_limit: int | str | None = None,
    move: bool = True,
    on_progress: OnProgress | None = None,
) -> RecipeResult:
    """Runs the recipe's guests in turn, and writes its results to a new or empty `directory`."""
    recipe, folder = load_recipe(name), Path(directory)
    size = Machine(recipe.default_memory if memory is None else as_size(memory)).memory
    pager = pager_settings(cap, store_limit, spill_dir, spill_limit, move)
    if recipe.needs_eviction and (pager is None or pager.cap > size // 2):
        raise PagelabError(
            f"{name} is about evicted pages; give a --cap of at most half of the "
            f"{format_size(size)} of --memory"
        )
    guests = recipe.guests(size)
    _require_ingredients(guests, is_paged=pager is not None)
    require_free(folder)
    archives = [guest_files(os.fsencode(guest.script), guest.programs) for guest in guests]
    image = find_kernel(None if kernel is None else Path(kernel))
    outcomes = {}
    with working_in(folder):
        for number, (guest, initramfs) in enumerate(zip(guests, archives, strict=True), start=1):
            _log.info("guest %d of %d: %s", number, len(guests), folder / guest.name)
            home = folder / guest.name
            prepare_directory(home)
            write_text(home / "script.sh", guest.script)
            machine = Machine(guest.memory, timed=guest.timed, append=append)
            streams = Streams(home, home / "console.txt", capture=True, on_progress=on_progress)
            run = run_guest(machine, image, initramfs, pager if guest.paged else None, streams)
            _require_success(run, home)
            outcomes[guest.name] = Outcome(run, home)
        return write_results(name, folder, outcomes, pager.cap if pager else None)


def _require_success(run: GuestRun, home: Path) -> None:
    if run.exit_status:
        said = (run.stderr or b"").decode(errors="replace").strip().splitlines()[-3:]
        raise PagelabError(
            f"{home}/script.sh failed with status {run.exit_status} in a guest of "
            f"{describe_size(run.memory)}: {'; '.join(said) or 'it printed nothing'}; "
            f"the kernel's messages are in {home}/console.txt"
        )


def load_recipe(name: str) -> Recipe:
    if name not in NAMES:
        raise PagelabError(f"there is no recipe {name!r}; choose from {', '.join(NAMES)}")
    recipe: Recipe = importlib.import_module(f"pagelab.big.recipes.{name}").RECIPE
    return recipe


def _require_ingredients(guests: list[Guest], is_paged: bool) -> None:
    """Before the first guest, where a later one would fail."""
    find_qemu()
    for guest in guests:
        if not (is_paged and guest.paged):
            require_host_memory(guest.memory)
        for program in guest.programs:
            try:
                find_program(program)
            except PagelabError as error:
                raise PagelabError(
                    f"this recipe needs {program}; install it, as with `apt install {program}`"
                ) from error


def write_results(
    name: str, folder: Path, outcomes: Mapping[str, Outcome], cap: int | None
) -> RecipeResult:
    recipe = load_recipe(name)
    findings = recipe.analyse(outcomes)
    runs = {guest: outcome.run for guest, outcome in outcomes.items()}
    largest = max(runs.values(), key=lambda it: it.memory)
    result = RecipeResult(
        recipe=name,
        title=recipe.title,
        method=recipe.method,
        kernel=largest.kernel,
        memory=largest.memory,
        cap=cap,
        rows=findings.rows,
        plots=[plot.name for plot in findings.plots],
        warnings=findings.warnings,
        guests={guest: run.to_dict() for guest, run in runs.items()},
    )
    result.save(folder / "recipe.json")
    drawings = {plot.name: draw(plot) for plot in findings.plots}
    for plot in findings.plots:
        write_table(folder / f"{plot.name}.csv", plot.data)
        write_text(folder / f"{plot.name}.svg", drawings[plot.name])
    write_text(folder / "report.html", render_recipe(result, drawings))
    for warning in result.warnings:
        _log.warning("%s", warning)
    return result
