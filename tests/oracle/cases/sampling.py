"""Random numbers, shuffles and samplers: seeded, they equal TensorFlow's."""

import numpy as np
import tensorflow as tf
from toolkit import FLOATS, INDICES, case


def seeds(g):
    return {"seed": g.int(-5, 2**40), "seed2": g.int(1, 99)}


def shape(g):
    return g.array([20_001] if g.flag(0.1) else g.shape((0, 3)), g.pick(INDICES))


def twice(g, draw):
    """The second step shows where the stream went on."""
    g.step(draw)
    return draw


def stream(g):
    """The inputs that say where a stateless op's stream starts."""
    seed = g.tensor(g.pick(INDICES), [2], special=True)
    if not g.op.endswith(("V2", "V3", "Shuffle")) or g.op == "StatelessRandomGammaV2":
        return [seed]
    if g.flag():
        return g.raw("StatelessRandomGetKeyCounterAlg", seed)
    return [*g.raw("StatelessRandomGetKeyCounter", seed), g.pick(3, g.raw("StatelessRandomGetAlg"))]


def int_bounds(g, dtype):
    limits = np.iinfo(dtype.as_numpy_dtype)
    return [g.array(bound, dtype) for bound in g.pick((-3, 10), (0, 1), (limits.min, limits.max))]


@case("RandomUniform RandomStandardNormal TruncatedNormal")
def floats(g):
    return twice(g, g.call(shape(g), dtype=g.dtype("dtype", FLOATS), **seeds(g)))


@case("RandomUniform")
def unseeded_draws_differ(g):
    first, second = (g.call([64], dtype=tf.float32) for _ in range(2))
    return tf.reduce_any(tf.not_equal(first, second))


@case("RandomUniformInt")
def integers(g):
    return twice(g, g.call(shape(g), *int_bounds(g, g.pick(INDICES)), **seeds(g)))


@case("RandomGamma")
def gamma(g):
    dtype = g.dtype()
    return twice(g, g.call(shape(g), g.array([g.real(0.2, 1), 1, g.real(1, 9)], dtype), **seeds(g)))


@case("RandomShuffle")
def shuffle(g):
    return twice(g, g.call(g.tensor(g.dtype(), g.shape((0, 2), high=12)), **seeds(g)))


@case("Multinomial StatelessMultinomial")
def multinomial(g):
    logits = g.tensor(g.dtype(), [g.dim(0, 3), g.dim(1)], special=True)
    given, attrs = (stream(g), {}) if "Stateless" in g.op else ([], seeds(g))
    return twice(g, g.call(logits, np.int32(g.dim()), *given, output_dtype=g.pick(INDICES), **attrs))


@case(
    *(
        f"Stateless{name}{version}"
        for name in ("RandomUniform", "RandomNormal", "TruncatedNormal")
        for version in ("", "V2")
    )
)
def stateless_floats(g):
    return g.call(shape(g), *stream(g), dtype=g.dtype("dtype", FLOATS))


@case("StatelessRandomUniformInt StatelessRandomUniformIntV2")
def stateless_integers(g):
    return g.call(shape(g), *stream(g), *int_bounds(g, g.pick(INDICES)))


@case("StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2")
def stateless_bits(g):
    return g.call(shape(g), *stream(g), dtype=g.dtype("dtype"))


@case("StatelessShuffle")
def stateless_shuffle(g):
    return g.call(g.tensor(g.dtype(), g.shape((0, 2), high=12)), *stream(g))


@case("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg")
def key_and_counter(g):
    return g.call(*stream(g)), g.raw("StatelessRandomGetAlg")


@case("RngReadAndSkip")
def generator_state(g):
    return twice(g, g.call(g.variable(g.tensor(tf.int64, [3], special=True)), 1, np.uint64(g.int(0, 999))))


@case(*(f"{kind}CandidateSampler" for kind in ("Uniform", "LogUniform", "LearnedUnigram", "ThreadUnsafeUnigram")))
def candidates(g):
    count, classes = g.int(1, 3), g.pick(8, 50, 10_000)
    attrs = {"num_true": count, "num_sampled": g.int(1, 8), "unique": g.flag(), "range_max": classes}
    return twice(g, g.call(g.tensor(tf.int64, [g.dim(), count], 0, classes - 1), **attrs, **seeds(g)))


@case("ComputeAccidentalHits")
def accidental_hits(g):
    count = g.int(1, 3)
    return g.call(g.tensor(tf.int64, [g.dim(), count], 0), g.tensor(tf.int64, [g.dim()], 0), num_true=count)


@case("AllCandidateSampler")
def all_candidates(g):
    count = g.int(1, 9)
    return g.call(g.tensor(tf.int64, [g.dim(), 2], 0, count - 1), num_true=2, num_sampled=count, unique=g.flag())


@case("FixedUnigramCandidateSampler")
def fixed_candidates(g):
    weights, reserved = [g.int(1, 50) for _ in range(g.int(6, 30))], g.int(0, 2)
    attrs = {"num_true": 1, "num_sampled": g.int(1, 5), "unique": g.flag(), "distortion": g.pick(1.0, 0.75)}
    if g.flag():
        attrs["unigrams"] = weights
    else:
        attrs["vocab_file"] = g.input_path("words.csv")
        with open(attrs["vocab_file"], "w") as file:
            file.writelines(f"word{i},{weight}\n" for i, weight in enumerate(weights))
    classes = len(weights) + reserved
    seen = g.tensor(tf.int64, [g.dim(), 1], 0, classes - 1)
    return twice(g, g.call(seen, range_max=classes, num_reserved_ids=reserved, **attrs, **seeds(g)))


def generator(g):
    """The first inputs of an op of tf.random.Generator: its state, and Philox's number."""
    return g.variable(g.tensor(tf.int64, [3], special=True)), 1


@case("StatefulUniform StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniformFullInt StatefulUniformInt")
def generator_draws(g):
    state, algorithm = generator(g)
    if g.op == "StatefulUniformInt":
        g.step(g.call(state, algorithm, shape(g), *int_bounds(g, g.pick(INDICES))))
    else:
        g.step(g.call(state, algorithm, shape(g), dtype=g.dtype("dtype")))
    return g.read(state, tf.int64)


@case("RngSkip")
def generator_skips(g):
    state, algorithm = generator(g)
    g.step(g.call(state, algorithm, np.int64(g.int(0, 999))))
    return g.read(state, tf.int64)


@case("NonDeterministicInts")
def system_draws_differ(g):
    first, second = (g.call([8], dtype=tf.int64) for _ in range(2))
    return tf.reduce_any(tf.not_equal(first, second))


@case("StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson")
def stateless_by_parameter(g):
    is_poisson = "Poisson" in g.op
    parameters = g.tensor(g.pick(tf.float32, tf.float64), g.shape((0, 2), low=1), 0.2, g.pick(2, 30))
    sizes = g.array([*g.shape((0, 2)), *parameters.shape], g.pick(INDICES))
    return g.call(sizes, *stream(g), parameters, **({"dtype": g.dtype("dtype")} if is_poisson else {}))


@case("StatelessRandomBinomial StatefulRandomBinomial")
def binomial(g):
    shapes = g.broadcastable(rank=(0, 2))
    trials, chances = g.tensor(tf.float64, shapes[0], 0, g.pick(9, 300)).round(), g.tensor(tf.float64, shapes[1], 0, 1)
    sizes = np.int32([*g.shape((0, 1)), *np.broadcast_shapes(*shapes)])
    dtype = g.pick(tf.float64, *INDICES)
    if g.op.startswith("Stateless"):
        return g.call(sizes, *stream(g), trials, chances, dtype=dtype)
    state, algorithm = generator(g)
    # TensorFlow's kernel loses the new state while the variable shares its initial value's buffer.
    g.step(g.raw("RngSkip", state, algorithm, np.int64(1)))
    g.step(g.call(state, algorithm, sizes, trials, chances, dtype=dtype))
    return g.read(state, tf.int64)


@case("SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 StatelessSampleDistortedBoundingBox")
def crops(g):
    sizes = [1, g.int(0, 3), 2]
    boxes = np.concatenate([g.tensor(tf.float32, sizes, 0, 0.5), g.tensor(tf.float32, sizes, 0.5, 1)], axis=2)
    inputs = [g.array([g.int(1, 500), g.int(1, 500), 3], g.pick(INDICES)), boxes]
    attrs = {"aspect_ratio_range": [g.real(0.3, 1), g.real(1, 3)], "area_range": [g.real(0.01, 0.5), g.real(0.5, 1)]}
    attrs.update(max_attempts=g.pick(1, 20), use_image_if_no_bounding_boxes=True)
    if "Stateless" in g.op:
        return g.call(*inputs, g.real(), *stream(g), **attrs)
    if g.op.endswith("V2"):
        return twice(g, g.call(*inputs, g.real(), **attrs, **seeds(g)))
    return twice(g, g.call(*inputs, min_object_covered=g.real(), **attrs, **seeds(g)))


@case("NearestNeighbors", atol=1e-4)
def nearest_neighbors(g):
    width = g.dim(1)
    return g.call(g.tensor(shape=[g.dim(1), width]), g.tensor(shape=[g.dim(1), width]), g.int(1, 4))


@case("KmeansPlusPlusInitialization")
def first_centers(g):
    return g.call(g.tensor(shape=[g.int(5, 30), g.dim(2)]), g.int(1, 4), g.int(0, 999), g.int(-1, 2))


@case("KMC2ChainInitialization")
def center_by_chain(g):
    return g.call(g.tensor(shape=[g.dim(1)], low=0), g.int(0, 999))
