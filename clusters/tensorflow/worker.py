"""Runs models in the user's TensorFlow for grapnel, which holds this file's text (worker.cc).

A request names a method of `Worker`. A reply is a status code, then the results or the error's message.
It runs in the user's Python, which may be as old as 3.9.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import json
import math
import os
import re
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

CHANNEL = 3
MAGIC = b"grapnel1"
INVALID_ARGUMENT, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, UNIMPLEMENTED = 3, 8, 9, 12
# Timed steps run back to back for this long, and then grapnel hears of them.
BURST_NANOS = 100_000_000

# Imported by `Worker.start`, so that a failure can be answered.
np: Any = None
tf: Any = None


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Request:
    """The parts of a message, in order; see message.h."""

    def __init__(self, parts: list[bytes]) -> None:
        self._parts = parts[::-1]

    def data(self) -> bytes:
        return self._parts.pop()

    def text(self) -> str:
        return os.fsdecode(self.data())

    def number(self) -> int:
        return int(self.data())

    def texts(self) -> list[str]:
        return [self.text() for _ in range(self.number())]

    def arrays(self) -> list[Any]:
        return [decode_array(self.data(), self.data()) for _ in range(self.number())]


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket, self._reader = end, end.makefile("rb")

    def send(self, values: Sequence[Any]) -> None:
        """A socket, as the last value, is handed over."""
        if isinstance(values[-1], socket.socket):
            with values[-1] as handed:
                socket.send_fds(self._socket, [self._encode(values[:-1])], [handed.fileno()])
        else:
            self._socket.sendall(self._encode(values))

    @staticmethod
    def _encode(values: Sequence[bytes | str | int]) -> bytes:
        parts = [v if isinstance(v, bytes) else str(v).encode(errors="replace") for v in values]
        head = MAGIC + struct.pack(f"={len(parts) + 1}Q", len(parts), *map(len, parts))
        return b"".join([head, *parts])

    def requests(self) -> Iterator[Request]:
        while self._reader.read(len(MAGIC)) == MAGIC:
            (count,) = struct.unpack("=Q", self._reader.read(8))
            sizes = struct.unpack(f"={count}Q", self._reader.read(8 * count))
            yield Request([self._reader.read(size) for size in sizes])


def decode_array(kind: bytes, data: bytes) -> Any:
    code, *shape = map(int, kind.split())
    dtype = tf.as_dtype(code)
    if dtype != tf.string:
        return np.frombuffer(data, dtype.as_numpy_dtype).reshape(shape).copy()
    count = math.prod(shape)
    ends = list(itertools.accumulate(struct.unpack_from(f"={count}Q", data), initial=8 * count))
    return np.array([data[ends[i] : ends[i + 1]] for i in range(count)], object).reshape(shape)


def encode_arrays(values: Sequence[Any], dtypes: Sequence[Any]) -> list[bytes | str | int]:
    """A dtype of None stands for a fetch without a value."""
    parts: list[bytes | str | int] = [len(values)]
    for i, dtype in enumerate(dtypes):
        if dtype is None:
            parts += [0, b""]
            continue
        array = np.asarray(values[i], object if dtype == tf.string else None)
        parts.append(" ".join(map(str, [dtype.base_dtype.as_datatype_enum, *array.shape])))
        if dtype == tf.string:
            parts.append(struct.pack(f"={array.size}Q", *map(len, array.flat)) + b"".join(array.flat))
        else:
            parts.append(array.tobytes())
    return parts


class Step:
    def __init__(self, call: Callable[..., Any], arguments: Sequence[Any], dtypes: Sequence[Any]) -> None:
        self.call, self.arguments, self.dtypes = call, arguments, dtypes

    def run(self) -> tuple[int, Any]:
        start = time.perf_counter_ns()
        outputs = self.call(*self.arguments)
        return time.perf_counter_ns() - start, outputs


class SharedStep:
    """A step that threads run side by side, each for the requests of one lane; see concurrent_steps.h."""

    def __init__(self, call: Callable[..., Any], convert: Callable[[Any], Any], dtypes: Sequence[Any]) -> None:
        self.call, self.convert, self.dtypes = call, convert, dtypes
        self.kept: list[Step] = []

    def bind(self, request: Request) -> Step:
        return Step(self.call, [self.convert(array) for array in request.arrays()], self.dtypes)

    def answer(self, request: Request) -> list[Any]:
        try:
            if request.data() == b"kept":
                return [0, self.kept[request.number()].run()[0]]
            nanos, outputs = self.bind(request).run()
            return [0, nanos, *encode_arrays(outputs, self.dtypes)]
        except Exception as error:  # noqa: BLE001 - Grapnel reports it.
            return describe(error)

    def serve(self, end: socket.socket) -> None:
        # Grapnel hangs up on a step that it has given up on, even halfway through a message.
        with end, contextlib.suppress(OSError, struct.error):
            lane = Channel(end)
            for request in lane.requests():
                lane.send(self.answer(request))


class SessionModel:
    """A graph in a session, as TensorFlow Serving holds one."""

    step: Step
    shared: SharedStep

    def __init__(self, graph_def: bytes, config: Any) -> None:
        self.graph, self.config = tf.Graph(), config
        self.add_nodes(graph_def, "")
        self.session = tf.compat.v1.Session(graph=self.graph, config=config)
        self.failure: Exception | None = None  # Of a queue runner.

    def add_nodes(self, serialized: bytes, scope: str) -> None:
        graph_def = tf.compat.v1.GraphDef.FromString(serialized)
        # A call that is not inlined runs Grappler by the config that it was saved with, not the session's.
        if self.config.graph_options.rewrite_options.ByteSize():
            own = tf.compat.v1.ConfigProto(graph_options=self.config.graph_options).SerializeToString()
            for node in itertools.chain(graph_def.node, *(f.node_def for f in graph_def.library.function)):
                if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
                    node.attr["config"].s = b""  # An older attribute, which excludes the other.
                    node.attr["config_proto"].s += own  # Parsing merges the two.
        with self.graph.as_default():
            tf.import_graph_def(graph_def, name=scope)

    def element(self, name: str) -> Any:
        """The tensor, or else the op: handles and variants mean nothing outside this process."""
        if name.startswith("^"):
            return self.graph.get_operation_by_name(name[1:])
        # Grapnel takes an op that it does not know to have an output.
        op = self.graph.get_operation_by_name(name.rpartition(":")[0])
        if not op.outputs:
            return op
        tensor = self.graph.get_tensor_by_name(name)
        return op if tensor.dtype in (tf.resource, tf.variant) else tensor

    def make_step(self, request: Request) -> Step:
        names, values = request.texts(), request.arrays()
        feeds = {self.graph.get_tensor_by_name(name): values[i] for i, name in enumerate(names)}
        fetches = [self.element(name) for name in request.texts()]
        dtypes = [None if isinstance(fetch, tf.Operation) else fetch.dtype.base_dtype for fetch in fetches]
        # With feeds, Session.make_callable gives this very call.
        return Step(self.session.run, [fetches, feeds], dtypes)

    def prepare(self, request: Request) -> None:
        self.step = self.make_step(request)

    def share(self) -> SharedStep:
        """Session.run spends some 100 us under the interpreter's lock, which a server in C++ does not."""
        fetches, feeds = self.step.arguments
        fed = [tensor.name for tensor in feeds]
        targets = [fetch.name for fetch in fetches if isinstance(fetch, tf.Operation)]
        computed = sorted({fetch.name for fetch in fetches} - {*fed, *targets})
        options = importlib.import_module("tensorflow.core.protobuf.config_pb2").CallableOptions
        run = self.session._make_callable_from_options(options(feed=fed, fetch=computed, target=targets))
        places = [None if fetch.name in targets else [*fed, *computed].index(fetch.name) for fetch in fetches]

        def call(*inputs: Any) -> list[Any]:
            values = [*inputs, *run(*inputs)]
            return [None if place is None else values[place] for place in places]

        return SharedStep(call, lambda array: array, self.step.dtypes)

    def trace(self) -> tuple[int, Any, bytes]:
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.SOFTWARE_TRACE)
        metadata = tf.compat.v1.RunMetadata()
        nanos, outputs = Step(self.session.run, [*self.step.arguments, options, metadata], []).run()
        return nanos, outputs, metadata.SerializeToString()

    def fill_queue(self, enqueue: str, close: str) -> None:
        try:
            try:
                while True:
                    self.session.run(self.element(enqueue))
            except tf.errors.OutOfRangeError:
                if close:
                    self.session.run(self.element(close))
        except (tf.errors.CancelledError, RuntimeError):
            pass  # The queue or the session is closed.
        except tf.errors.OpError as error:
            self.failure = error
            self.session.close()  # So that no step waits in vain.

    def close(self) -> None:
        self.session.close()


class LoadedModel:
    """A signature of what tf.saved_model.load gives."""

    step: Step
    shared: SharedStep
    failure = None

    def __init__(self, folder: str, tags: list[str], signature: str, xla: bool) -> None:
        self.root = tf.saved_model.load(folder, tags or None)
        self.signature = self.root.signatures[signature]
        self.call = tf.function(self.signature, jit_compile=True, autograph=False) if xla else self.signature

    def prepare(self, request: Request) -> None:
        keys, values, fetches = request.texts(), request.arrays(), request.texts()
        call = self.call  # A step that held `self` would keep the model until a collection.

        def step(*inputs: Any) -> list[Any]:
            outputs = call(**{key: inputs[i] for i, key in enumerate(keys)})
            return [outputs[key].numpy() for key in fetches]

        dtypes = [self.signature.structured_outputs[key].dtype for key in fetches]
        self.step = Step(step, [tf.constant(value) for value in values], dtypes)

    def share(self) -> SharedStep:
        return SharedStep(self.step.call, tf.constant, self.step.dtypes)

    def close(self) -> None:
        pass


def refuse_code_in_h5(path: str) -> None:
    """Older releases of Keras ignore `safe_mode` for HDF5 files."""
    h5py = importlib.import_module("h5py")
    if not h5py.is_hdf5(path):
        return

    def check(entry: dict[str, Any]) -> dict[str, Any]:
        if str(entry.get("class_name")).rpartition(">")[2] in ("Lambda", "TFSMLayer", "TorchModuleWrapper"):
            raise Refusal(INVALID_ARGUMENT, f"its {entry['class_name']} layer may run any code, so it is not loaded")
        return entry

    with h5py.File(path, "r") as file:
        json.loads(file.attrs.get("model_config", "{}"), object_hook=check)


class Worker:
    """Each public method answers the request of its name."""

    def __init__(self) -> None:
        self.models: dict[int, Any] = {}
        self.ids = itertools.count(1)

    def start(self, request: Request) -> list[Any]:
        global np, tf
        try:
            tf, np = importlib.import_module("tensorflow"), importlib.import_module("numpy")
        except Exception as error:  # noqa: BLE001 - A broken installation raises anything.
            raise Refusal(FAILED_PRECONDITION, f"cannot import TensorFlow: {error}") from None
        tf.get_logger().setLevel("ERROR")
        self.config = tf.compat.v1.ConfigProto.FromString(request.data())
        # Loaded functions take their config from here. No public call sets all of its fields.
        importlib.import_module("tensorflow.python.eager.context").context()._config = self.config
        for path in request.texts():
            try:
                tf.load_op_library(path)
            except tf.errors.OpError as error:
                raise Refusal(INVALID_ARGUMENT, f"`op_libraries`: {error.message}") from None
        gc.freeze()  # So that closing a model does not search all of TensorFlow for garbage.
        return [tf.__version__]

    def open(self, request: Request) -> list[Any]:
        return self._keep(SessionModel(request.data(), self.config))

    def load(self, request: Request) -> list[Any]:
        return self._keep(LoadedModel(request.text(), request.texts(), request.text(), bool(request.number())))

    def extend(self, request: Request) -> list[Any]:
        self._model(request).add_nodes(request.data(), request.text())
        return []

    def run(self, request: Request) -> list[Any]:
        """Runs something other than the prepared step."""
        step = self._model(request).make_step(request)
        return encode_arrays(step.run()[1], step.dtypes)

    def fill_queue(self, request: Request) -> list[Any]:
        fill = self._model(request).fill_queue
        threading.Thread(target=fill, args=(request.text(), request.text()), daemon=True).start()
        return []

    def prepare(self, request: Request) -> list[Any]:
        self._model(request).prepare(request)
        return []

    def step(self, request: Request) -> list[Any]:
        step = self._model(request).step
        nanos, outputs = step.run()
        return [nanos, *encode_arrays(outputs, step.dtypes)]

    def time(self, request: Request) -> list[Any]:
        step, count = self._model(request).step, request.number()
        stop = time.perf_counter_ns() + BURST_NANOS
        nanos = [step.run()[0]]
        while len(nanos) < count and time.perf_counter_ns() < stop:
            nanos.append(step.run()[0])
        return [len(nanos), *nanos]

    def share(self, request: Request) -> list[Any]:
        model = self._model(request)
        model.shared = model.share()
        return []

    def keep_inputs(self, request: Request) -> list[Any]:
        shared = self._model(request).shared
        shared.kept.append(shared.bind(request))
        return [len(shared.kept) - 1]

    def open_lane(self, request: Request) -> list[Any]:
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._model(request).shared.serve, args=(ours,), daemon=True).start()
        return [theirs]

    def trace(self, request: Request) -> list[Any]:
        model = self._model(request)
        nanos, outputs, metadata = model.trace()
        return [nanos, *encode_arrays(outputs, model.step.dtypes), metadata]

    def close(self, request: Request) -> list[Any]:
        self.models.pop(request.number()).close()
        gc.collect()  # A graph's objects refer to each other, and hold its weights.
        return []

    def export_keras(self, request: Request) -> list[Any]:
        path, folder = request.text(), request.text()
        refuse_code_in_h5(path)
        tf.keras.models.load_model(path, compile=False, safe_mode=True).export(folder)
        return []

    def _keep(self, model: Any) -> list[Any]:
        key = next(self.ids)
        self.models[key] = model
        return [key]

    def _model(self, request: Request) -> Any:
        return self.models[request.number()]

    def answer(self, request: Request) -> list[Any]:
        try:
            return [0, *getattr(self, request.text())(request)]
        except Exception as error:  # noqa: BLE001 - Grapnel reports it.
            failures = [model.failure for model in self.models.values() if model.failure]
            return describe(failures[0], "a queue runner failed: ") if failures else describe(error)


def describe(error: BaseException, context: str = "") -> list[Any]:
    """Gives a status code, and one line without the Python stack that made the graph."""
    if isinstance(error, Refusal):
        return [error.code, str(error)]
    code, message = RESOURCE_EXHAUSTED if isinstance(error, MemoryError) else INVALID_ARGUMENT, str(error)
    if tf is not None and isinstance(error, tf.errors.OpError):
        while isinstance(error.__context__, tf.errors.OpError):
            error = error.__context__
        code, message = error.error_code, error.message
    message = re.sub(r"(?s)Graph execution error:\s*|Original stack trace for.*", "", message)
    message = re.sub(r" defined at \(most recent call last\):\n(\s*(File |<stack traces).*\n|    .*\n)*", ": ", message)
    message = " ".join(re.sub(r"\{\{(?:function_)?node (.*?)\}\}", r"node '\1'", message).split())
    if missing := re.search(r"Op type not registered '(.*?)'", message):
        return [UNIMPLEMENTED, f"TensorFlow has no op '{missing[1]}'; `op_libraries` loads a library of custom ops"]
    return [code, f"{context}in TensorFlow: {message[:2000] or type(error).__name__}"]


def main() -> None:
    os.set_inheritable(CHANNEL, False)
    channel, worker = Channel(socket.socket(fileno=CHANNEL)), Worker()
    channel.send([os.getpid()])
    for request in channel.requests():
        channel.send(worker.answer(request))
    os._exit(0)


if __name__ == "__main__":
    main()
