#!/usr/bin/env python3
"""A model reads only its own files, and its text reaches the terminal as text."""

import json
import os
import re
import struct
import subprocess
import unittest
from pathlib import Path

from cli_test import GRAPNEL, INPUT, CommandTest, constant, node

SECRET = "4217"


def text(name, value):
    return constant(name, "DT_STRING", f'string_val: "{value}"')


def strings(name, value):
    return constant(name, "DT_STRING", f'tensor_shape {{ dim {{ size: 1 }} }} string_val: "{value}"')


def attrs(**values):
    return " ".join(f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in values.items())


def read_file(path):
    return [text("path", path), node("y", "ReadFile", "path", attrs="")]


def matching_files(path):
    return [text("path", path), node("y", "MatchingFiles", "path", attrs="")]


def text_file_table(path):
    return [
        text("path", path),
        node("table", "HashTableV2", attrs=attrs(key_dtype="type: DT_STRING", value_dtype="type: DT_INT64")),
        node(
            "y", "InitializeTableFromTextFileV2", "table", "path", attrs=attrs(key_index="i: -2", value_index="i: -1")
        ),
    ]


def unigram_sampler(path):
    sampling = attrs(
        num_true="i: 1", num_sampled="i: 1", unique="b: false", range_max="i: 1", vocab_file=f's: "{path}"'
    )
    classes = constant("classes", "DT_INT64", "tensor_shape { dim { size: 1 } dim { size: 1 } } int64_val: 0")
    return [classes, node("y", "FixedUnigramCandidateSampler", "classes", attrs=sampling)]


def checkpoint_op(op, prefix, *inputs):
    return [
        text("path", prefix),
        strings("names", "value"),
        strings("slices", ""),
        node("y", op, "path", "names", "slices", *inputs, attrs=attrs(dtypes="list { type: DT_STRING }")),
    ]


def restore(prefix):
    return checkpoint_op("RestoreV2", prefix)


READERS = [read_file, matching_files, text_file_table, unigram_sampler, restore]


class FileAccessTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.outside = self.folder
        self.folder = self.outside / "model"
        self.folder.mkdir()
        for path in (self.outside / "secret", self.folder / "own"):
            path.write_text(SECRET)
            save = self.graph(text("value", SECRET), *checkpoint_op("SaveV2", path, "value"))
            self.grapnel("run", save, "--fetch", "y", "--allow-file-writes")

    def words(self, nodes, command="run"):
        return [command, self.graph(*nodes), "--fetch", "y"]

    def test_each_op_reads_only_inside_the_folder(self):
        (self.folder / "up").symlink_to("..")
        for reader in READERS:
            with self.subTest(reader.__name__):
                self.grapnel(*self.words(reader(self.folder / "own")))
                self.grapnel(*self.words(reader(self.outside / "secret")), "--allow-file-reads")
                for name in ("../secret", "../missing", "up/secret", "up/missing"):
                    self.assert_refused(self.words(reader(self.folder / name)), "'y'", "--allow-file-reads")

    def test_no_command_shows_or_embeds_an_outside_file(self):
        nodes = read_file(self.outside / "secret")
        for command in ("measure", "ab", "verify"):
            self.assert_refused(self.words(nodes, command), "--allow-file-reads")
        self.grapnel(*self.words(nodes, "optimize"), "-o", self.folder / "out.pbtxt")
        self.assertNotIn(f'"{SECRET}"', (self.folder / "out.pbtxt").read_text())

    def test_a_pattern_lists_only_inside_the_folder(self):
        listed = self.grapnel(*self.words(matching_files(self.folder / "ow[n].i*"))).stdout
        self.assertIn("own.index", listed)
        for pattern in ("../*", "../*/../model/own", "../nothing*"):
            self.assert_refused(self.words(matching_files(self.folder / pattern)), "--allow-file-reads")

    def test_a_checkpoints_shard_cannot_be_a_link_to_outside(self):
        shard = self.folder / "own.data-00000-of-00001"
        shard.unlink()
        shard.symlink_to("../secret.data-00000-of-00001")
        self.assert_refused(self.words(restore(self.folder / "own")), shard.name, "--allow-file-reads")

    def test_a_path_that_the_user_feeds_is_readable(self):
        path = os.fsencode(self.outside / "secret")
        header = f"{{'descr': '|S{len(path)}', 'fortran_order': False, 'shape': (), }}\n".encode()
        fed = self.outside / "path.npy"
        fed.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + path)
        self.assertIn(f"'{SECRET}'", self.grapnel(*self.words(read_file("")), "--input", f"path={fed}").stdout)

    def test_no_op_waits_on_a_pipe(self):
        pipe = self.folder / "pipe"
        os.mkfifo(pipe)
        os.mkfifo(self.folder / "bundle.index")
        write = [text("path", pipe), node("y", "WriteFile", "path", "path", attrs="")]
        save = checkpoint_op("SaveV2", self.folder / "bundle", "path")
        readers = [reader(pipe) for reader in READERS if reader is not matching_files]
        for nodes in (*readers, restore(self.folder / "bundle"), read_file("/dev/zero"), write, save):
            self.assert_refused([*self.words(nodes), "--allow-file-reads", "--allow-file-writes"], "pipe or a device")

    def test_kernels_have_no_other_way_to_a_file(self):
        opens = r"^ +U (f?open(at)?|opendir|glob|access|[lf]?stat|std::basic_(i?fstream|filebuf)|std::filesystem::"
        opens += (
            r"|grapnel::(ReadFile|ReadNpy|ReadMessage|ListFolder|MappedFile::Open|IsFolder|CheckpointReader::Open))"
        )
        archives = list(Path("kernels").rglob("*.a"))
        self.assertTrue(archives)
        symbols = subprocess.run(["nm", "-uC", *archives], check=True, capture_output=True, text=True).stdout
        users = {part.split(":")[0].strip() for part in symbols.split("\n\n") if re.search(opens, part, re.MULTILINE)}
        self.assertEqual({name.split(".")[0] for name in users}, {"file_reader"})


class TerminalTest(CommandTest):
    # ESC, a carriage return, DEL, CSI as UTF-8, a right-to-left override, a line separator and a forged line.
    HOSTILE = r"a\033[2J\r\177\302\233\342\200\256\342\200\250\nForged.\n"

    def assert_shown_as_text(self, *words):
        done = subprocess.run([GRAPNEL, *map(str, words)], check=False, capture_output=True, timeout=100)
        shown = (done.stdout + done.stderr).decode()
        self.assertIn("Forged.", shown, words)
        self.assertTrue(shown.replace("\n", "").isprintable(), (words, shown))
        self.assertNotRegex(shown, r"(?m)^\s*Forged\.", words)

    def test_names_of_nodes_and_ops(self):
        named = self.graph(INPUT, node(self.HOSTILE, "Neg", "x"))
        unknown = self.graph(INPUT, node("y", self.HOSTILE, "x"))
        for model in (named, unknown):
            for command in ("inspect", "run", "measure", "simulate"):
                for style in ("text", "json", "markdown"):
                    self.assert_shown_as_text(command, model, "--steps", 1, "--format", style)
        self.assert_shown_as_text("measure", named, "--steps", 1, "--format", "csv")
        self.assert_shown_as_text("optimize", named, "-o", self.folder / "out.pb")
        self.assert_shown_as_text("verify", named)

    def test_json_keeps_the_name_itself(self):
        model = self.graph(INPUT, node(r"y\302\233\n", "Neg", "x"))
        self.assertEqual(json.loads(self.grapnel("run", model, "--json").stdout)["outputs"][0]["name"], "y\x9b\n:0")

    def test_file_names(self):
        self.assert_shown_as_text("run", os.fsdecode(bytes(self.folder) + b"/\x9b\xff\nForged.\n"))

    def test_strings_that_a_step_prints_or_returns(self):
        given = [text("s", self.HOSTILE + r"\233\377"), constant("no", "DT_BOOL", "bool_val: false")]
        for op in (
            node("y", "Identity", "s", attrs=attrs(T="type: DT_STRING")),
            node("y", "PrintV2", "s", attrs=attrs(end=f's: "{self.HOSTILE}"')),
            node("y", "Print", "s", "s", attrs=attrs(T="type: DT_STRING", U="list { type: DT_STRING }")),
            node("y", "Assert", "no", "s", attrs=attrs(T="list { type: DT_STRING }")),
            node("y", "StringToNumber", "s", attrs=""),
            node("y", "ReadFile", "s", attrs=""),
        ):
            self.assert_shown_as_text("run", self.graph(*given, op), "--fetch", "y")


if __name__ == "__main__":
    unittest.main()
