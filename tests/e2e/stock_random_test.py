"""Runs random networks, before and after `optimize`, in TensorFlow with and without Grappler and oneDNN.

Wherever the original gives the results of TensorFlow without either, the written graph must too.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

WRITER = Path(__file__).parents[2] / "bazel-bin/tests/write_random_layers"
BATCH = 100
TOLERANCE = 1e-3


def import_tensorflow(onednn):
    global tf, config_pb2, pywrap_tf_session, c_api_util
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS=str(int(onednn)))
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    import tensorflow as tf
    from tensorflow.core.protobuf import config_pb2
    from tensorflow.python.client import pywrap_tf_session
    from tensorflow.python.framework import c_api_util


def run_in_session(graph_def, feeds, fetches, grappler):
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
    if not grappler:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    # Private calls, since the public ones spend half of the time on a Python object for each node.
    graph = tf.Graph()
    with graph._c_graph.get() as c_graph, c_api_util.tf_buffer(graph_def.SerializeToString()) as serialized:
        options = c_api_util.ScopedTFImportGraphDefOptions()
        results = pywrap_tf_session.TF_GraphImportGraphDefWithResults(c_graph, serialized, options.options)
        c_api_util.ScopedTFImportGraphDefResults(results)
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        if has_variables(graph_def):
            session._make_callable_from_options(config_pb2.CallableOptions(target=["init"]))()
        step = config_pb2.CallableOptions(feed=list(feeds), fetch=fetches)
        return session._make_callable_from_options(step)(*feeds.values())


def run_as_function(graph_def, feeds, fetches):
    """As tf.saved_model.load runs a graph. Grappler then knows the inputs' shapes."""
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
    return [value.numpy() for value in whole.prune(list(feeds), fetches)(*map(tf.constant, feeds.values()))]


def has_variables(graph_def):
    return any(node.op == "VarHandleOp" for node in graph_def.node)


def run(path, grappler, nudge):
    """The fetched values, or the error as text."""
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    feeds = {f"{file.stem}:0": np.load(file) for file in path.parent.glob("*.npy")}
    noise = np.random.default_rng(0)
    feeds = {name: x + (nudge * noise.standard_normal(x.shape)).astype(x.dtype) for name, x in feeds.items()}
    fetches = [name if ":" in name else f"{name}:0" for name in (path.parent / "fetches.txt").read_text().split()]
    fetches = [name for name in dict.fromkeys(fetches) if name not in feeds]
    seed = int(path.parent.name)
    if seed % 4 == 3:  # As when one signature of several runs.
        fetches = fetches[:1]
    try:
        if grappler and seed % 3 == 0 and not has_variables(graph_def):
            return run_as_function(graph_def, feeds, fetches)
        return run_in_session(graph_def, feeds, fetches, grappler)
    except (tf.errors.OpError, ValueError) as error:
        return " ".join(str(error).split())[-300:]


class TensorFlow:
    """In a process of its own, since oneDNN is chosen on import and some faults abort."""

    def __init__(self, onednn):
        self.onednn = onednn
        self.start()

    def start(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_tensorflow, [self.onednn])

    def run(self, path, grappler, nudge=0.0):
        try:
            return self.pool.submit(run, path, grappler, nudge).result()
        except BrokenProcessPool:
            self.start()
            return "the process ended"


def difference(got, want, tolerance=TOLERANCE):
    if isinstance(got, str):
        return got
    for index, (actual, expected) in enumerate(zip(got, want, strict=True)):
        if actual.shape != expected.shape:
            return f"fetch {index} has shape {actual.shape}, not {expected.shape}"
        if not np.allclose(actual, expected, tolerance, tolerance * (0.1 + np.abs(expected).mean())):
            return f"fetch {index} is off by {np.abs(actual - expected).max():.3g}"
    return None


def judge(tensorflow, case, want, strict):
    """What is wrong with the written graph, with Grappler and without."""
    for grappler in (True, False):
        fault = difference(tensorflow.run(case / "written.pb", grappler), want)
        if not fault:
            continue
        original = case / "original.pb"
        is_shared = difference(tensorflow.run(original, grappler), want)
        if is_shared and (not strict or difference(tensorflow.run(original, False), want)):
            continue
        nudged = tensorflow.run(original, False, nudge=1e-6)
        if isinstance(nudged, str) or not difference(nudged, want, TOLERANCE / 4):  # Else rounding explains it.
            also = " (the original too)" if is_shared else ""
            yield f"seed {case.name}, oneDNN {tensorflow.onednn}, Grappler {grappler}{also}: {fault}"


def check(cases, tensorflows, strict):
    """The faults of each case that TensorFlow can run."""
    expected = {}
    for case in cases:
        # Some layouts have no kernel without oneDNN.
        results = (tensorflow.run(case / "original.pb", False) for tensorflow in tensorflows)
        if want := next((result for result in results if not isinstance(result, str)), None):
            expected[case] = want

    def judge_all(tensorflow):
        return [list(judge(tensorflow, case, want, strict)) for case, want in expected.items()]

    with ThreadPoolExecutor() as threads:
        return [plain + onednn for plain, onednn in zip(*threads.map(judge_all, tensorflows), strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--strict", action="store_true", help="also report what Grappler gets wrong in the original")
    args = parser.parse_args()
    tensorflows = [TensorFlow(False), TensorFlow(True)]
    ran = failed = 0
    for first in range(args.first, args.first + args.count, BATCH):
        seeds = range(first, min(first + BATCH, args.first + args.count))
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([WRITER, folder, str(first), str(len(seeds))], check=True)
            for faults in check([Path(folder, str(seed)) for seed in seeds], tensorflows, args.strict):
                ran += 1
                failed += bool(faults)
                for fault in faults:
                    print(fault, flush=True)
    print(f"{ran} graphs ran in TensorFlow, {failed} with a difference; it refused {args.count - ran} originals")
    return bool(failed) or ran < 0.9 * args.count


if __name__ == "__main__":
    sys.exit(main())
