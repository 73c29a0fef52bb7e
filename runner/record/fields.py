"""The fields of a run's record. A record is a plain dict; these types describe it, and tell a damaged one when read.

A field that format 1 gains must be `NotRequired`, or one of `ADDED_FIELDS`.
"""

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot read the one in typing.

FORMAT = 1

# None until the run gets that far. To mypy it is Any, so that code which knows better needs no assertion.
if TYPE_CHECKING:
    NotYet: TypeAlias = Any
else:
    NotYet = None

# The last two are never written: they stand in for a sweep's unstarted job, and for a record that cannot be read.
Status = Literal["running", "completed", "failed", "interrupted", "pending", "damaged"]


class Images(TypedDict):
    """A pixel p stands for black + (white - black) * p / 255. Lists have an entry for each channel."""

    folder: str
    count: int
    black: float | list[float]
    white: float | list[float]


class ArrayFacts(TypedDict):
    shape: list[Any]  # None for an axis whose length differs between examples.
    dtype: str
    sha256: str  # Of the values' bytes in C order.
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    non_finite: int
    images: NotRequired[Images]


# The layers that it reads, or `input`. Older records lack it.
_Wiring = TypedDict("_Wiring", {"from": NotRequired[list[str]]})


class LayerFacts(_Wiring):
    name: str
    type: str
    settings: str  # A few words for the shape table.
    output_shape: list[int]
    params: int
    flops: int
    receptive_field: list[int | None]
    lowering: str | NotYet


class Samples(TypedDict, total=False):
    name: str  # Of a layer that was timed alone.
    median_ms: float | None
    ci95_ms: list[float] | None
    samples_ms: list[float]


class Timings(Samples, total=False):
    compile_ms: float
    cache_hit: bool
    batch_shape: list[int]
    peak_memory_bytes: int | None
    warmup: int
    examples_per_s: float | None
    gflop_per_s: float | None
    per_layer: list[Samples]
    backward: Samples


class CheckResult(TypedDict):
    passed: bool
    error: float | NotYet  # None for NaN or infinity on one side alone.
    tolerance: float


class Environment(TypedDict):
    convrunner: str
    python: str
    jax: str
    jaxlib: str
    numpy: str
    system: str
    cpu: str | None
    cores: int
    device: str
    device_kind: str
    devices: int
    precision: str
    autotuned: NotRequired[bool]  # On a GPU: whether XLA chose its kernels by timing them.
    xla_flags: str | None
    launcher: str
    workers: int
    layer_code: dict[str, str | None]  # By the import path of a custom layer or loss: the SHA-256 of its module.
    git_commit: str | None
    git_dirty: bool | None


class FileEntry(TypedDict):
    path: str
    sha256: str
    bytes: int
    source: str  # How the config names the file, or the folder or glob that holds it.
    name: str  # Its place below that.
    copy: str | None  # Within the run's folder.


class Outcome(TypedDict):
    status: Status
    error: str | None
    final: bool  # False where trying again could help.
    finished: str | None


class Attempt(Outcome):
    started: str | None
    env: Environment | NotYet


class Record(Attempt):
    format: int
    name: str
    description: str | None
    overrides: list[str]  # As typed.
    swept: dict[str, Any] | NotYet  # A job's value of each swept key; None outside a sweep.
    changes: dict[str, list[str]]  # The layers that each `set` entry changed.
    input: ArrayFacts | NotYet
    output: ArrayFacts | NotYet
    layers: list[LayerFacts] | NotYet
    timing: Timings | NotYet
    check: CheckResult | NotYet
    metrics: dict[str, Any]
    data: dict[str, Any] | NotYet  # The source's classes and splits, and notes on what was passed over.
    weights: dict[str, Any] | NotYet  # Which tensors were loaded, drawn afresh and left over.
    model: dict[str, Any] | NotYet  # What a later run needs to use this one.
    gradients: dict[str, Any] | NotYet  # What the saved gradients are of.
    files: list[FileEntry]
    settings: dict[str, Any]  # The config as flat keys.
    attempts: NotRequired[list[Attempt]]  # Of a run that was resumed or retried: how each earlier attempt ended.


ADDED_FIELDS = ("data", "weights", "model", "gradients")  # Since the first release; None in older records.


def blank_record(name: str, status: Status) -> Record:
    return {
        "format": FORMAT,
        "status": status,
        "error": None,
        "final": False,
        "name": name,
        "description": None,
        "started": None,
        "finished": None,
        "overrides": [],
        "swept": None,
        "changes": {},
        "input": None,
        "output": None,
        "layers": [],
        "timing": None,
        "check": None,
        "metrics": {},
        "data": None,
        "weights": None,
        "model": None,
        "gradients": None,
        "env": None,
        "files": [],
        "settings": {},
    }
