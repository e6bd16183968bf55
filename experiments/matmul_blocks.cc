#include "experiments/matmul_blocks.h"

namespace grapnel::microbenchmarks {
namespace {

Value Gelu(Builder& b, Value x) {
  const Value scaled = b.Op("Mul", {x, b.Float(std::sqrt(0.5))});
  const Value tail = b.Chance(0.5) ? b.Op("Erfc", {b.Op("Neg", {scaled})})
                                   : b.Op("AddV2", {b.Op("Erf", {scaled}), b.Float(1)});
  return b.Op("Mul", {b.Op("Mul", {b.Float(0.5), x}), tail});
}

Value Normalize(Builder& b, Value x, int64_t width) {
  const Attrs keep = {{"keep_dims", true}};
  const Value mean = b.Op("Mean", {x, b.Ints({-1})}, keep);
  const Value variance = b.Op("Mean", {b.Op("SquaredDifference", {x, mean}), b.Ints({-1})}, keep);
  const Value inverse = b.Op("Rsqrt", {b.Op("AddV2", {variance, b.Float(1e-5)})});
  const Value scale = b.Op("Mul", {inverse, b.Positive({width})});
  const Value shift = b.Op("Sub", {b.Weights({width}), b.Op("Mul", {mean, scale})});
  return b.Op("AddV2", {b.Op("Mul", {x, scale}), shift});
}

Value Einsum(Builder& b, const char* equation, Value left, Value right) {
  return b.Op("Einsum", {left, right}, {{"equation", equation}});
}

void AddProduct(Builder& b, int64_t rows, int64_t in, int64_t out) {
  const bool transposes = b.Chance(0.25), is_flat = b.Chance(0.6);
  const Dims shape = transposes ? Dims{out, in} : Dims{in, out};
  // Weights that a kernel cannot tell are constant, such as a variable's, are not packed ahead.
  const Value weights = b.Chance(0.25)  ? b.Read(b.Variable(shape, in))
                        : b.Chance(0.3) ? b.HalfWeights(shape, in)
                                        : b.Weights(shape, in);
  const Dims result = is_flat ? Dims{rows, out} : Dims{1, rows, out};
  Value x = b.Activations(is_flat ? Dims{rows, in} : Dims{1, rows, in});
  if (is_flat) {
    x = b.Op("MatMul", {x, weights}, {{"transpose_b", transposes}});
  } else if (transposes || b.Chance(0.6)) {
    x = b.Op("BatchMatMulV2", {x, weights}, {{"adj_y", transposes}});
  } else {
    x = Einsum(b, "btd,de->bte", x, weights);
  }
  if (b.Chance(0.3)) return void(b.Run(x));
  x = Bias(b, x, out);
  if (b.Chance(0.3)) {
    x = b.Op("AddV2", {x, b.Activations(result)});
    b.Run(Normalize(b, b.Op("Reshape", {x, b.Ints({1, rows, out})}), out));
  } else {
    b.Run(b.Chance(0.4) ? Gelu(b, x) : b.Chance(0.5) ? Activate(b, x) : x);
  }
}

struct Sizes {
  int64_t rows = 0, in = 0, out = 0;
};

Sizes DrawProduct(Builder& b, double most_multiply_adds) {
  Sizes s;
  while (s.rows == 0 ||
         !b.IsInBand(static_cast<double>(s.rows * s.in * s.out), 4e6, most_multiply_adds) ||
         s.in * s.out > 3'200'000) {
    s.rows = b.Chance(0.3) ? b.Length(1, 48) : b.Length(48, 2048);
    s.in = b.Chance(0.25) ? b.Size(16, 256) : b.Size(256, 4096);
    s.out = b.Chance(0.25) ? b.Size(8, 256) : b.Size(256, 4096);
  }
  return s;
}

// One step of an LSTM or a GRU, from the matmuls of its input and of its state.
Value AddCell(Builder& b, int gates, int64_t width, Value input, Value recurrent, Value state,
              absl::FunctionRef<Value(Value)> enter) {
  const auto split = [&](Value x) {
    return b.Op("Split", {enter(b.Int(1)), x}, {{"num_split", gates}}).node;
  };
  const auto biased = [&](Value x) {
    return b.Op("AddV2", {x, enter(b.Weights({gates * width}))});
  };
  const auto gate = [&](Value logit, Value x) {
    return b.Op("Mul", {b.Op("Sigmoid", {logit}), x});
  };
  if (gates == 4) {
    const NodeId z = split(biased(b.Op("AddV2", {input, recurrent})));
    const Value mixed = b.Op("AddV2", {gate({z, 0}, b.Op("Tanh", {{z, 2}})), gate({z, 1}, state)});
    return gate({z, 3}, b.Op("Tanh", {mixed}));
  }
  const NodeId x = split(biased(input));
  const Value h = biased(recurrent);
  const auto part = [&](int64_t i) {
    return b.Op("StridedSlice",
                {h, enter(b.Ints({0, i * width})), enter(b.Ints({0, (i + 1) * width})),
                 enter(b.Ints({1, 1}))},
                {{"begin_mask", 1}, {"end_mask", 1}});
  };
  const Value reset = gate(b.Op("AddV2", {{x, 1}, part(1)}), part(2));
  const Value candidate = b.Op("Tanh", {b.Op("AddV2", {{x, 2}, reset})});
  return b.Op("AddV2",
              {candidate, gate(b.Op("AddV2", {{x, 0}, part(0)}), b.Op("Sub", {state, candidate}))});
}

}  // namespace

void AddMatMul(Builder& b) {
  const auto [rows, in, out] = DrawProduct(b, 1e9);
  AddProduct(b, rows, in, out);
}

void AddSmallMatMul(Builder& b) {
  Sizes s;
  while (s.rows == 0 || !b.IsInBand(static_cast<double>(s.rows * s.in * s.out), 1e4, 3e7) ||
         s.in * s.out > 600'000) {
    s = {b.Chance(0.25) ? 1 : b.Length(2, 256), b.Size(16, 2048), b.Size(8, 2048)};
  }
  AddProduct(b, s.rows, s.in, s.out);
}

void AddMatrixVector(Builder& b) {
  const int64_t in = b.Size(256, 4096);
  const int64_t out = std::max<int64_t>(b.SizeInBand(2e5, 4e6) / in / 64, 2) * 64;
  AddProduct(b, b.Pick({1, 1, 1, 1, 2, 4, 8}), in, out);
}

void AddTrainedMatMul(Builder& b) {
  const auto [rows, in, out] = DrawProduct(b, 5e8);
  const Value variable = b.Variable({in, out}, in), weights = b.Read(variable);
  const Value x = b.Activations({rows, in});
  const Value y = b.Run(b.Op("BiasAdd", {b.Op("MatMul", {x, weights}), b.Activations({out})}));
  const Value back = b.Run(b.Op("MatMul", {y, weights}, {{"transpose_b", true}}));
  b.Run(b.Op("BiasAddGrad", {y}));
  b.Update(variable, b.Op("MatMul", {back, y}, {{"transpose_a", true}}));
}

void AddAttention(Builder& b) {
  const bool decodes = b.Chance(0.2);
  int64_t batch = 0, queries = 0, keys = 0, heads = 0;
  while (batch == 0 || !b.IsInBand(static_cast<double>(batch * heads * queries * keys),
                                   decodes ? 200 : 4000, decodes ? 30'000 : kMostElements)) {
    batch = b.Pick({1, 1, 2, 4, 8});
    keys = b.Length(24, batch == 1 ? 2048 : 384);
    queries = decodes ? 1 : b.Chance(0.8) ? keys : b.Size(8, 128);
    heads = b.Size(2, 16);
  }
  const int64_t width = b.Pick({32, 64, 64, 64});
  const auto draw = [&](int64_t length) { return b.Activations({batch, length, heads, width}); };
  const Value query = b.Op("Mul", {draw(queries), b.Float(0.125)});
  if (!decodes && b.Chance(0.3)) {
    const Value weights = b.Op("Softmax", {Einsum(b, "bshd,bthd->bhts", draw(keys), query)});
    b.Run(Einsum(b, "bhts,bshd->bthd", weights, draw(keys)));
    return;
  }
  const auto swap = [&](Value x) { return b.Op("Transpose", {x, b.Ints({0, 2, 1, 3})}); };
  const auto known = [&] {
    if (!decodes) return swap(draw(keys));
    const Value past = b.Activations({batch, heads, keys - 1, width});
    return b.Op("ConcatV2", {past, swap(draw(1)), b.Int(2)});
  };
  Value scores = b.Op("BatchMatMulV2", {swap(query), known()}, {{"adj_y", true}});
  if (b.Chance(0.3)) scores = b.Op("AddV2", {scores, b.Activations({batch, 1, 1, keys})});
  const Value weights = b.Op("Softmax", {scores});
  const Value mixed = b.Op("BatchMatMulV2", {weights, known()});
  b.Run(swap(mixed));
  if (!decodes && b.Chance(0.15)) b.Run(b.Op("BatchMatMulV2", {weights, mixed}, {{"adj_x", true}}));
}

void AddRecurrence(Builder& b) {
  constexpr int64_t kSteps = 32;
  const bool trains = b.Chance(0.3);
  const int64_t rows = trains ? b.Size(8, 48) : b.Pick({1, 1, 1, 1, 2, 4, 8, 16});
  const int64_t width = b.Size(64, trains ? 384 : 512);
  const int64_t in = b.Size(32, 512);
  const int gates = b.Pick<int>({3, 4, 4});
  const Attrs floats = {{"element_dtype", DType::kFloat}};
  const auto enter = [&](Value x, bool is_constant = true) {
    return b.Op("Enter", {x}, {{"frame_name", "loop"}, {"is_constant", is_constant}});
  };
  const auto merge = [&](Value first, DType dtype) {
    return b.Op("Merge", {enter(first, false), Value()}, {{"T", dtype}, {"N", 2}});
  };
  const Dims square = {width, gates * width};
  const Value variable = trains ? b.Variable(square, width) : Value();
  std::vector<Value> merges = {
      merge(b.Int(0), DType::kInt32), merge(b.Activations({rows, width}), DType::kFloat),
      merge(b.Op("TensorListReserve", {b.Ints({rows, width}), b.Int(kSteps)}, floats),
            DType::kVariant)};
  if (trains) merges.push_back(merge(b.Activations(square), DType::kFloat));
  const auto below = [&](int64_t limit) { return b.Op("Less", {merges[0], enter(b.Int(limit))}); };
  const Value more = b.Op("LoopCond", {b.Op("LogicalAnd", {below(kSteps), below(2 * kSteps)})});
  std::vector<Value> switches, carried;
  for (const Value value : merges) {
    switches.push_back(b.Op("Switch", {value, more}));
    carried.push_back(b.Op("Identity", {{switches.back().node, 1}}));
  }
  const Value step = carried[0], state = carried[1], shape = b.Ints({rows, in});

  const Value inputs = b.Op("TensorListFromTensor", {b.Activations({kSteps, rows, in}), shape});
  const Value input = b.Op("TensorListGetItem", {enter(inputs), step, enter(shape)}, floats);
  const Value weights = enter(trains ? b.Read(variable) : b.Weights(square, width));
  const Value projected = b.Op("MatMul", {input, enter(b.Weights({in, gates * width}, in))});
  const Value recurrent = b.Op("MatMul", {state, weights});
  Value output = AddCell(b, gates, width, projected, recurrent, state, enter);
  if (trains) {
    const Value back = b.Op("MatMul", {projected, weights}, {{"transpose_b", true}});
    output = b.Op("TanhGrad", {output, back});
  }
  std::vector<Value> next = {b.Op("AddV2", {step, enter(b.Int(1))}), output,
                             b.Op("TensorListSetItem", {carried[2], step, output})};
  if (trains) {
    const Value gradient = b.Op("MatMul", {output, recurrent}, {{"transpose_a", true}});
    next.push_back(b.Op("AddV2", {carried[3], gradient}));
    b.Update(variable, b.Op("Exit", {switches[3]}));
  }
  for (size_t i = 0; i < next.size(); ++i)
    b.Connect(merges[i], 1, b.Op("NextIteration", {next[i]}));
  b.Run(b.Op("TensorListStack", {b.Op("Exit", {switches[2]}), b.Ints({rows, width})}, floats));
}

}  // namespace grapnel::microbenchmarks
