"""Branches, loops and calls of both generations, with their gradients."""

import contextlib

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import control_flow_util
from toolkit import ANY, case


@contextlib.contextmanager
def generation(functional):
    saved, control_flow_util.ENABLE_CONTROL_FLOW_V2 = control_flow_util.ENABLE_CONTROL_FLOW_V2, functional
    try:
        yield
    finally:
        control_flow_util.ENABLE_CONTROL_FLOW_V2 = saved


@case("Switch Merge")
def switch(g):
    return g.raw("Merge", list(g.raw("Switch", g.tensor(g.pick(ANY)), np.bool_(g.flag()))))


@case("Switch StatelessIf", rtol=1e-5, atol=1e-5)
def branch_gradient(g):
    x, take = g.feed(g.tensor(shape=[3]), known_shape=True), g.feed(np.bool_(g.flag()), known_shape=True)
    with generation(functional=g.op != "Switch"):
        y = tf.cond(take, lambda: tf.tanh(x) * x, lambda: tf.cond(x[0] > 0, lambda: x * x, lambda: -x))
        return y, tf.gradients(y, x)


@case("_SwitchN StatelessCase")
def many_branches(g):
    x, index = g.feed(g.tensor()), g.feed(np.int32(g.int(-1, 3)), known_shape=True)
    with generation(functional=g.op != "_SwitchN"):
        return tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: -x])


@case("Enter StatelessWhile", rtol=1e-4, atol=1e-4)
def loop_gradient(g):
    steps = g.int(1, 4)
    inputs = g.feed(g.tensor(shape=[steps, 2], low=-1, high=1), known_shape=True)
    weights = g.feed(g.tensor(shape=[2], low=-1, high=1), known_shape=True)

    def step(state, row):
        state = tf.cond(row[0] > 0, lambda: state * weights, lambda: state + weights)
        return tf.while_loop(lambda i, _: i < 2, lambda i, s: (i + 1, tf.tanh(s + row)), (0, state))[1]

    with generation(functional=g.op != "Enter"):
        states = tf.scan(step, inputs, tf.ones([2]), parallel_iterations=g.pick(1, 10))
        return states, tf.gradients(states, [inputs, weights])


@case("If While Case StatefulPartitionedCall PartitionedCall")
def effects(g):
    variable, count = g.variable(np.float32(1)), g.feed(np.int32(g.int(0, 3)), known_shape=True)

    def add(amount):
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=variable, value=amount)]):
            return tf.raw_ops.ReadVariableOp(resource=variable, dtype=tf.float32)

    def body(i, _):
        first = tf.cond(i > 0, lambda: add(2.0), lambda: tf.constant(0.0))
        return i + 1, tf.switch_case(i, [lambda: add(first), lambda: tf.function(tf.square)(first)])

    loop = tf.function(
        lambda: tf.while_loop(lambda i, _: i < count, body, (0, 0.0), (count.shape, tf.TensorShape(None))),
        autograph=False,
    )
    g.step(loop())
    return g.read(variable, tf.float32)


@case("For")
def counted(g):
    specs = tf.TensorSpec([], tf.int32), tf.TensorSpec(None), tf.TensorSpec(None, tf.int32)
    body = tf.function(lambda i, x, total: (tf.tanh(x) + tf.cast(i, tf.float32), total * 2 + i), autograph=False)
    start, delta = g.int(-3, 3), g.pick(-2, -1, 0, 1, 3)
    bounds = np.int32([start, start + np.sign(delta) * g.int(0, 6), delta])
    return g.call(*bounds, [g.tensor(), g.tensor(tf.int32)], body=body.get_concrete_function(*specs))


@case("ToBool")
def to_bool(g):
    return g.call(g.tensor(g.pick(tf.bool, tf.string, tf.float32, tf.int32), g.shape((0, 1), high=1), 0, 1))


@case("FakeParam")
def fake_param(g):
    return tf.raw_ops.Shape(input=g.call(dtype=tf.float32, shape=g.shape()))


@case("BatchFunction")
def batch_function(g):
    scale = g.feed(g.tensor(shape=[2]), known_shape=True)
    body = tf.function(lambda x: x * scale, autograph=False).get_concrete_function(tf.TensorSpec([None, 2]))
    limits = {"num_batch_threads": 1, "max_batch_size": 8, "batch_timeout_micros": 10}
    return g.call([g.tensor(shape=[g.dim(1), 2])], body.captured_inputs, f=body, Tout=[tf.float32], **limits)
