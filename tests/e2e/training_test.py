"""Three steps of Keras's optimizers on small models give TensorFlow's losses, weights and slots.

The layers are large enough for threads and for every fusion of gradients.
"""

import json
import os
import subprocess
import tempfile
import unittest

os.environ.update(no_grpc_proxy="127.0.0.1")

from formats_test import GRAPNEL, np, tf, v1

keras, layers = tf.keras, tf.keras.layers
STEPS, BATCH, CLASSES = 3, 8, 5
# A variable may differ by this share of its largest change, since a rounding can switch a ReLU or a maximum.
SHARE = 5e-3
ROUNDING = 1e-6
RANDOM = np.random.default_rng(0)


def convolutional():
    def normalized(layer, x, activation):
        return layers.Activation(activation)(layers.BatchNormalization()(layer(x)))

    image = keras.Input((37, 37, 3))
    x = normalized(layers.Conv2D(24, 5, 2, "same"), image, "relu")
    x = x + normalized(layers.Conv2D(24, 3, padding="same", groups=2), x, "elu")
    x = normalized(layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2), x, "swish")
    x = normalized(layers.DepthwiseConv2D(3, 2), layers.ZeroPadding2D(((0, 1), (0, 1)))(x), "relu6")
    x = layers.MaxPooling2D(3, 2, "same")(layers.Conv2DTranspose(20, 4, 2)(x))
    x = layers.AveragePooling2D(2)(layers.Conv2D(40, 1, 2)(x))
    model = keras.Model(image, layers.Dense(CLASSES)(layers.GlobalAveragePooling2D()(x)))
    return model, RANDOM.standard_normal((BATCH, 37, 37, 3), np.float32), keras.optimizers.SGD(0.01, 0.9)


def attending():
    tokens = keras.Input((64,), dtype="int32")
    x = layers.Embedding(50, 80)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 20)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(80)(layers.Dense(96, "gelu")(x)))
    model = keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))
    # With a tiny epsilon, a gradient that is zero but for rounding would move its weight by the whole rate.
    optimizer = keras.optimizers.AdamW(0.01, epsilon=1e-3, global_clipnorm=1.0)
    return model, RANDOM.integers(0, 50, (BATCH, 64), np.int32), optimizer


def recurrent():
    series = keras.Input((9, 6))
    x = layers.GRU(41)(layers.LSTM(36, return_sequences=True)(series))
    model = keras.Model(series, layers.Dense(CLASSES)(x))
    return model, RANDOM.standard_normal((BATCH, 9, 6), np.float32), keras.optimizers.Adam(0.01, epsilon=1e-3)


def save_step(folder, model, features, optimizer):
    """Writes a SavedModel whose signature trains on one batch, and gives that batch."""
    optimizer.build(model.trainable_variables)
    batch = {"features": features, "labels": RANDOM.integers(0, CLASSES, BATCH)}

    @tf.function(input_signature=[tf.TensorSpec(value.shape, value.dtype, name) for name, value in batch.items()])
    def step(features, labels):
        with tf.GradientTape() as tape:
            logits = model(features, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return {"loss": loss}

    root = tf.Module()
    root.state = [variable.value for variable in (*model.variables, *optimizer.variables)]
    tf.saved_model.save(root, folder, signatures=step)
    return batch


def train(target, folder, batch):
    """Each step's loss, and by name how far the steps moved each float32 variable."""
    with tf.Graph().as_default() as graph, v1.Session(target) as session:
        signature = v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        restored = {op.inputs[0].op for op in graph.get_operations() if op.name.endswith("/Read/ReadVariableOp")}
        reads = {
            op.name: tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=tf.float32)
            for op in restored
            if op.get_attr("dtype") == tf.float32
        }
        before = session.run(reads)
        feeds = {signature.inputs[name].name: value for name, value in batch.items()}
        losses = [session.run(signature.outputs["loss"].name, feeds) for _ in range(STEPS)]
        return losses, {name: value - before[name] for name, value in session.run(reads).items()}


class TrainingTest(unittest.TestCase):
    def check(self, build):
        keras.utils.set_random_seed(0)
        folder = self.enterContext(tempfile.TemporaryDirectory())
        model, features, optimizer = build()
        batch = save_step(folder, model, features, optimizer)
        command = [GRAPNEL, "serve", "--listen", "127.0.0.1:0", "--allow-file-reads", "--json"]
        server = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(server.kill)
        losses, changes = train(json.loads(server.stdout.readline())["target"], folder, batch)
        expected_losses, expected_changes = train("", folder, batch)
        np.testing.assert_allclose(losses, expected_losses, rtol=1e-4)
        moved = [name for name, change in expected_changes.items() if np.abs(change).max() > 100 * ROUNDING]
        self.assertGreater(len(moved), len(model.trainable_variables))
        for name, expected in expected_changes.items():
            tolerance = SHARE * np.abs(expected).max() + ROUNDING
            np.testing.assert_allclose(changes[name], expected, rtol=0, atol=tolerance, err_msg=name)

    def test_convolutions_with_momentum(self):
        self.check(convolutional)

    def test_attention_with_adamw(self):
        self.check(attending)

    def test_recurrent_layers_with_adam(self):
        self.check(recurrent)


if __name__ == "__main__":
    unittest.main()
