#include "experiments/microbenchmarks.h"

#include "experiments/image_blocks.h"
#include "experiments/matmul_blocks.h"
#include "experiments/streaming_blocks.h"

namespace grapnel {

using microbenchmarks::Builder;

StatusOr<GrapplerItem> MakeMicrobenchmark(BenchmarkFamily family, uint64_t seed,
                                          const BenchmarkOptions& options) {
  namespace blocks = microbenchmarks;
  Builder b(seed, options.is_for_tensorflow);
  if (options.evicting_bytes > 0) {
    const int64_t depth = b.Size(384, 4096);
    const int64_t width = options.evicting_bytes / int64_t{sizeof(float)} / depth + 64;
    const bool transposes = b.Chance(0.4);
    const Dims shape = transposes ? Dims{width, depth} : Dims{depth, width};
    // Grappler takes long over a large constant.
    const Value weights =
        options.is_for_tensorflow ? b.Read(b.UniformVariable(shape)) : b.Weights(shape, depth);
    b.Run(b.Op("MatMul", {b.Activations({1, depth}), weights}, {{"transpose_b", transposes}}));
  }
  if (const Tensor& matrix = options.flushing; matrix.valid() && matrix.rank() == 2) {
    const Value read =
        options.is_for_tensorflow ? b.Read(b.UniformVariable(matrix.shape())) : b.Feed(matrix);
    const bool transposes = b.Chance(0.5);
    b.Run(b.Op("MatMul", {b.Activations({1, matrix.dim(transposes)}), read},
               {{"transpose_b", transposes}}));
  }
  const auto repeat = [&](int count, auto add) {
    for (int i = 0; i < b.CountForBand(count); ++i) add(b.StartBlock());
  };
  const auto repeat_sized = [&](int count, auto add, double fewest_elements, double most_elements) {
    for (int i = 0; i < b.CountForBand(count); ++i)
      add(b.StartBlock(), b.SizeInBand(fewest_elements, most_elements));
  };
  switch (family) {
    case BenchmarkFamily::kConvolutions:
      repeat(9, blocks::AddConvolutions);
      break;
    case BenchmarkFamily::kDepthwise:
      repeat(4, blocks::AddDepthwise);
      repeat(8, blocks::AddBottleneck);
      repeat(5, blocks::AddImageGlue);
      break;
    case BenchmarkFamily::kMatMuls:
      repeat(10, blocks::AddMatMul);
      break;
    case BenchmarkFamily::kSmallMatMuls:
      repeat(16, blocks::AddSmallMatMul);
      break;
    case BenchmarkFamily::kMatrixVector:
      repeat(6, blocks::AddMatrixVector);
      break;
    case BenchmarkFamily::kAttention:
      repeat(6, blocks::AddAttention);
      break;
    case BenchmarkFamily::kGradients:
      repeat(2, blocks::AddTrainedMatMul);
      repeat(5, blocks::AddTrainedConvolution);
      repeat(2, blocks::AddTrainedDepthwise);
      repeat(1, blocks::AddTrainedImageGlue);
      break;
    case BenchmarkFamily::kStreaming:
      repeat_sized(14, blocks::AddChain, 2e4, 3e6);
      repeat_sized(8, blocks::AddRearrangement, 2e4, 3e6);
      repeat_sized(2, blocks::AddUpdate, 2e4, 2e6);
      break;
    case BenchmarkFamily::kSmallOps:
      repeat_sized(24, blocks::AddChain, 8, 2e4);
      repeat_sized(14, blocks::AddRearrangement, 8, 2e4);
      repeat_sized(4, blocks::AddUpdate, 8, 2e4);
      break;
    case BenchmarkFamily::kLookups:
      repeat(2, blocks::AddLookups);
      break;
    case BenchmarkFamily::kRecurrence:
      blocks::AddRecurrence(b);
      break;
  }
  return b.Finish();
}

Tensor MakeFlushingMatrix(int64_t bytes) {
  constexpr int64_t kWidth = 3072;
  return Builder(0).Floats({bytes / int64_t{sizeof(float)} / kWidth, kWidth}, -1, 1);
}

StatusOr<GrapplerItem> MakeAdditions(int64_t elements, int count) {
  Builder b(0);
  const Value x = b.Feed(b.Floats({elements}, -1, 1)), y = b.Feed(b.Floats({elements}, -1, 1));
  for (int i = 0; i < count; ++i) b.Run(b.Op("AddV2", {x, y}));
  return b.Finish();
}

StatusOr<GrapplerItem> MakeScalarChain(int nodes, int targets) {
  Builder b(0);
  const Value x = b.Feed(b.Floats({1}, 0.9, 1));
  Value last = x;
  for (int i = 0; i < nodes; ++i) {
    last = b.Op(i % 2 ? "Maximum" : "Mul", {last, x});
    if (i >= nodes - targets) b.Run(last);
  }
  return b.Finish();
}

StatusOr<GrapplerItem> MakeSpeedProbe() {
  constexpr int64_t kRows = 192, kWidth = 768;
  Builder b(0);
  Value x = b.Activations({kRows, kWidth});
  for (int i = 0; i < 2; ++i) x = b.Op("MatMul", {x, b.Weights({kWidth, kWidth}, kWidth)});
  b.Run(x);
  return b.Finish();
}

StatusOr<GrapplerItem> MakeHandoverProbe() {
  constexpr int64_t kBlocks = 16, kWidth = 512;
  Builder b(0);
  Value x = b.Activations({kBlocks, kBlocks, kWidth});
  for (int i = 0; i < 16; ++i) x = b.Op("Transpose", {x, b.Ints({1, 0, 2})});
  b.Run(x);
  return b.Finish();
}

}  // namespace grapnel
