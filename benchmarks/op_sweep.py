"""Time ops of every family beside TensorFlow, on two threads. Exits 1 where one takes over twice as long.

Each op has constant inputs and runs as a target, with no optimizer on either side, so that nothing is converted or
folded. TensorFlow's time is without that of an empty step.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import op_cases
import tensorflow as tf

LIMIT = 2
THREADS = 2
ATTEMPTS = 3
SECONDS = 0.1

# A step runs on its caller. Waking another thread takes from 10 to 50 us, which would hide a short op's time.
CONFIG = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=THREADS, inter_op_parallelism_threads=-1)
CONFIG.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
CONFIG.graph_options.rewrite_options.disable_meta_optimizer = True


def graph_of(build: Callable[[], Any]) -> Any:
    with tf.Graph().as_default() as graph:
        tf.group(tf.nest.flatten(build()), name="step")
        tf.group(tf.compat.v1.global_variables_initializer(), tf.compat.v1.tables_initializer(), name="setup")
    return graph


def tensorflow_times(graph: Any) -> list[float]:
    with tf.compat.v1.Session(graph=graph, config=CONFIG) as session:
        session.run("setup")
        step = session.make_callable("step")
        step()
        micros: list[float] = []
        while len(micros) < 5 or sum(micros) < SECONDS * 1e6:
            start = time.perf_counter()
            step()
            micros.append((time.perf_counter() - start) * 1e6)
    return micros


def grapnel_time(grapnel: Path, model: Path, steps: int) -> float:
    words = ["--fetch", "step", "--init", "setup", "--passes", "none", "--threads", str(THREADS), "--steps", str(steps)]
    answer = subprocess.run([grapnel, "measure", model, *words, "--json"], stdout=subprocess.PIPE, check=True).stdout
    return float(json.loads(answer)["step_time_us"]["median"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grapnel", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="of the families or cases to time")
    args = parser.parse_args()
    empty = median(tensorflow_times(graph_of(list)))
    ratios = {}
    with tempfile.NamedTemporaryFile(suffix=".pb") as file:
        for family in op_cases.FAMILIES:
            for name, build in family().items():
                if not re.search(args.pattern, f"{family.__name__} {name}"):
                    continue
                graph = graph_of(build)
                Path(file.name).write_bytes(graph.as_graph_def().SerializeToString())
                own = theirs = float("inf")
                # A case that is past the limit is timed again, and each side's best counts.
                for _ in range(ATTEMPTS):
                    times = tensorflow_times(graph)
                    theirs = min(theirs, max(median(times) - empty, 1))
                    own = min(own, grapnel_time(args.grapnel.absolute(), Path(file.name), min(len(times), 50)))
                    if own <= LIMIT * theirs:
                        break
                ratios[name] = own / theirs
                print(f"{name:40} {own:9.0f} us, TensorFlow {theirs:9.0f} us: {ratios[name]:6.2f}", flush=True)
    slow = [name for name, ratio in ratios.items() if ratio > LIMIT]
    print(f"{len(ratios)} cases take {geometric_mean(ratios.values()):.2f} of TensorFlow's time.")
    print(f"Over {LIMIT} times as long: {', '.join(slow) or 'none'}")
    return int(bool(slow))


if __name__ == "__main__":
    sys.exit(main())
