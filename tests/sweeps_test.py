#!/usr/bin/env python3
"""Sweeps, prices, and flags that cannot take effect."""

import csv
import itertools
import unittest

from cli_test import INPUT, CommandTest, node

OPEN_INPUT = INPUT.replace("size: 2", "size: -1")


class SweepTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.open = self.graph(OPEN_INPUT, node("y", "Tanh", "x"))

    def test_measure_times_every_combination(self):
        flags = ["--batches", "1,64", "--lengths", "8,4096", "--threads", "1,2", "--steps", 3]
        rows = self.answer("measure", self.open, *flags)["rows"]
        self.assertEqual(
            [(row["batch"], row["length"], row["threads"], row["steps"]) for row in rows],
            list(itertools.product([1, 64], [8, 4096], [1, 2], [3])),
        )
        self.assertGreaterEqual(rows[-1]["peak_memory_bytes"], 64 * 4096 * 4)
        self.assertLess(rows[0]["peak_memory_bytes"], 64 * 4096 * 4)
        table = csv.DictReader(self.grapnel("measure", self.open, *flags, "--format", "csv").stdout.splitlines())
        self.assertEqual([row["length"] for row in table], ["8", "8", "4096", "4096"] * 2)

    def test_one_count_of_threads_is_no_sweep(self):
        self.assertEqual(self.answer("measure", self.model, "--threads", 1, "--steps", 1)["threads"], 1)

    def test_a_question_mark_leaves_a_size_to_the_sweep(self):
        for command in ("measure", "simulate"):
            words = [command, self.open, "--steps", 1, "--batches", "1,64"]
            self.assertEqual([row["batch"] for row in self.answer(*words, "--shape", "x=?,128")["rows"]], [1, 64])
            self.assert_refused([*words, "--shape", "x=1,128"], "--batches", "a batch of 1")
            self.assert_refused([command, self.model, "--steps", 1, "--lengths", "1,2"], "--lengths")
        self.assertEqual(self.answer("inspect", self.open, "--shape", "x=?,9")["inputs"][0]["shape"], [1, 9])

    def assert_costs(self, row, price):
        # A million steps take as many seconds as one takes microseconds.
        self.assertAlmostEqual(row["cost_per_million"], row["step_time_us"]["median"] / 3600 * price)

    def test_a_price_gives_the_cost_of_a_million_requests(self):
        for command in ("measure", "simulate"):
            self.assert_costs(self.answer(command, self.model, "--steps", 1, "--price", 7.2), 7.2)
        (row,) = self.answer("measure", self.model, "--steps", 1, "--batches", 8, "--price", 2)["rows"]
        self.assert_costs(row, 2)
        self.assertAlmostEqual(row["cost_per_million_examples"] * 8, row["cost_per_million"])
        words = ["simulate", self.model, "--device", "t4,h100", "--price"]
        for row, price in zip(self.answer(*words, "0.5,4")["rows"], [0.5, 4], strict=True):
            self.assert_costs(row, price)
        self.assert_refused([*words, 1], "one value for each device")


class IdleFlagTest(CommandTest):
    def idle_flags(self, command, *flags):
        notes = self.answer(command, self.model, *flags)["assumptions"]
        return [note.split()[0] for note in notes if "has no effect" in note]

    def test_a_flag_without_effect_is_named(self):
        for command, *flags in (
            ["inspect", "--warmup", 2],
            ["inspect", "--passes", "none"],
            ["simulate", "--steps", 2],
            ["simulate", "--gpu-math", "fp32", "--device", "epyc-7763"],
            ["simulate", "--network-latency", 1],
            ["run", "--gpu-math", "fp32"],
            ["run", "--steps", 2],
            ["run", "--length", 2],
            ["run", "--batch", 4, "--shape", "x=1,2"],
            ["run", "--seed", 4, "--input", f"x={self.npy((1, 2), 3, 4)}"],
            ["run", "--tags", "serve"],
            ["run", "--tls-key", "key.pem"],
            ["optimize", "--batch", 4, "-o", self.folder / "out.pb"],
            ["check", "--replicas", 2, "--max-nodes", 9],
        ):
            with self.subTest(command=command, flags=flags):
                self.assertEqual(self.idle_flags(command, *flags), flags[:1])
        self.assertIn("--warmup has no effect", self.grapnel("inspect", self.model, "--warmup", 2).stdout)

    def test_a_flag_with_effect_is_not(self):
        self.assertEqual(self.idle_flags("simulate", "--device", "epyc-7763,h100", "--gpu-math", "fp32"), [])
        self.assertEqual(self.idle_flags("measure", "--steps", 1, "--warmup", 1, "--batch", 2, "--seed", 1), [])


if __name__ == "__main__":
    unittest.main()
