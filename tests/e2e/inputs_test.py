"""Generated inputs that TensorFlow accepts too."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

tf.get_logger().setLevel("ERROR")
GRAPNEL = os.environ.get("GRAPNEL", Path(__file__).parents[2] / "bazel-bin/tools/grapnel")


class ModelTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = self.folder / "model"
        self.weights = tf.Variable(np.linspace(0, 1, 30, dtype=np.float32).reshape(10, 3))

    def grapnel(self, *words):
        done = subprocess.run([GRAPNEL, *map(str, words), "--json"], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def save(self, compute, *specs):
        module = tf.Module()
        module.weights = self.weights
        function = tf.function(compute, input_signature=specs, autograph=False)
        tf.saved_model.save(module, str(self.model), function)
        return function

    def outputs(self, model, *flags):
        answer = self.grapnel("run", model, "--out", self.folder / "out", *flags)
        return {output["name"]: np.load(output["file"]) for output in answer["outputs"]}


class GeneratedInputsTest(ModelTest):
    def generated(self):
        """The inputs for a batch of 3 and a length of 5, which must give the same results in TensorFlow."""
        sizes = ["--batch", 3, "--length", 5]
        step = self.grapnel("inspect", self.model, *sizes)
        inputs = step["inputs"]
        fetches = [word for each in inputs + step["outputs"] for word in ("--fetch", each["tensor"])]
        values = self.outputs(self.model, *sizes, *fetches)
        feeds = {each["name"]: values[each["tensor"]] for each in inputs}
        loaded = tf.saved_model.load(str(self.model))
        expected = loaded.signatures["serving_default"](**{key: tf.constant(value) for key, value in feeds.items()})
        for key, value in self.outputs(self.model, *sizes).items():
            np.testing.assert_allclose(value, expected[key], rtol=1e-5)
        return feeds

    def test_a_nested_ragged_tensor(self):
        self.save(
            lambda x: {"y": tf.reduce_sum(tf.gather(self.weights, x), [1, 2])},
            tf.RaggedTensorSpec([None, None, None], tf.int32),
        )
        feeds = self.generated()
        ragged = tf.RaggedTensor.from_nested_row_splits(feeds["x"], [feeds["x_1"], feeds["x_2"]])
        self.assertEqual(ragged.to_tensor().shape, (3, 5, 5))
        self.assertEqual(feeds["x"].max(), 9)

    def test_a_sparse_tensor_of_rank_three(self):
        self.save(lambda x: {"y": tf.sparse.to_dense(x) @ self.weights}, tf.SparseTensorSpec([None, None, 10]))
        self.assertEqual(list(self.generated()["x_2"]), [3, 5, 10])

    def test_a_keras_embedding(self):
        ids = keras.Input((None,), dtype="int32", name="ids")
        keras.Model(ids, keras.layers.Embedding(8000, 2, mask_zero=True)(ids)).export(self.model, verbose=False)
        self.assertGreater(self.generated()["ids"].max(), 4000)


if __name__ == "__main__":
    unittest.main()
