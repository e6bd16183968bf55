"""A model that TensorFlow wrote finds its own files through links, and no others."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from formats_test import GRAPNEL, Scorer, tf


class LinkedModelsTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "words.txt").write_text("a\nb\n")
        self.model = self.folder / "source/model"
        scorer = Scorer(self.folder / "words.txt")
        tf.saved_model.save(scorer, str(self.model), scorer.score)
        self.files = [path.relative_to(self.model) for path in self.model.rglob("*") if path.is_file()]

    def assert_status(self, status, *words):
        done = subprocess.run([GRAPNEL, *map(str, words)], capture_output=True, text=True, check=False, timeout=60)
        self.assertEqual(done.returncode, status, done.stderr)

    def link(self, path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)

    def assert_reads_only_its_own(self, model):
        self.assert_status(0, "run", model)
        self.assert_status(0, "optimize", model, "-o", self.folder / "optimized")
        self.assert_status(0, "run", self.folder / "optimized")
        (model / "assets/words.txt").unlink()
        self.link(model / "assets/words.txt", self.folder / "words.txt")
        self.assert_status(2, "run", model)
        self.assert_status(0, "run", model, "--allow-file-reads")

    def test_runfiles(self):
        for name in self.files:
            self.link(self.folder / "runfiles/model" / name, self.model / name)
        self.assert_reads_only_its_own(self.folder / "runfiles/model")

    def test_a_hugging_face_snapshot(self):
        snapshot = self.folder / "snapshots/0a1b"
        (self.folder / "blobs").mkdir()
        for number, name in enumerate(self.files):
            blob = shutil.move(self.model / name, self.folder / f"blobs/{number}")
            self.link(snapshot / name, os.path.relpath(blob, (snapshot / name).parent))
        self.assert_reads_only_its_own(snapshot)

    def test_a_checkpoint_elsewhere_needs_its_flag(self):
        elsewhere = shutil.move(self.model / "variables", self.folder / "elsewhere")
        self.assert_status(0, "run", self.model, "--checkpoint", elsewhere)
        self.link(self.model / "variables", elsewhere)
        self.assert_status(2, "run", self.model)
        self.assert_status(0, "run", self.model, "--checkpoint", self.model / "variables/variables")


if __name__ == "__main__":
    unittest.main()
