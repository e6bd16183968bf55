#!/usr/bin/env python3
"""The command line as a user meets it: answers, files, messages and exit statuses."""

import csv
import json
import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

GRAPNEL = Path("tools/grapnel").resolve()
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
INPUT = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } } }"""


def node(name, op, *inputs, attrs=FLOAT):
    return f'node {{ name: "{name}" op: "{op}" ' + "".join(f'input: "{i}" ' for i in inputs) + attrs + "}"


def constant(name, dtype, value):
    tensor = f'attr {{ key: "value" value {{ tensor {{ dtype: {dtype} {value} }} }} }}'
    return node(name, "Const", attrs=f'attr {{ key: "dtype" value {{ type: {dtype} }} }} {tensor}')


class CommandTest(unittest.TestCase):
    """A folder, a small model, and ways to run the command."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" é")))
        self.model = self.graph(INPUT, node("a", "Neg", "x"), node("b", "Neg", "a"), node("y", "Square", "b"))

    def graph(self, *nodes):
        path = self.folder / f"model{len(list(self.folder.iterdir()))}.pbtxt"
        path.write_text("\n".join(nodes) + "\nversions { producer: 1000 }")
        return path

    def npy(self, shape, *values):
        header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
        path = self.folder / "input.npy"
        path.write_bytes(
            b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + struct.pack(f"<{len(values)}f", *values)
        )
        return path

    def grapnel(self, *words, status=0):
        done = subprocess.run([GRAPNEL, *map(str, words)], check=False, capture_output=True, text=True, timeout=100)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def answer(self, *words, status=0):
        return json.loads(self.grapnel(*words, "--json", status=status).stdout)

    def assert_refused(self, words, *named, status=2):
        done = self.grapnel(*words, "--json", status=status)
        self.assertEqual(done.stdout, "")
        for text in named:
            self.assertIn(str(text), done.stderr)


class CommandLineTest(CommandTest):
    def test_a_run_config_shapes_a_simulation(self):
        jobs = {"chief": ["a:1"], "worker": ["a:2", "b:1", "b:2"], "ps": ["c:1"]}
        config = self.folder / "config.json"
        config.write_text(json.dumps({"cluster": jobs, "task": {"type": "ps", "index": 0}}), encoding="utf-8-sig")
        answer = self.answer("simulate", self.model, "--run-config", config)
        self.assertEqual(answer["replicas"], 4)
        self.assertIn("--parameter-servers 1 --replicas-per-host 2", answer["assumptions"][-1])
        self.assertEqual(self.answer("simulate", self.model, "--run-config", config, "--replicas", 9)["replicas"], 9)
        tpu = json.dumps({"tpu_config": {"num_shards": 16, "num_cores_per_replica": 2}})
        answer = self.answer("simulate", self.model, "--run-config", tpu)
        self.assertEqual((answer["device"], answer["replicas"]), ("2xtpu-v4", 16))
        self.assert_refused(["simulate", self.model, "--run-config", tpu.replace("16", "0")], "must be positive, got 0")
        self.assert_refused(["measure", self.model, "--tf-config"], "TF_CONFIG, which is not set")

    def squares(self, model):
        answer = self.answer("run", model, "--input", f"x={self.npy((1, 2), 3, -4)}", "--out", self.folder / "new/out")
        return struct.unpack("<2f", Path(answer["outputs"][0]["file"]).read_bytes()[-8:])

    def test_inspect_lists_inputs_outputs_and_unsupported_ops(self):
        answer = self.answer("inspect", self.model, "--batch", 5)
        self.assertEqual((answer["node_count"], answer["flops"], answer["unsupported_ops"]), (4, 30, []))
        self.assertEqual([answer[key][0]["shape"] for key in ("inputs", "outputs")], [[5, 2], [5, 2]])
        odd = self.graph(INPUT, node("y", "Frobnicate", "x"))
        self.assertEqual(self.answer("inspect", odd)["unsupported_ops"], ["Frobnicate"])

    def test_run_writes_each_output_to_its_own_file_inside_the_folder(self):
        self.assertEqual(self.squares(self.model), (9, 16))
        model = self.graph(INPUT, node("../a/b", "Neg", "x"), node("../a_b", "Abs", "x"))
        files = {Path(output["file"]) for output in self.answer("run", model, "--out", self.folder / "o")["outputs"]}
        self.assertEqual([file.parent for file in files], [self.folder / "o"] * 2)

    def test_measure_needs_no_flag_and_says_what_it_assumed(self):
        answer = self.answer("measure", self.model, "--steps", 7, "--passes", "none")
        time = answer["step_time_us"]
        self.assertTrue(0 < time["low"] <= time["median"] <= time["high"])
        self.assertEqual(answer["steps"], 7)
        self.assertLessEqual({("a", "Neg"), ("y", "Square")}, {(n["name"], n["op"]) for n in answer["nodes"]})
        self.assertRegex(self.grapnel("measure", self.model, "--steps", 1).stdout, r"(?s)Assumed:.*x.*Step time")

    def test_optimize_writes_every_format_with_the_same_results(self):
        for name in ("out.pb", "out.pbtxt", "out.meta", "saved"):
            answer = self.answer("optimize", self.model, "-o", self.folder / name)
            self.assertEqual((answer["nodes_before"], answer["nodes_after"]), (4, 2))
            self.assertEqual(self.squares(self.folder / name), (9, 16))

    def test_optimize_explains_a_node(self):
        self.assertIn(
            "cancel_involution",
            self.grapnel("optimize", self.model, "-o", self.folder / "o.pb", "--explain", "b").stdout,
        )

    def test_optimize_chooses_by_measured_costs(self):
        weights = "tensor_shape { dim { size: 2 } dim { size: 32 } } float_val: "
        model = self.graph(
            INPUT,
            *(constant(f"w{i}", "DT_FLOAT", weights + i) + node(f"y{i}", "MatMul", "x", f"w{i}") for i in "12"),
        )
        optimize, costs = ("optimize", model, "-o", self.folder / "o.pb"), self.folder / "costs.pbtxt"
        self.grapnel("measure", model, "--steps", 1, "--save-costs", costs)
        saved = costs.read_text()
        for nanos, merges in ((100, True), (100_000, False)):
            costs.write_text(re.sub(r"compute_nanos: \d+", f"compute_nanos: {nanos}", saved))
            self.assertEqual("merge_siblings" in self.grapnel(*optimize, "--costs", costs).stdout, merges)
        self.assertIn("measured times", self.grapnel(*optimize, "--measure").stdout)
        self.assertIn("merge_siblings", self.grapnel(*optimize, "--device", "t4").stdout)
        costs.write_text(re.sub(r'name: "', 'name: "other_', saved))
        self.assert_refused([*optimize, "--costs", costs], costs, "no node")

    def test_flags_win_over_the_config(self):
        config = self.folder / "config.txt"
        config.write_text(
            "intra_op_parallelism_threads: 3 graph_options { rewrite_options { arithmetic_optimization: OFF } }"
        )
        optimize = ("optimize", self.model, "-o", self.folder / "o.pb", "--config", config)
        self.assertEqual(self.answer(*optimize)["nodes_after"], 4)
        self.assertEqual(self.answer(*optimize, "--passes", "default")["nodes_after"], 2)
        measure = ("measure", self.model, "--steps", 1, "--config", config)
        self.assertEqual([self.answer(*measure, *flags)["threads"] for flags in ((), ("--threads", 1))], [3, 1])

    def test_ab_compares_outputs(self):
        answer = self.answer("ab", self.model, "--steps", 12, "--each")
        self.assertTrue(answer["outputs_match"])
        self.assertTrue(answer["speedup"]["low"] < answer["speedup"]["estimate"] < answer["speedup"]["high"])
        self.assertIn("arithmetic", [entry["name"] for entry in answer["passes"] if entry["rewrites"]])
        other = self.graph(INPUT, node("y", "Abs", "x"))
        self.assertFalse(self.answer("ab", self.model, other, "--steps", 4, status=1)["outputs_match"])

    def test_verify_and_tune(self):
        self.assertTrue(self.answer("verify", self.model)["outputs_match"])
        self.answer("tune", self.model, "--steps", 4, "-o", self.folder / "best.pbtxt")
        self.assertEqual(
            self.answer("measure", self.model, "--steps", 1, "--config", self.folder / "best.pbtxt")["steps"], 1
        )

    def test_check_names_the_budget_and_the_costliest_nodes(self):
        self.assertTrue(self.answer("check", self.model, "--max-flops", 6, "--max-nodes", 4, "--steps", 1)["passed"])
        answer = self.answer("check", self.model, "--max-flops", 5, "--max-step-time", "9s", "--steps", 1, status=1)
        self.assertEqual([(b["budget"], b["passed"]) for b in answer["budgets"]], [("time", True), ("flops", False)])
        self.assertEqual([culprit["node"] for culprit in answer["culprits"]], ["a", "b", "y"])
        self.assert_refused(["check", self.model], "--baseline")
        self.assert_refused(["check", self.model, "--max-step-time", 5], "--max-step-time", "unit")

    def test_check_names_the_nodes_that_grew_over_a_baseline(self):
        baseline = self.folder / "costs.json"
        flags = ("--baseline", baseline, "--simulate", "--passes", "none", "--slack", 0)
        self.assert_refused(["check", self.model, *flags], baseline, "--update")
        self.grapnel("check", self.model, *flags, "--update")
        baseline.write_bytes(b"\xef\xbb\xbf" + baseline.read_bytes().replace(b"\n", b"\r\n"))
        self.grapnel("check", self.model, *flags)
        grown = self.graph(self.model.read_text().split("versions")[0], node("z", "Tanh", "y"))
        culprits = self.answer("check", grown, *flags, status=1)["culprits"]
        self.assertEqual({(c["node"], c["before"]) for c in culprits}, {("z", 0)})
        self.assertLessEqual({"time", "flops", "nodes"}, {culprit["budget"] for culprit in culprits})
        self.grapnel("check", grown, *flags[:-1], 100)
        self.assert_refused(["check", self.model, "--baseline", baseline], "--simulate")

    def test_check_keeps_a_file_that_it_cannot_read(self):
        path = self.folder / "costs.json"
        for text, cause in (
            ('{"grapnel_baseline_version": 2}', "version 2"),
            ("[1]", "not a baseline"),
            ("{", "line 1"),
        ):
            path.write_text(text)
            self.assert_refused(["check", self.model, "--baseline", path, "--update"], path, cause)
            self.assertEqual(path.read_text(), text)

    def test_tables_come_as_csv_and_markdown(self):
        model = self.graph(INPUT, node("=y|z", "Neg", "x"))
        rows = csv.DictReader(self.grapnel("simulate", model, "--format", "csv").stdout.splitlines())
        self.assertIn(("'=y|z", "8"), [(row["name"], row["output_bytes"]) for row in rows])
        self.assertIn(r"| =y\|z | Neg |", self.grapnel("simulate", model, "--format", "markdown").stdout)
        self.assertEqual(self.grapnel("simulate", model, "--format", "csv", "--table", "none", status=2).stdout, "")

    def test_a_report_takes_its_format_from_its_name(self):
        for name, start in (("r.html", "<!DOCTYPE"), ("r.md", "| summary"), ("r.csv", "name,op,"), ("r.json", "{")):
            self.grapnel("report", self.model, "--simulate", "-o", self.folder / name)
            self.assertTrue((self.folder / name).read_text().startswith(start), name)
        self.assert_refused(["report", self.model, "-o", self.folder / "page.txt"], ".html")
        self.assert_refused(["report", self.model, "-o", self.folder / "r.html", "--compare", "h10"], "h100")

    def test_passes_and_devices(self):
        self.assertIn("constant_folding", [entry["field"] for entry in self.answer("passes")["passes"]])
        self.assertEqual(self.answer("devices")["devices"][0]["type"], "CPU")

    def test_bad_input_is_named(self):
        self.assert_refused(["measure", self.folder / "absent.pb"], "absent.pb")
        self.assert_refused(["mesure", self.model], "'mesure'", "'measure'")
        self.assert_refused(["measure", self.model, "--bach", 2], "--bach", "'--batch'")
        self.assert_refused(["measure", self.model, "--passes", "constfld"], "constfld", "constfold")
        self.assert_refused(["run", self.model, "--fetch", "nowhere"], "nowhere", self.model)
        self.assert_refused(["run", self.model, "--input", f"x={self.npy((3,), 1, 2, 3)}"], "'x", "[3]")
        self.assert_refused(["run", self.model, "--shape", "x=1,two"], "two")
        self.assert_refused(["run", self.model, "--threads", 0], "--threads")
        self.assert_refused(["run", self.graph(INPUT, node("y", "Frobnicate", "x"))], "Frobnicate", "'y'")

    def test_a_run_that_fails_exits_with_3(self):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self.assert_refused(["run", self.model, "--device", "gpu"], "GPU", status=3)
        size = constant("size", "DT_INT32", "tensor_shape { dim { size: 1 } } int_val: 10000000")
        model = self.graph(size, constant("one", "DT_FLOAT", "float_val: 1"), node("y", "Fill", "size", "one"))
        self.assert_refused(["run", model, "--max-memory", "1MiB"], "'y'", "--max-memory", status=3)

    def test_a_refused_guess_names_the_flags_that_replace_it(self):
        sizes = constant("sizes", "DT_INT32", "tensor_shape { dim { size: 1 } } int_val: 7")
        model = self.graph(INPUT, sizes, node("y", "Reshape", "x", "sizes"))
        for command in ("run", "measure"):
            self.assert_refused([command, model], "'y'", "Input 'x:0' is float32[1,2]", "--shape NAME")

    def test_devices_that_this_machine_lacks_change_nothing(self):
        for device in ("/gpu:7", "/job:worker/replica:0/task:3/device:TPU:1"):
            model = self.graph(INPUT, node("y", "Square", "x", attrs=f'device: "{device}" {FLOAT}'))
            self.assertEqual(self.squares(model), (9, 16))

    def test_a_model_writes_files_only_when_allowed(self):
        target = self.folder / "written"
        path = constant("path", "DT_STRING", f'string_val: "{target}"')
        model = self.graph(path, node("write", "WriteFile", "path", "path", attrs=""))
        self.assert_refused(["run", model, "--fetch", "write"], "WriteFile", "--allow-file-writes")
        self.assertFalse(target.exists())
        self.grapnel("run", model, "--fetch", "write", "--allow-file-writes")
        self.assertEqual(target.read_text(), str(target))

    def test_names_cannot_command_the_terminal(self):
        self.assertNotIn("\x1b", self.grapnel("inspect", self.graph(INPUT, node(r"y\033[2J", "Neg", "x"))).stdout)

    def test_the_demo_model_keeps_its_results(self):
        subprocess.run(["tools/demo_model", self.folder / "demo.pb"], check=True)
        self.assertTrue(self.answer("verify", self.folder / "demo.pb")["outputs_match"])

    def test_the_list_of_ops_is_current(self):
        listed = subprocess.run(["tools/list_ops"], capture_output=True, text=True, check=True).stdout
        self.assertTrue(listed == Path("docs/ops.md").read_text(), "run: bazel run //tools:list_ops > docs/ops.md")


if __name__ == "__main__":
    unittest.main()
