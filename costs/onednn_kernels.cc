#include "costs/onednn_kernels.h"

#include <algorithm>
#include <set>

#include "graph/checked_names.h"
#include "graph/interfaces/batch_norm.h"

namespace grapnel {
namespace {

using Op = Workload::Op;
using Group = std::vector<int>;  // Ops, in the workload's order.

constexpr int kNone = -1;
constexpr size_t kMostActivationOps = 10;

// The remapper goes by ops' names, and so does this.
class Remapper {
 public:
  explicit Remapper(Workload& workload)
      : workload_(workload), ops_(workload.ops), readers_(ops_.size()) {
    for (int i = 0; i < ops_.size(); ++i) {
      for (const Value input : ops_[i].inputs) readers_[input.node].insert(i);
    }
    for (const Value fetch : workload.fetches) readers_[fetch.node].insert(kNone);
  }

  void Run() {
    for (int i = 0; i < ops_.size(); ++i) {
      if (ops_[i].fused_into || !ops_[i].kernel.empty() || ops_[i].inputs.empty()) continue;
      if (Is(i, {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"})) {
        FuseEpilogue(i);
      } else if (Is(i, {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"})) {
        ops_[i].kernel = "_MklBatchMatMulV2";
      } else if (Is(i, {"Transpose"}) && IsFloating(ops_[i].outputs[0].dtype)) {
        ops_[i].kernel = "_MklTranspose";
      } else if (Is(i, {"Mean"})) {
        Merge(LayerNormFrom(i), "_MklLayerNorm");
      } else if (const int gate = OnlyReader(i);
                 Is(i, {"Sigmoid"}) && Is(gate, {"Mul"}) && Reads(gate, ops_[i].inputs[0].node)) {
        Merge({i, gate}, "_MklSwish");
      }
    }
  }

 private:
  bool Is(int op, std::initializer_list<absl::string_view> names) const {
    return op != kNone && !ops_[op].fused_into && ops_[op].kernel.empty() &&
           std::ranges::count(names, ops_[op].node->op) > 0;
  }
  bool IsAdd(int op) const { return Is(op, {"AddV2", "Add"}); }
  bool Reads(int op, int source) const { return readers_[source].contains(op); }
  bool IsConstant(Value value) const {
    return ops_[value.node].storage == Workload::Storage::kConstant;
  }
  int OnlyReader(int op) const {
    return op != kNone && readers_[op].size() == 1 ? *readers_[op].begin() : kNone;
  }
  // One that is called `name`.
  int ReaderOf(int op, absl::string_view name) const {
    if (op == kNone) return kNone;
    const auto found = std::ranges::find_if(readers_[op], [&](int i) { return Is(i, {name}); });
    return found == readers_[op].end() ? kNone : *found;
  }
  // Of an op with two inputs, the one that `source` does not give.
  std::optional<Value> OtherInput(int op, int source) const {
    if (op == kNone || ops_[op].inputs.size() != 2) return std::nullopt;
    return ops_[op].inputs[ops_[op].inputs[0].node == source ? 1 : 0];
  }
  // Whether only the last of them is read from outside.
  bool IsClosed(const Group& group) const {
    return std::all_of(group.begin(), group.end() - 1,
                       [&](int member) { return std::ranges::includes(group, readers_[member]); });
  }

  void FuseEpilogue(int layer) {
    if (ops_[layer].inputs.size() < 2) return;
    const bool is_matmul = Is(layer, {"MatMul"}), is_conv = Is(layer, {"Conv2D", "Conv3D"});
    const bool folds_scales = is_conv && IsConstant(ops_[layer].inputs[1]);
    const WorkContext::Port result = ops_[layer].outputs[0];
    Group group = {layer};
    bool has_bias = false;
    for (int next = OnlyReader(layer); next != kNone; next = OnlyReader(next)) {
      const std::optional<Value> other = OtherInput(next, group.back());
      const double elements = other ? workload_.port(*other).elements() : 0;
      const bool is_vector = other && elements == workload_.port(*other).dim(-1);
      // A computed row may have a batch's size, for all that Grappler knows.
      const bool shifts = is_vector && elements == result.dim(-1) &&
                          ((IsAdd(next) && workload_.IsWeight(*other)) || Is(next, {"BiasAdd"}));
      const bool normalizes = is_conv && ops_[next].node->As<BatchNorm>() &&
                              !ops_[next].node->attrs["is_training"_attr].boolean();
      if (!has_bias && (shifts || normalizes)) {
        has_bias = true;
      } else if (folds_scales && is_vector && IsConstant(*other) &&
                 (shifts || Is(next, {"Mul", "Sub", "RealDiv"}))) {
        has_bias |= !Is(next, {"Mul", "RealDiv"});
      } else {
        break;
      }
      group.push_back(next);
    }
    const int sum = OnlyReader(group.back());
    if (const std::optional<Value> residual = OtherInput(sum, group.back());
        group.size() == 2 && Is(group[1], {"BiasAdd"}) && (is_conv || is_matmul) && IsAdd(sum) &&
        residual && workload_.port(*residual).shape == result.shape) {
      group.push_back(sum);
    }
    if (has_bias) AddActivation(is_matmul, is_conv, group);
    if (const int pad = ops_[layer].inputs[0].node;
        is_conv && Is(pad, {"Pad"}) && OnlyReader(pad) == layer) {
      group.insert(group.begin(), pad);
    }
    const absl::string_view kernel = is_matmul ? "_MklNativeFusedMatMul"
                                     : is_conv ? "_FusedConv2D"
                                               : "_FusedDepthwiseConv2dNative";
    Merge(group, kernel, layer);
  }

  // One op, or a swish or GELU that is spelt out in ops on the result and on scalars.
  void AddActivation(bool is_matmul, bool is_conv, Group& group) const {
    Group region = {group.back()};
    std::set<int> waiting = readers_[group.back()];
    do {
      if (waiting.empty() || region.size() > kMostActivationOps) return;
      const int op = waiting.extract(waiting.begin()).value();
      const auto is_within = [&](Value input) {
        return std::ranges::count(region, input.node) ||
               (IsConstant(input) && workload_.port(input).elements() == 1);
      };
      if (op == kNone || ops_[op].fused_into || !ops_[op].kernel.empty() ||
          !ops_[op].node->Has(kElementwise) || !std::ranges::all_of(ops_[op].inputs, is_within)) {
        return;
      }
      region.push_back(op);
      waiting.insert(readers_[op].begin(), readers_[op].end());
    } while (!IsClosed(region));
    const auto has = [&](std::initializer_list<absl::string_view> names) {
      return std::any_of(region.begin() + 1, region.end(), [&](int op) { return Is(op, names); });
    };
    const bool is_fused = region.size() == 2 ? has({"Relu", "Relu6", "Elu", "LeakyRelu"}) ||
                                                   (is_matmul && has({"Tanh", "Sigmoid"}))
                          : is_matmul ? has({"Erf", "Tanh"})
                                      : is_conv && region.size() == 3 && has({"Sigmoid"}) &&
                                            Is(group[1], {"BiasAdd", "AddV2"}) && group.size() == 2;
    if (is_fused) group.insert(group.end(), region.begin() + 1, region.end());
  }

  // x·s + (offset − mean·s), where s = scale / √(variance + ε), along the last axis.
  Group LayerNormFrom(int mean) const {
    const WorkContext::Port &x = workload_.port(ops_[mean].inputs[0]),
                            &means = ops_[mean].outputs[0];
    if (x.shape.size() != means.shape.size() || means.elements() * x.dim(-1) != x.elements())
      return {};
    const int squares = ReaderOf(mean, "SquaredDifference"), variance = OnlyReader(squares);
    const int padded = OnlyReader(variance), inverse = OnlyReader(padded);
    const int scale = OnlyReader(inverse), shift = ReaderOf(mean, "Mul");
    const int offset = OnlyReader(shift), sum = OnlyReader(offset);
    if (!Is(variance, {"Mean"}) || !IsAdd(padded) || !Is(inverse, {"Rsqrt"}) ||
        !Is(scale, {"Mul"}) || !Is(offset, {"Sub"}) || !IsAdd(sum) || !OtherInput(sum, offset)) {
      return {};
    }
    const int scaled = OtherInput(sum, offset)->node;
    Group group = {mean, squares, variance, padded, inverse, scale, shift, offset, scaled, sum};
    std::ranges::sort(group);
    return Is(scaled, {"Mul"}) && Reads(scaled, scale) && IsClosed(group) ? group : Group();
  }

  // The kernel does `layer`'s work, or else one pass over the elements.
  void Merge(const Group& group, absl::string_view kernel, int layer = kNone) {
    if (group.size() < 2) return;
    const int root = group.back(), lead = layer == kNone ? root : layer;
    const auto is_inside = [&](Value input) { return std::ranges::count(group, input.node) > 0; };
    std::vector<Value> inputs;
    if (layer != kNone) inputs = ops_[layer].inputs;
    if (layer != kNone && layer != group[0]) inputs[0] = ops_[group[0]].inputs[0];
    Work work = ops_[lead].work;
    if (layer == kNone) work.bytes_read = 0;
    for (const int member : group) {
      for (const Value input : ops_[member].inputs) {
        if (is_inside(input) || std::ranges::count(inputs, input)) continue;
        inputs.push_back(input);
        work.bytes_read += workload_.port(input).bytes();
      }
    }
    Op& fused = ops_[root];
    const bool ends_in_function = fused.work.kind == WorkKind::kTranscendental;
    for (const int member : absl::MakeConstSpan(group).first(group.size() - 1)) {
      Op& op = ops_[member];
      const bool is_function =
          member == layer ? ends_in_function : op.work.kind == WorkKind::kTranscendental;
      const double functions = layer != kNone && is_function ? fused.outputs[0].elements() : 0;
      op.work = {.kind = WorkKind::kNone, .flops = functions};
      op.fused_into = root;
      op.inputs.clear();
      op.outputs[0].shape = {0};
      fused.guesses |= op.guesses;
      fused.controls.push_back(member);
    }
    fused.kernel = kernel;
    fused.work = work;
    fused.inputs = std::move(inputs);
    // It keeps the last op's name, as in TensorFlow's trace, but is listed as the layer.
    std::swap(fused.node, ops_[lead].node);
  }

  const Workload& workload_;
  std::vector<Op>& ops_;
  std::vector<std::set<int>> readers_;  // By op. kNone stands for a fetch.
};

}  // namespace

void LowerToOneDnnKernels(Workload& workload) { Remapper(workload).Run(); }

}  // namespace grapnel
