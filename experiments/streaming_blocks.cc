#include "experiments/streaming_blocks.h"

namespace grapnel::microbenchmarks {
namespace {

struct Rows {
  Dims shape() const { return {rows, width}; }

  int64_t rows, width;
};

Rows DrawRows(Builder& b, int64_t elements) {
  const double most = std::clamp(static_cast<double>(elements) / 4, 2.0, 512.0);
  const int64_t width = 4 * b.Size(elements > 20'000 ? 4 : 1, most);
  return {std::max<int64_t>(elements / width, 1), width};
}

// A whole one may have been written just now, or long ago, as a backward pass finds it.
Value DrawOperand(Builder& b, Rows x) {
  switch (b.Pick({0, 0, 0, 1, 2, 2, 2, 3, 4})) {
    case 0:
      return b.Activations(x.shape());
    case 1:
      return b.Read(b.Variable(x.shape()));
    case 2:
      return b.Activations({x.width});
    case 3:
      return b.Activations({x.rows, 1});
    default:
      return b.Float(0.3);
  }
}

Value DrawStep(Builder& b, Rows x, Value last, Value earlier) {
  if (b.Chance(0.12)) {
    return b.Op(b.Pick<const char*>({"Tanh", "Sigmoid", "Exp", "Erf", "Erfc"}), {last});
  }
  if (b.Chance(0.15)) {
    return b.Op(b.Pick<const char*>({"Relu", "Relu6", "Neg", "Square", "Abs"}), {last});
  }
  if (b.Chance(0.2)) {
    const char* op = b.Pick<const char*>({"AddN", "AddN", "ReluGrad", "Relu6Grad", "SigmoidGrad"});
    std::vector<Value> inputs = {last, b.Activations(x.shape())};
    if (op == absl::string_view("AddN") && b.Chance(0.5)) inputs.push_back(earlier);
    return b.Op(op, inputs);
  }
  if (b.Chance(0.08)) return b.Op("SelectV2", {b.Op("Less", {last, b.Float(0.1)}), last, earlier});
  const char* op = b.Pick<const char*>(
      {"AddV2", "AddV2", "Mul", "Mul", "Mul", "Sub", "RealDiv", "Maximum", "SquaredDifference"});
  return b.Op(op, {last, earlier != last && b.Chance(0.2) ? earlier : DrawOperand(b, x)});
}

}  // namespace

void AddChain(Builder& b, int64_t elements) {
  const Rows x = DrawRows(b, elements);
  Value last = b.Activations(x.shape()), earlier = last;
  for (int64_t steps = b.Pick({1, 1, 2, 2, 3, 4, 6}); steps > 0; --steps) {
    if (b.Chance(0.3)) earlier = last;
    last = DrawStep(b, x, last, earlier);
  }
  const bool reduces = b.Chance(0.45);
  if (!reduces || b.Chance(0.3)) b.Run(last);
  if (!reduces) return;
  const char* op = b.Pick<const char*>({"Sum", "Sum", "Mean", "Mean", "Max"});
  b.Run(b.Op(op, {last, b.Int(b.Pick({0, 0, 1}))}));
}

void AddRearrangement(Builder& b, int64_t elements) {
  const auto [rows, width] = DrawRows(b, elements);
  const auto fresh = [&, shape = Dims{rows, width}] { return b.Activations(shape); };
  switch (b.Pick({0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})) {
    case 0:
      b.Run(b.Op("Softmax", {fresh()}));
      break;
    case 1:
      b.Run(b.Op("Transpose", {fresh(), b.Ints({1, 0})}));
      break;
    case 2: {
      const Value x = b.Activations({std::max<int64_t>(rows / 16, 2), 16, width});
      b.Run(b.Op("Transpose", {x, b.Ints({1, 0, 2})}));
      break;
    }
    case 3:
      b.Run(b.Op("ConcatV2", {fresh(), fresh(), b.Int(b.Pick({0, 1}))}));
      break;
    case 4:
      b.Run(b.Op("Split", {b.Int(1), fresh()}, {{"num_split", b.Pick({2, 4})}}));
      break;
    case 5:
      b.Run(b.Op("Cast", {fresh()}, {{"DstT", DType::kInt32}}));
      break;
    case 6:
      b.Run(b.Op("Tile", {b.Activations({1, width}), b.Ints({rows, 1})}));
      break;
    case 7:
      b.Run(b.Op("Slice", {fresh(), b.Ints({0, 1}), b.Ints({rows, width - 2})}));
      break;
    case 8:
      b.Run(b.Op("Pack", {fresh(), fresh()}));
      break;
    case 9:
      b.Run(b.Op("GatherV2", {b.Read(b.Variable({std::min<int64_t>(4 * rows, 16384), width})),
                              b.Indices({rows}, std::min<int64_t>(4 * rows, 16384)), b.Int(0)}));
      break;
    case 10:
      b.Run(b.Op("UnsortedSegmentSum", {fresh(), b.Indices({rows}, rows), b.Int(rows)}));
      break;
    default:
      b.Run(b.Op("TopKV2", {b.Activations({std::min<int64_t>(rows, 64), width}), b.Int(2)}));
  }
}

void AddUpdate(Builder& b, int64_t elements) {
  const Dims shape = DrawRows(b, elements).shape();
  const Value variable = b.Variable(shape), mean = b.Variable(shape);
  const Value gradient = b.Activations(shape);
  if (b.Chance(0.2)) {
    b.Run(b.Op("ResourceApplyMomentum", {variable, mean, b.Float(1e-6), gradient, b.Float(0.9)}));
    return;
  }
  const Value held = b.Read(mean);
  const Value change = b.Op("Sub", {b.Op("Square", {gradient}), held});
  b.Run(b.Op("AssignAddVariableOp", {mean, b.Op("Mul", {change, b.Float(0.1)})}));
  const Value size = b.Op("Sqrt", {b.Op("Abs", {change})});
  b.Update(variable, b.Op("RealDiv", {gradient, b.Op("AddV2", {size, b.Float(0.1)})}));
}

void AddLookups(Builder& b) {
  const int64_t rows = b.SizeInBand(8, 1024), columns = b.Size(6, 64), bag = b.Size(2, 8);
  const int64_t width = b.Size(8, rows > 64 || columns > 16 ? 32 : 256);
  // The tables range from what one core caches to what the last level does not.
  const int64_t words = b.Size(1 << 17, 1 << 22) / (columns * width);
  const Value ids = b.Indices({rows, columns, bag}, words);
  const bool wraps = b.Chance(0.5);
  const char* pool = b.Pick<const char*>({"Mean", "Mean", "Sum"});
  std::vector<Value> parts;
  for (int64_t column = 0; column < columns; ++column) {
    Value x =
        b.Op("StridedSlice", {ids, b.Ints({0, column}), b.Ints({0, column + 1}), b.Ints({1, 1})},
             {{"begin_mask", 1}, {"end_mask", 1}, {"shrink_axis_mask", 2}});
    if (wraps) {
      x = b.Op("SelectV2", {b.Op("Less", {x, b.Int(0)}), b.Op("AddV2", {x, b.Int(words)}), x});
    }
    x = b.Op("GatherV2", {b.Op("Identity", {b.Weights({words, width})}), x, b.Int(0)});
    parts.push_back(b.Op(pool, {x, b.Int(1)}));
  }
  parts.push_back(b.Int(1));
  b.Run(b.Op("ConcatV2", parts));
}

}  // namespace grapnel::microbenchmarks
