"""Datasets inside functions give TensorFlow's results."""

import unittest

from inputs_test import ModelTest, np, tf

Dataset = tf.data.Dataset
slices = Dataset.from_tensor_slices
X = np.arange(32, dtype=np.float32).reshape(8, 4)


@tf.autograph.to_graph
def weighted_sum(elements):
    """It depends on the order of the elements."""
    total = 0.0
    for element in elements:
        total = total * 0.9 + tf.reduce_sum(tf.cast(tf.nest.flatten(element)[-1], tf.float32))
    return total


class DatasetsTest(ModelTest):
    def pipelines(self, x):
        return {
            "batch": slices(x).batch(3).prefetch(2),
            "drop": slices((x, x * 2)).batch(3, drop_remainder=True).unbatch(),
            "repeat": slices(x).repeat().skip(3).take(9).cache().repeat(2),
            "zip": Dataset.zip(Dataset.range(20), slices(x).concatenate(Dataset.from_tensors(x[0]))).shard(2, 1),
            "range": Dataset.range(30, 3, -4).enumerate().with_options(tf.data.Options()),
            "shuffle": slices(x).shuffle(4, seed=1),
            "reshuffle": slices(x).shuffle(8, seed=2).batch(2).repeat(3),
            "same_shuffle": slices(x).shuffle(5, seed=3, reshuffle_each_iteration=False).batch(1).repeat(2),
            "map": slices(x).map(lambda row: row * self.weights[1, 1] + x[0], num_parallel_calls=2),
            "filter": Dataset.range(30).filter(lambda i: i % 3 == 0).take_while(lambda i: i < 20),
            "flat_map": slices(x).window(3, shift=2, stride=2).flat_map(lambda window: window.batch(3)),
            "interleave": slices(x).interleave(
                lambda row: slices(row).take(tf.cast(row[0], tf.int64) % 5), cycle_length=3, block_length=2
            ),
            "padded": Dataset.range(1, 6).map(lambda n: x[:n, : n // 2]).padded_batch(2, [None, 3], -3.0),
            "parallel": slices(x)
            .batch(3, num_parallel_calls=2)
            .interleave(slices, cycle_length=2, num_parallel_calls=2)
            .apply(tf.data.experimental.assert_cardinality(8)),
            "scan": slices(x).scan(tf.zeros(4), lambda state, row: (state + row, state)),
        }

    def test_pipelines_give_tensorflows_results_before_and_after_optimize(self):
        def compute(x):
            results = {}
            for name, dataset in self.pipelines(x).items():
                results[name] = weighted_sum(dataset)
                results[f"{name}_size"] = dataset.cardinality()
            results["iterator"] = weighted_sum(iter(slices(x).map(tf.square)))
            results["next"] = next(iter(slices(x).batch(2)))
            results["single"] = slices(x).batch(8).get_single_element()
            results["nested"] = Dataset.range(3).reduce(0.0, lambda total, i: total + weighted_sum(slices(x).skip(i)))
            return results

        expected = self.save(compute, tf.TensorSpec(X.shape, name="x"))(X)
        np.save(self.folder / "x.npy", X)
        self.grapnel("optimize", self.model, "-o", self.folder / "written")
        loaded = tf.saved_model.load(str(self.folder / "written"))
        runs = [(self.model, "none"), (self.model, "default"), (self.folder / "written", "default")]
        results = [
            self.outputs(model, "--passes", passes, "--input", f"x={self.folder}/x.npy") for model, passes in runs
        ]
        for index, actual in enumerate([*results, loaded.signatures["serving_default"](x=tf.constant(X))]):
            for name, value in expected.items():
                with self.subTest(name=name, run=index):
                    np.testing.assert_allclose(actual[name], value, rtol=1e-5)

    def test_a_loop_over_a_dataset_trains_a_variable(self):
        def train(_, row):
            self.weights.assign(self.weights * 0.5 + row[0])
            return 0

        def epoch():
            slices(X).reduce(0, train)
            return {"y": self.weights + 0}

        expected = self.save(epoch)
        expected()
        np.testing.assert_allclose(self.outputs(self.model, "--warmup", 1)["y"], expected()["y"], rtol=1e-5)


if __name__ == "__main__":
    unittest.main()
