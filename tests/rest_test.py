#!/usr/bin/env python3
"""`grapnel serve MODEL --rest` as an HTTP client meets it, on loopback: answers, limits, TLS, drain and metrics."""

import gzip
import http.client
import json
import math
import re
import signal
import socket
import ssl
import subprocess
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cli_test import GRAPNEL, INPUT, node

PREDICT = "/v1/models/m:predict"
COMPONENTS = 'attr { key: "component_types" value { list { type: DT_FLOAT } } }'
STUCK = {"signature_name": "stuck", "inputs": [[1, 2]]}


def signature(name, output):
    shape = "dtype: DT_FLOAT tensor_shape { dim { size: -1 } dim { size: 2 } }"
    return f"""signature_def {{ key: "{name}" value {{ method_name: "tensorflow/serving/predict"
      inputs {{ key: "in" value {{ name: "x:0" {shape} }} }} outputs {{ key: "out" value {{ name: "{output}" {shape} }} }} }} }}"""


# The default signature squares its input, and "stuck" waits for ever.
SAVED_MODEL = f"""meta_graphs {{ meta_info_def {{ tags: "serve" }}
  graph_def {{ {INPUT} {node("y", "Square", "x")} {node("queue", "FIFOQueueV2", attrs=COMPONENTS)}
    {node("never", "QueueDequeueV2", "queue", attrs=COMPONENTS)} {node("stuck", "Add", "x", "never")}
    versions {{ producer: 1000 }} }}
  {signature("serving_default", "y:0")} {signature("stuck", "stuck:0")} }}"""


class RestTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" é")))
        (self.folder / "m/3").mkdir(parents=True)
        (self.folder / "m/3/saved_model.pbtxt").write_text(SAVED_MODEL)

    def serve(self, *flags):
        addresses = ["--listen", "127.0.0.1:0", "--rest", "127.0.0.1:0"]
        command = [GRAPNEL, "serve", self.folder / "m", "--name", "m", "--json", *addresses, *map(str, flags)]
        self.server = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(self.server.kill)
        self.url = json.loads(self.server.stdout.readline())["rest"]
        self.port = int(self.url.rsplit(":", 1)[1])

    def send(self, path, body=None, headers=None, tls=None):
        kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
        connection = kind("127.0.0.1", self.port, timeout=60, **options)
        self.addCleanup(connection.close)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def ask(self, *arguments, **keywords):
        connection = self.send(*arguments, **keywords)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, json.loads(text) if response.getheader("Content-Type") == "application/json" else text

    def assert_refused(self, status, text, *arguments, **keywords):
        actual, answer = self.ask(*arguments, **keywords)
        self.assertEqual(actual, status, answer)
        self.assertIn(text, answer["error"])

    def metric(self, name, labels=""):
        page = self.ask("/monitoring/prometheus/metrics")[1]
        found = re.search(rf'^{name}{{model_name="m"{re.escape(labels)}}} (\d+)$', page, re.MULTILINE)
        return int(found[1]) if found else 0

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_answers_and_counts(self):
        self.serve()
        self.assertEqual(self.ask(PREDICT, {"instances": [[1, -2]]}), (200, {"predictions": [[1, 4]]}))
        self.assertEqual(self.ask(PREDICT, {"inputs": {"in": [[0.5, -math.inf]]}})[1], {"outputs": [[0.25, math.inf]]})
        self.assertEqual(self.ask(PREDICT, {"inputs": []})[1], {"outputs": []})
        saved = b'\xef\xbb\xbf{\r\n"instances": [[3, 4]]\r\n}\r\n'
        for body, headers in (
            (saved, {"Content-Type": "application/x-www-form-urlencoded"}),
            (iter([saved[:9], saved[9:]]), {}),
            (gzip.compress(saved[:9]) + gzip.compress(saved[9:]), {"Content-Encoding": "gzip"}),
        ):
            self.assertEqual(self.ask(PREDICT, body, headers), (200, {"predictions": [[9, 16]]}))
        self.assert_refused(404, "", "/v1/models/m/versions/2:predict", {"inputs": [[1, 2]]})
        self.assert_refused(400, "it has 'in'", PREDICT, {"inputs": {"x": [[1, 2]]}})

        (status,) = self.ask("/v1/models/m")[1]["model_version_status"]
        self.assertEqual((status["version"], status["state"]), ("3", "AVAILABLE"))
        signatures = self.ask("/v1/models/m/metadata")[1]["metadata"]["signature_def"]["signature_def"]
        shape = {"dim": [{"size": "-1", "name": ""}, {"size": "2", "name": ""}], "unknown_rank": False}
        self.assertEqual(
            signatures["serving_default"]["inputs"], {"in": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x:0"}}
        )
        self.assertEqual(self.metric(":tensorflow:serving:request_count", ',status="OK"'), 6)
        self.assertEqual(self.metric(":tensorflow:serving:request_count", ',status="NOT_FOUND"'), 1)
        self.assertEqual(self.metric("grapnel_model_version", ',version="3",state="AVAILABLE",status="OK"'), 1)

    def test_concurrent_clients_get_their_own_answers(self):
        self.serve()

        def work(number):
            for rows in range(1, 10):
                answer = self.ask(PREDICT, {"instances": [[number, rows]] * rows})
                self.assertEqual(answer, (200, {"predictions": [[number**2, rows**2]] * rows}))

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(16)))

    def test_limits_on_a_body(self):
        self.serve("--max-message", "1MiB")
        packed, large = {"Content-Encoding": "gzip"}, b" " * (8 << 20)
        self.assert_refused(413, "max_message_bytes", PREDICT, large)
        self.assert_refused(413, "max_message_bytes", PREDICT, iter([large]))
        self.assert_refused(413, "unpacked", PREDICT, gzip.compress(large), packed)
        self.assert_refused(400, "gzip", PREDICT, gzip.compress(b"{}")[:-1], packed)
        self.assert_refused(400, "nested", PREDICT, b"[" * 100_000)
        self.assertEqual(self.ask(PREDICT, {"inputs": [[1, 2]]})[0], 200)

    def test_a_full_queue_refuses_and_clients_that_go_free_it(self):
        self.serve("--concurrency", 1, "--max-queue", 1)
        clients = [self.send(PREDICT, STUCK) for _ in range(2)]
        self.wait_until(lambda: self.metric("grapnel_waiting_requests") == 1)
        self.assert_refused(503, "", PREDICT, {"inputs": [[1, 2]]})
        self.assertEqual(self.ask("/health/ready"), (200, {"ready": True}))
        for client in clients:
            client.close()
        self.wait_until(lambda: self.metric(":tensorflow:serving:request_count", ',status="CANCELLED"') == 2)
        self.assertEqual(self.ask(PREDICT, {"inputs": [[1, 2]]})[0], 200)

    def test_a_timeout(self):
        self.serve("--timeout", 0.5)
        self.assert_refused(504, "timed out", PREDICT, STUCK)

    def test_sigterm_drains(self):
        self.serve()
        body = b'{"inputs": [[2, 3]]}'
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as client, client.makefile("rb") as answer:
            client.sendall(
                f"POST {PREDICT} HTTP/1.1\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n".encode()
            )
            self.assertEqual(answer.readline(), b"HTTP/1.1 100 Continue\r\n")
            self.server.send_signal(signal.SIGTERM)
            self.wait_until(lambda: self.ask("/health/ready")[0] == 503)
            self.assert_refused(503, "stopping", PREDICT, body)
            client.sendall(body)
            self.assertTrue(answer.read().endswith(b'{"outputs":[[4.0,9.0]]}\n'))
        self.assertEqual(self.server.wait(20), 0)

    def test_tls_with_client_certificates(self):
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
        self.serve("--tls-certificate", certificate, "--tls-key", key, "--tls-authority", certificate)
        self.assertTrue(self.url.startswith("https://"))
        context = ssl.create_default_context(cafile=certificate)
        for tls in None, context:
            with self.assertRaises((OSError, http.client.HTTPException)):
                self.ask("/health/live", tls=tls)
        context.load_cert_chain(certificate, key)
        self.assertEqual(self.ask(PREDICT, {"inputs": [[1, 2]]}, tls=context), (200, {"outputs": [[1, 4]]}))


if __name__ == "__main__":
    unittest.main()
