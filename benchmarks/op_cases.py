"""Ops of every family at the sizes that models use them, for op_sweep.py."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

Cases = dict[str, Callable[[], Any]]
raw = tf.raw_ops
rng = np.random.default_rng(0)
IMAGES = (8, 56, 56, 64)
STATES = (8, 128, 768)


def real(*shape: int, dtype: Any = np.float32) -> Any:
    return tf.constant(rng.standard_normal(shape).astype(dtype))


def unit(*shape: int, dtype: Any = np.float32) -> Any:
    return tf.constant(rng.uniform(0.05, 0.95, shape).astype(dtype))


def brain_floats(*shape: int) -> Any:
    return real(*shape, dtype=tf.bfloat16.as_numpy_dtype)


def ids(bound: int, *shape: int, dtype: Any = np.int64) -> Any:
    return tf.constant(rng.integers(0, bound, shape).astype(dtype))


def sorted_ids(bound: int, count: int) -> Any:
    return tf.constant(np.sort(rng.integers(0, bound, count)).astype(np.int32))


def flags(*shape: int) -> Any:
    return tf.constant(rng.random(shape) < 0.5)


def word_list(count: int) -> list[str]:
    return [f"Word{number}" for number in rng.zipf(1.2, count) % 30000]


def words(count: int = 20000) -> Any:
    return tf.constant(word_list(count))


def sentences() -> Any:
    return tf.constant([" ".join(word_list(40)) + ", né." for _ in range(512)])


def sparse(rows: int = 1024, columns: int = 10000, each: int = 20, values: Any = None) -> Any:
    places = [(row, column) for row in range(rows) for column in np.sort(rng.choice(columns, each, replace=False))]
    return tf.SparseTensor(np.array(places), real(len(places)) if values is None else values, [rows, columns])


def ragged(*inner: int) -> Any:
    splits = np.cumsum([0, *rng.integers(1, 60, 1024)])
    return tf.RaggedTensor.from_row_splits(real(splits[-1], *inner), splits, validate=False)


def each_op(names: str, build: Callable[[Any], Any], suffix: str = "") -> Cases:
    def bound(name: str) -> Callable[[], Any]:
        return lambda: build(getattr(raw, name))

    return {name + suffix: bound(name) for name in names.split()}


def elementwise() -> Cases:
    unary = "Abs Neg Sqrt Rsqrt Exp Log Log1p Expm1 Tanh Sigmoid Erf Erfc Sin Cos Tan Atan Asin Sinh Floor Round Sign"
    binary = "AddV2 Mul RealDiv Maximum Pow SquaredDifference FloorMod Atan2 DivNoNan Xlogy Less Equal"
    return {
        **each_op(unary + " IsNan Lgamma Digamma", lambda op: op(x=unit(*STATES))),
        **each_op("Acos Cosh Asinh Atanh Erfinv Ndtri BesselI0e", lambda op: op(x=unit(*STATES))),
        **each_op("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu", lambda op: op(features=real(*STATES))),
        **each_op(binary, lambda op: op(x=unit(*STATES), y=unit(*STATES))),
        **each_op("AddV2 Mul", lambda op: op(x=real(*STATES), y=real(8, 128, 1)), " of a column"),
        **each_op("AddV2 Mul", lambda op: op(x=real(8, 224, 224, 3), y=real(3)), " of three channels"),
        **each_op("AddV2 FloorMod FloorDiv Less", lambda op: op(x=ids(10**6, *STATES), y=np.int64(977)), " int64"),
        **each_op("Mul", lambda op: op(x=real(*STATES, dtype="f2"), y=real(*STATES, dtype="f2")), " float16"),
        **each_op("Tanh Exp", lambda op: op(x=real(*STATES, dtype="f2")), " float16"),
        **each_op("AddV2", lambda op: op(x=brain_floats(*STATES), y=brain_floats(768)), " bfloat16"),
        **each_op("Exp Tanh Sigmoid Log Sqrt Sin Erf", lambda op: op(x=unit(*STATES, dtype="f8")), " float64"),
        **each_op("Mul RealDiv Maximum", lambda op: op(x=real(*STATES, dtype="f8"), y=np.float64(3)), " float64"),
        **each_op(
            "AddV2 Mul Maximum Equal BitwiseAnd",
            lambda op: op(x=ids(1000, *STATES, dtype=np.int32), y=ids(1000, *STATES, dtype=np.int32)),
            " int32",
        ),
        **each_op("AddV2 Maximum Greater", lambda op: op(x=ids(256, *STATES, dtype="u1"), y=np.uint8(9)), " uint8"),
        **each_op("RsqrtGrad SqrtGrad", lambda op: op(y=unit(*STATES), dy=real(*STATES))),
        **each_op(
            "Relu6Grad LeakyReluGrad SoftplusGrad", lambda op: op(gradients=real(*STATES), features=real(*STATES))
        ),
        "EluGrad": lambda: raw.EluGrad(gradients=real(*STATES), outputs=real(*STATES)),
        "Pow of a scalar": lambda: raw.Pow(x=unit(*STATES), y=1.5),
        "RightShift": lambda: raw.RightShift(x=ids(1000, *STATES, dtype=np.int32), y=np.int32(2)),
        **each_op("FloorDiv FloorMod", lambda op: op(x=ids(10**6, *STATES, dtype=np.int32), y=np.int32(977)), " int32"),
        "Igamma": lambda: raw.Igamma(a=unit(50000), x=unit(50000)),
        "Betainc": lambda: raw.Betainc(a=unit(50000), b=unit(50000), x=unit(50000)),
        "Zeta": lambda: raw.Zeta(x=3.0, q=unit(50000)),
        "BesselK0e": lambda: raw.BesselK0e(x=unit(50000)),
        "MulNoNan": lambda: raw.MulNoNan(x=real(*STATES), y=real(*STATES)),
        "CheckNumerics": lambda: tf.debugging.check_numerics(real(*STATES), ""),
        "SelectV2 int64": lambda: tf.where(flags(*STATES), ids(1000, *STATES), np.int64(0)),
        "Cast from float16": lambda: tf.cast(real(*STATES, dtype="f2"), tf.float32),
        "Cast to int32": lambda: tf.cast(real(*STATES), tf.int32),
        "Cast to uint8": lambda: tf.cast(unit(*STATES), tf.uint8),
        "Cast int64": lambda: tf.cast(ids(1000, *STATES), tf.float32),
        **each_op("TanhGrad SigmoidGrad", lambda op: op(y=unit(*STATES), dy=real(*STATES))),
        "LogicalAnd": lambda: flags(*STATES) & flags(*STATES),
        "Cast uint8": lambda: tf.cast(ids(256, 8, 224, 224, 3, dtype=np.uint8), tf.float32),
        "Cast to float16": lambda: tf.cast(real(*STATES), tf.float16),
        "Cast to bfloat16": lambda: tf.cast(real(*STATES), tf.bfloat16),
        "Cast bool": lambda: tf.cast(flags(*STATES), tf.float32),
        "SelectV2": lambda: tf.where(flags(*STATES), real(*STATES), 0.0),
        "ClipByValue": lambda: raw.ClipByValue(t=real(*STATES), clip_value_min=0.0, clip_value_max=1.0),
        "AddN": lambda: tf.add_n([real(*STATES) for _ in range(4)]),
        "Bucketize": lambda: raw.Bucketize(input=real(100000), boundaries=list(np.linspace(-2, 2, 50))),
    }


def reductions() -> Cases:
    return {
        **each_op("Sum Mean Max Prod", lambda op: op(input=real(*STATES), axis=-1), " of rows"),
        **each_op("Sum Max", lambda op: op(input=real(*STATES), axis=[0, 1]), " of columns"),
        **each_op("Sum Max", lambda op: op(input=real(*STATES), axis=[0, 1, 2]), " of all"),
        "Mean of images": lambda: tf.reduce_mean(real(*IMAGES), [1, 2]),
        "Any": lambda: tf.reduce_any(flags(*STATES), -1),
        "ArgMax": lambda: tf.argmax(real(32, 50000), -1),
        "ArgMax of channels": lambda: tf.argmax(real(1, 256, 256, 21), -1),
        "Cumsum": lambda: tf.cumsum(real(*STATES), -1),
        "L2Loss": lambda: tf.nn.l2_loss(real(*STATES)),
        "Bincount": lambda: raw.Bincount(arr=ids(1000, 200000, dtype=np.int32), size=1000, weights=real(0)),
        "SparseSegmentMeanGradV2": lambda: raw.SparseSegmentMeanGradV2(
            grad=real(1024, 64), indices=ids(50000, 20000), segment_ids=sorted_ids(1024, 20000), dense_output_dim0=50000
        ),
        "UnsortedSegmentSum of scalars": lambda: tf.math.unsorted_segment_sum(real(500000), ids(1024, 500000), 1024),
        "HistogramFixedWidth": lambda: tf.histogram_fixed_width(real(200000), [-3.0, 3.0]),
        **each_op(
            "SegmentSum SegmentMean SegmentMax",
            lambda op: op(data=real(20000, 64), segment_ids=sorted_ids(1024, 20000)),
        ),
        **each_op(
            "UnsortedSegmentSum UnsortedSegmentMax",
            lambda op: op(data=real(20000, 64), segment_ids=ids(1024, 20000), num_segments=1024),
        ),
        **each_op(
            "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN",
            lambda op: op(data=real(50000, 64), indices=ids(50000, 20000), segment_ids=sorted_ids(1024, 20000)),
        ),
    }


def arrays() -> Cases:
    return {
        "Transpose of heads": lambda: tf.transpose(real(8, 128, 12, 64), [0, 2, 1, 3]),
        "Transpose of channels": lambda: tf.transpose(real(8, 3, 224, 224), [0, 2, 3, 1]),
        "ConcatV2": lambda: tf.concat([real(*IMAGES), real(*IMAGES)], -1),
        "Pack": lambda: tf.stack([real(100000) for _ in range(4)], -1),
        "Split": lambda: tf.split(real(*STATES), 3, -1),
        # TensorFlow skips the outputs that nothing reads.
        "Unpack": lambda: tf.shape_n(tf.unstack(real(100000, 4), axis=1)),
        "StridedSlice": lambda: real(*IMAGES)[:, ::2, ::2],
        "Pad": lambda: tf.pad(real(*IMAGES), [[0, 0], [1, 1], [1, 1], [0, 0]]),
        "MirrorPad": lambda: tf.pad(real(*IMAGES), [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"),
        "Tile": lambda: tf.tile(real(8, 128, 1), [1, 1, 768]),
        "ReverseV2": lambda: tf.reverse(real(8, 224, 224, 3), [3]),
        "ReverseSequence": lambda: tf.reverse_sequence(real(*STATES), ids(128, 8), 1, 0),
        "Roll": lambda: tf.roll(real(*IMAGES), [3, 3], [1, 2]),
        "GatherV2": lambda: tf.gather(real(50000, 64), ids(50000, 20000)),
        "GatherV2 of scalars": lambda: tf.gather(real(50000), ids(50000, 200000)),
        "GatherNd": lambda: tf.gather_nd(real(512, 512), ids(512, 100000, 2)),
        "ScatterNd": lambda: tf.scatter_nd(ids(512, 100000, 2), real(100000), np.array([512, 512])),
        "TensorScatterAdd": lambda: tf.tensor_scatter_nd_add(real(10000, 64), ids(10000, 5000, 1), real(5000, 64)),
        "OneHot": lambda: tf.one_hot(ids(1000, 1024), 1000),
        "Where": lambda: tf.where(flags(512, 512)),
        "DepthToSpace": lambda: tf.nn.depth_to_space(real(*IMAGES), 2),
        "SpaceToBatchND": lambda: tf.space_to_batch(real(*IMAGES), [2, 2], [[2, 2], [2, 2]]),
        "MatrixBandPart": lambda: tf.linalg.band_part(real(12, 256, 256), -1, 0),
        "DynamicPartition": lambda: tf.dynamic_partition(real(20000, 64), ids(4, 20000, dtype=np.int32), 4),
        "DynamicStitch": lambda: tf.dynamic_stitch([np.int32(rng.permutation(20000))], [real(20000, 64)]),
        "Range": lambda: tf.range(500000),
        "Unique": lambda: tf.unique(ids(50000, 12800)),
        "Unique strings": lambda: tf.unique(words()),
        "UniqueWithCounts": lambda: tf.unique_with_counts(ids(1000, 51200, dtype=np.int32)),
        "TopKV2": lambda: tf.math.top_k(real(32, 50000), 50),
        "TopKV2 as a sort": lambda: tf.math.top_k(real(8, 10000), 10000),
        "LowerBound": lambda: tf.searchsorted(np.sort(rng.random((1, 1000), "f")), unit(1, 100000)),
        "TopKV2 of short rows": lambda: tf.math.top_k(real(8192, 16), 2),
        "InvertPermutation": lambda: tf.math.invert_permutation(np.int32(rng.permutation(100000))),
        "UnravelIndex": lambda: tf.unravel_index(ids(10**6, 100000), np.array([100, 100, 100])),
        "TensorScatterUpdate": lambda: tf.tensor_scatter_nd_update(real(512, 512), ids(512, 50000, 2), real(50000)),
        "GatherV2 in batches": lambda: tf.gather(real(256, 1000), ids(1000, 256, 500), batch_dims=1),
        "StridedSliceGrad": lambda: raw.StridedSliceGrad(
            shape=STATES, begin=[0, 0, 0], end=[8, 64, 768], strides=[1, 1, 1], dy=real(8, 64, 768)
        ),
        "MirrorPadGrad": lambda: raw.MirrorPadGrad(
            input=real(*IMAGES), paddings=[[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT"
        ),
        "MatrixDiagPartV3": lambda: tf.linalg.diag_part(real(4096, 16, 16)),
        "NthElement": lambda: raw.NthElement(input=real(64, 4096), n=2048),
        "InTopKV2": lambda: tf.math.in_top_k(ids(1000, 256), real(256, 1000), 5),
        "MatrixDiagV3": lambda: tf.linalg.diag(real(64, 128)),
        "MatrixSetDiagV3": lambda: tf.linalg.set_diag(real(64, 128, 128), real(64, 128)),
        "ListDiff": lambda: raw.ListDiff(x=ids(50000, 20000), y=ids(50000, 5000)),
    }


def layers() -> Cases:
    same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    pool = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    pooled = (8, 28, 28, 64)

    def norm(training: bool) -> Any:
        return raw.FusedBatchNormV3(
            x=real(*IMAGES), scale=unit(64), offset=unit(64), mean=unit(64), variance=unit(64), is_training=training
        )

    def max_pool_gradient() -> Any:
        x = real(*IMAGES)
        return raw.MaxPoolGrad(orig_input=x, orig_output=raw.MaxPool(input=x, **pool), grad=real(*pooled), **pool)

    return {
        "MatMul": lambda: real(128, 768) @ real(768, 768),
        "MatMul of a vector": lambda: tf.matmul(real(1, 768), real(8192, 768), transpose_b=True),
        "MatMul float64": lambda: real(128, 768, dtype="f8") @ real(768, 768, dtype="f8"),
        "BatchMatMulV2": lambda: real(96, 128, 64) @ real(96, 64, 128),
        "Einsum": lambda: tf.einsum("bqhd,bkhd->bhqk", real(8, 128, 12, 64), real(8, 128, 12, 64)),
        "Conv2D": lambda: raw.Conv2D(input=real(*IMAGES), filter=real(3, 3, 64, 64), **same),
        "Conv2D in groups": lambda: raw.Conv2D(input=real(*IMAGES), filter=real(3, 3, 8, 64), **same),
        "Conv3D": lambda: tf.nn.conv3d(real(1, 16, 32, 32, 32), real(3, 3, 3, 32, 32), [1] * 5, "SAME"),
        "Conv2DBackpropInput": lambda: raw.Conv2DBackpropInput(
            input_sizes=IMAGES, filter=real(3, 3, 64, 64), out_backprop=real(*IMAGES), **same
        ),
        "Conv2DBackpropInput strided": lambda: tf.nn.conv2d_transpose(real(*pooled), real(4, 4, 64, 64), IMAGES, 2),
        "Conv2DBackpropFilter": lambda: raw.Conv2DBackpropFilter(
            input=real(*IMAGES), filter_sizes=[3, 3, 64, 64], out_backprop=real(*IMAGES), **same
        ),
        "DepthwiseConv2dNative": lambda: raw.DepthwiseConv2dNative(
            input=real(*IMAGES), filter=real(3, 3, 64, 1), **same
        ),
        "DepthwiseConv2dNativeBackpropInput": lambda: raw.DepthwiseConv2dNativeBackpropInput(
            input_sizes=IMAGES, filter=real(3, 3, 64, 1), out_backprop=real(*IMAGES), **same
        ),
        "DepthwiseConv2dNativeBackpropFilter": lambda: raw.DepthwiseConv2dNativeBackpropFilter(
            input=real(*IMAGES), filter_sizes=[3, 3, 64, 1], out_backprop=real(*IMAGES), **same
        ),
        "MaxPool": lambda: raw.MaxPool(input=real(*IMAGES), **pool),
        "AvgPool": lambda: raw.AvgPool(value=real(*IMAGES), **pool),
        "MaxPoolGrad": max_pool_gradient,
        "AvgPoolGrad": lambda: raw.AvgPoolGrad(orig_input_shape=IMAGES, grad=real(*pooled), **pool),
        "FusedBatchNormV3": lambda: norm(False),
        "FusedBatchNormV3 in training": lambda: norm(True),
        "BiasAdd": lambda: tf.nn.bias_add(real(*IMAGES), real(64)),
        "BiasAddGrad": lambda: raw.BiasAddGrad(out_backprop=real(*IMAGES)),
        "LRN": lambda: tf.nn.lrn(real(*IMAGES)),
        **each_op("Softmax LogSoftmax", lambda op: op(logits=real(96, 128, 128))),
        "SoftmaxCrossEntropyWithLogits": lambda: raw.SoftmaxCrossEntropyWithLogits(
            features=real(256, 1000), labels=unit(256, 1000)
        ),
        "SparseSoftmaxCrossEntropyWithLogits": lambda: raw.SparseSoftmaxCrossEntropyWithLogits(
            features=real(256, 10000), labels=ids(10000, 256)
        ),
        "CTCGreedyDecoder": lambda: tf.nn.ctc_greedy_decoder(real(500, 16, 64), [500] * 16)[1],
        "CTCBeamSearchDecoder": lambda: tf.nn.ctc_beam_search_decoder(real(100, 4, 32), [100] * 4, 20)[1],
        "FakeQuantWithMinMaxArgs": lambda: raw.FakeQuantWithMinMaxArgs(inputs=real(*IMAGES)),
        "QuantizeAndDequantizeV2": lambda: raw.QuantizeAndDequantizeV2(
            input=real(*IMAGES), input_min=-3.0, input_max=3.0
        ),
        "FakeQuantWithMinMaxVarsPerChannel": lambda: raw.FakeQuantWithMinMaxVarsPerChannel(
            inputs=real(*IMAGES), min=[-3.0] * 64, max=[3.0] * 64
        ),
        "FakeQuantWithMinMaxVarsGradient": lambda: raw.FakeQuantWithMinMaxVarsGradient(
            gradients=real(*IMAGES), inputs=real(*IMAGES), min=-3.0, max=3.0
        ),
        "UniformQuantize": lambda: raw.UniformQuantize(
            input=real(*IMAGES),
            scales=0.02,
            zero_points=0,
            Tout=tf.qint8,
            quantization_min_val=-128,
            quantization_max_val=127,
        ),
        "Dequantize": lambda: raw.Dequantize(
            input=tf.bitcast(ids(256, *IMAGES, dtype="u1"), tf.quint8), min_range=-3.0, max_range=3.0
        ),
        "QuantizeV2": lambda: raw.QuantizeV2(input=real(*IMAGES), min_range=-3.0, max_range=3.0, T=tf.quint8),
    }


def text() -> Cases:
    def examples() -> Any:
        serialized = []
        for _ in range(1024):
            example = tf.train.Example()
            features = example.features.feature
            for i in range(10):
                features[f"real{i}"].float_list.value.append(rng.random())
                features[f"id{i}"].int64_list.value.append(int(rng.integers(10**6)))
            features["words"].bytes_list.value.extend(word.encode() for word in word_list(10))
            serialized.append(example.SerializeToString())
        wanted = {f"real{i}": tf.io.FixedLenFeature([], tf.float32) for i in range(10)}
        wanted |= {f"id{i}": tf.io.FixedLenFeature([], tf.int64) for i in range(10)}
        return tf.io.parse_example(serialized, {**wanted, "words": tf.io.VarLenFeature(tf.string)})["id0"]

    def lookup(keys: Any, queries: Any) -> Any:
        content = tf.lookup.KeyValueTensorInitializer(keys, np.arange(30000))
        table = tf.lookup.StaticHashTable(content, -1)
        return raw.LookupTableFindV2(table_handle=table.resource_handle, keys=queries, default_value=np.int64(-1))

    numbers = [f"{value:.4f}" for value in rng.random(20000)]
    return {
        "ParseExampleV2": examples,
        "DecodeCSV": lambda: tf.io.decode_csv([",".join(numbers[i : i + 10]) for i in range(0, 20000, 10)], [0.0] * 10),
        "DecodeRaw": lambda: tf.io.decode_raw([rng.bytes(3072) for _ in range(256)], tf.uint8),
        "DecodeBase64": lambda: tf.io.decode_base64(["QUJD" * 10000] * 8),
        "StringToNumber": lambda: tf.strings.to_number(numbers),
        "AsString": lambda: tf.as_string(ids(10**6, 20000)),
        **each_op("StringLower StringStrip", lambda op: op(input=sentences())),
        "StringSplitV2": lambda: raw.StringSplitV2(input=sentences(), sep=""),
        "StringJoin": lambda: tf.strings.join([words(), words()], "_"),
        "ReduceJoin": lambda: tf.strings.reduce_join(np.reshape(word_list(20000), (500, 40)), 1, separator=" "),
        "Substr": lambda: tf.strings.substr(words(), 1, 4),
        "StaticRegexReplace": lambda: tf.strings.regex_replace(sentences(), r"[!,.?\-]", ""),
        "StaticRegexFullMatch": lambda: tf.strings.regex_full_match(words(), r"W\w+7"),
        "StringToHashBucketFast": lambda: tf.strings.to_hash_bucket_fast(words(), 1000),
        "StringToHashBucketStrong": lambda: tf.strings.to_hash_bucket_strong(words(), 1000, [1, 2]),
        "StringNGrams": lambda: raw.StringNGrams(
            data=words(),
            data_splits=np.arange(0, 20001, 40),
            separator=" ",
            ngram_widths=[2],
            left_pad="",
            right_pad="",
            pad_width=0,
            preserve_short_sequences=False,
        ),
        "UnicodeDecode": lambda: raw.UnicodeDecode(input=sentences(), input_encoding="UTF-8"),
        "UnicodeEncode": lambda: raw.UnicodeEncode(
            input_values=ids(300, 200000, dtype=np.int32), input_splits=np.arange(0, 200001, 5), output_encoding="UTF-8"
        ),
        "UnicodeTranscode": lambda: tf.strings.unicode_transcode(words(), "UTF-8", "UTF-8"),
        "UnicodeScript": lambda: tf.strings.unicode_script(ids(2000, 200000, dtype=np.int32)),
        "StringLower of UTF-8": lambda: tf.strings.lower(sentences(), "utf-8"),
        "StringLength": lambda: tf.strings.length(words(200000)),
        "StringSplit": lambda: raw.StringSplit(input=sentences(), delimiter=" "),
        "AsString float32": lambda: tf.as_string(real(20000)),
        "EncodeBase64": lambda: tf.io.encode_base64([rng.bytes(30000)] * 8),
        "Fingerprint": lambda: tf.fingerprint(words()),
        "LookupTableInsertV2": lambda: tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0).insert(
            ids(10**6, 20000), real(20000)
        ),
        "Equal strings": lambda: tf.equal(words(), "Word1"),
        "GatherV2 strings": lambda: tf.gather(words(), ids(20000, 20000)),
        "LookupTableFindV2 strings": lambda: lookup([f"Word{i}" for i in range(30000)], words()),
        "LookupTableFindV2 int64": lambda: lookup(np.arange(30000) * 7, ids(200000, 50000)),
    }


def sparse_and_ragged() -> Cases:
    def shuffled() -> Any:
        x = sparse()
        return tf.SparseTensor(rng.permutation(tf.get_static_value(x.indices)), x.values, x.dense_shape)

    def gather_rows() -> Any:
        x = ragged()
        return raw.RaggedGather(
            params_nested_splits=[x.row_splits],
            params_dense_values=x.values,
            indices=ids(1024, 1024),
            OUTPUT_RAGGED_RANK=1,
        )[1]

    return {
        "SparseToDense": lambda: tf.sparse.to_dense(sparse(columns=200)),
        "SparseTensorDenseMatMul": lambda: tf.sparse.sparse_dense_matmul(sparse(), real(10000, 64)),
        "SparseReshape": lambda: tf.sparse.reshape(sparse(), [-1, 5000]).indices,
        "SparseReorder": lambda: tf.sparse.reorder(shuffled()).indices,
        "SparseFillEmptyRows": lambda: tf.sparse.fill_empty_rows(sparse(), 0.0)[1],
        "SparseConcat": lambda: tf.sparse.concat(1, [sparse(), sparse()]).indices,
        "SparseAdd": lambda: tf.sparse.add(sparse(), sparse()).indices,
        "SparseSlice": lambda: tf.sparse.slice(sparse(), [0, 0], [512, 5000]).indices,
        "SparseReduceSum": lambda: tf.sparse.reduce_sum(sparse(), 1),
        "SparseCross": lambda: (
            tf.sparse.cross_hashed([sparse(each=4, values=words(4096)) for _ in range(2)], 1000).indices
        ),
        "RaggedTensorToTensor": lambda: ragged(16).to_tensor(),
        "RaggedTensorToSparse": lambda: ragged().to_sparse().indices,
        "SparseSoftmax": lambda: tf.sparse.softmax(sparse()).values,
        "SparseDenseCwiseMul": lambda: (sparse() * real(10000)).values,
        "SparseSplit": lambda: tf.sparse.split(sparse(), 8, 1)[0].values,
        "DenseToDenseSetOperation": lambda: tf.sets.intersection(ids(100, 1024, 20), ids(100, 1024, 20)).values,
        "EditDistance": lambda: tf.edit_distance(*(sparse(256, 50, 50, ids(30, 12800)) for _ in range(2))),
        "RaggedCross": lambda: tf.ragged.cross_hashed([ids(1000, 1024, 4), ids(1000, 1024, 4)], 1000).values,
        "RaggedGather": gather_rows,
        "RaggedRange": lambda: raw.RaggedRange(starts=np.int64(0), limits=ids(60, 1024), deltas=np.int64(1)),
    }


def images() -> Cases:
    def encoded(encode: Callable[[Any], Any]) -> Any:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            return session.run(encode(tf.cast(tf.image.resize(255 * unit(60, 80, 3), [480, 640]), tf.uint8)))

    def boxes(*shape: int) -> Any:
        corners = rng.random((*shape, 2), "f") * 0.8
        return np.concatenate([corners, corners + 0.2 * rng.random((*shape, 2), "f")], -1)

    resizes = "ResizeBilinear ResizeBicubic ResizeNearestNeighbor ResizeArea"
    return {
        **each_op(resizes, lambda op: op(images=real(1, 480, 640, 3), size=[224, 224])),
        **each_op(
            "ResizeBilinear ResizeNearestNeighbor",
            lambda op: op(images=real(2, 56, 56, 64), size=[112, 112]),
            " of features",
        ),
        "ResizeBilinearGrad": lambda: raw.ResizeBilinearGrad(
            grads=real(2, 112, 112, 64), original_image=real(2, 56, 56, 64)
        ),
        "ScaleAndTranslate": lambda: raw.ScaleAndTranslate(
            images=real(1, 480, 640, 3), size=[224, 224], scale=[0.47, 0.35], translation=[0.0, 0.0]
        ),
        "CropAndResize": lambda: tf.image.crop_and_resize(real(1, 64, 64, 256), boxes(100), [0] * 100, [14, 14]),
        "NonMaxSuppressionV3": lambda: tf.image.non_max_suppression(boxes(10000), unit(10000), 300),
        "CombinedNonMaxSuppression": lambda: tf.image.combined_non_max_suppression(
            boxes(1, 2000, 1), unit(1, 2000, 20), 100, 100
        ),
        **each_op("RGBToHSV HSVToRGB", lambda op: op(images=unit(480, 640, 3))),
        "AdjustContrastv2": lambda: raw.AdjustContrastv2(images=unit(480, 640, 3), contrast_factor=1.5),
        "AdjustHue": lambda: raw.AdjustHue(images=unit(480, 640, 3), delta=0.1),
        "AdjustSaturation": lambda: raw.AdjustSaturation(images=unit(480, 640, 3), scale=1.5),
        "ImageProjectiveTransformV3": lambda: raw.ImageProjectiveTransformV3(
            images=unit(4, 224, 224, 3),
            transforms=[[0.9, 0.1, 0, -0.1, 0.9, 0, 0, 0]],
            output_shape=[224, 224],
            fill_value=0.0,
            interpolation="BILINEAR",
        ),
        "ExtractImagePatches": lambda: tf.image.extract_patches(
            real(8, 224, 224, 3), [1, 16, 16, 1], [1, 16, 16, 1], [1] * 4, "VALID"
        ),
        "ResizeBilinear uint8": lambda: raw.ResizeBilinear(
            images=ids(256, 1, 1080, 1920, 3, dtype="u1"), size=[224, 224]
        ),
        "ResizeNearestNeighborGrad": lambda: raw.ResizeNearestNeighborGrad(grads=real(2, 112, 112, 64), size=[56, 56]),
        "CropAndResizeGradImage": lambda: raw.CropAndResizeGradImage(
            grads=real(100, 14, 14, 256), boxes=boxes(100), box_ind=[0] * 100, image_size=[1, 64, 64, 256], T=tf.float32
        ),
        "NonMaxSuppressionV5": lambda: tf.image.non_max_suppression_with_scores(
            boxes(5000), unit(5000), 100, soft_nms_sigma=0.5
        ),
        "EncodeJpeg": lambda: tf.io.encode_jpeg(ids(256, 480, 640, 3, dtype="u1")),
        "DecodeJpeg": lambda: tf.io.decode_jpeg(encoded(tf.io.encode_jpeg)),
        "DecodePng": lambda: tf.io.decode_png(encoded(tf.io.encode_png)),
    }


def signals() -> Cases:
    def complex_numbers(*shape: int) -> Any:
        return tf.constant((rng.random(shape) + 1j * rng.random(shape)).astype(np.complex64))

    return {
        "RFFT": lambda: tf.signal.rfft(real(1000, 512)),
        "RFFT of 400": lambda: tf.signal.rfft(real(1000, 400)),
        "IRFFT": lambda: tf.signal.irfft(complex_numbers(1000, 257)),
        "FFT2D": lambda: tf.signal.fft2d(complex_numbers(4, 256, 256)),
        "FFT of a prime length": lambda: tf.signal.fft(complex_numbers(64, 1009)),
        "FFT of one signal": lambda: tf.signal.fft(complex_numbers(65536)),
        "RFFT2D": lambda: tf.signal.rfft2d(real(16, 128, 128)),
        "ComplexAbs": lambda: tf.abs(complex_numbers(1000, 257)),
        "Mul complex": lambda: complex_numbers(1000, 257) * complex_numbers(1000, 257),
        "AudioSpectrogram": lambda: raw.AudioSpectrogram(input=real(160000, 1), window_size=480, stride=160),
        "DecodeWav": lambda: tf.audio.decode_wav(tf.audio.encode_wav(unit(160000, 1), 16000)),
        "Exp complex": lambda: tf.exp(complex_numbers(1000, 257)),
        "Angle": lambda: tf.math.angle(complex_numbers(1000, 257)),
        "Mfcc": lambda: raw.Mfcc(spectrogram=unit(1, 1000, 257), sample_rate=16000),
    }


def linear_algebra() -> Cases:
    def definite(*shape: int) -> Any:
        x = rng.standard_normal((*shape, shape[-1]), "f")
        return tf.constant(x @ np.swapaxes(x, -1, -2) + shape[-1] * np.eye(shape[-1], dtype="f"))

    return {
        **each_op("Cholesky MatrixInverse Qr SelfAdjointEigV2 Svd", lambda op: op(input=definite(256))),
        **each_op("MatrixInverse MatrixDeterminant", lambda op: op(input=definite(4096, 4)), " of many"),
        **each_op("Cholesky Svd", lambda op: op(input=definite(1024, 3)), " of many"),
        **each_op(
            "Cholesky MatrixInverse",
            lambda op: op(input=tf.constant(np.float64(tf.get_static_value(definite(256))))),
            " float64",
        ),
        "TridiagonalSolve": lambda: raw.TridiagonalSolve(diagonals=unit(64, 3, 1024), rhs=real(64, 1024, 1)),
        **each_op("MatrixSolve MatrixTriangularSolve", lambda op: op(matrix=definite(256), rhs=real(256, 64))),
    }


def random_numbers() -> Cases:
    return {
        **each_op("RandomUniform RandomStandardNormal TruncatedNormal", lambda op: op(shape=STATES, dtype=tf.float32)),
        "StatelessRandomUniform": lambda: raw.StatelessRandomUniform(shape=STATES, seed=[1, 2]),
        "RandomUniformInt": lambda: tf.random.uniform(STATES, 0, 1000, tf.int32),
        "Multinomial": lambda: tf.random.categorical(real(8, 50000), 1),
        "RandomGamma": lambda: raw.RandomGamma(shape=[100000], alpha=2.0),
        "RandomPoissonV2": lambda: raw.RandomPoissonV2(shape=[100000], rate=4.0),
        "RandomShuffle": lambda: tf.random.shuffle(ids(1000, 100000)),
    }


def state() -> Cases:
    def variable(*shape: int) -> Any:
        return tf.compat.v1.Variable(unit(*shape), use_resource=True).handle

    def adam() -> Any:
        var, m, v = (variable(1024, 1024) for _ in range(3))
        return raw.ResourceApplyAdam(
            var=var,
            m=m,
            v=v,
            beta1_power=0.9,
            beta2_power=0.99,
            lr=0.001,
            beta1=0.9,
            beta2=0.99,
            epsilon=1e-7,
            grad=real(1024, 1024),
        )

    return {
        "ResourceApplyAdam": adam,
        "ResourceApplyKerasMomentum": lambda: raw.ResourceApplyKerasMomentum(
            var=variable(1024, 1024), accum=variable(1024, 1024), lr=0.01, grad=real(1024, 1024), momentum=0.9
        ),
        "AssignAddVariableOp": lambda: raw.AssignAddVariableOp(resource=variable(1024, 1024), value=real(1024, 1024)),
        "ResourceGather": lambda: raw.ResourceGather(
            resource=variable(50000, 64), indices=ids(50000, 20000), dtype=tf.float32
        ),
        "ResourceScatterAdd": lambda: raw.ResourceScatterAdd(
            resource=variable(50000, 64), indices=ids(50000, 20000), updates=real(20000, 64)
        ),
        "TensorListStack": lambda: raw.TensorListStack(
            input_handle=raw.TensorListFromTensor(tensor=real(128, 32, 256), element_shape=[32, 256]),
            element_shape=[32, 256],
            element_dtype=tf.float32,
        ),
    }


FAMILIES = (
    elementwise,
    reductions,
    arrays,
    layers,
    text,
    sparse_and_ragged,
    images,
    signals,
    linear_algebra,
    random_numbers,
    state,
)
