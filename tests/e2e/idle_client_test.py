"""TensorFlow's client keeps its session on a grapnel server after gRPC has closed its idle connection."""

import json
import os
import subprocess
import time
import unittest

os.environ.update(TF_GRPC_DEFAULT_OPTIONS="grpc.client_idle_timeout_ms=1000", no_grpc_proxy="127.0.0.1")

from formats_test import GRAPNEL, v1


class IdleClientTest(unittest.TestCase):
    def test_the_session_outlives_the_connection(self):
        command = [GRAPNEL, "serve", "--listen", "127.0.0.1:0", "--json"]
        server = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(server.kill)
        with v1.Graph().as_default(), v1.Session(json.loads(server.stdout.readline())["target"]) as session:
            count = v1.Variable(7)
            session.run(count.initializer)
            time.sleep(15)  # Longer than a client that hung up during a call gets.
            self.assertEqual(session.run(count), 7)


if __name__ == "__main__":
    unittest.main()
