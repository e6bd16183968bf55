"""Ops that TensorFlow runs only inside a function that XLA compiles."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from toolkit import case


@case("XlaDynamicSlice XlaDynamicUpdateSlice")
def window(g):
    dtype = g.pick(tf.float32, tf.int32, tf.int64, tf.float64)
    whole = g.tensor(dtype, g.shape((1, 4)))
    sizes = [g.int(0, size) for size in whole.shape]
    starts = g.tensor(tf.int32, [len(sizes)], -2, 6)
    if g.op == "XlaDynamicSlice":
        function, operands = lambda x, at: xla.dynamic_slice(x, at, np.int32(sizes)), (whole, starts)
    else:
        function, operands = xla.dynamic_update_slice, (whole, g.tensor(dtype, sizes), starts)
    compiled = tf.function(lambda *inputs: function(*inputs), jit_compile=True, autograph=False)
    return compiled(*(g.feed(operand, known_shape=True) for operand in operands))
