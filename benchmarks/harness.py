"""What the benchmarks share: running programs, and printing a figure beside its target."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GRAPNEL = Path("bazel-bin/tools/grapnel")
SHARED = Path(os.environ.get("GRAPNEL_SHARED", "../shared"))
HERE = Path(__file__).parent


class Skipped(Exception):
    pass


@dataclass
class Finished:
    answer: dict[str, Any]
    seconds: float
    peak_bytes: int


def run(*words: object) -> Finished:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return Finished(json.loads(output), time.perf_counter() - start, usage.ru_maxrss * 1024)


def succeeds(*words: object) -> bool:
    return subprocess.run(list(map(str, words)), check=False).returncode == 0


def grapnel(*words: object) -> Finished:
    return run(GRAPNEL, *words, "--threads", 2, "--json")


def report(label: str, figure: float, relation: str, target: float) -> bool:
    met = figure <= target if relation == "<=" else figure >= target
    print(f"{label}: {figure:.3g} (target {relation} {target:g}){'' if met else ' MISSED'}", flush=True)
    return met
