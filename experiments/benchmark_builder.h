// What the microbenchmarks are written with.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "grappler/item.h"
#include "ops/standard_ops.h"

namespace grapnel::microbenchmarks {

inline constexpr int kRecentProducer = 2000;
inline constexpr int64_t kMostElements = 7'000'000;

// Builds an item and draws its sizes. After a failure it adds nothing, and Finish reports that.
class Builder {
 public:
  explicit Builder(uint64_t seed, bool is_for_tensorflow = false)
      : item_(Module(StandardOps())), random_(seed), is_for_tensorflow_(is_for_tensorflow) {
    item_.module.producer_version = kRecentProducer;
  }

  bool Chance(double probability) { return Uniform() < probability; }
  template <typename T = int64_t>
  T Pick(std::initializer_list<std::type_identity_t<T>> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  // Log-uniform, and rounded as designers round: to a power of two, or to 1.25 or 1.5 times one.
  int64_t Size(double low, double high) {
    const double octave = std::log2(low) + Uniform() * std::log2(high / low);
    const double size = std::exp2(std::round(octave)) * Pick<double>({1, 1, 1, 0.75, 0.75, 1.25});
    return std::llround(std::clamp(size, low, high));
  }
  // The same, but as often as not unrounded, as the length of a sequence is.
  int64_t Length(double low, double high) {
    return Chance(0.5) ? Size(low, high) : std::llround(low * std::pow(high / low, Uniform()));
  }
  // A graph's blocks all take their sizes from one band of each range, as a model's layers do. Its
  // time is then not that of its largest blocks alone, and so says something about small ones too.
  bool IsInBand(double size, double low, double high) const {
    const double place = std::log(size / low) / std::log(high / low);
    return place >= 0 && place <= 1 && std::abs(place - band_) <= kBandRadius;
  }
  int64_t SizeInBand(double low, double high) {
    while (true) {
      const int64_t size = Size(low, high);
      if (IsInBand(static_cast<double>(size), low, high)) return size;
    }
  }
  // More of the smaller blocks, which are quick.
  int CountForBand(int of_largest) const { return static_cast<int>(of_largest * (2 - band_)); }

  Value Op(const std::string& op, std::vector<Value> inputs, Attrs attrs = {},
           std::vector<NodeId> controls = {}) {
    if (!status_.ok()) return {};
    Node node{Str("n", graph().id_limit()), op, std::move(inputs), std::move(attrs)};
    node.controls = std::move(controls);
    const StatusOr<NodeId> id = graph().AddNode(std::move(node));
    status_ = id.status();
    return {id.value_or(kNoNode)};
  }
  Value Constant(const Tensor& value) {
    return Op("Const", {}, {{"value", value}, {"dtype", value.dtype()}});
  }
  Value Int(int64_t value) { return Constant(Tensor::Scalar(static_cast<int32_t>(value))); }
  Value Ints(const Dims& values, const Dims& shape = {}) {
    const std::vector<int32_t> narrow(values.begin(), values.end());
    return Constant(shape.empty() ? Tensor::Vector<int32_t>(narrow)
                                  : Tensor::Of<int32_t>(shape, narrow));
  }
  Value Float(double value) { return Constant(Tensor::Scalar(static_cast<float>(value))); }
  // Scaled so that a product over `fan_in` of them stays near 1.
  Value Weights(const Dims& shape, int64_t fan_in = 1) {
    return Constant(Floats(shape, -1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in)));
  }
  // Values that bfloat16 holds exactly.
  Value HalfWeights(const Dims& shape, int64_t fan_in) {
    Tensor weights = Floats(shape, -1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in));
    for (float& weight : absl::MakeSpan(weights.mutable_data<float>(), weights.size()))
      weight = std::bit_cast<float>(std::bit_cast<uint32_t>(weight) & 0xFFFF0000);
    return Constant(weights);
  }
  // Its handle. The init ops give it values such as Weights has.
  Value Variable(const Dims& shape, int64_t fan_in = 1) {
    const Value values = Op("RandomUniform", {Ints(shape)}, {{"dtype", DType::kFloat}});
    return VariableOf(shape,
                      Op("Mul", {Op("Sub", {values, Float(0.5)}), Float(2 / std::sqrt(fan_in))}));
  }
  // Quicker to fill, for one whose values do not matter.
  Value UniformVariable(const Dims& shape) {
    return VariableOf(shape, Op("Fill", {Ints(shape), Float(0.01)}));
  }
  Value Read(Value variable) {
    return Op("ReadVariableOp", {variable}, {{"dtype", DType::kFloat}},
              std::vector<NodeId>(last_block_.valid() ? 1 : 0, last_block_.node));
  }
  // By so little that the variable's values keep their size over many steps.
  void Update(Value variable, Value gradient) {
    Run(Op("AssignSubVariableOp", {variable, Op("Mul", {gradient, Float(1e-9)})}));
  }
  Value Positive(const Dims& shape) { return Constant(Floats(shape, 0.5, 1.5)); }

  Value Feed(const Tensor& value) {
    const Value input =
        Op("Placeholder", {}, {{"dtype", value.dtype()}, {"shape", PartialShape(value.shape())}});
    if (input.valid()) item_.feeds.push_back({graph().node(input.node).name, value});
    return input;
  }
  Tensor Floats(const Dims& shape, double low, double high) {
    StatusOr<Tensor> tensor = Tensor::Allocate(DType::kFloat, shape);
    status_.Update(tensor.status());
    if (!tensor.ok()) return Tensor::Scalar(0.0F);
    auto state = static_cast<uint32_t>(random_());
    const auto first = static_cast<float>(low), step = static_cast<float>((high - low) * 0x1p-24);
    std::generate_n(tensor->mutable_data<float>(), tensor->size(), [&] {
      state = state * 1664525 + 1013904223;
      return first + step * static_cast<float>(static_cast<int32_t>(state >> 8));
    });
    return *std::move(tensor);
  }
  // A freshly written tensor. Running its op keeps the passes from fusing it into the block.
  Value Activations(const Dims& shape) {
    if (is_for_tensorflow_) return Run(Op("Neg", {Read(Variable(shape))}));
    if (source_.size() < NumElements(shape)) source_ = Floats({2 * NumElements(shape)}, -1, 1);
    return Run(Op("Neg", {Feed(source_.View(DType::kFloat, shape, 0))}));
  }
  Value Indices(const Dims& shape, int64_t limit) {
    std::vector<int32_t> indices(NumElements(shape));
    for (int32_t& index : indices) index = static_cast<int32_t>(random_() % limit);
    const Value fed = Feed(Tensor::Of<int32_t>(shape, indices));
    return last_block_.valid() ? Op("Identity", {fed}, {}, {last_block_.node}) : fed;
  }

  // As a target, so that its output is dropped at once and its memory reused, as inside a model.
  Value Run(Value value) {
    if (!value.valid()) return value;
    if (!is_for_tensorflow_) {
      item_.fetches.push_back("^" + graph().node(value.node).name);
      return value;
    }
    // Each target would take microseconds in Python, so there is one, which waits for these.
    // Grappler keeps an assertion, and still fuses the op that it reads.
    if (!truth_.valid()) truth_ = Feed(Tensor::Scalar(true));
    const bool has_result = !graph().node(value.node).outputs.empty();
    const Value end = has_result ? Op("Assert", {truth_, value}) : value;
    if (end.valid()) block_results_.push_back(end.node);
    return value;
  }
  // See BenchmarkOptions::is_for_tensorflow.
  Builder& StartBlock() {
    if (block_results_.empty()) return *this;
    if (last_block_.valid()) block_results_.push_back(last_block_.node);
    last_block_ = Op("NoOp", {}, {}, std::exchange(block_results_, {}));
    return *this;
  }
  void Connect(Value reader, int index, Value source) {
    if (status_.ok()) graph().SetInput(reader.node, index, source);
  }
  StatusOr<GrapplerItem> Finish() {
    StartBlock();
    GN_RETURN_IF_ERROR(status_);
    if (last_block_.valid()) item_.fetches = {"^" + graph().node(last_block_.node).name};
    if (!assignments_.empty()) {
      Node all{"init", "NoOp"};
      all.controls = assignments_;
      GN_RETURN_IF_ERROR(graph().AddNode(std::move(all)).status());
      item_.init.push_back({"init"});
    }
    return std::move(item_);
  }

 private:
  static constexpr double kBandRadius = 0.22;

  Value VariableOf(const Dims& shape, Value values) {
    const Value handle = Op("VarHandleOp", {},
                            {{"dtype", DType::kFloat},
                             {"shape", PartialShape(shape)},
                             {"shared_name", Str("v", graph().id_limit())}});
    const Value assign = Op("AssignVariableOp", {handle, values});
    if (assign.valid()) assignments_.push_back(assign.node);
    return handle;
  }
  Graph& graph() { return item_.module.graph; }
  double Uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  GrapplerItem item_;
  std::mt19937_64 random_;
  double band_ = Uniform();
  bool is_for_tensorflow_;
  std::vector<NodeId> block_results_;
  Value last_block_;  // Ends after the blocks so far.
  Value truth_;
  std::vector<NodeId> assignments_;
  Tensor source_;
  Status status_;
};

inline Value Bias(Builder& b, Value x, int64_t width) {
  return b.Op(b.Pick<const char*>({"BiasAdd", "BiasAdd", "AddV2"}), {x, b.Weights({width})});
}

// One of the activations that models use, or none.
inline Value Activate(Builder& b, Value x) {
  if (b.Chance(0.2)) return x;
  if (b.Chance(0.2)) return b.Op("Mul", {x, b.Op("Sigmoid", {x})});
  if (b.Chance(0.85)) return b.Op(b.Pick<const char*>({"Relu", "Relu", "Relu6"}), {x});
  const Value gate = b.Op("Relu6", {b.Op("AddV2", {x, b.Float(3)})});
  return b.Op("Mul", {x, b.Op("RealDiv", {gate, b.Float(6)})});
}

}  // namespace grapnel::microbenchmarks
