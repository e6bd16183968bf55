"""TensorFlow Serving's unmodified client, and curl, against `grapnel serve MODEL`.

The trained models are served where they are in the cache.
"""

import base64
import json
import os
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from serving_support import GRAPNEL, NAME, ServingCase, grpc, predict_request, save, spec, tf, wait_until
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    inference_pb2,
    input_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

SHARED = Path(os.environ.get("GRAPNEL_SHARED", "../shared"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "grapnel"
HUB = Path(os.environ.get("GRAPNEL_CACHE", CACHE)) / "hub"
REST = ("--rest", "127.0.0.1:0")
v1 = tf.compat.v1


def floats(name, *shape):
    return tf.TensorSpec(shape, tf.float32, name)


def example(**features):
    lists = {key: tf.train.Feature(float_list={"value": [value]}) for key, value in features.items()}
    return tf.train.Example(features={"feature": lists})


def example_list(*values):
    return input_pb2.Input(example_list={"examples": [example(x=value) for value in values]})


def signatures_of(folder):
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def


def to_json(array):
    if array.dtype != object:
        return array.tolist()
    return [{"b64": base64.b64encode(value).decode()} for value in array]


class PublicModelsTest(ServingCase):
    def check_predict(self, server, name, inputs, expected, **tolerance):
        outputs = server.predict(inputs, signature=name)
        self.assertEqual(outputs.keys(), expected.keys())
        body = {"signature_name": name, "inputs": {key: to_json(value) for key, value in inputs.items()}}
        columns = server.curl(":predict", body)["outputs"]
        for key, value in expected.items():
            np.testing.assert_allclose(outputs[key], value, strict=True, **tolerance)
            np.testing.assert_allclose(columns[key] if len(expected) > 1 else columns, value, **tolerance)

    def check_examples(self, server, name, values, expected):
        body = {"signature_name": name, "examples": [{"x": value} for value in values]}
        if "scores" in expected:
            request = classification_pb2.ClassificationRequest(model_spec=spec(name), input=example_list(*values))
            results = server.stub.Classify(request).result.classifications
            np.testing.assert_allclose([[one.score for one in row.classes] for row in results], expected["scores"])
            rows = server.curl(":classify", body)["results"]
            np.testing.assert_allclose([[score for _, score in row] for row in rows], expected["scores"])
        else:
            request = regression_pb2.RegressionRequest(model_spec=spec(name), input=example_list(*values))
            results = server.stub.Regress(request).result.regressions
            np.testing.assert_allclose([one.value for one in results], expected["outputs"].ravel())
            np.testing.assert_allclose(server.curl(":regress", body)["results"], expected["outputs"].ravel())

    def check_against_a_session(self, folder):
        """Each request goes to the server as often as to TensorFlow, so that their states agree."""
        server = self.serve(folder, *REST)
        session = self.enterContext(v1.Session(graph=tf.Graph(), config=v1.ConfigProto(allow_soft_placement=True)))
        with session.graph.as_default():
            v1.saved_model.loader.load(session, ["serve"], str(folder), clear_devices=True)
        signatures = signatures_of(folder)
        for name in sorted(signatures.keys() - {"__saved_model_init_op"}) * 2:
            values, inputs, feeds = [1.0, 2.5, -7.0], {}, {}
            for key, info in signatures[name].inputs.items():
                tensor = session.graph.get_tensor_by_name(info.name)
                if tensor.dtype == tf.string:
                    inputs[key] = np.array([example(x=value).SerializeToString() for value in values], object)
                else:
                    shape = [3 if size is None else size for size in tensor.shape] if tensor.shape.rank else []
                    inputs[key] = np.arange(2, 2 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)
                feeds[info.name] = inputs[key]
            fetches = {key: info.name for key, info in signatures[name].outputs.items()}
            expected = session.run(fetches, feeds)
            for key, value in server.predict(inputs, signature=name).items():
                np.testing.assert_allclose(value, expected.pop(key), strict=True)
            self.assertEqual(expected, {})
            takes_examples = any(value.dtype == object for value in inputs.values())
            if takes_examples:
                self.check_examples(server, name, values, session.run(fetches, feeds))
            else:
                body = {"signature_name": name, "inputs": {key: value.tolist() for key, value in inputs.items()}}
                (value,) = session.run(fetches, feeds).values()
                np.testing.assert_allclose(server.curl(":predict", body)["outputs"], value)

        request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec(), metadata_field=["signature_def"])
        described = get_model_metadata_pb2.SignatureDefMap()
        self.assertTrue(server.stub.GetModelMetadata(request).metadata["signature_def"].Unpack(described))
        self.assertEqual(dict(described.signature_def), dict(signatures))

    @unittest.skipUnless(SHARED.is_dir(), f"{SHARED} does not exist")
    def test_every_signature_of_tensorflow_servings_own_models(self):
        folders = sorted(SHARED.glob("corpus/tf-serving/*/saved_model"))
        self.assertTrue(folders)
        for folder in folders:
            with self.subTest(folder.parent.name):
                self.check_against_a_session(folder)

    @unittest.skipUnless(HUB.is_dir(), f"{HUB} does not exist")
    def test_trained_models(self):
        for case_file in sorted(HUB.glob("*/case.json")):
            case, folder = json.loads(case_file.read_text()), case_file.parent
            with self.subTest(folder.name):
                signature = signatures_of(folder / "saved_model")["serving_default"]
                inputs = {key: np.load(folder / f"{key}.npy") for key in signature.inputs}
                expected = {key: np.load(folder / f"{key}.npy") for key in signature.outputs}
                server = self.serve(folder / "saved_model", *REST)
                self.check_predict(server, "serving_default", inputs, expected, rtol=case["rtol"], atol=case["atol"])
                server.process.kill()


class ProtocolTest(ServingCase):
    def test_every_type_comes_back_in_its_own_list(self):
        lists = {
            "float32": "float_val",
            "float64": "double_val",
            "float16": "half_val",
            "bfloat16": "half_val",
            "int8": "int_val",
            "uint8": "int_val",
            "int16": "int_val",
            "uint16": "int_val",
            "int32": "int_val",
            "int64": "int64_val",
            "uint32": "uint32_val",
            "uint64": "uint64_val",
            "bool": "bool_val",
            "complex64": "scomplex_val",
            "complex128": "dcomplex_val",
            "string": "string_val",
        }
        specs = {name: tf.TensorSpec([None], name, f"{name}_in") for name in lists}
        server = self.serve(save(self.folder / "m", {"serving_default": (lambda given: given, specs)}))
        inputs = {name: np.array([3, -2, -2, -2]).astype(tf.as_dtype(name).as_numpy_dtype) for name in lists}
        inputs["string"] = np.array([b"\xff\0", b"", b"a", b"a"], object)
        for size in (4, 0):
            request = predict_request({f"{name}_in": value[:size] for name, value in inputs.items()})
            response = server.stub.Predict(request)
            self.assertEqual(response.model_spec, spec("serving_default", 1))
            for name, field in lists.items():
                tensor = response.outputs[name]
                self.assertEqual(len(getattr(tensor, field)), size * (2 if "complex" in name else 1), name)
                np.testing.assert_array_equal(tf.make_ndarray(tensor), inputs[name][:size], strict=True)

    def test_filters_defaults_shapes_and_errors(self):
        two = tf.constant(2.0)

        def body(x, scale=two):
            return {"scaled": x * scale, "product": tf.matmul(x, x)}

        folder = save(self.folder / "m", {"serving_default": (body, floats("x", 2, 2), floats("scale"))})
        server = self.serve(folder, "--max-message", "1MiB")
        x = np.float32([[1, 2], [3, 4]])
        self.assertEqual(server.predict({"x": x})["scaled"].tolist(), [[2, 4], [6, 8]])
        self.assertEqual(list(server.predict({"x": x}, outputs=["product"], version=1)), ["product"])
        self.assertEqual(server.predict({"x": np.eye(3, dtype="f") * 3})["product"].tolist(), (np.eye(3) * 9).tolist())

        refused = self.assert_refused
        refused("INVALID_ARGUMENT", "input 'x' is [2,3]", server.predict, {"x": np.ones([2, 3], "f")})
        refused("INVALID_ARGUMENT", "must be float32", server.predict, {"x": np.float64(x)})
        refused("INVALID_ARGUMENT", "lacks the input 'x'", server.predict, {})
        refused("INVALID_ARGUMENT", "'scale', 'x'", server.predict, {"x": x, "y": x})
        refused("INVALID_ARGUMENT", "'product', 'scaled'", server.predict, {"x": x}, outputs=["z"])
        refused("INVALID_ARGUMENT", "twice", server.predict, {"x": x}, outputs=["scaled"] * 2)
        refused("FAILED_PRECONDITION", "'serving_default'", server.predict, {"x": x}, signature="other")
        refused("NOT_FOUND", "version 2", server.predict, {"x": x}, version=2)
        refused("RESOURCE_EXHAUSTED", "larger", server.predict, {"x": np.random.rand(1024, 1024).astype("f")})
        request = predict_request({"x": x})
        request.inputs["x"].CopyFrom(tf.make_tensor_proto(1.0, shape=[1 << 20, 1 << 10]))
        refused("RESOURCE_EXHAUSTED", "tensors take", server.stub.Predict, request)
        request.model_spec.version_label = "stable"
        refused("INVALID_ARGUMENT", "label", server.stub.Predict, request)
        request.model_spec.name = "other"
        refused("NOT_FOUND", f"has '{NAME}'", server.stub.Predict, request)
        refused("UNIMPLEMENTED", "model", server.channel.unary_unary("/tensorflow.MasterService/CreateSession"), b"")
        self.assertEqual(server.channel.unary_unary("/grpc.health.v1.Health/Check")(b""), b"\x08\x01")

    def test_classes_context_and_several_tasks(self):
        def parse(inputs):
            parsed = tf.io.parse_example(inputs, {key: tf.io.FixedLenFeature([], tf.float32) for key in "xy"})
            return parsed["x"] + parsed["y"]

        def classify(inputs):
            total = parse(inputs)
            return {"scores": tf.stack([total, -total], 1), "classes": tf.tile([["up", "down"]], [tf.size(total), 1])}

        strings = tf.TensorSpec([None], tf.string, "inputs")
        signatures = {"sign": (classify, strings), "sum": (lambda inputs: {"outputs": parse(inputs)}, strings)}
        server = self.serve(save(self.folder / "m", signatures))
        given = input_pb2.Input(
            example_list_with_context={"examples": [example(x=1), example(x=2)], "context": example(y=10)}
        )
        tasks = [
            {"model_spec": spec("sign"), "method_name": "tensorflow/serving/classify"},
            {"model_spec": spec("sum"), "method_name": "tensorflow/serving/regress"},
        ]
        signs, sums = server.stub.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=given)).results
        classes = [
            [(one.label, one.score) for one in row.classes] for row in signs.classification_result.classifications
        ]
        self.assertEqual(classes, [[("up", 11), ("down", -11)], [("up", 12), ("down", -12)]])
        self.assertEqual([one.value for one in sums.regression_result.regressions], [11, 12])
        self.assertEqual(sums.model_spec, spec("sum", 1))
        for name, examples, text in (
            ("sum", given, "classify"),
            ("x", given, "no signature"),
            ("sign", None, "no examples"),
        ):
            request = classification_pb2.ClassificationRequest(model_spec=spec(name), input=examples)
            self.assert_refused("INVALID_ARGUMENT", text, server.stub.Classify, request)

    def test_a_client_cannot_name_a_file_outside_the_model(self):
        secret, labels = self.folder / "secret", self.folder / "labels"
        secret.write_text("secret")
        labels.write_text("cat")
        asset = tf.saved_model.Asset(str(labels))
        signatures = {
            "serving_default": (lambda path: {"text": tf.io.read_file(path)}, tf.TensorSpec([], tf.string, "path")),
            "labels": (lambda: {"text": tf.io.read_file(asset)},),
        }
        folder = save(self.folder / "m", signatures, asset=asset)
        server = self.serve(folder)
        for path in (secret, folder / "assets/../../secret"):
            self.assert_refused("PERMISSION_DENIED", "secret", server.predict, {"path": str(path)})
        self.assertEqual(self.serve(folder, "--allow-file-reads").predict({"path": str(secret)})["text"], b"secret")
        (folder / "assets/labels").write_text("dog")
        self.assertEqual(server.predict({}, signature="labels")["text"], b"cat")
        (folder / "assets/labels").unlink()
        self.assertEqual(server.predict({}, signature="labels")["text"], b"cat")

    def test_warm_up_requests_run_but_change_no_state(self):
        count = tf.Variable(0.0)

        def announce(x):
            tf.print("saw", x)
            return {"y": x + count}

        signatures = {"serving_default": (announce, floats("x")), "add": (lambda x: count.assign_add(x), floats("x"))}
        folder = save(self.folder / "m", signatures, count=count)
        (folder / "assets.extra").mkdir()

        def write_requests(*requests):
            with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
                for request in requests:
                    writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())

        write_requests(predict_request({"x": 42.0}), predict_request({"x": 5.0}, signature="add"))
        server = self.serve(folder)
        self.assertEqual(server.log().count("saw"), 1)
        self.assertIn("saw 42", server.log())
        self.assertEqual(server.predict({"x": 1.0}, signature="add")["output_0"], 1)
        self.assertEqual(server.predict({"x": 10.0})["y"], 11)
        write_requests(predict_request({"wrong": 1.0}))
        with self.assertRaisesRegex(RuntimeError, "record 1.*no input 'wrong'"):
            self.serve(folder)

    def test_batching_changes_no_answer(self):
        weights = tf.Variable(np.random.default_rng(0).normal(size=[4, 3]).astype("f"))
        signatures = {
            "serving_default": (lambda x: {"y": tf.tanh(x @ weights)}, floats("x", None, 4)),
            "centered": (lambda x: {"y": x - tf.reduce_mean(x, 0)}, floats("x", None, 4)),
        }
        parameters = self.folder / "batching.txt"
        parameters.write_text("max_batch_size { value: 16 } batch_timeout_micros { value: 5000 }")
        server = self.serve(save(self.folder / "m", signatures, weights=weights), "--batching", parameters)
        self.assertIn("'centered' is not batched", server.log())

        def check(seed):
            x = np.random.default_rng(seed).normal(size=[1 + seed % 5, 4]).astype("f")
            np.testing.assert_allclose(server.predict({"x": x})["y"], np.tanh(x @ weights.numpy()), atol=1e-5)
            np.testing.assert_allclose(server.predict({"x": x}, signature="centered")["y"], x - x.mean(0), atol=1e-5)

        with ThreadPoolExecutor(8) as clients:
            list(clients.map(check, range(64)))


class OperationTest(ServingCase):
    def waiting_model(self):
        """A request ends once another has set the variable."""
        is_open = tf.Variable(0.0)

        def wait(x):
            tf.print("waiting", x)
            while is_open < x:
                pass
            return {"y": x}

        signatures = {"serving_default": (wait, floats("x")), "open": (lambda x: is_open.assign(x), floats("x"))}
        folder = save(self.folder / "m", signatures, is_open=is_open)
        (folder / "assets.extra").mkdir()
        with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
            log = prediction_log_pb2.PredictionLog(predict_log={"request": predict_request({"x": 0.0})})
            writer.write(log.SerializeToString())
        return folder

    def start_waiting(self, server):
        call = server.stub.Predict.future(predict_request({"x": 7.0}), timeout=60)
        wait_until(lambda: "waiting 7" in server.log())
        return call

    def test_a_full_queue_refuses_and_a_request_times_out(self):
        folder = self.waiting_model()
        server = self.serve(folder, "--concurrency", 1, "--max-queue", 0)
        running = self.start_waiting(server)
        self.assert_refused("UNAVAILABLE", "queue is full", server.predict, {"x": 0.0})
        running.cancel()
        wait_until(lambda: server.stub.Predict.future(predict_request({"x": 0.0})).code() == grpc.StatusCode.OK)
        server = self.serve(folder, "--timeout", 0.2)
        self.assert_refused("DEADLINE_EXCEEDED", "0.2 s", server.predict, {"x": 7.0})

    def test_sigterm_drains(self):
        count = tf.Variable(0.0)

        def slow(x):
            tf.print("waiting", x)
            start = tf.timestamp()
            while tf.timestamp() < start + tf.cast(x, tf.float64) / 7:
                count.assign_add(1.0)
            return {"y": x}

        folder = save(self.folder / "m", {"serving_default": (slow, floats("x"))}, count=count)
        for flags, code in (([], "OK"), (["--drain-seconds", 0], "CANCELLED")):
            server = self.serve(folder, *flags)
            running = self.start_waiting(server)
            server.process.terminate()
            self.assertEqual(running.code().name, code)
            self.assertEqual(server.process.wait(30), 0)

    def test_tls(self):
        key, certificate = self.folder / "key", self.folder / "certificate"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*command.split(), "-keyout", key, "-out", certificate], capture_output=True, check=True)
        folder = save(self.folder / "m", {"serving_default": (lambda x: {"y": x + 1}, floats("x"))})
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        server = self.serve(folder, "--tls-certificate", certificate, "--tls-key", key, credentials=credentials)
        self.assertEqual(server.predict({"x": 1.0})["y"], 2)
        server.credentials = None
        plain = prediction_service_pb2_grpc.PredictionServiceStub(self.enterContext(server.connect()))
        self.assert_refused("UNAVAILABLE", "", plain.Predict, predict_request({"x": 1.0}))

    def test_what_cannot_be_served_and_flags_of_the_other_mode(self):
        folder = save(self.folder / "m", {"serving_default": (lambda x: {"y": x}, floats("x"))})
        graph = self.folder / "graph.pbtxt"
        graph.write_text('node { name: "nothing" op: "NoOp" }')
        for words, text in (
            ([self.folder], "neither a SavedModel nor"),
            ([self.folder / "absent"], "absent"),
            ([graph], "only a SavedModel"),
            ([folder, "--tags", "train"], "no MetaGraph has the tags"),
            ([folder, "--job", "worker"], "--job is for serving sessions"),
            ([folder, "--poll-seconds", "5"], "--poll-seconds needs a folder of versions"),
            (["--rest", "127.0.0.1:0"], "--rest needs a model"),
        ):
            command = [GRAPNEL, "serve", "--listen", "127.0.0.1:0", *words]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
            self.assertEqual(done.returncode, 2, done.stderr)
            self.assertIn(text, done.stderr)


if __name__ == "__main__":
    unittest.main()
