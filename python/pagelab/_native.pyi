from pathlib import Path
from typing import Literal, Protocol, TypedDict

MemoryKind = Literal["heap", "static", "shared", "file", "code", "stack"]
_TraceFile = tuple[Path, str, bool]

FAVOURED_ONE_IN: int
IGNORED_VARIABLE: str
LOG_SUFFIX: str
LARGEST_LOG: int
CHANGES_SUFFIX: str
KIND_NAMES: list[MemoryKind]
MEMORY_COLUMNS: list[str]
POOL_NAMES: list[str]
POOL_COLUMNS: list[str]
WINDOW_COLUMNS: list[str]

class _Window(TypedDict):
    pool: str
    addresses: tuple[int, int]
    page_size: int
    backing: Literal["thp", "hugetlb"]

class _Rule(TypedDict):
    threshold: int
    most_pages: int
    page_size: int
    backing: Literal["thp", "hugetlb"]

class _Tracing(TypedDict):
    module: str
    socket: str
    log: str
    #: The fields of `Bursts`.
    bursts: dict[str, int]
    addresses: bool
    allocations: bool
    is_marked: bool

class _Plan(TypedDict):
    pools: dict[str, tuple[int, int]]
    #: A window's index here is its `index` in the log.
    windows: list[_Window]
    rule: _Rule | None
    opt_out_of_thp: bool
    strict: bool
    most_shared: int
    own_hugetlb: int
    deployed: bool
    traced: bool
    custom_bases: bool
    targets: list[str]
    tunables: str
    library: str
    launcher: str
    image: str
    tracing: _Tracing | None

class _Judge(Protocol):
    def judge(self, columns: list[bytes]) -> tuple[bytes, bytes, bool, list[tuple[str, int]]]: ...
    def invalidate(self, process: int, start: int, end: int) -> None: ...

class Refusal(ValueError): ...

class Arena:
    def __init__(self, size: int, backing: Literal["4k", "2m", "aliased"]) -> None: ...
    @property
    def address(self) -> int: ...
    def time_chase(self, offsets: list[int]) -> float: ...
    def time_flushed_chase(self, offsets: list[int]) -> float: ...
    def measure_window(self, offsets: list[int]) -> float: ...
    def time_aged_chase(self, offsets: list[int], filler: int, nanoseconds: int) -> float: ...

class EventCounter:
    def __init__(
        self,
        pmu: int,
        config: list[int],
        user: bool,
        kernel: bool,
        thread: int | None = None,
        cpu: int | None = None,
    ) -> None: ...
    def read(self) -> tuple[int, int, int]: ...
    def close(self) -> None: ...

class Recorder:
    def instructions(self) -> int: ...
    def is_receiving(self) -> bool: ...
    def finish(self) -> str: ...

class Sampling:
    def __init__(self, request: str) -> None: ...
    def finish(self) -> str: ...

class TraceWriter:
    def __init__(self, trace: Path, lines: bool) -> None: ...
    def record(self, socket: Path) -> Recorder: ...
    def convert(
        self, source: Path, format: str | None, most_instructions: int | None, addresses: bool
    ) -> str: ...
    def close(self, description: str) -> None: ...

class Simulator:
    def __init__(
        self,
        variants: str,
        judges: list[_Judge | None],
        lines: bool,
        sibling: _TraceFile | None,
        interval: str,
        threads: int,
    ) -> None: ...
    def replay(self, trace: _TraceFile) -> str: ...
    def listen(self, socket: Path) -> Recorder: ...
    def finish(self) -> str: ...

def describe_designs() -> str: ...
def describe_trace(trace: Path) -> str: ...
def read_perf_data(path: Path) -> str: ...
def source_lines(module: Path, addresses: list[int]) -> str: ...
def symbols_at(module: Path, addresses: list[int]) -> list[tuple[int, str] | None]: ...
def encode_plan(fields: _Plan) -> bytes: ...
def encode_request(
    plan: str, program: str, arguments: list[str], environment: list[str]
) -> bytes: ...
def spawn(
    program: str,
    arguments: list[str],
    environment: list[str],
    streams: list[int],
    new_session: bool,
    ignored: dict[int, bool],
    blocked: list[int],
) -> int: ...
def front_end(program: bytes) -> Literal["preload", "inject", "both", "neither"] | None: ...
def clock_rate() -> float: ...
def issue_rate() -> float: ...

class Mapping:
    """An entry of `maps` or `smaps`; `crates/inject/mappings` describes the fields."""

    start: int
    end: int
    permissions: str
    offset: int
    #: The device and inode of its file or shared memory.
    object: tuple[int, int] | None
    name: str
    kind: MemoryKind
    resident: int
    proportional: int
    anonymous: int
    huge: int
    hugetlb: int
    flags: str

def mapped_functions(
    path: Path, offset: int, start: int, end: int
) -> list[tuple[int, int, str]]: ...
def parse_mappings(text: bytes, executable: int) -> list[Mapping]: ...
