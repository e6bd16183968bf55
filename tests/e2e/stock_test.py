"""Written models keep their results and gradients in TensorFlow as people run it: with Grappler and oneDNN."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="1")

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
tf.get_logger().setLevel("ERROR")
GRAPNEL = os.environ.get("GRAPNEL", Path(__file__).parents[2] / "bazel-bin/tools/grapnel")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def in_session(path, x):
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
        (feed,), (fetch,) = signature.inputs.values(), signature.outputs.values()
        return session.run(fetch.name, {feed.name: x})


def in_python(path, x):
    model = tf.saved_model.load(str(path))
    (y,) = model.signatures["serving_default"](tf.constant(x)).values()
    return y.numpy()


def straight_through(x):
    return x + tf.stop_gradient(tf.round(x) - x)


def repeated(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(straight_through(2 * y))), [0, x])[1]


@tf.custom_gradient
def reversed_gradient(x):
    return tf.identity(x), lambda upstream: -upstream


class StockTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = self.folder / "model"

    def optimize(self, model, name, *flags):
        done = subprocess.run(
            [GRAPNEL, "optimize", model, "-o", self.folder / name, *flags], capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return self.folder / name

    def save(self, function, weights, shape, **options):
        module = tf.Module()
        module.w = tf.Variable(weights)
        module.f = tf.function(lambda x: {"y": function(x, module.w)}, [tf.TensorSpec(shape, name="x")], **options)
        tf.saved_model.save(module, str(self.model), module.f)

    def check_results(self, x, want, tolerance=1e-3):
        for flags in ([], ["--freeze"], ["--freeze", "--passes", "none"]):
            written = self.optimize(self.model, f"written{len(flags)}", *flags)
            for run in (in_session, in_python):
                with self.subTest(flags=flags, loader=run.__name__):
                    np.testing.assert_allclose(run(written, x), want, tolerance, tolerance)

    def test_a_layer_norm_keeps_its_epsilon(self):
        x = 0.03 * normal(2, 5, 32)
        layer = keras.layers.LayerNormalization(epsilon=1e-12, beta_initializer="random_normal")
        model = keras.Sequential([keras.Input((None, 32)), layer])
        model.export(str(self.model), verbose=False)
        self.check_results(x, (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True) + layer.get_weights()[1])

    def test_a_residual_keeps_its_slope(self):
        def block(x, w):
            return tf.nn.leaky_relu(tf.nn.conv2d(x, w, 1, "SAME") * normal(8) + normal(1, 8)[0] + x, 0.05)

        x, w = normal(2, 6, 6, 8), normal(3, 3, 8, 8) / 8
        self.save(block, w, [None, 6, 6, 8])
        self.check_results(x, block(x, w))

    def test_a_frozen_divisor_moves_no_floor(self):
        x = 41 * np.arange(200, dtype=np.float32)
        self.save(lambda x, w: tf.floor(x / w), 41.0, [None])
        self.check_results(x, np.arange(200), tolerance=0)

    def test_functions_keep_their_gradients(self):
        def gradient(path):
            model = tf.saved_model.load(str(path))
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model.f(normal(2, 4))["y"] ** 2)
            return tape.gradient(loss, model.w).numpy()

        for body, compiled in ((straight_through, False), (repeated, False), (reversed_gradient, True)):
            with self.subTest(body=body.__name__):
                self.save(lambda x, w, body=body: body(x @ w), normal(4, 4), [None, 4], jit_compile=compiled)
                want = gradient(self.model)
                self.assertTrue(want.any())
                np.testing.assert_allclose(gradient(self.optimize(self.model, body.__name__)), want, 1e-5)

    def test_a_graph_keeps_its_gradients(self):
        def overridden(x):
            with x.graph.gradient_override_map({"Identity": "Neg"}):
                return tf.identity(x) * 3

        def build(body):
            with tf.Graph().as_default() as graph:
                tf.identity(body(v1.placeholder(tf.float32, [None, 4], "x") @ normal(4, 4)), "y")
            return graph.as_graph_def().SerializeToString()

        def gradient(serialized):
            with v1.Session(graph=tf.Graph()) as session:
                x, y = tf.import_graph_def(v1.GraphDef.FromString(serialized), None, ["x:0", "y:0"])
                return session.run(tf.gradients(y, x)[0], {x: normal(2, 4)})

        for body in (straight_through, repeated, overridden):
            with self.subTest(body=body.__name__):
                (self.folder / "graph.pb").write_bytes(build(body))
                written = self.optimize(self.folder / "graph.pb", f"{body.__name__}.pb", "--fetch", "y")
                # Built anew, since a process cannot differentiate two functions of one name.
                np.testing.assert_allclose(gradient(written.read_bytes()), gradient(build(body)), 1e-5)

    def test_version_1_control_flow_keeps_its_gradients(self):
        def branch(x, w):
            return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x @ w), lambda: tf.identity(x @ (w * w)))

        def loop(x, w):
            def body(i, y):
                return i + 1, branch(y, w) * (tf.constant(0.25) * 2)

            return tf.while_loop(lambda i, _: i < 3, body, [0, x])[1]

        def gradient(prefix):
            with tf.Graph().as_default() as graph, v1.Session() as session:
                v1.train.import_meta_graph(f"{prefix}.meta").restore(session, str(prefix))
                gradients = tf.gradients(graph.get_tensor_by_name("y:0"), v1.trainable_variables())
                return session.run(gradients, {"x:0": normal(2, 4)})

        v1.disable_control_flow_v2()
        self.addCleanup(v1.enable_control_flow_v2)
        for body in (branch, loop):
            with self.subTest(body=body.__name__):
                with tf.Graph().as_default(), v1.Session() as session:
                    w = v1.Variable(normal(4, 4))
                    tf.identity(body(v1.placeholder(tf.float32, [None, 4], "x") @ w, w), "y")
                    session.run(w.initializer)
                    v1.train.Saver().save(session, str(self.model))
                self.optimize(f"{self.model}.meta", "written.meta", "--fetch", "y")
                np.testing.assert_allclose(gradient(self.folder / "written"), gradient(self.model), 1e-5)


if __name__ == "__main__":
    unittest.main()
