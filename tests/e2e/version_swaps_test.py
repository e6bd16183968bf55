"""Clients keep calling while a served model's versions come and go."""

import collections
import http.client
import json
import re
import shutil
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from serving_support import NAME, ServingCase, State, predict_request, save, tf, wait_until
from tensorflow_serving.apis import prediction_service_pb2_grpc

MIB = 1 << 20
CLIENTS, REST_CLIENTS, SWAPS, BROKEN = 32, 4, 20, 11
ROWS, COLUMNS = 4096, 1024  # 16 MiB of weights.


def resident_bytes(process):
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


class VersionSwapsTest(ServingCase):
    def test_clients_get_no_failed_or_wrong_answer_and_memory_comes_back(self):
        table, offset = tf.Variable(np.arange(ROWS, dtype="f")[:, None].repeat(COLUMNS, 1)), tf.Variable(0.0)

        def body(rows):
            return {"y": tf.reduce_max(tf.gather(table, rows), 1) + offset * ROWS}

        signatures = {"serving_default": (body, tf.TensorSpec([None], tf.int32, "rows"))}
        versions = range(1, SWAPS + 3)
        for version in versions:
            offset.assign(version)
            save(self.folder / f"staged/{version}", signatures, table=table, offset=offset)
        with (self.folder / f"staged/{BROKEN}/variables/variables.data-00000-of-00001").open("r+b") as weights:
            weights.seek(MIB)
            weights.write(b"damage")
        base = self.folder / "versions"
        shutil.copytree(self.folder / "staged/1", base / "1")
        server = self.serve(base, "--poll-seconds", 0.02, "--rest", "127.0.0.1:0")
        answers, done = collections.defaultdict(set), threading.Event()

        def over_grpc(stub, rows):
            response = stub.Predict(predict_request({"rows": rows}), timeout=60)
            return response.model_spec.version.value, response.outputs["y"].float_val

        def over_rest(connection, rows):
            connection.request("POST", f"/v1/models/{NAME}:predict", json.dumps({"instances": rows.tolist()}))
            values = json.loads(connection.getresponse().read())["predictions"]
            return int(values[0]) // ROWS, values

        def call_until_done(client):
            if client < REST_CLIENTS:
                call, peer = over_rest, http.client.HTTPConnection(server.ready["rest"].removeprefix("http://"))
                self.addCleanup(peer.close)
            else:
                channel = self.enterContext(server.connect())
                call, peer = over_grpc, prediction_service_pb2_grpc.PredictionServiceStub(channel)
            dice, last = np.random.default_rng(client), 0
            while not done.is_set():
                rows = dice.integers(ROWS, size=dice.integers(1, 9), dtype=np.int32)
                version, values = call(peer, rows)
                self.assertEqual(list(values), list(rows + version * ROWS))
                self.assertGreaterEqual(version, last)
                answers[version].add(client)
                last = version

        def await_every_client(version):
            wait_until(lambda: len(answers.get(version, ())) == CLIENTS or any(call.done() for call in calls))

        with ThreadPoolExecutor(CLIENTS) as clients:
            calls = [clients.submit(call_until_done, client) for client in range(CLIENTS)]
            try:
                await_every_client(1)
                before = resident_bytes(server.process)
                for version in versions[1:]:
                    # Not atomic, as few deployments are.
                    shutil.copytree(self.folder / f"staged/{version}", base / str(version))
                    if version == BROKEN:
                        wait_until(lambda: "checksum" in server.statuses().get(BROKEN, State()).status.error_message)
                        self.assertEqual(server.statuses()[BROKEN - 1].state, State.AVAILABLE)
                        continue
                    await_every_client(version)
                    shutil.rmtree(base / str(version - 1))
            finally:
                done.set()
        for call in calls:
            call.result()

        self.assertEqual(set(answers), set(versions) - {BROKEN})
        server.await_state(versions[-2], State.END)
        self.assertEqual(
            [number for number, one in server.statuses().items() if one.state != State.END], [versions[-1]]
        )
        # Less than one more version's weights.
        wait_until(lambda: resident_bytes(server.process) < before + 12 * MIB, seconds=10)
        print(f"Resident: {before // MIB} MiB before the swaps, {resident_bytes(server.process) // MIB} MiB after.")


if __name__ == "__main__":
    unittest.main()
