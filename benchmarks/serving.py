"""Benchmarks of `serve` and `load`. Clients and server share this machine's cores."""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from harness import GRAPNEL, HERE, SHARED, Skipped, report, run

ROUNDS = 3
# Two generators differ by less than a shared host drifts, so they take more and shorter turns.
WRK_ROUNDS = 9
WRK_SCRIPT = """
wrk.method = "POST"
done = function(summary, latency)
  print(summary.requests, summary.duration)
  for i = 1, #latency do print(latency(i)) end
end
"""


@contextmanager
def serving(model: Path) -> Iterator[dict[str, str]]:
    words = [str(GRAPNEL), "serve", str(model), "--listen", "127.0.0.1:0", "--rest", "127.0.0.1:0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        try:
            yield json.loads(server.stdout.readline())
        finally:
            server.terminate()


def load(*words: object, clients: int, seconds: int) -> dict[str, float]:
    answer = run(GRAPNEL, "load", *words, "--clients", clients, "--seconds", seconds, "--json").answer
    if answer["errors"]:
        raise RuntimeError(f"requests failed: {answer['errors_by_kind']}")
    return {"rate": answer["requests_per_second"], **answer["latency_us"]}


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {key: median(figures[key] for figures in rounds) for key in rounds[0]}


def show(label: str, figures: dict[str, float]) -> None:
    print(f"{label}: {figures['rate']:.0f} a second, p50 {figures['p50']:.0f} us, p99 {figures['p99']:.0f} us")


def tiny_model(work: Path) -> Path:
    path = work / "tiny"
    if not path.exists():
        subprocess.run([sys.executable, HERE / "graphs.py", "tiny", "4", path], check=True)
    return path


def sentences(work: Path, folder: Path) -> Path:
    """Writes one request of each length from 8 to 128 tokens, in a shuffled order, and gives their model."""
    model = work / "hub/minilm/saved_model"
    if not model.is_dir():
        raise Skipped(f"{SHARED}/zoo/make_hub_zoo.py {work}/hub writes the model")
    rng = np.random.default_rng(0)
    for number, length in enumerate(rng.permutation(np.arange(8, 129))):
        tokens = rng.integers(1000, 30000, (1, length), np.int32)
        np.savez(folder / f"{number}.npz", input_ids=tokens, attention_mask=np.ones_like(tokens))
    return model


def throughput(work: Path) -> bool:
    """grapnel answers over gRPC. TensorFlow runs in the load's own child process, with either loader."""
    with tempfile.TemporaryDirectory() as data:
        model = sentences(work, Path(data))
        with serving(model) as server:
            in_tensorflow = [model, "--runtime", "tensorflow", "--python", sys.executable]
            sides: dict[str, list[Any]] = {
                "grapnel serve": ["--target", server["target"]],
                "TensorFlow, a session": in_tensorflow,
                "TensorFlow, a step on each core": [*in_tensorflow, "--threads", 1],
                "TensorFlow, tf.saved_model.load": [*in_tensorflow, "--loader", "tf.saved_model.load"],
            }
            rounds = [
                {name: load(*words, "--data", data, clients=4, seconds=8) for name, words in sides.items()}
                for _ in range(ROUNDS)
            ]
    figures = {name: medians([each[name] for each in rounds]) for name in sides}
    for name, side in figures.items():
        show(name, side)
    own = figures.pop("grapnel serve")
    rate, p99 = max(side["rate"] for side in figures.values()), min(side["p99"] for side in figures.values())
    return all(
        [
            report("minilm: requests a second over TensorFlow's most", own["rate"] / rate, ">=", 1.5),
            report("minilm: p99 over TensorFlow's least", own["p99"] / p99, "<=", 1),
        ]
    )


def overhead(work: Path) -> bool:
    model = tiny_model(work)
    step = run(GRAPNEL, "measure", model, "--json").answer["step_time_us"]["median"]
    with serving(model) as server:
        over_grpc, over_rest = (
            medians([load("--target", server[address], clients=1, seconds=2) for _ in range(ROUNDS)])
            for address in ("target", "rest")
        )
    print(f"the step: {step:.1f} us")
    show("gRPC", over_grpc)
    show("REST", over_rest)
    return report("us that gRPC adds to a step, with the client's own", over_grpc["p50"] - step, "<=", 150)


def measured_latencies(counts: dict[int, int], usual_gap: int) -> Any:
    """wrk adds a made-up latency for each request that a slow answer held back. This takes those out again."""
    left = Counter(counts)
    for micros in sorted(counts, reverse=True):
        left.subtract(dict.fromkeys(range(micros - usual_gap, usual_gap, -usual_gap), left[micros]))
    return list(left.elements())


def wrk(address: str, body: str, clients: int, seconds: int) -> dict[str, float]:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(f"wrk.body = [==[{body}]==]", WRK_SCRIPT, file=script, flush=True)
        words = ["-t1", f"-c{clients}", f"-d{seconds}s", "-s", script.name]
        text = subprocess.check_output(["wrk", *words, f"{address}/v1/models/default:predict"], text=True)
    if "Non-2xx" in text or "Socket errors" in text:
        raise RuntimeError(text)
    (requests, micros), *counts = ((int(a), int(b)) for a, b in re.findall(r"^(\d+)\t(\d+)$", text, re.MULTILINE))
    latencies = measured_latencies(dict(counts), micros // (requests // clients))
    if len(latencies) != requests:
        raise RuntimeError(f"wrk has {len(latencies)} latencies for {requests} requests")
    return {"rate": requests / micros * 1e6, **{f"p{at}": float(np.percentile(latencies, at)) for at in (50, 99)}}


def agrees_with_wrk(name: str, model: Path, inputs: dict[str, Any], clients: int) -> bool:
    body = json.dumps({"inputs": {key: value.tolist() for key, value in inputs.items()}})
    with tempfile.NamedTemporaryFile(suffix=".npz") as data, serving(model) as server:
        np.savez(data.name, **inputs)
        ours, theirs = [], []
        for _ in range(WRK_ROUNDS):
            ours.append(load("--target", server["rest"], "--data", data.name, clients=clients, seconds=2))
            theirs.append(wrk(server["rest"], body, clients, seconds=2))
    own, other = medians(ours), medians(theirs)
    show(f"{name}, {clients} at once, load", own)
    show(f"{name}, {clients} at once, wrk", other)
    differences = {key: 100 * abs(own[key] / other[key] - 1) for key in ("rate", "p50", "p99")}
    met = [report(f"  {key}: difference, %", figure, "<=", 15) for key, figure in differences.items()]
    return all(met)


def against_wrk(work: Path) -> bool:
    row = {"x": np.ones((1, 4), np.float32)}
    met = [agrees_with_wrk("tiny", tiny_model(work), row, clients) for clients in (1, 16)]
    with tempfile.TemporaryDirectory() as data:
        model = sentences(work, Path(data))
        met += [agrees_with_wrk("minilm", model, dict(np.load(f"{data}/0.npz")), clients) for clients in (1, 4)]
    return all(met)
