// The time of one kernel, from its counted work and a device profile.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "grappler/workload.h"

namespace grapnel {
namespace proto {
class DeviceProfile;
class KernelModel;
}  // namespace proto

inline constexpr double kMebibyte = 1 << 20;
inline constexpr absl::string_view kTf32 = "tf32";

// As profiles spell them.
absl::string_view NameOf(WorkKind kind);
std::vector<std::string> WorkKindNames();

// One run of a node, as far as its time depends on it.
struct KernelCall {
  // Bytes that are read or written, and how many others were touched since they last were. That
  // distance decides which cache still holds them.
  struct Traffic {
    double bytes;
    double reuse_distance;
  };

  // A convolution runs as one too.
  bool is_gemm() const {
    return work.kind == WorkKind::kMatMul || work.kind == WorkKind::kConvolution;
  }

  double packed_weight_bytes() const { return weight_bytes * weight_bits / 32; }

  absl::string_view op;
  Work work;
  absl::string_view variant;  // See kernel_variants.h.
  DType dtype = DType::kFloat;
  double output_elements = 0;
  double rows = 0;  // Of the tensor that its innermost loop walks, and their length.
  double row_length = 0;
  double weight_bytes = 0;             // In constants of rank 2 or more that reach it as they are.
  int weight_bits = 32;                // As in the workload. `work` and `traffic` count these.
  bool has_costly_activation = false;  // Fused into it, and not counted in `work`.
  double activated_elements = 0;       // That pass through such activations.
  absl::InlinedVector<Traffic, 4> traffic;
  double code_distance = 0;  // Bytes touched since this op's code last ran.
};

// For each of the workload's ops, as they run in order and step after step.
std::vector<KernelCall> DescribeKernels(const Workload& workload);

// In microseconds. Arithmetic and memory overlap, so `total` may be less than the sum.
struct OpCost {
  double total = 0;
  double arithmetic = 0;
  double memory = 0;
  double overhead = 0;
};

// Where a call lies among those that a device was measured on; see KernelModel.Correction.
inline constexpr int kNumKernelFeatures = 8;
using KernelFeatures = std::array<float, kNumKernelFeatures>;
// From 1 for equal calls to 0 for unrelated ones.
double Similarity(const float* a, const float* b, bool same_op);

struct CostOptions {
  bool tf32 = false;  // Multiplies float32 matrices in TensorFloat-32 where the device can.
  int threads = 0;    // The cores of a CPU to use; 0 for all.
};

class OpCostModel {
 public:
  // The profile has passed Machine's checks, and must outlive the model.
  explicit OpCostModel(const proto::DeviceProfile& profile, const CostOptions& options = {});

  // Always finite, and never negative.
  OpCost Predict(const KernelCall& call) const;

  // For fitting. The index in the profile's `kernels` that applies, or -1.
  int FindKernelModel(const KernelCall& call) const;
  OpCost PredictUncorrected(const KernelCall& call, const proto::KernelModel& model) const;
  KernelFeatures Features(const KernelCall& call) const;

 private:
  struct Rates {
    absl::string_view math;
    double flops_per_us;
  };
  // At peak bandwidth.
  struct MemoryMicros {
    double caches = 0;
    double memory = 0;
  };

  Rates RatesFor(const KernelCall& call) const;
  MemoryMicros MemoryTime(const KernelCall& call) const;
  double Coldness(const KernelCall& call) const;
  double TiledMicros(const KernelCall& call, const proto::KernelModel& model) const;

  const proto::DeviceProfile& profile_;
  bool tf32_;
  double cores_;    // Those in use.
  double speedup_;  // Of those over one.
  double share_;    // Of the whole device's speed, that they reach.
};

}  // namespace grapnel
