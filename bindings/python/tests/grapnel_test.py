"""The Python package as a user meets it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import grapnel
import numpy as np
from grapnel import errors
from numpy.testing import assert_array_equal

AFFINE = Path(__file__).resolve().parents[2] / "testdata/affine.pbtxt"
BLOCKED = AFFINE.with_name("blocked.pbtxt")
COUNTER = AFFINE.with_name("counter.pbtxt")
COUNTING = {"init": "reset", "fetches": "count"}
FOREVER = 10**9


def identity(dtype):
    return f"""node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: {dtype} }} }} }}
        node {{ name: "y" op: "Identity" input: "x" attr {{ key: "T" value {{ type: {dtype} }} }} }}""".encode()


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" é")))

    def test_takes_paths_bytes_and_graphs(self):
        graph = grapnel.load(AFFINE)
        for model in (AFFINE, str(AFFINE), AFFINE.read_bytes(), graph, graph.serialize()):
            outputs = grapnel.run(model, inputs={"x": [[3, -4]]})
            assert_array_equal(outputs["y"], np.float32([[7, -7]]), strict=True)
        self.assertEqual(grapnel.inspect(graph).data["node_count"], graph.node_count)

    def test_puts_a_model_under_load(self):
        rows = grapnel.load_test(AFFINE, clients=[1, 3], steps=12, price=1).data["rows"]
        self.assertEqual([(row["clients"], row["requests"], row["errors"]) for row in rows], [(1, 12, 0), (3, 12, 0)])
        self.assertTrue(grapnel.load_test(AFFINE, rate=200.0, max_p99="0.001us", budget=1).check_failed)
        with self.assertRaisesRegex(errors.InvalidArgumentError, "give a model, or a `target`"):
            grapnel.load_test()

    def test_measures_and_simulates(self):
        cost = grapnel.measure(
            AFFINE, steps=5, shapes={"x": (8, 2)}, passes="none", config="use_per_session_threads: false"
        )
        self.assertLessEqual(cost.step_time_us.low, cost.step_time_us.median)
        self.assertEqual({node.output_bytes for node in cost.nodes if node.op == "Neg"}, {64})
        self.assertIn("of 5 steps", repr(cost))
        self.assertEqual(grapnel.simulate(AFFINE, device="t4").data["device"], "t4")
        rows = grapnel.sweep(AFFINE, device=["t4", "l4"], batches=np.array([1, 8])).data["rows"]
        self.assertEqual([(row["device"], row["batch"]) for row in rows], [("t4", 1), ("l4", 1), ("t4", 8), ("l4", 8)])
        self.assertEqual(len(grapnel.sweep(AFFINE, device="t4").data["rows"]), 1)

    def test_optimizes_in_memory_or_to_a_file(self):
        result = grapnel.optimize(AFFINE, rename={"y": "z"}, fix_shape={"x": [None, 2]})
        self.assertEqual(result.graph.node_count, 5)
        assert_array_equal(grapnel.Session(result.graph).run("z", {"x": [[0, 1]]}), [[1, 3]])
        self.assertIsNone(grapnel.optimize(AFFINE, self.folder / "saved").graph)
        saved = grapnel.load(self.folder / "saved", tags="serve")
        self.assertEqual(saved.signatures["serving_default"].outputs, {"y": "y:0"})

    def test_compares_and_verifies(self):
        self.assertTrue(grapnel.verify(AFFINE))
        self.assertTrue(grapnel.ab(AFFINE, grapnel.optimize(AFFINE).graph, steps=3, budget=0).outputs_match)
        other = grapnel.ab(AFFINE, AFFINE.read_bytes().replace(b"AddV2", b"Sub"), steps=3, budget=0)
        self.assertTrue(other.check_failed and not other.outputs_match)

    def test_reports(self):
        report = grapnel.report(AFFINE, self.folder / "report.html", simulate=True, compare=["t4"], budget=1)
        self.assertEqual(report.page, (self.folder / "report.html").read_text(encoding="utf-8"))
        self.assertRegex(report._repr_html_(), r'^<iframe [^<>]*srcdoc="[^<>"]+"></iframe>$')

    def test_names_stay_text_in_a_notebook(self):
        model = AFFINE.read_bytes().replace(b'"scaled"', b'"<script>&"')
        for result in (grapnel.measure(model, steps=1, passes="none"), grapnel.run(model, fetches="<script>&")):
            self.assertIn("&lt;script&gt;&amp;", result._repr_html_())
            self.assertNotIn("<script", result._repr_html_())

    def test_errors_are_exceptions(self):
        cases = [
            (errors.NotFoundError, "absent.pb", lambda: grapnel.measure("absent.pb")),
            (ValueError, "line 1", lambda: grapnel.load(b"node {")),
            (ValueError, "no option 'stepz'.*'steps'", lambda: grapnel.measure(AFFINE, stepz=1)),
            (ValueError, "zero byte", lambda: grapnel.run(AFFINE, fetches="y\0")),
            (ValueError, "ConfigProto", lambda: grapnel.run(AFFINE, config=b"garbage")),
            (ValueError, "sweep", lambda: grapnel.simulate(AFFINE, device="t4,l4")),
            (ValueError, "`batch`: 0", lambda: grapnel.run(AFFINE, batch=0)),
            (TypeError, "not int", lambda: grapnel.load(5)),
            (
                errors.ResourceExhaustedError,
                "`max_memory`",
                lambda: grapnel.run(AFFINE, batch=10**6, max_memory="1MiB"),
            ),
        ]
        for kind, text, call in cases:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                call()
        self.assertEqual(grapnel.run(AFFINE, batch=10**6)["y"].shape, (10**6, 2))

    def test_ctrl_c_stops_long_calls(self):
        session, server = grapnel.Session(BLOCKED), grapnel.Server()
        calls = [
            lambda: grapnel.measure(AFFINE, steps=FOREVER),
            lambda: grapnel.ab(AFFINE, steps=FOREVER),
            lambda: grapnel.measure(AFFINE, steps=FOREVER, target=server.target),
            lambda: grapnel.SingleMachine().run(BLOCKED),
            lambda: session.run("wait"),
            server.join,
        ]
        # A process that a shell starts in the background ignores the signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for call in calls:
            # The timer runs only if the call has released the GIL.
            timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
            with self.assertRaises(KeyboardInterrupt):
                timer.start()
                call()
        server.stop()

    def test_clusters(self):
        self.assertEqual(grapnel.SingleMachine(threads=1, steps=9).measure(AFFINE, steps=2).data["steps"], 2)
        virtual = grapnel.VirtualCluster("a100", batch=10**6)
        self.assertEqual(virtual.measure(AFFINE).data["batch"], 10**6)
        self.assertEqual(virtual.ab(AFFINE).verdict, "faster")
        with grapnel.Server() as server:
            assert_array_equal(grapnel.RemoteCluster(server.target).run(AFFINE, inputs={"x": [[1, 2]]})["y"], [[3, 5]])

    def test_a_cluster_keeps_its_session(self):
        with grapnel.Server() as server:
            for cluster in (grapnel.SingleMachine(**COUNTING), grapnel.RemoteCluster(server.target, **COUNTING)):
                with self.subTest(cluster), cluster:
                    self.assertEqual([cluster.run(COUNTER)["count"] for _ in range(2)], [1, 2])
                    cluster.measure(COUNTER, warmup=1, steps=2)  # And three traced steps.
                    self.assertEqual(cluster.run(COUNTER)["count"], 9)
                    self.assertEqual(cluster.run(COUNTER, threads=1)["count"], 1)
                self.assertRaisesRegex(errors.FailedPreconditionError, "closed", cluster.run, COUNTER)

    def test_threads_take_turns_on_a_cluster(self):
        with grapnel.SingleMachine(**COUNTING) as cluster, ThreadPoolExecutor(4) as pool:
            counts = pool.map(lambda _: int(cluster.run(COUNTER)["count"]), range(20))
            self.assertEqual(sorted(counts), list(range(1, 21)))

    def test_the_command(self):
        command = [sys.executable, "-m", "grapnel", "inspect"]
        self.assertIn("7 nodes", subprocess.check_output([*command, AFFINE], text=True))
        self.assertEqual(subprocess.run([*command, "absent.pb"], check=False, capture_output=True).returncode, 2)


class SessionTest(unittest.TestCase):
    def test_arrays_pass_both_ways(self):
        grid = np.arange(6).reshape(2, 3)
        cases = [
            ("DT_HALF", grid.astype(np.float16), None),
            ("DT_COMPLEX128", grid * 1j, None),
            ("DT_UINT64", np.uint64([2**64 - 1]), None),
            ("DT_BOOL", np.array(True), None),
            ("DT_DOUBLE", np.zeros((0, 3)), None),
            ("DT_INT64", grid.T[::2], None),
            ("DT_INT32", grid.astype(">i4"), np.int32(grid)),
            ("DT_FLOAT", 0.1, np.array(0.1, np.float32)),
            ("DT_BFLOAT16", [1.001], np.float32([1])),
            ("DT_QUINT8", [255], np.uint8([255])),
            ("DT_STRING", [["é", b"a\0"]], np.array([["é".encode(), b"a\0"]], object)),
            ("DT_STRING", "", np.array(b"", object)),
        ]
        for dtype, fed, expected in cases:
            with self.subTest(dtype), grapnel.Session(identity(dtype)) as session:
                assert_array_equal(session.run("y", {"x": fed}), fed if expected is None else expected, strict=True)
        for fed in (300, 0.5, "a", None):
            with self.subTest(fed), self.assertRaisesRegex(errors.InvalidArgumentError, "feed 'x'"):
                grapnel.Session(identity("DT_UINT8")).run("y", {"x": fed})

    def test_extends_times_out_and_closes(self):
        with grapnel.Session() as session:
            session.extend(BLOCKED.read_text())
            self.assertEqual(session.run(targets="queue"), [])
            self.assertEqual(session.list_devices()[0].type, "CPU")
            self.assertRaises(TimeoutError, session.run, "wait", timeout=0.05)
        self.assertRaises(errors.FailedPreconditionError, session.run, "wait")

    def test_missing_gpus_are_unavailable(self):
        self.assertRaisesRegex(errors.UnavailableError, "GPU", grapnel.Session, AFFINE, gpus=999)
        self.assertRaisesRegex(errors.UnavailableError, "GPU", grapnel.Server, gpus=999, allow_tf32=True)

    def test_threads_share_a_session_here_or_on_a_server(self):
        with grapnel.Server({"worker": ["localhost:0"]}, max_sessions=1) as server, ThreadPoolExecutor(4) as pool:
            self.assertIn(b"worker", server.server_def)
            for target in ("", server.target):
                session = grapnel.Session(AFFINE, target=target)
                steps = [pool.submit(session.run, ["y"], {"x": [[i, 0]]}) for i in range(40)]
                self.assertEqual([step.result()[0][0, 0] for step in steps], list(range(1, 81, 2)))
            self.assertRaises(errors.ResourceExhaustedError, grapnel.Session, AFFINE, target=server.target)
        self.assertRaisesRegex(ValueError, "port", grapnel.Server, {"worker": ["localhost"]})


class RunConfigTest(unittest.TestCase):
    def test_reads_a_cluster(self):
        cluster = {"chief": ["c:1"], "worker": {3: "w:3"}}
        config = grapnel.RunConfig({"cluster": cluster, "task": {"type": "worker", "index": 3}}, model_dir=Path("a"))
        self.assertEqual((config.cluster, config.master, config.model_dir), (cluster, "grpc://w:3", "a"))
        self.assertIn(b"/job:worker/task:3", config.session_config)
        self.assertIsNone(grapnel.RunConfig("").session_config)
        self.assertRaisesRegex(
            ValueError,
            "exactly one chief",
            grapnel.RunConfig,
            {"cluster": {"ps": []}, "task": {"type": "ps", "index": 0}},
        )

    def test_tpus(self):
        resolver = SimpleNamespace(master=lambda: "grpc://tpu:1", cluster_spec=lambda: {"worker": ["tpu:1"]})
        config = grapnel.TpuRunConfig("", tpu_config=grapnel.TpuConfig("2m", num_shards=8), resolver=resolver)
        self.assertEqual((config.evaluation_master, config.cluster), ("grpc://tpu:1", {"worker": ["tpu:1"]}))
        self.assertEqual((config.tpu_config.iterations_per_loop, config.tpu_config.num_shards), ("120s", 8))
        self.assertRaisesRegex(ValueError, "got 7", grapnel.TpuConfig, num_cores_per_replica=7)

    def test_the_target_comes_from_tf_config(self):
        with grapnel.Server() as server:
            task = {"type": "chief", "index": 0}
            config = {
                "cluster": {"chief": [server.target.removeprefix("grpc://")], "ps": ["localhost:0"]},
                "task": task,
            }
            with mock.patch.dict(os.environ, TF_CONFIG=json.dumps(config)):
                self.assertIn(server.target, grapnel.run(AFFINE, tf_config=True).text)
                server.stop()
                self.assertRaises(grapnel.Error, grapnel.run, AFFINE, tf_config=True, timeout=1)
                self.assertIn("y", grapnel.run(AFFINE))


if __name__ == "__main__":
    unittest.main()
