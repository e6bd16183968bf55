// Random numbers and shuffles. A seeded op gives what TensorFlow's gives.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <numeric>

#include "base/kernel_scope.h"
#include "kernels/compute/copy/copy.h"
#include "kernels/cpu/math/element_loops.h"
#include "kernels/cpu/random/random_stream.h"

namespace grapnel {
namespace {

// Fills output 0 in groups of one block's worth of T. A group starts `blocks_per_group` after the
// last, so the result does not depend on how the work is split.
template <typename T, typename FillGroup>
Status Fill(KernelContext& context, Reserve reserve, int blocks_per_group, const FillGroup& fill) {
  constexpr int64_t kSize = 16 / sizeof(T);
  const int64_t size = context.output(0).size();
  GN_ASSIGN_OR_RETURN(Tensor result,
                      context.Scratch(kDTypeOf<T>, {(size + kSize - 1) / kSize, kSize}));
  const Philox start = reserve(size * kBlocksPerElement);
  context.pool().ParallelFor(result.dim(0), 80, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      Philox stream = start.After(group * blocks_per_group);
      fill(stream, absl::MakeSpan(result.mutable_data<T>() + group * kSize, kSize));
    }
  });
  return context.SetOutputConverted(0, result.View(kDTypeOf<T>, context.output(0).shape(), 0));
}

Status Uniform(KernelContext& context, Reserve reserve) {
  GN_RETURN_IF_ERROR(RequireFloating(context));
  const DType dtype = context.output_type(0);
  if (dtype == DType::kDouble) {
    return Fill<double>(context, reserve, 1, [](Philox& stream, absl::Span<double> group) {
      for (double& value : group) value = stream.Double();
    });
  }
  const int bits = dtype == DType::kFloat ? 23 : dtype == DType::kHalf ? 10 : 7;
  return Fill<float>(context, reserve, 1, [bits](Philox& stream, absl::Span<float> group) {
    for (float& value : group) value = stream.Float(bits);
  });
}

// Between the last two inputs where `kIsBounded`; else over the whole type.
template <bool kIsBounded>
Status UniformInts(KernelContext& context, Reserve reserve) {
  const DType dtype = context.output_type(0);
  if (!IsInteger(dtype)) return Unimplemented("no kernel for ", dtype, " elements");
  if (context.output(0).size() == 0) return OkStatus();
  uint64_t low = 0, range = 0;
  if (kIsBounded) {
    GN_ASSIGN_OR_RETURN(const int64_t min, context.IntInput(context.num_inputs() - 2));
    GN_ASSIGN_OR_RETURN(const int64_t max, context.IntInput(context.num_inputs() - 1));
    GN_REQUIRE(min < max, "minval ", min, " must be below maxval ", max);
    low = min;
    range = max - low;
  }
  const auto fill = [=]<typename T>(Philox& stream, absl::Span<T> group) {
    for (T& value : group) {
      const uint64_t bits = sizeof(T) == 8 ? stream.DoubleWord() : stream.Word();
      value = static_cast<T>(kIsBounded ? low + bits % range : bits);
    }
  };
  return SizeOf(dtype) == 8 ? Fill<int64_t>(context, reserve, 1, fill)
                            : Fill<int32_t>(context, reserve, 1, fill);
}

template <bool kIsTruncated>
Status Normal(KernelContext& context, Reserve reserve) {
  GN_RETURN_IF_ERROR(RequireFloating(context));
  const auto fill = []<typename T>(Philox& stream, absl::Span<T> group) {
    for (size_t i = 0; i < group.size();) {
      for (T value : NormalPair<T>(stream)) {
        if (i < group.size() && (!kIsTruncated || std::abs(value) < 2)) group[i++] = value;
      }
    }
  };
  if (context.output_type(0) == DType::kDouble) {
    return Fill<double>(context, reserve, kIsTruncated ? kBlocksPerElement / 2 : 1, fill);
  }
  return Fill<float>(context, reserve, kIsTruncated ? kBlocksPerElement : 1, fill);
}

// Marsaglia and Tsang's method. Each block gives two normal values, last first.
double GammaSample(Philox stream, double alpha) {
  if (!(alpha > 0) || std::isinf(alpha)) return alpha > 0 ? alpha : NAN;
  std::array<double, 2> normals;
  int normals_drawn = 0;
  BackwardUniforms uniform(stream);
  if (alpha == 1) return -std::log(1 - uniform());
  const double d = alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3);
  while (true) {
    PollCancellation();
    if (normals_drawn % 2 == 0) normals = NormalPair<double>(stream);
    const double x = normals[++normals_drawn % 2], v = std::pow(1 + x / (3 * std::sqrt(d)), 3);
    if (v <= 0 || std::log(uniform()) >= x * x / 2 + d * (1 - v + std::log(v))) continue;
    return d * v * (alpha < 1 ? std::pow(uniform(), 1 / alpha) : 1);
  }
}

Status Gamma(KernelContext& context, Reserve reserve) {
  GN_RETURN_IF_ERROR(RequireFloating(context));
  return SampleEachParameter(context, reserve, GammaSample);
}

Status Shuffle(KernelContext& context, Reserve reserve) {
  const Tensor& input = context.input(0);
  if (input.size() <= 1 || input.dim(0) <= 1) {
    context.output(0) = input;
    return OkStatus();
  }
  const int64_t rows = input.dim(0), width = input.size() / rows;
  Philox stream = reserve((rows + 2) / 4);
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i < rows; ++i) {
    std::swap(order[i], order[i + stream.Word() % (rows - i)]);
  }
  GatherRows(input, {.rows = rows, .length = width}, order, context.output(0), context.pool());
  return OkStatus();
}

Status Multinomial(KernelContext& context, Reserve reserve) {
  GN_ASSIGN_OR_RETURN(const Tensor logits, context.InputAs(0, DType::kDouble));
  GN_ASSIGN_OR_RETURN(Tensor result, context.Scratch(DType::kInt64, context.output(0).shape()));
  const int64_t rows = logits.dim(0), classes = logits.dim(1), samples = result.dim(1);
  GN_REQUIRE(classes > 0, "there are no classes to draw from");
  const Philox start = reserve(2 * kBlocksPerElement * rows * ((samples + 3) / 4 * 4));
  GN_ASSIGN_OR_RETURN(const ElementLoop exp, FindElementLoop(ScalarFunction::kExp, DType::kDouble));
  const auto draw = [&](int64_t begin, int64_t end) {
    // The rows read one stream in turn, two samples to a block.
    Philox stream = start.After(begin * samples / 2);
    if (begin * samples % 2 != 0) stream.Double();
    std::vector<double> cumulative(classes);
    for (int64_t row = begin; row < end; ++row) {
      const double* scores = logits.data<double>() + row * classes;
      double peak = -DBL_MAX, total = 0;
      for (int64_t c = 0; c < classes; ++c) {
        if (scores[c] > peak && std::isfinite(scores[c])) [[unlikely]]
          peak = scores[c];
      }
      for (int64_t c = 0; c < classes; ++c) {
        cumulative[c] = std::isfinite(scores[c]) ? scores[c] - peak : 0;
      }
      const Operand exponents{cumulative.data(), 1};
      exp.run(&exponents, cumulative.data(), classes);
      for (int64_t c = 0; c < classes; ++c) {
        cumulative[c] = total += std::isfinite(scores[c]) ? cumulative[c] : 0;
      }
      for (int64_t i = 0; i < samples; ++i) {
        result.mutable_data<int64_t>()[row * samples + i] =
            std::ranges::upper_bound(cumulative, stream.Double() * total) - cumulative.begin();
      }
    }
  };
  context.pool().ParallelFor(rows, 10.0 * classes + 100.0 * samples, draw);
  return context.SetOutputConverted(0, result);
}

Status ComputeAccidentalHits(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const Tensor &classes = context.input(0), &sampled = context.input(1);
  std::map<int64_t, int64_t> positions;
  for (int64_t i = 0; i < sampled.size(); ++i) positions[sampled.IntAt(i)] = i;
  std::vector<int32_t> rows;
  std::vector<int64_t> hits;
  for (int64_t i = 0; i < classes.size(); ++i) {
    if (const auto found = positions.find(classes.IntAt(i)); found != positions.end()) {
      rows.push_back(static_cast<int32_t>(i / classes.dim(1)));
      hits.push_back(found->second);
    }
  }
  context.output(0) = Tensor::Vector<int32_t>(rows);
  context.output(1) = Tensor::Vector<int64_t>(hits);
  context.output(2) = Tensor::Vector<float>(std::vector(rows.size(), -FLT_MAX));
  return OkStatus();
}

// Gives the key and the counter where the op takes a seed, and the algorithm where it asks.
Status DescribeStream(KernelContext& context) {
  if (context.num_outputs() != 2) {
    context.output(context.num_outputs() - 1) = Tensor::Scalar(kPhiloxAlgorithm);
  }
  if (context.num_inputs() == 0) return OkStatus();
  GN_ASSIGN_OR_RETURN(const Philox stream, StreamOfSeed(context.input(0)));
  context.output(0) = Tensor::Vector<uint64_t>({stream.key()});
  context.output(1) = Tensor::Vector<uint64_t>({stream.counter_low(), stream.counter_high()});
  return OkStatus();
}

// Gives the state as it was, where the op has an output.
Status SkipAhead(KernelContext& context, Reserve reserve) {
  GN_ASSIGN_OR_RETURN(const uint64_t elements, context.IntInput(2));
  const Philox start = reserve(elements * kBlocksPerElement);
  if (context.num_outputs() == 0) return OkStatus();
  std::ranges::copy(std::array{start.counter_low(), start.counter_high(), start.key()},
                    context.output(0).mutable_data<uint64_t>());
  return OkStatus();
}

}  // namespace

void RegisterRandomKernels(KernelRegistry& kernels) {
  kernels.Add("RandomUniform", Stateful<Uniform>);
  kernels.Add("RandomUniformInt", Stateful<UniformInts<true>>);
  kernels.Add("RandomStandardNormal", Stateful<Normal<false>>);
  kernels.Add("TruncatedNormal", Stateful<Normal<true>>);
  kernels.Add("RandomGamma", Stateful<Gamma>);
  kernels.Add("RandomShuffle", Stateful<Shuffle>);
  kernels.Add("Multinomial", Stateful<Multinomial>);
  for (const char* version : {"", "V2"}) {
    kernels.Add(Str("StatelessRandomUniform", version), Stateless<Uniform>);
    kernels.Add(Str("StatelessRandomUniformInt", version), Stateless<UniformInts<true>>);
    kernels.Add(Str("StatelessRandomUniformFullInt", version), Stateless<UniformInts<false>>);
    kernels.Add(Str("StatelessRandomNormal", version), Stateless<Normal<false>>);
    kernels.Add(Str("StatelessTruncatedNormal", version), Stateless<Normal<true>>);
  }
  kernels.Add("StatelessShuffle", Stateless<Shuffle>);
  kernels.Add("StatelessMultinomial", Stateless<Multinomial>);
  for (const char* parts : {"KeyCounter", "KeyCounterAlg", "Alg"}) {
    kernels.Add(Str("StatelessRandomGet", parts), DescribeStream);
  }
  kernels.Add("ComputeAccidentalHits", ComputeAccidentalHits);
  kernels.Add("StatelessRandomGammaV2", Stateless<Gamma>);
  kernels.Add("StatelessRandomGammaV3", Stateless<Gamma>);
  kernels.Add("NonDeterministicInts", Stateful<UniformInts<false>>);
  kernels.Add("StatefulUniform", FromGenerator<Uniform>);
  kernels.Add("StatefulUniformInt", FromGenerator<UniformInts<true>>);
  kernels.Add("StatefulUniformFullInt", FromGenerator<UniformInts<false>>);
  kernels.Add("StatefulStandardNormalV2", FromGenerator<Normal<false>>);
  kernels.Add("StatefulTruncatedNormal", FromGenerator<Normal<true>>);
  for (const char* op : {"RngSkip", "RngReadAndSkip"}) kernels.Add(op, FromGenerator<SkipAhead>);
}

}  // namespace grapnel
