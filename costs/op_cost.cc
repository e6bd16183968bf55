#include "costs/op_cost.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "costs/kernel_variants.h"
#include "costs/narrow_rates.h"
#include "ops/math/fused_graph.h"
#include "ops/math/scalar_op.h"
#include "ops/nn/layer_epilogue.h"
#include "ops/nn/narrow_dense.h"
#include "proto/device.pb.h"

namespace grapnel {
namespace {

using proto::KernelModel;

constexpr absl::string_view kKindNames[] = {"none",        "copy",           "transpose", "gather",
                                            "elementwise", "transcendental", "reduction", "matmul",
                                            "convolution", "depthwise",      "pool",      "scalar"};
static_assert(std::size(kKindNames) == static_cast<int>(WorkKind::kScalar) + 1);

// A cache holds all of a working set up to this share of its size, and none beyond its size.
constexpr double kWhollyCachedShare = 0.6;
// A core that streams alone gets up to this many times its even share of the memory's bandwidth.
constexpr double kLoneCoreBandwidth = 4;
// Code is half cold after so many times the smallest cache's bytes.
constexpr double kHalfColdCaches = 6;
constexpr int kMaxSplit = 32;
constexpr double kMaxLogCorrection = 2;
constexpr double kOtherOpSimilarity = 0.6;
constexpr double kMaxCount = 1e30;

double Bounded(double count) { return count > 0 ? std::min(count, kMaxCount) : 0; }

template <typename List>
bool Allows(const List& list, absl::string_view value) {
  return list.empty() || std::find(list.begin(), list.end(), value) != list.end();
}

double Over(double amount, double efficiency) { return efficiency > 0 ? amount / efficiency : 0; }

// The p-norm for p = 1 + overlap.
double Overlapped(double a, double b, double overlap) {
  const double larger = std::max(a, b);
  if (larger == 0) return 0;
  return larger * std::pow(1 + std::pow(std::min(a, b) / larger, 1 + overlap), 1 / (1 + overlap));
}

float Log(double value, double octaves_per_unit) {
  return static_cast<float>(std::log2(std::max(value, 1.0)) / octaves_per_unit);
}

// For work that no kernel model of a profile matches: the device's peak rates.
const KernelModel& Roofline() {
  static const KernelModel* const model = [] {
    auto* roofline = new KernelModel;
    KernelModel::Terms& terms = *roofline->mutable_terms();
    terms.set_compute_efficiency(1);
    terms.set_cache_efficiency(1);
    terms.set_memory_efficiency(1);
    terms.set_overlap(std::numeric_limits<double>::infinity());
    return roofline;
  }();
  return *model;
}

// Weighted by how much each activation costs.
double ActivatedElements(const Node& node, const Work& work, double output_elements) {
  if (!node.Has(kNative)) return 0;  // Only grapnel's fused ops have them.
  const auto weight = [](const std::string& name) {
    const ScalarOp* activation = FindActivation(name);
    return activation ? double{activation->epilogue_cost} : 0;
  };
  const std::vector<std::string>& stages = node.attrs["activations"].strings();
  if (stages.size() != 3) {
    const LayerEpilogue epilogue = LayerEpilogue::Of(node).value_or(LayerEpilogue());
    const double rest = epilogue.rest ? epilogue.rest->Count(1, 1).total() : 0;
    return output_elements *
           ((epilogue.activation ? ScalarOpOf(*epilogue.activation).epilogue_cost : 0) +
            rest / FusedGraph::Operations::kArithmeticPerFunction);
  }
  // Before, in and after the depthwise stage of a separable convolution.
  return Bounded(work.m * work.n * (weight(stages[0]) * work.stride + weight(stages[1])) +
                 weight(stages[2]) * output_elements);
}

// The share of an input's bytes that its packed copy has.
double PackedShare(const Workload::Op& op, Value input) {
  return op.weight_bits < 32 && input == op.inputs[1] ? op.weight_bits / 32.0 : 1;
}

KernelCall DescribeKernel(const Workload& workload, const Workload::Op& op) {
  KernelCall call{op.kernel.empty() ? absl::string_view(op.node->op) : op.kernel, op.work,
                  VariantOf(workload, op)};
  call.weight_bits = op.weight_bits;
  const WorkContext::Port* walked = op.outputs.empty() ? nullptr : &op.outputs[0];
  double largest = -1;
  for (Value input : op.inputs) {
    const WorkContext::Port& port = workload.port(input);
    const Value source = workload.buffer(input);
    if (workload.ops[source.node].storage == Workload::Storage::kConstant &&
        port.shape.size() >= 2 && port.shape == workload.port(source).shape) {
      call.weight_bytes += port.bytes();
    }
    call.work.bytes_read -= Bounded(port.bytes()) * (1 - PackedShare(op, input));
    if (!IsPlain(port.dtype) || port.elements() <= largest) continue;
    largest = port.elements();
    call.dtype = StorageType(port.dtype);
    const bool shrinks = op.work.kind == WorkKind::kReduction || op.outputs.empty() ||
                         (op.node->Is(kFusion) && largest > op.outputs[0].elements());
    if (shrinks) walked = &port;
  }
  if (const DType narrow = NarrowTypeOf(workload, op); narrow != DType::kInvalid)
    call.dtype = narrow;
  if (!op.outputs.empty()) call.output_elements = Bounded(op.outputs[0].elements());
  call.activated_elements = ActivatedElements(*op.node, op.work, call.output_elements);
  call.has_costly_activation = call.activated_elements > 0;
  if (walked) {
    call.row_length = std::max(IsFlat(workload, op) ? walked->elements() : walked->dim(-1), 1.0);
    // A join copies the rows of its parts.
    if (op.work.kind == WorkKind::kCopy && op.inputs.size() > 2 &&
        workload.port(op.inputs[0]).shape.size() == walked->shape.size()) {
      call.row_length = std::clamp(workload.port(op.inputs[0]).dim(-1), 1.0, call.row_length);
    }
    call.rows = Bounded(walked->elements() / call.row_length);
  }
  return call;
}

// A lookup waits for each row, so how far its table is counts for more than bandwidths show.
double TableDistance(const KernelCall& call) {
  return call.traffic.empty() ? 0 : call.traffic[0].reuse_distance;
}

// An op that takes a variable's handle and does work reads the variable.
double InputBytes(const Workload& workload, Value input) {
  const WorkContext::Port& port = workload.port(input);
  const Workload::Op& owner = workload.ops[workload.buffer(input).node];
  const bool is_handle =
      port.dtype == DType::kResource && owner.storage == Workload::Storage::kVariable;
  return Bounded(is_handle ? owner.stored_bytes : port.bytes());
}

// The part of what an op reads that comes from this input.
double BytesRead(const Workload& workload, const Workload::Op& op, Value input, double all_inputs) {
  const double bytes = InputBytes(workload, input) * PackedShare(op, input);
  return all_inputs > 0 ? op.work.bytes_read * bytes / all_inputs : 0;
}

// Steps follow each other, and so do a loop's iterations.
void SetCodeDistances(const Workload& workload, std::vector<KernelCall>& calls) {
  const auto footprint = [](const KernelCall& call) {
    return call.work.bytes_read + call.work.bytes_written;
  };
  std::vector<double> iteration_bytes(workload.loops.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    if (const int loop = workload.ops[i].loop; loop != Workload::kNoLoop)
      iteration_bytes[loop] += footprint(calls[i]);
  }
  absl::flat_hash_map<absl::string_view, double> last_run;
  double clock = 0;
  for (int step = 0; step < 2; ++step) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const Workload::Op& op = workload.ops[i];
      if (op.fused_into) continue;
      KernelCall& call = calls[i];
      call.code_distance = clock - std::exchange(last_run[call.op], clock);
      if (op.loop != Workload::kNoLoop)
        call.code_distance = std::min(call.code_distance, iteration_bytes[op.loop]);
      clock += footprint(call);
    }
  }
}

}  // namespace

absl::string_view NameOf(WorkKind kind) { return kKindNames[static_cast<int>(kind)]; }

std::vector<std::string> WorkKindNames() { return {std::begin(kKindNames), std::end(kKindNames)}; }

std::vector<KernelCall> DescribeKernels(const Workload& workload) {
  // What stays between two uses of a weight: every other weight, and the largest op's tensors.
  struct WorkingSet {
    double weights = 0;
    double largest_op = 0;
  };
  WorkingSet step;
  std::vector<WorkingSet> loops(workload.loops.size());
  std::vector<double> input_bytes;
  std::vector<double> read(workload.ops.size());  // Of each weight, which ops may share.
  for (const Workload::Op& op : workload.ops) {
    double& all_inputs = input_bytes.emplace_back();
    for (Value input : op.inputs) all_inputs += InputBytes(workload, input);
    double weights = 0, new_weights = 0;
    for (Value input : op.inputs) {
      if (!workload.IsWeight(input)) continue;
      const int owner = workload.buffer(input).node;
      const double bytes = BytesRead(workload, op, input, all_inputs);
      const double unread = std::min(bytes, workload.ops[owner].stored_bytes - read[owner]);
      read[owner] += unread;
      weights += bytes / PackedShare(op, input);
      new_weights += unread;
    }
    for (WorkingSet* set : {&step, op.loop == Workload::kNoLoop ? nullptr : &loops[op.loop]}) {
      if (!set) continue;
      set->weights += new_weights;
      set->largest_op =
          std::max(set->largest_op, op.work.bytes_read + op.work.bytes_written - weights);
    }
  }

  std::vector<KernelCall> calls;
  calls.reserve(workload.ops.size());
  double clock = 0;  // Bytes touched so far.
  std::vector<double> last_touched(workload.ops.size());
  std::vector<std::optional<double>> weight_last_used(workload.ops.size());  // As a whole.
  for (const Workload::Op& op : workload.ops) {
    const size_t index = calls.size();
    KernelCall& call = calls.emplace_back(DescribeKernel(workload, op));
    const double footprint = call.work.bytes_read + call.work.bytes_written;
    last_touched[index] = clock + footprint;
    if (footprint == 0) continue;
    const double first_run = op.loop == Workload::kNoLoop ? 1 : 1 / std::max(op.runs, 1.0);
    double unplaced = footprint;
    for (Value input : op.inputs) {
      const double bytes = BytesRead(workload, op, input, input_bytes[index]);
      unplaced -= bytes;
      double& touched = last_touched[workload.buffer(input).node];
      if (!workload.IsWeight(input)) {
        call.traffic.push_back({bytes, footprint + std::max(clock - touched, 0.0)});
        touched = clock + footprint;
        continue;
      }
      // An update finds its variable where the gradient's matmul has left it.
      double distance = step.weights + step.largest_op;
      std::optional<double>& used = weight_last_used[workload.buffer(input).node];
      if (used) distance = std::min(distance, footprint + std::max(clock - *used, 0.0));
      if (bytes >= InputBytes(workload, input) / 2) used = clock + footprint;
      call.traffic.push_back({bytes * first_run, distance});
      if (first_run < 1) {
        const WorkingSet& loop = loops[op.loop];
        call.traffic.push_back({bytes * (1 - first_run), loop.weights + loop.largest_op});
      }
    }
    call.traffic.push_back({std::max(unplaced, 0.0), footprint});
    clock += footprint;
  }
  for (const Workload::Op& op : workload.ops) {
    if (!op.fused_into || op.work.flops == 0) continue;
    calls[*op.fused_into].activated_elements += op.work.flops;
    calls[*op.fused_into].has_costly_activation = true;
  }
  SetCodeDistances(workload, calls);
  return calls;
}

double Similarity(const float* a, const float* b, bool same_op) {
  float distance = 0;
  for (int i = 0; i < kNumKernelFeatures; ++i) distance += (a[i] - b[i]) * (a[i] - b[i]);
  return std::exp(-distance / 2) * (same_op ? 1 : kOtherOpSimilarity);
}

OpCostModel::OpCostModel(const proto::DeviceProfile& profile, const CostOptions& options)
    : profile_(profile), tf32_(options.tf32), cores_(profile.cores()) {
  if (profile.type() == proto::DeviceProfile::CPU && options.threads > 0) {
    cores_ = std::min(options.threads, profile.cores());
  }
  const double efficiency = profile.parallel_efficiency() > 0 ? profile.parallel_efficiency() : 1;
  speedup_ = 1 + (cores_ - 1) * efficiency;
  share_ = speedup_ / (1 + (profile.cores() - 1) * efficiency);
  // The clock falls evenly from one busy core to all of them.
  const double idle = (profile.cores() - cores_) / std::max(profile.cores() - 1, 1);
  share_ *= 1 + idle * std::max(profile.boost_clock_ghz() / profile.clock_ghz() - 1, 0.0);
}

OpCostModel::Rates OpCostModel::RatesFor(const KernelCall& call) const {
  const auto find = [&](absl::string_view math) {
    for (const auto& rates : profile_.arithmetic()) {
      if (rates.math() != math) continue;
      return std::max(rates.vector_gflops(), call.is_gemm() ? rates.matrix_gflops() : 0);
    }
    return 0.0;
  };
  const bool in_tf32 = tf32_ && call.dtype == DType::kFloat && call.is_gemm();
  for (absl::string_view math : {in_tf32 ? kTf32 : "", NameOf(call.dtype)}) {
    if (const double gflops = find(math); gflops > 0) return {math, gflops * 1e3 * share_};
  }
  if (call.op == kNarrowMatMul || call.op == kNarrowConv2D ||
      (call.op == "_Attention" && call.dtype == DType::kInt16))
    return {"float32", find("float32") * GuessedSpeedupOf(call.dtype) * 1e3 * share_};
  // A type without a rate of its own runs as float32, in as many lanes as its width leaves.
  const double lanes = std::min(1.0, 4.0 / std::max(SizeOf(call.dtype), 1));
  return {"float32", find("float32") * lanes * 1e3 * share_};
}

int OpCostModel::FindKernelModel(const KernelCall& call) const {
  const absl::string_view math = RatesFor(call).math;
  for (int i = 0; i < profile_.kernels_size(); ++i) {
    const KernelModel& model = profile_.kernels(i);
    if (Allows(model.kinds(), NameOf(call.work.kind)) && Allows(model.ops(), call.op) &&
        Allows(model.maths(), math) && (!model.max_rows() || call.work.m <= model.max_rows()) &&
        (!model.max_window() || call.work.window <= model.max_window()) &&
        (!model.max_bytes() ||
         call.work.bytes_read + call.work.bytes_written <= model.max_bytes()) &&
        (!model.window() || call.work.window == model.window()) &&
        (!model.stride() || call.work.stride == model.stride()) &&
        (model.variant().empty() || model.variant() == call.variant) &&
        (!model.with_weights() || call.weight_bytes > 0)) {
      return i;
    }
  }
  return -1;
}

OpCostModel::MemoryMicros OpCostModel::MemoryTime(const KernelCall& call) const {
  MemoryMicros micros;
  for (const auto [bytes, distance] : call.traffic) {
    double served = 0;
    for (const auto& cache : profile_.caches()) {
      const double room = 1 - distance / (cache.mebibytes() * kMebibyte);
      const double hits = std::clamp(room / (1 - kWhollyCachedShare), served, 1.0);
      micros.caches += bytes * (hits - served) / (cache.gigabytes_per_second() * 1e3 * share_);
      served = hits;
    }
    const double bandwidth_share =
        profile_.cores() > kLoneCoreBandwidth ? std::min(1.0, share_ * kLoneCoreBandwidth) : share_;
    micros.memory +=
        bytes * (1 - served) / (profile_.memory().gigabytes_per_second() * 1e3 * bandwidth_share);
  }
  return micros;
}

// From 0 for code that has just run, to 1.
double OpCostModel::Coldness(const KernelCall& call) const {
  if (profile_.caches().empty()) return 1;
  const double half = kHalfColdCaches * profile_.caches(0).mebibytes() * kMebibyte;
  return Bounded(call.code_distance) / (Bounded(call.code_distance) + half);
}

// A library picks the tile, and the split of the inner dimension, that ends soonest. Tiles are
// padded, run in waves over the cores, and each walks the inner dimension step by step.
double OpCostModel::TiledMicros(const KernelCall& call, const KernelModel& model) const {
  const KernelModel::Terms& terms = model.terms();
  const Work& work = call.work;
  const double cycle_us = 1 / (profile_.clock_ghz() * 1e3);
  const double multiply_add_us =
      Over(2 * cores_ / RatesFor(call).flops_per_us, terms.compute_efficiency());
  const int max_split = terms.split_us() > 0 ? kMaxSplit : 1;
  double best = std::numeric_limits<double>::infinity();
  for (int height = model.min_tile(); height <= model.max_tile(); height *= 2) {
    for (int width = model.min_tile(); width <= model.max_tile(); width *= 2) {
      const double area = height * width;
      const double tiles = work.batch * std::ceil(work.m / height) * std::ceil(work.n / width);
      const double step_us =
          area * multiply_add_us + (height + width) * terms.load_cycles() * cycle_us;
      for (int split = 1; split <= max_split; split *= 2) {
        const double waves = std::ceil(tiles * split / cores_);
        const double steps = work.k / split;
        const double busy = waves * (steps * step_us + area * terms.element_cycles() * cycle_us);
        const double latency = steps * terms.depth_cycles() * cycle_us;
        best = std::min(
            best, std::sqrt(busy * busy + latency * latency) + (split > 1 ? terms.split_us() : 0));
      }
    }
  }
  return best;
}

OpCost OpCostModel::PredictUncorrected(const KernelCall& call, const KernelModel& model) const {
  const KernelModel::Terms& terms = model.terms();
  const double cycle_us = 1 / (profile_.clock_ghz() * 1e3);
  OpCost cost{.overhead = terms.fixed_us() + terms.cold_us() * Coldness(call)};
  if (call.work.kind == WorkKind::kNone) return {cost.overhead, 0, 0, cost.overhead};
  if (call.is_gemm() && model.min_tile() > 0 && call.work.batch > 0) {
    cost.arithmetic = TiledMicros(call, model);
  } else {
    const double cycles =
        call.output_elements * terms.element_cycles() + call.rows * terms.row_cycles();
    const double depth = call.is_gemm() ? call.work.k : call.work.window;
    cost.arithmetic =
        Over(call.work.flops / RatesFor(call).flops_per_us, terms.compute_efficiency()) +
        cycles * cycle_us / (profile_.cores() * share_);
    cost.overhead += Bounded(depth) * terms.depth_cycles() * cycle_us;
  }
  cost.arithmetic +=
      call.activated_elements * terms.activation_cycles() * cycle_us / (profile_.cores() * share_);
  const MemoryMicros peak = MemoryTime(call);
  cost.memory =
      Over(peak.caches, terms.cache_efficiency()) + Over(peak.memory, terms.memory_efficiency());
  const double parallel = Overlapped(cost.arithmetic, cost.memory, terms.overlap());
  cost.overhead += std::min(terms.fork_us(), parallel * (speedup_ - 1));
  cost.total = parallel + cost.overhead;
  return cost;
}

KernelFeatures OpCostModel::Features(const KernelCall& call) const {
  const Work& work = call.work;
  const MemoryMicros peak = MemoryTime(call);
  const double uncached_micros =
      (work.bytes_read + work.bytes_written) / (profile_.memory().gigabytes_per_second() * 1e3);
  const float cached = Log(Over(uncached_micros, (peak.memory + peak.caches) * share_), 1);
  const float window = Log(work.window, 2), stride = Log(work.stride, 2);
  if (call.is_gemm()) {
    return {Log(work.m, 2.5),
            Log(work.k, 2.5),
            Log(work.n, 2.5),
            Log(work.batch, 4),
            call.has_costly_activation ? 1.0F : 0.0F,
            window,
            stride,
            cached};
  }
  return {Log(work.bytes_read + work.bytes_written, 2.5),
          Log(call.row_length, 3),
          Log(4 * Over(work.bytes_read, work.bytes_written), 1),
          Log(1 + Over(work.flops, call.rows * call.row_length), 1.5),
          Log(static_cast<double>(call.traffic.size()), 2),
          work.kind == WorkKind::kGather ? Log(TableDistance(call) / kMebibyte, 2) : window,
          stride,
          cached};
}

OpCost OpCostModel::Predict(const KernelCall& call) const {
  const int index = FindKernelModel(call);
  const KernelModel& model = index < 0 ? Roofline() : profile_.kernels(index);
  const OpCost cost = PredictUncorrected(call, model);
  if (model.corrections().empty()) return cost;
  const KernelFeatures features = Features(call);
  double log_factor = 0;
  for (const KernelModel::Correction& correction : model.corrections()) {
    log_factor += correction.weight() *
                  Similarity(features.data(), correction.at().data(), correction.op() == call.op);
  }
  const double factor = std::exp(std::clamp(log_factor, -kMaxLogCorrection, kMaxLogCorrection));
  return {cost.total * factor, cost.arithmetic * factor, cost.memory * factor,
          cost.overhead * factor};
}

}  // namespace grapnel
