"""The quantized form that has a scale and a zero point."""

import numpy as np
import tensorflow as tf
from toolkit import case


def quantization(g, shape, axis, dtype, prefix=""):
    """The scales and zero points, and the attributes that go with them."""
    sizes, reach = [] if axis < 0 else [shape[axis]], 127 if dtype == tf.qint8 else 2**31 - 1
    attrs = {"axis": axis, "min_val": -reach - g.flag(), "max_val": reach}
    inputs = [g.tensor(tf.float32, sizes, 0.01, 0.5), g.tensor(tf.int32, sizes)]
    return inputs, {f"{prefix}quantization_{name}": value for name, value in attrs.items()}


def codes(g, dtype, shape):
    return g.tensor(dtype, shape, -9999, 9999)


@case("UniformQuantize UniformDequantize")
def convert(g):
    shape, dtype = g.shape(low=1), g.pick(tf.qint8, tf.qint32)
    inputs, attrs = quantization(g, shape, g.int(-1, len(shape) - 1), dtype)
    if g.op == "UniformQuantize":
        return g.call(g.tensor(np.float32, shape), *inputs, Tout=dtype, **attrs)
    return g.call(codes(g, dtype, shape), *inputs, Tout=tf.float32, **attrs)


@case("UniformRequantize")
def requantize(g):
    shape, source, target = g.shape(low=1), g.pick(tf.qint8, tf.qint32), g.pick(tf.qint8, tf.qint32)
    axis = g.int(-1, len(shape) - 1)
    before, attrs = quantization(g, shape, g.pick(-1, axis), source, "input_")
    after, more = quantization(g, shape, g.pick(-1, axis), target, "output_")
    return g.call(codes(g, source, shape), *before, *after, Tout=target, **attrs, **more)
