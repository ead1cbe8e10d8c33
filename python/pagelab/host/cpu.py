"""CPU presets: the TLBs, walk caches and data caches that the simulator models."""

import tomllib
from itertools import product
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pagelab.errors import PagelabError, file_errors
from pagelab.files import StrPath
from pagelab.host.events import Events
from pagelab.host.machine import Processor, this_processor
from pagelab.stored import first_problem
from pagelab.units import GIB, KIB, MIB, format_size, parse_size

_PRESETS = Path(__file__).with_name("presets")
_CPU_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_STAND_INS = {"AuthenticAMD": "zen4", "GenuineIntel": "sapphirerapids"}


def _read_size(value: object) -> object:
    try:
        return parse_size(value) if isinstance(value, str) else value
    except PagelabError as error:
        raise ValueError(str(error)) from error


_PageSize = Annotated[Literal[4096, 2097152, 1073741824], BeforeValidator(_read_size)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Geometry(_Part):
    entries: int = Field(gt=0, le=1 << 22)
    ways: int = Field(gt=0)

    @model_validator(mode="after")
    def _has_whole_sets(self) -> Self:
        if self.entries % self.ways:
            raise ValueError(f"{self.entries} entries do not divide into sets of {self.ways} ways")
        return self


class TlbArray(Geometry):
    sizes: list[_PageSize] = Field(min_length=1)
    splits: list[_PageSize] = []
    serves: Literal["loads", "stores", "both"] = "both"

    @model_validator(mode="after")
    def _splits_only_larger_pages(self) -> Self:
        if any(size <= max(self.sizes) for size in self.splits):
            raise ValueError("`splits` must name sizes larger than those in `sizes`")
        return self


class Cache(_Part):
    size: Annotated[int, BeforeValidator(_read_size), Field(ge=4 * KIB, le=4 * GIB)]
    ways: int = Field(gt=0, le=64)
    latency: int = Field(ge=0, le=100_000)


class Match(_Part):
    vendor: str
    family: int
    models: list[int | tuple[int, int]]

    def fits(self, processor: Processor) -> bool:
        ranges = [model if isinstance(model, tuple) else (model, model) for model in self.models]
        return (self.vendor, self.family) == (processor.vendor, processor.family) and any(
            first <= processor.model <= last for first, last in ranges
        )


class Cpu(_Part):
    """The keys are those of a preset file; `docs/simulator.md` describes them."""

    name: str
    description: str = ""
    #: Set where the preset is known not to describe the CPU that it was chosen for.
    caveat: str | None = None
    match: Match | None = None
    l1_tlb: list[TlbArray]
    l2_tlb: list[TlbArray]
    #: Without it, fetches are not simulated.
    l1_itlb: list[TlbArray] = []
    #: Without it, fetches share `l2_tlb`.
    l2_itlb: list[TlbArray] = []
    #: The last is for the page directory, and each before it for one level higher.
    walk_caches: list[Geometry] = Field(max_length=4)
    caches: list[Cache] = Field(max_length=8)
    memory_latency: int = Field(ge=0, le=100_000)
    events: Events | None = None

    @model_validator(mode="after")
    def _translates_everything(self) -> Self:
        levels = {"l1_tlb": self.l1_tlb} | ({"l1_itlb": self.l1_itlb} if self.l1_itlb else {})
        for (name, arrays), size in product(levels.items(), (4 * KIB, 2 * MIB, GIB)):
            served = {array.serves for array in arrays if size in array.sizes + array.splits}
            if "both" not in served and served != {"loads", "stores"}:
                raise ValueError(
                    f"no {name} array holds {format_size(size)} pages for all accesses"
                )
        return self


def preset_names() -> list[str]:
    return [*sorted(path.stem for path in _PRESETS.glob("*.toml")), "host"]


def load_cpu(cpu: StrPath | Cpu = "host") -> Cpu:
    """Loads a preset by name, or a TOML file of the same form."""
    if isinstance(cpu, Cpu):
        return cpu
    name = str(cpu).lower()
    if name == "host":
        return cpu_for(this_processor())
    if name in preset_names():
        return _read_preset(_PRESETS / f"{name}.toml")
    if not Path(cpu).exists():
        raise PagelabError(
            f"{str(cpu)!r} is neither a file nor a CPU preset; "
            f"the presets are {', '.join(preset_names())}"
        )
    return _read_preset(Path(cpu))


def cpu_for(processor: Processor) -> Cpu:
    """The preset for a processor, with the cache sizes that the running kernel reports."""
    presets = (_read_preset(path) for path in sorted(_PRESETS.glob("*.toml")))
    preset = next((cpu for cpu in presets if cpu.match and cpu.match.fits(processor)), None)
    caveat = None
    if preset is None:
        preset = load_cpu(_STAND_INS.get(processor.vendor, "skylake"))
        caveat = (
            f"No preset describes this CPU ({processor.vendor} family {processor.family} model "
            f"{processor.model}), so the simulator uses the TLBs of {preset.name} as a stand-in; "
            "pass --cpu with a preset or a file of your own."
        )
    caches = [_host_cache(level, cache) for level, cache in enumerate(preset.caches, start=1)]
    changes = {"name": f"host ({preset.name})", "caveat": caveat, "caches": caches}
    return preset.model_copy(update=changes)


def _host_cache(level: int, typical: Cache) -> Cache:
    for index in _CPU_CACHES.glob("index*"):
        try:
            found_level, kind, size, ways = (
                (index / name).read_text().strip()
                for name in ("level", "type", "size", "ways_of_associativity")
            )
            if int(found_level) == level and kind != "Instruction":
                return Cache(size=parse_size(size), ways=int(ways), latency=typical.latency)
        except (OSError, ValueError):
            continue  # Hypervisors often leave these files out or fill them with zeros.
    return typical


def _read_preset(path: Path) -> Cpu:
    with file_errors("read", path):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        return Cpu.model_validate({"name": path.stem} | tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise PagelabError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise PagelabError(f"{path}: {first_problem(error)}") from error
