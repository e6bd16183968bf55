"""The error of a calibrated prediction, apart from a shared machine's drift: paired_prediction.py GRAPNEL CASE...

`calibrate` is paused every second for a short `measure`, so that both see the same spells of noise.
Beside the prediction's error stands that of one measurement, against the median of them all.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

BUDGET_SECONDS = 180
CALIBRATING_SECONDS = 0.5  # In each turn; about 45 in all.
MEASURING_MICROS = 250_000
MEDIAN_TARGET, WORST_TARGET = 8, 20

Case = tuple[Path, str]  # A folder of the zoo, and the passes.


def step_micros(grapnel: str, command: str, case: Case, *flags: object) -> float:
    folder, passes = case
    words = [grapnel, command, folder / "model.pb", "--passes", passes, "--threads", 2, "--json", *flags]
    for name, file in json.loads((folder / "case.json").read_text())["feeds"].items():
        words += ["--input", f"{name}={folder / file}"]
    answer = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True).stdout
    return float(json.loads(answer)["step_time_us"]["median"])


def measure_while_calibrating(grapnel: str, cases: list[Case], profile: Path) -> dict[Case, list[float]]:
    steps = {case: 3 + int(MEASURING_MICROS / step_micros(grapnel, "simulate", case)) for case in cases}
    times: dict[Case, list[float]] = {case: [] for case in cases}
    words = [grapnel, "calibrate", "--threads", "2", "--budget", str(BUDGET_SECONDS), "-o", str(profile)]
    deadline, turns = time.monotonic() + BUDGET_SECONDS, cycle(cases)
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as calibration:
        while time.monotonic() < deadline:
            time.sleep(CALIBRATING_SECONDS)
            calibration.send_signal(signal.SIGSTOP)
            try:
                case = next(turns)
                times[case].append(step_micros(grapnel, "measure", case, "--steps", steps[case]))
            finally:
                calibration.send_signal(signal.SIGCONT)
    return times


def main() -> int:
    grapnel, *folders = sys.argv[1:]
    cases = [(Path(folder), passes) for folder in folders for passes in ("none", "default")]
    errors, scatter = [], []
    with tempfile.TemporaryDirectory() as scratch:
        profile = Path(scratch, "machine.pbtxt")
        for case, times in measure_while_calibrating(grapnel, cases, profile).items():
            predicted, usual = step_micros(grapnel, "simulate", case, "--device", profile), median(times)
            errors.append(100 * abs(predicted / usual - 1))
            scatter += [100 * abs(usual / each - 1) for each in times]
            print(
                f"{case[0].name}, passes {case[1]}: predicted {predicted:.0f} us, "
                f"measured {usual:.0f} us ({len(times)} runs, {min(times):.0f} to {max(times):.0f})"
            )
    print(f"one measurement's error: median {median(scatter):.1f}%, worst {max(scatter):.1f}%")
    print(
        f"the prediction's error: median {median(errors):.1f}% (target {MEDIAN_TARGET}), "
        f"worst {max(errors):.1f}% (target {WORST_TARGET})"
    )
    return 0 if median(errors) <= MEDIAN_TARGET and max(errors) <= WORST_TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
