"""`--runtime tensorflow` with the TensorFlow of the Python that runs this."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorflow.python.framework import op_def_registry

ROOT = Path(__file__).parents[2]
GRAPNEL = os.environ.get("GRAPNEL", ROOT / "bazel-bin/tools/grapnel")
LOADER = ["--loader", "tf.saved_model.load"]
# In TensorFlow's C API, which compiles in a moment.
ECHO_OP = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void Compute(void* kernel, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  TF_SetOutput(context, 0, x, status);
}

__attribute__((constructor)) static void Register(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Echo");
  TF_OpDefinitionBuilderAddAttr(op, "T: type");
  TF_OpDefinitionBuilderAddInput(op, "x: T");
  TF_OpDefinitionBuilderAddOutput(op, "y: T");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("Echo", TF_NewKernelBuilder("Echo", "CPU", NULL, Compute, NULL), status);
}
"""
v1 = tf.compat.v1
tf.get_logger().setLevel("ERROR")


class Scorer(tf.Module):
    """Has a variable, an asset, a table, a dataset that grapnel cannot run, and a random op."""

    def __init__(self, words):
        self.weights = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
        self.offsets = tf.Variable(tf.zeros([50_000, 2]))
        self.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(words, tf.string, -2, tf.int64, -1), -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "word")])
    def score(self, word):
        total = tf.data.Dataset.range(4).unique().reduce(0.0, lambda sum_, i: sum_ + tf.cast(i, tf.float32))
        scores = tf.matmul(tf.gather(self.weights, self.table.lookup(word)), self.weights, name="mix")
        scores += tf.gather(self.offsets, self.table.lookup(word))
        return {"score": tf.negative(-scores) + total, "echo": word + "\0!", "noise": tf.random.uniform([2])}


class TensorFlowRuntimeTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(suffix=" é")))
        (cls.folder / "words.txt").write_text("a\nb\n")
        scorer = Scorer(str(cls.folder / "words.txt"))
        cls.scorer = cls.folder / "scorer"
        tf.saved_model.save(scorer, str(cls.scorer), signatures=scorer.score)
        np.save(cls.folder / "word.npy", np.array([b"b", b"a"]))
        cls.word = ["--input", f"word={cls.folder / 'word.npy'}"]
        cls.expected = scorer.score(["b", "a"])

    def grapnel(self, *words, status=0, runtime="tensorflow"):
        command = [GRAPNEL, *map(str, words), "--runtime", runtime, "--python", sys.executable, "--json"]
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=200)
        self.assertEqual(done.returncode, status, done.stderr + done.stdout)
        return done.stderr if status > 1 else json.loads(done.stdout)

    def outputs(self, *words, **how):
        answer = self.grapnel("run", *words, "--out", tempfile.mkdtemp(dir=self.folder), **how)
        return [np.load(output["file"]) for output in answer["outputs"]]

    def write(self, graph):
        path = self.folder / f"{self._testMethodName}.meta"
        with graph.as_default():
            v1.train.export_meta_graph(str(path))
        return path

    def test_a_model_with_state_and_ops_that_grapnel_lacks_runs(self):
        self.assertIn("--runtime tensorflow", self.grapnel("run", self.scorer, *self.word, runtime="grapnel", status=2))
        echo, _, score = self.outputs(self.scorer, *self.word)
        assert_allclose(score, self.expected["score"])
        self.assertEqual(list(echo), [b"b\0!", b"a\0!"])

    def test_the_trace_has_the_models_names(self):
        answer = self.grapnel("measure", self.scorer, *self.word, *LOADER, "--steps", 5)
        self.assertEqual((answer["runtime"], answer["runtime_version"]), ("tensorflow", tf.__version__))
        (mix,) = [node for node in answer["nodes"] if node["name"].endswith("/mix")]
        self.assertIn("MatMul", mix["op"])
        self.assertEqual(mix["output_bytes"], 16)
        self.assertEqual(answer["peak_memory_bytes"] // 10_000, 40)

    def test_both_loaders_agree_on_the_model_and_on_what_optimize_writes(self):
        sides = ["--b-with", f"loader={LOADER[1]}", "--b", "default", "--fetch", "score", "--fetch", "echo"]
        answer = self.grapnel("ab", self.scorer, *self.word, *sides, "--steps", 2)
        self.assertTrue(answer["outputs_match"])
        self.assertIn("a session", answer["a_runtime_settings"])
        self.assertIn(LOADER[1], answer["runtime_settings"])

    def test_load_runs_with_both_loaders(self):
        for loader in ([], LOADER):
            answer = self.grapnel("load", self.scorer, *self.word, *loader, "--clients", 3, "--steps", 12)
            self.assertEqual((answer["requests"], answer["errors"]), (12, 0))

    def test_steps_under_load_overlap(self):
        with tf.Graph().as_default() as graph:
            # A step ends only when another has begun: the second of two tickets gives a pass to both.
            x = v1.placeholder(tf.float32, [], "x")
            tickets, passes = (tf.queue.FIFOQueue(1000, tf.int32, []) for _ in range(2))
            tickets.enqueue_many([[0, 2] * 100], name="fill")
            with tf.control_dependencies([passes.enqueue_many([tf.zeros([tickets.dequeue()], tf.int32)])]):
                tf.add(x, tf.cast(passes.dequeue(), tf.float32), "y")
        words = ["load", self.write(graph), "--init", "fill", "--fetch", "y", "--fetch", "x", "--warmup", 0]
        self.assertEqual(self.grapnel(*words, "--clients", 2, "--steps", 20)["requests"], 20)
        self.assertIn("timed out", self.grapnel(*words, "--clients", 1, "--steps", 1, "--timeout", 2, status=3))

    def test_batches_go_to_tensorflow_and_back(self):
        with tf.Graph().as_default() as graph:
            tf.matmul(v1.placeholder(tf.float32, [None, 2], "x"), tf.ones([2, 3]), name="y")
        parameters = self.folder / "batching.txt"
        parameters.write_text("max_batch_size { value: 4 } batch_timeout_micros { value: 60000000 }")
        words = ["--batching", parameters, "--clients", 4, "--steps", 20, "--warmup", 0]
        answer = self.grapnel("load", self.write(graph), "--fetch", "y", *words)
        self.assertEqual((answer["requests"], answer["requests_per_step"]), (20, 4))

    def test_a_training_step_on_a_queue_is_verified(self):
        with tf.Graph().as_default() as graph:
            queue = tf.queue.FIFOQueue(4, [tf.float32], [[2]])
            v1.train.add_queue_runner(v1.train.QueueRunner(queue, [queue.enqueue([[1.0, 2.0]])]))
            weights, scale = v1.Variable([3.0, 4.0], name="weights"), v1.Variable(2.0, trainable=False)
            loss = tf.reduce_sum(tf.square(weights * queue.dequeue() * 1.0)) * scale
            v1.add_to_collection("train_op", v1.train.GradientDescentOptimizer(0.01).minimize(loss))
        answer = self.grapnel("verify", self.write(graph))
        self.assertEqual((answer["outputs_match"], answer["graphs"]), (True, ["written", "written_frozen"]))

    def test_grappler_and_xla_are_as_chosen(self):
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [8, 8], "x")
            tf.nn.relu(tf.nn.bias_add(tf.matmul(tf.tanh(x) * x + x, np.ones((8, 8), "f")), np.ones(8, "f")), "y")

        def ops(*flags):
            return {op["op"] for op in self.grapnel("measure", self.write(graph), "--steps", 1, *flags)["ops"]}

        self.assertLessEqual({"MatMul", "BiasAdd", "Relu"}, ops("--onednn", "off", "--grappler", "on,-remapping"))
        self.assertIn("_XlaRun", ops("--xla", "on"))

    def test_a_custom_op_needs_its_library(self):
        library = self.folder / "echo.so"
        flags = [f"-I{tf.sysconfig.get_include()}", *tf.sysconfig.get_link_flags()]
        subprocess.run(
            ["c++", "-shared", "-fPIC", "-o", library, "-xc++", "-", *flags], input=ECHO_OP.encode(), check=True
        )
        with tf.Graph().as_default() as graph:
            tf.negative([1.0, 2.0], name="y")
        model = self.folder / "echo.pbtxt"
        model.write_text(str(graph.as_graph_def()).replace('"Neg"', '"Echo"'))
        self.assertIn("--op-library", self.grapnel("run", model, "--fetch", "y", status=2))
        assert_allclose(self.outputs(model, "--fetch", "y", "--op-library", library)[0], [1, 2])

    def normalized_layers(self):
        """A SavedModel whose layer norm Grappler fuses with the wrong epsilon."""
        rng = np.random.default_rng(0)
        module = tf.Module()
        module.weights = [tf.Variable(rng.normal(size=(64, 64)).astype("f") / 800) for _ in range(2)]
        gain, offset = rng.normal(size=(2, 64)).astype("f")

        @tf.function(input_signature=[tf.TensorSpec([None, 3, 64], name="x")])
        def serve(x):
            x = x / 100 + sum(tf.tensordot(x, weights, 1) for weights in module.weights)
            return {"y": tf.nn.batch_normalization(x, *tf.nn.moments(x, [2], keepdims=True), offset, gain, 1e-9)}

        path = self.folder / self._testMethodName
        tf.saved_model.save(module, str(path), signatures=serve)
        return path

    def test_optimize_writes_only_what_both_loaders_verify(self):
        model, output = self.normalized_layers(), self.folder / "verified"
        flags = ["--freeze", "--verify", "-o", output]
        answer = self.grapnel("optimize", model, *flags, "--weight-bits", 8, runtime="grapnel", status=1)
        self.assertIs(answer["outputs_match"], False)
        self.assertFalse(output.exists())
        answer = self.grapnel("optimize", model, *flags, runtime="grapnel")
        checks = {check["loader"]: check["outputs_match"] for check in answer["checks"]}
        self.assertEqual(checks, {"session": True, "tf.saved_model.load": True})
        self.assertTrue((output / "saved_model.pb").exists())

    def test_the_loader_gets_the_inputs_that_a_session_runs_without(self):
        model = self.folder / "optional inputs"
        with tf.Graph().as_default(), v1.Session() as session:
            inputs = {
                "scale": v1.placeholder_with_default([2.0, 3.0], [2]),
                "unread": v1.placeholder(tf.string, [None, 2]),
            }
            v1.saved_model.simple_save(session, str(model), inputs, {"y": inputs["scale"] * 10})
        assert_allclose(self.outputs(model, *LOADER), [[20, 30]])
        np.save(self.folder / "scale.npy", np.ones(2, "f"))
        output = self.folder / "still optional"
        self.grapnel("optimize", model, "--verify", "-o", output)
        assert_allclose(self.outputs(output, *LOADER, "--input", f"scale={self.folder / 'scale.npy'}"), [[10, 10]])

    def test_a_session_decides_where_the_loader_refuses_the_original(self):
        model, output = self.folder / "reference output", self.folder / "served"
        with tf.Graph().as_default(), v1.Session() as session:
            x, count = v1.placeholder(tf.float32, [2]), v1.Variable(1.0, use_resource=False)
            session.run(count.initializer)
            v1.saved_model.simple_save(session, str(model), {"x": x}, {"count": count._ref(), "y": x * count})
        self.assertIn("reference type", self.grapnel("optimize", model, "--verify", "-o", output, *LOADER, status=2))
        answer = self.grapnel("optimize", model, "--verify", "-o", output, runtime="grapnel")
        self.assertEqual([(c["loader"], c["outputs_match"]) for c in answer["checks"]], [("session", True)])
        self.assertIn("does not take the original", " ".join(answer["notes"]))
        report = self.folder / "served.html"
        answer = self.grapnel("report", model, "-o", report, runtime="grapnel")
        self.assertIn(answer["tensorflow"].get("no_promise"), [None, "no sure gain"])
        self.assertIn("(a session,", report.read_text())

    def test_tune_writes_the_winning_model(self):
        output = self.folder / "tuned"
        answer = self.grapnel("tune", self.normalized_layers(), "--freeze", "--budget", 1, "-o", output)
        changes = [trial["change"] for trial in answer["trials"]] + answer["untried"]
        self.assertIn("+merge_siblings", changes)
        self.assertTrue(answer["gain"]["outputs_match"] and answer["written"]["outputs_match"])
        self.assertTrue((output / "saved_model.pb").exists())
        self.assertEqual("fault_of_a" in answer["gain"], tf.__version__.startswith("2.19."))

    def test_tensorflows_error_names_the_node(self):
        with tf.Graph().as_default() as graph:
            tf.gather([1.0], v1.placeholder(tf.int32, [1], "i") + 50, name="lookup")
        error = self.grapnel("run", self.write(graph), status=2)
        self.assertRegex(error, r"lookup")
        self.assertIn("is not in [0, 1)", error)
        self.assertNotIn("File ", error)

    def test_a_keras_file_gives_kerass_results_in_both_runtimes(self):
        model = tf.keras.Sequential([tf.keras.Input([3], name="x"), tf.keras.layers.Dense(2, "tanh")])
        x = np.array([[1, -2, 3]], np.float32)
        np.save(self.folder / "x.npy", x)
        for name in ("dense.keras", "dense.h5"):
            model.save(self.folder / name)
        feed = ["--input", f"x={self.folder / 'x.npy'}"]
        assert_allclose(self.outputs(self.folder / "dense.h5", *feed, runtime="grapnel")[0], model(x), atol=1e-5)
        answer = self.grapnel("ab", self.folder / "dense.keras", "--a-with", "runtime=grapnel", "--steps", 2)
        self.assertEqual((answer["a_runtime"], answer["runtime"]), ("grapnel", "tensorflow"))
        self.assertTrue(answer["outputs_match"])

    def test_a_keras_file_runs_no_code(self):
        model = tf.keras.Sequential([tf.keras.Input([3]), tf.keras.layers.Lambda(lambda x: x * 2, output_shape=(3,))])
        model.save(self.folder / "code.h5")
        self.assertIn("Lambda", self.grapnel("inspect", self.folder / "code.h5", runtime="grapnel", status=2))

    def test_every_op_with_a_path_is_known_to_the_file_check(self):
        sources = "".join((ROOT / name).read_text() for name in ("clusters/tensorflow/file_ops.cc", "ops/io/files.cc"))
        known = set(re.findall(r"\w+", sources))
        # These only compute with the text.
        known |= {"ShardedFilename", "ShardedFilespec"}
        path = re.compile(r"file(?!_format)|path|dir$|directory|url|address|^prefix$|uri$")
        found = set()
        for name in dir(tf.raw_ops):
            if op := op_def_registry.get(name):
                texts = [a.name for a in op.input_arg if a.type == tf.string.as_datatype_enum]
                texts += [a.name for a in op.attr if "string" in a.type]
                found |= {name for text in texts if path.search(text)}
        self.assertIn("TFRecordDataset", found)
        self.assertEqual(found - known, set())


if __name__ == "__main__":
    unittest.main()
