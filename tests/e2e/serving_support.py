"""A model's server, and TensorFlow Serving's own client, for the tests that need both."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

os.environ.update(no_grpc_proxy="127.0.0.1", TF_CPP_MIN_LOG_LEVEL="2")

import grpc
import tensorflow as tf
from tensorflow_serving.apis import (
    get_model_status_pb2,
    model_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

GRAPNEL = os.environ.get("GRAPNEL", Path(__file__).parents[2] / "bazel-bin/tools/grapnel")
NAME = "m"
State = get_model_status_pb2.ModelVersionStatus


def spec(signature="", version=None):
    made = model_pb2.ModelSpec(name=NAME, signature_name=signature)
    if version is not None:
        made.version.value = version
    return made


def predict_request(inputs, signature="", version=None, outputs=()):
    tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
    return predict_pb2.PredictRequest(model_spec=spec(signature, version), inputs=tensors, output_filter=outputs)


def save(folder, signatures, **state):
    """`signatures` maps names to a function and its inputs' specs."""
    root = tf.Module()
    for key, value in state.items():
        setattr(root, key, value)
    root.functions = {name: tf.function(body, input_signature=specs) for name, (body, *specs) in signatures.items()}
    tf.saved_model.save(root, str(folder), signatures=dict(root.functions))
    return folder


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true in {seconds} s")
        time.sleep(0.01)


class Server:
    def __init__(self, process, log, credentials):
        self.process, self.log_file = process, log
        line = process.stdout.readline()
        if not line:
            raise RuntimeError(self.log())
        self.ready = json.loads(line)
        self.credentials = credentials
        self.channel = self.connect()
        self.stub = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def connect(self):
        """A channel with a connection of its own."""
        address = self.ready["target"].removeprefix("grpc://")
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        if self.credentials:
            return grpc.secure_channel(address, self.credentials, options)
        return grpc.insecure_channel(address, options)

    def log(self):
        return self.log_file.read_text()

    def predict(self, inputs, **choices):
        response = self.stub.Predict(predict_request(inputs, **choices), timeout=120)
        return {key: tf.make_ndarray(value) for key, value in response.outputs.items()}

    def statuses(self):
        response = self.models.GetModelStatus(get_model_status_pb2.GetModelStatusRequest(model_spec=spec()))
        return {entry.version: entry for entry in response.model_version_status}

    def await_state(self, version, state):
        wait_until(lambda: self.statuses().get(version, State()).state == state)

    def curl(self, verb, body):
        command = [
            "curl",
            "-sS",
            "--noproxy",
            "*",
            "--data-binary",
            "@-",
            f"{self.ready['rest']}/v1/models/{NAME}{verb}",
        ]
        return json.loads(
            subprocess.run(command, input=json.dumps(body), capture_output=True, text=True, check=True).stdout
        )


class ServingCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" é")))

    def serve(self, model, *flags, credentials=None):
        log = Path(tempfile.mkdtemp(dir=self.folder)) / "log"
        command = [GRAPNEL, "serve", model, "--name", NAME, "--listen", "127.0.0.1:0", "--json", *map(str, flags)]
        with log.open("w") as errors:
            process = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors))
        self.addCleanup(process.kill)
        server = Server(process, log, credentials)
        self.addCleanup(server.channel.close)
        return server

    def assert_refused(self, code, text, call, *arguments, **keywords):
        with self.assertRaises(grpc.RpcError) as caught:
            call(*arguments, **keywords)
        self.assertEqual(caught.exception.code().name, code, caught.exception.details())
        self.assertIn(text, caught.exception.details())
