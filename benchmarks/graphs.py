"""Write a benchmark's graph with TensorFlow: graphs.py KIND SIZE PATH."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf


def matmuls(count: int) -> Any:
    """`count` equal layers that each give back their input, so that two lengths agree in their results."""
    x = tf.placeholder(tf.float32, [128, 256], "x")
    weights = tf.constant(np.eye(256, dtype=np.float32))
    for _ in range(count):
        x = tf.nn.relu(x @ weights)
    tf.identity(x, "y")
    return tf.get_default_graph().as_graph_def()


def ladder(nodes: int) -> Any:
    """A deep graph with work for the passes: foldable constants, repeats, identities and one widely read input."""
    tf.placeholder(tf.float32, [None, 8], "x")
    graph, last = tf.get_default_graph().as_graph_def(), "x"
    for rung in range(nodes // 8):
        constant = graph.node.add(name=f"c{rung}", op="Const")
        constant.attr["dtype"].type = tf.float32.as_datatype_enum
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(rung / nodes, tf.float32))
        for name, op, inputs in (
            ("exp", "Exp", [f"c{rung}"]),
            ("same", "Identity", [last]),
            ("left", "Mul", [f"same{rung}", f"exp{rung}"]),
            ("right", "Mul", [last, f"exp{rung}"]),
            ("sum", "AddV2", [f"left{rung}", f"right{rung}"]),
            ("less", "Sub", [f"sum{rung}", "x"]),
            ("tanh", "Tanh", [f"less{rung}"]),
        ):
            graph.node.add(name=f"{name}{rung}", op=op, input=inputs).attr["T"].type = tf.float32.as_datatype_enum
        last = f"tanh{rung}"
    return graph


def variable(initial: Any) -> Any:
    return tf.Variable(initial, use_resource=True)


def convolve(x: Any, size: int, channels: int, stride: int = 1) -> Any:
    shape = [size, size, x.shape[-1], channels]
    x = tf.nn.conv2d(x, variable(tf.random.normal(shape, stddev=np.prod(shape[:3]) ** -0.5)), stride, "SAME")
    return tf.nn.fused_batch_norm(x, variable(tf.ones([channels])), variable(tf.zeros([channels])))[0]


def training(batch: int) -> Any:
    """One gradient-descent step of ResNet-50."""
    x = tf.nn.relu(convolve(tf.placeholder(tf.float32, [batch, 224, 224, 3], "image"), 7, 64, 2))
    x = tf.nn.max_pool2d(x, 3, 2, "SAME")
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = x if block else convolve(x, 1, 4 * width, stride)
            x = tf.nn.relu(convolve(tf.nn.relu(convolve(x, 1, width, stride)), 3, width))
            x = tf.nn.relu(convolve(x, 1, 4 * width) + shortcut)
    logits = tf.reduce_mean(x, [1, 2]) @ variable(tf.random.normal([2048, 1000], stddev=0.01))
    loss = tf.losses.sparse_softmax_cross_entropy(tf.placeholder(tf.int32, [batch], "labels"), logits)
    tf.train.GradientDescentOptimizer(0.001).minimize(loss, name="train")
    tf.global_variables_initializer()
    return tf.get_default_graph().as_graph_def()


def save_large(mebibytes: int, folder: Path) -> None:
    """A SavedModel of dense layers whose weights take that much. Beside it, an input and TensorFlow's output."""
    width = 8192
    y = x = tf.placeholder(tf.float32, [None, width], "x")
    for layer in range(mebibytes * 2**20 // (4 * width * width)):
        weights = variable(tf.random.uniform([width, width], -0.02, 0.02, seed=layer))
        y = tf.nn.tanh(tf.identity(y @ weights))
    example = np.linspace(-1, 1, width, dtype=np.float32)[None]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})
        np.save(folder / "x.npy", example)
        np.save(folder / "y.npy", session.run(y, {x: example}))


def save_tiny(width: int, folder: Path) -> None:
    """A SavedModel of one small dense layer, whose step takes next to no time."""
    x = tf.placeholder(tf.float32, [None, width], "x")
    y = tf.nn.relu(x @ variable(tf.ones([width, width])))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})


if __name__ == "__main__":
    kind, size, path = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    with tf.Graph().as_default():
        if kind == "large":
            save_large(size, path)
        elif kind == "tiny":
            save_tiny(size, path)
        else:
            build = {"matmuls": matmuls, "ladder": ladder, "training": training}[kind]
            path.write_bytes(build(size).SerializeToString())
