#include "costs/cpu_fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

#include "absl/strings/str_split.h"
#include "proto/device.pb.h"

namespace grapnel {
namespace {

using proto::DeviceProfile;
using proto::KernelModel;

constexpr size_t kSamplesForOwnModel = 8;

// Ops that run the same loops, and so learn from each other's samples.
constexpr absl::string_view kSiblings[] = {
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _FusedMatMul _NativeMatMul",
    "Conv2D _FusedConv2D _NativeConv2D",
    "DepthwiseConv2dNative _FusedDepthwiseConv2dNative _NativeDepthwiseConv2D",
    "MaxPool AvgPool _NativePaddedMaxPool",
    "Add AddV2 BiasAdd Sub Mul Maximum Minimum SquaredDifference",
    "Abs Neg Relu Relu6 LeakyRelu Square",
    "ReluGrad Relu6Grad LeakyReluGrad SigmoidGrad TanhGrad",
    "AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp",
    "Sum Mean",
    "Identity _Arg _Retval",
    "Gather GatherV2 ResourceGather",
    "Slice StridedSlice",
};

// Only the native op runs these as Winograd's algorithm, and only with a constant filter.
bool IsDenseThreeByThree(const KernelCall& call) {
  const Work& work = call.work;
  return work.kind == WorkKind::kConvolution && work.window == 9 && work.stride == 1 &&
         call.weight_bytes > 0;
}

std::vector<std::string> SiblingsOf(const KernelCall& call) {
  for (const absl::string_view siblings : kSiblings) {
    std::vector<std::string> ops = absl::StrSplit(siblings, ' ');
    if (std::ranges::count(ops, call.op) && !IsDenseThreeByThree(call)) return ops;
  }
  return {std::string(call.op)};
}

// `model`, for only the calls that run as this one does.
KernelModel Narrowed(KernelModel model, const KernelCall& call) {
  model.clear_kinds();
  model.add_kinds(std::string(NameOf(call.work.kind)));
  const std::vector<std::string> ops = SiblingsOf(call);
  model.mutable_ops()->Assign(ops.begin(), ops.end());
  if (call.work.kind == WorkKind::kMatMul) model.set_with_weights(call.weight_bytes > 0);
  if (call.work.kind == WorkKind::kConvolution && call.work.window <= 1) model.set_max_window(1);
  if (IsDenseThreeByThree(call)) {
    model.set_with_weights(true);
    model.set_window(9);
    model.set_stride(1);
  }
  return model;
}

// Equal kernels of one graph share its noise, so they make one sample, with their mean time.
std::vector<KernelSample> SamplesOf(const std::vector<TimedGraph>& graphs) {
  std::vector<KernelSample> samples;
  for (const TimedGraph& graph : graphs) {
    using Key = std::tuple<absl::string_view, absl::string_view, std::array<double, 5>>;
    std::map<Key, std::pair<size_t, int>> seen;
    for (const KernelSample& sample : graph.samples) {
      const KernelCall& call = sample.call;
      const std::array size = {call.work.flops, call.work.bytes_read, call.work.bytes_written,
                               call.rows, call.weight_bytes};
      auto& [index, count] =
          seen.try_emplace({call.op, call.variant, size}, samples.size(), 0).first->second;
      if (++count == 1) samples.push_back(sample);
      samples[index].micros += (sample.micros - samples[index].micros) / count;
    }
  }
  return samples;
}

// A model for each family that has enough samples, starting from the general one for its kind.
DeviceProfile WithFamiliesOnly(const DeviceProfile& general,
                               const std::vector<KernelSample>& samples) {
  std::map<std::string, std::pair<KernelModel, size_t>> families;
  const OpCostModel costs(general);
  for (const KernelSample& sample : samples) {
    KernelModel model = Narrowed(general.kernels(costs.FindKernelModel(sample.call)), sample.call);
    // The first model that matches applies, so the key sorts the narrowest first.
    const std::string key =
        Str(!model.max_bytes(), !model.max_rows(), !model.with_weights(), !model.max_window(),
            !model.window(), model.kinds(0), " ", model.ops(0));
    ++families.try_emplace(key, std::move(model), 0).first->second.second;
  }
  DeviceProfile narrow = general;
  narrow.clear_kernels();
  for (const auto& [key, family] : families) {
    if (family.second >= kSamplesForOwnModel) *narrow.add_kernels() = family.first;
  }
  return narrow;
}

// Ahead of each family, a copy for each of its variants that has enough samples.
DeviceProfile WithVariants(const DeviceProfile& families,
                           const std::vector<KernelSample>& samples) {
  std::vector<std::map<absl::string_view, size_t>> counts(families.kernels_size());
  const OpCostModel costs(families);
  for (const KernelSample& sample : samples) {
    const int family = costs.FindKernelModel(sample.call);
    if (family >= 0 && !sample.call.variant.empty()) ++counts[family][sample.call.variant];
  }
  DeviceProfile profile = families;
  profile.clear_kernels();
  for (int family = 0; family < families.kernels_size(); ++family) {
    for (const auto& [variant, count] : counts[family]) {
      if (count < kSamplesForOwnModel) continue;
      (*profile.add_kernels() = families.kernels(family)).set_variant(std::string(variant));
    }
    *profile.add_kernels() = families.kernels(family);
  }
  return profile;
}

// The best that some matmul reached in each type.
void SetRates(const std::vector<KernelSample>& samples, DeviceProfile& profile) {
  std::map<DType, double> gflops = {{DType::kFloat, 1}};
  for (const auto& [call, micros, options] : samples) {
    if (call.work.kind != WorkKind::kMatMul) continue;
    gflops[call.dtype] = std::max({gflops[call.dtype], call.work.flops / micros / 1e3, 1.0});
  }
  profile.mutable_arithmetic(0)->set_vector_gflops(std::round(gflops[DType::kFloat]));
  gflops.erase(DType::kFloat);
  for (const auto& [dtype, rate] : gflops) {
    DeviceProfile::Arithmetic& narrow = *profile.add_arithmetic();
    narrow.set_math(std::string(NameOf(dtype)));
    narrow.set_matrix_gflops(std::round(rate));
  }
}

}  // namespace

DeviceProfile FitCpu(const DeviceProfile& start, const std::vector<TimedGraph>& graphs) {
  const std::vector<KernelSample> samples = SamplesOf(graphs);
  DeviceProfile general = start;
  general.mutable_arithmetic()->DeleteSubrange(1, start.arithmetic_size() - 1);
  // Only a term that is not 0 is fitted.
  for (KernelModel& model : *general.mutable_kernels())
    model.mutable_terms()->set_cold_us(model.terms().fixed_us());
  SetRates(samples, general);
  FitTerms(samples, general);
  DeviceProfile narrow = WithFamiliesOnly(general, samples);
  FitTerms(samples, narrow);
  narrow = WithVariants(narrow, samples);
  FitTerms(samples, narrow);
  FitCorrections(samples, narrow);
  narrow.mutable_kernels()->MergeFrom(general.kernels());
  return narrow;
}

double PredictedShare(const TimedGraph& graph, const DeviceProfile& profile) {
  constexpr double kLeastMicros = 1e-3;
  const OpCostModel model(profile);
  double predicted = kLeastMicros, measured = kLeastMicros;
  for (size_t i = 0; i < graph.samples.size(); ++i) {
    predicted += model.Predict(graph.samples[i].call).total * graph.runs[i];
    measured += graph.samples[i].micros * graph.runs[i];
  }
  return predicted / measured;
}

}  // namespace grapnel
