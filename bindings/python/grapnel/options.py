"""The commands' keyword arguments. Each is the flag of the same name: `fast_math=True` is `--fast-math`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from grapnel._native import Message, PathLike


class Options(TypedDict, total=False):
    """What every command on a model takes. Whatever is left out comes from the model."""

    inputs: Mapping[str, ArrayLike]
    data: PathLike
    shapes: Mapping[str, Sequence[int | None]]
    batch: int
    length: int
    fetches: str | Sequence[str]
    init: str | Sequence[str]
    tags: str | Sequence[str]
    signature: str
    checkpoint: PathLike
    seed: int
    passes: str | Sequence[str]
    config: Message
    fast_math: bool
    precision: str
    max_error: float
    device: PathLike | Sequence[str]
    gpu_math: str
    runtime: str
    python: PathLike
    loader: str
    onednn: bool
    xla: bool
    grappler: bool | str | Sequence[str]
    op_libraries: PathLike | Sequence[PathLike]
    inter_op_threads: int
    target: str
    tf_config: bool
    run_config: PathLike | Mapping[str, Any]
    threads: int | Sequence[int]  # Several are for `measure_sweep`.
    warmup: int
    steps: int
    timeout: float
    executor: str
    max_memory: int | str
    allow_file_reads: bool
    allow_file_writes: bool


class MeasureOptions(Options, total=False):
    top: int
    price: float
    trace: PathLike
    save_costs: PathLike


class TrafficOptions(TypedDict, total=False):
    clients: int | Sequence[int]
    rate: float | Sequence[float]
    max_in_flight: int
    concurrency: int
    batching: PathLike
    price: float


class LoadOptions(Options, TrafficOptions, total=False):
    seconds: float
    name: str
    max_p99: str
    budget: float
    output: PathLike


class SimulationOptions(TypedDict, total=False):
    order: str
    costs: PathLike | Sequence[PathLike]
    measured_on: PathLike
    trips: float | Mapping[str, float]
    trips_from: PathLike | Sequence[PathLike]
    replicas: int | Sequence[int]
    parameter_servers: int
    replicas_per_host: int
    network_bandwidth: float
    network_latency: float


class SimulateOptions(MeasureOptions, SimulationOptions, total=False):
    pass


class SimulateLoadOptions(Options, SimulationOptions, TrafficOptions, total=False):
    pass


class SweepOptions(Options, SimulationOptions, total=False):
    batches: Sequence[int]
    lengths: Sequence[int]
    price: float | Sequence[float]
    max_step_time: str


class MeasureSweepOptions(Options, total=False):
    batches: Sequence[int]
    lengths: Sequence[int]
    price: float


class OptimizeOptions(Options, total=False):
    freeze: bool
    verify: bool
    tolerance: float
    explain: str
    measure: bool
    costs: PathLike | Sequence[PathLike]
    strip_unused: bool
    remove_training_nodes: bool
    remove_devices: bool
    rename: Mapping[str, str]
    fix_shape: Mapping[str, Sequence[int | None]]
    weight_bits: int


class VerifyOptions(Options, total=False):
    tolerance: float


class ReportOptions(Options, total=False):
    budget: float
    simulate: bool
    profile: PathLike
    compare: str | Sequence[str]


class AbOptions(VerifyOptions, SimulationOptions, total=False):
    a: str | Sequence[str]
    b: str | Sequence[str]
    a_with: Mapping[str, Any]
    b_with: Mapping[str, Any]
    each: bool
    max_slowdown: float
    simulate: bool
    budget: float
