#!/usr/bin/env python3
"""What commands write harms none of their inputs, nor an earlier output when they fail."""

import os
import resource
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from cli_test import GRAPNEL, INPUT, node


class OutputsTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "m.pbtxt").write_text(INPUT + node("y", "Neg", "x"))
        (self.folder / "config.txt").write_text("intra_op_parallelism_threads: 1")
        self.succeed("optimize m.pbtxt -o saved")
        self.succeed("measure m.pbtxt --steps 1 --save-costs costs.pb")
        self.succeed("run m.pbtxt --out arrays")

    def call(self, line, **options):
        command = [GRAPNEL, *line.split()]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False, **options)

    def succeed(self, line):
        done = self.call(line)
        self.assertEqual(done.returncode, 0, done.stderr)

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

    def test_no_output_replaces_an_input(self):
        (self.folder / "saved/assets").mkdir()
        (self.folder / "saved/assets/words.md").write_text("word")
        (self.folder / "soft.html").symlink_to("m.pbtxt")
        (self.folder / "graph.pb").symlink_to("saved/saved_model.pb")
        os.link(self.folder / "m.pbtxt", self.folder / "hard")
        before = self.contents()
        for line in (
            "measure m.pbtxt --save-costs m.pbtxt",
            "measure m.pbtxt --trace missing/../m.pbtxt",
            "measure m.pbtxt --trace hard",
            "measure saved --trace saved/saved_model.pb",
            "report m.pbtxt -o soft.html",
            "report saved/saved_model.pb -o saved/assets/words.md",
            "tune m.pbtxt --config config.txt -o ./config.txt",
            "simulate m.pbtxt --costs costs.pb --save-costs costs.pb",
            "check m.pbtxt --update --baseline m.pbtxt",
            "run m.pbtxt --input x=arrays/y_0.npy --out arrays",
            "optimize m.pbtxt --config config.txt -o config.txt",
            "optimize saved -o graph.pb",
        ):
            done = self.call(line)
            self.assertEqual(done.returncode, 2, line)
            self.assertIn("would replace", done.stderr, line)
            self.assertEqual(self.contents(), before, line)

    def test_two_outputs_do_not_share_a_file(self):
        self.assertIn("two outputs", self.call("measure m.pbtxt --trace out --save-costs ./out").stderr)

    def test_a_model_is_rewritten_in_place_and_stays_private(self):
        for name, mode in (("m.pbtxt", 0o600), ("saved", 0o700), ("saved/saved_model.pb", 0o640)):
            (self.folder / name).chmod(mode)
            self.succeed(f"optimize {name} -o {name}")
            self.assertEqual((self.folder / name).stat().st_mode & 0o777, mode, name)
        self.succeed("optimize saved -o copy")
        self.assertEqual((self.folder / "copy").stat().st_mode & 0o077, 0)

    def test_a_write_that_fails_or_is_killed_leaves_nothing(self):
        before = self.contents()
        for handling, status in ((signal.SIG_IGN, 3), (signal.SIG_DFL, -signal.SIGXFSZ)):

            def limit_file_size(handling=handling):
                signal.signal(signal.SIGXFSZ, handling)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

            for output in ("saved", "new/saved", "new/m.meta", "m.pbtxt"):
                done = self.call(f"optimize m.pbtxt -o {output}", preexec_fn=limit_file_size)
                self.assertEqual(done.returncode, status, done.stderr)
                self.assertEqual(self.contents(), before, output)


if __name__ == "__main__":
    unittest.main()
