"""`--data` on the files that NumPy, TensorFlow and TensorFlow Serving's messages write."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

GRAPNEL = Path(os.environ.get("GRAPNEL", Path(__file__).parents[2] / "bazel-bin/tools/grapnel")).absolute()
IN_TENSORFLOW = ["--runtime", "tensorflow", "--python", sys.executable]
RANDOM = np.random.default_rng(0)
IDS = [RANDOM.integers(0, 20, shape) for shape in [(1, 3), (2, 7), (1, 3), (4, 1)] * 3]
IDS[10][0, 0] = 20  # The one use of the last row.


class Tagger(tf.Module):
    def __init__(self, last_row=1.0):
        table = np.random.default_rng(1).standard_normal((21, 5), np.float32)
        table[20] *= last_row
        self.table = tf.Variable(table)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, name="ids")])
    def serve(self, ids):
        return {"scores": tf.reduce_sum(tf.gather(self.table, ids), 1)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="inputs")])
    def parse(self, inputs):
        spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
        return {
            "label": tf.map_fn(
                lambda one: tf.io.parse_single_example(one, spec)["label"], inputs, fn_output_signature=tf.int64
            )
        }

    def save(self, path):
        tf.saved_model.save(self, str(path), {"serving_default": self.serve, "parse": self.parse})
        return path


def example(**features):
    lists = {key: tf.train.Feature(int64_list=tf.train.Int64List(value=value)) for key, value in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=lists))


def predict_log(ids):
    log = PredictionLog()
    log.predict_log.request.model_spec.name = "tagger"
    log.predict_log.request.inputs["ids"].CopyFrom(tf.make_tensor_proto(ids, tf.int32))
    return log


class DataTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.tagger = Tagger()
        cls.model = cls.tagger.save(cls.folder / "model")
        cls.arrays = cls.folder / "arrays"
        cls.arrays.mkdir()
        (cls.arrays / "._0.npz").write_bytes(b"\0\5\26\7")
        for i, ids in enumerate(IDS):
            (np.savez if i % 2 else np.savez_compressed)(cls.arrays / f"{i}.npz", ids=ids)

    def records(self, messages, compression="", name="requests.tfrecord"):
        with tf.io.TFRecordWriter(str(self.folder / name), compression) as writer:
            for message in messages:
                writer.write(message.SerializeToString())
        return self.folder / name

    def grapnel(self, *words, status=0):
        done = subprocess.run([GRAPNEL, *map(str, words), "--json"], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status > 1 else json.loads(done.stdout)

    def outputs(self, *flags, model=None):
        answer = self.grapnel("run", model or self.model, "--out", self.folder / "out", *flags)
        requests = answer.get("requests", {}).get("written", [answer])
        return [np.load(request["outputs"][0]["file"]) for request in requests]

    def assert_scores(self, outputs, batches):
        for actual, ids in zip(outputs, batches, strict=True):
            assert_allclose(actual, self.tagger.serve(np.int32(ids))["scores"], atol=1e-5)

    def test_arrays_in_both_runtimes(self):
        self.assert_scores(self.outputs("--data", self.arrays), IDS)
        self.assert_scores(self.outputs("--data", self.arrays, *IN_TENSORFLOW), IDS)

    def test_numpys_habits(self):
        path = self.folder / "one.npz"
        np.savez(path, np.asfortranarray(IDS[1].astype(">f8")))
        self.assert_scores(self.outputs("--data", path), [IDS[1]])
        self.assert_scores(self.outputs("--data", path, "--batch", 1), IDS[1][:, None])
        for arrays, message in [
            ({"arr_0": IDS[0], "arr_1": IDS[0]}, "'arr_0' has no name"),
            ({"ids": np.array([{}])}, "array 'ids': holds pickled"),
            ({"ids": [[2**40]]}, "input 'ids': takes int32, which cannot hold"),
            ({"ids": IDS[0], "labels": [1]}, "'labels' is not an input; the step takes 'ids'"),
        ]:
            np.savez(path, **arrays)
            self.assertIn(message, self.grapnel("run", self.model, "--data", path, status=2))

    def test_logs_and_examples_however_compressed(self):
        for compression in ["", "GZIP", "ZLIB"]:
            self.assert_scores(self.outputs("--data", self.records(map(predict_log, IDS), compression)), IDS)
        examples = self.records([example(ids=ids[0], label=[1]) for ids in IDS], "GZIP")
        self.assert_scores(self.outputs("--data", examples), [ids[:1] for ids in IDS])

    def test_serialized_examples_keep_their_last_zero(self):
        path = self.records([example(label=[label]) for label in (1, 0, 0, 2)])
        assert_array_equal(self.outputs("--signature", "parse", "--data", path, "--batch", 2), [[1, 0], [0, 2]])
        assert_array_equal(self.outputs("--signature", "parse", "--input", f"inputs={path}"), [[1, 0, 0, 2]])

    def test_logs_choose_their_signature(self):
        logs = [PredictionLog() for _ in range(3)]
        requests = [logs[0].classify_log.request, logs[1].regress_log.request, logs[2].multi_inference_log.request]
        for label, request in enumerate(requests):
            (request if label < 2 else request.tasks.add()).model_spec.signature_name = "parse"
            request.input.example_list.examples.append(example(label=[label]))
        path = self.records(logs)
        assert_array_equal(
            self.outputs("--data", path, *IN_TENSORFLOW, "--loader", "tf.saved_model.load"), [[0], [1], [2]]
        )
        self.assert_scores(self.outputs("--data", self.records([*logs, predict_log(IDS[0])])), IDS[:1])

    def test_warmup_requests_are_the_default(self):
        model = Path(shutil.copytree(self.model, self.folder / "warm"))
        (model / "assets.extra").mkdir()
        self.records(map(predict_log, IDS), name="warm/assets.extra/tf_serving_warmup_requests")
        answer = self.grapnel("measure", model, "--steps", 24)
        self.assertEqual([answer["requests"][key] for key in ("total", "used", "shapes")], [12, 12, 3])
        self.assertIn("warm-up requests", answer["assumptions"][0])
        self.assertNotIn("requests", self.grapnel("measure", model, "--steps", 2, "--data", "none"))
        # A model without them is compared on the same ones.
        self.assertEqual(self.grapnel("ab", model, self.model, "--steps", 2)["accuracy"]["requests"], 12)

    def test_accuracy_is_numpys(self):
        other = Tagger(last_row=-9)
        answer = self.grapnel(
            "ab", self.model, other.save(self.folder / "b"), "--data", self.arrays, "--steps", 2, status=1
        )
        a, b = (model.serve(np.int32(IDS[10]))["scores"].numpy()[0] for model in (self.tagger, other))
        accuracy, rows = answer["accuracy"], sum(map(len, IDS))
        self.assertEqual(accuracy["worst_request"], {"name": str(self.arrays / "10.npz"), "index": 10})
        assert_allclose(accuracy["relative_error"], np.linalg.norm(b - a) / np.linalg.norm(a), 1e-5)
        assert_allclose(accuracy["cosine"], a @ b / np.linalg.norm(a) / np.linalg.norm(b), 1e-4)
        self.assertNotEqual(a.argmax(), b.argmax())
        self.assertEqual(accuracy["top1_agreement"], (rows - 1) / rows)
        self.assertEqual(self.grapnel("verify", self.model, "--data", self.arrays)["accuracy"]["requests"], 12)

    def test_a_written_model_takes_other_shapes(self):
        path = self.folder / "frozen.pb"
        flags = ["--data", self.arrays, "--measure", "--verify", "--python", sys.executable]
        self.assertIn("12 of the 12 requests", str(self.grapnel("optimize", self.model, "-o", path, *flags)["notes"]))
        self.assertTrue(self.grapnel("ab", self.model, path, "--data", self.arrays, "--steps", 2)["outputs_match"])
        np.savez(self.folder / "other.npz", np.ones((3, 9), np.int32))
        self.assert_scores(self.outputs("--data", self.folder / "other.npz", model=path), [np.ones((3, 9))])


if __name__ == "__main__":
    unittest.main()
