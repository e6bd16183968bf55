#include "tests/random_graphs.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "tests/dice.h"
#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

constexpr double kTolerance = 2e-3;
// Values stay below this, so that cancellation cannot turn rounding into a difference.
constexpr double kMaxMagnitude = 24;
constexpr int kMaxNesting = 2;

// A float32 matrix of the graph.
struct Matrix {
  std::string name;
  int rows, columns;
  double magnitude;
  bool is_exact;  // Whether no rounding has touched it, so that it may be compared or floored.
};

// Where nodes are being written: the main graph, a function, a branch or a loop's body.
struct Block {
  std::string* text;
  std::vector<Matrix> values;
  std::string pivot;  // The control input that ties a constant to its branch or loop.
  int nesting = 0;
};

class Generator : public Dice {
 public:
  explicit Generator(uint64_t seed) : Dice(seed), batch_(Pick({0, 1, 2, 3, 3, 4})) {}

  GrapplerItem Generate() {
    Block main{&text_};
    text_ = R"(
      v = VarHandleOp(dtype=float32, shape=[])
      zero = float32[]{0}
      init = AssignVariableOp(v, zero)
      flag = Placeholder(dtype=bool, shape=[])
      trips = Placeholder(dtype=int32, shape=[])
    )";
    Feeds feeds = {{"flag", Tensor::Scalar(OneIn(2))}, {"trips", Tensor::Scalar(Below(4))}};
    for (int i = 0; i < 2; ++i) {
      const Matrix x{Str("x", i), batch_, Pick({2, 4}), 2, true};
      const char* rows = OneIn(3) ? nullptr : "?";
      text_ += Str(x.name, " = Placeholder(dtype=float32, shape=[", rows ? rows : Str(batch_), ",",
                   x.columns, "])\n");
      feeds.push_back({x.name, Example(x)});
      main.values.push_back(x);
    }
    Grow(main, 4 + Below(24));

    std::vector<std::string> fetches = {main.values.back().name};
    for (int i = Below(3); i > 0; --i) fetches.push_back(Any(main).name);
    if (!last_effect_.empty() && OneIn(2)) fetches.push_back("^" + last_effect_);
    text_ += functions_;
    GrapplerItem item(ParseModule(text_));
    const Matrix fed = Any(main);
    const Node& source = item.module.graph.node(Must(item.module.graph.ResolveNode(fed.name)));
    if (OneIn(3) && source.outputs.size() == 1 && !source.Has(kCallsFunction) &&
        fed.name[0] != 'x') {
      feeds.push_back({fed.name, Example(fed)});
    }
    item.feeds = std::move(feeds);
    item.fetches = std::move(fetches);
    item.init = {{"init"}};
    return item;
  }

  const std::string& text() const { return text_; }

 private:
  // Mostly a recent one, which makes chains.
  Matrix Any(const Block& block) {
    const int size = static_cast<int>(block.values.size());
    return block.values[size - 1 - Below(OneIn(3) ? size : std::min(size, 2))];
  }

  Matrix Like(const Block& block, const Matrix& like) {
    for (int tries = 0; tries < 6; ++tries) {
      const Matrix other = Any(block);
      if (other.rows == like.rows && other.columns == like.columns) return other;
    }
    return like;
  }

  Tensor Example(const Matrix& matrix) {
    std::vector<float> values(matrix.rows * matrix.columns);
    for (float& value : values) value = static_cast<float>(Below(17) - 8) / 4;
    if (!values.empty() && OneIn(5)) {
      values[Below(static_cast<int>(values.size()))] = Pick({NAN, INFINITY, -INFINITY});
    }
    return Tensor::Of<float>({matrix.rows, matrix.columns}, values);
  }

  template <typename... Pieces>
  std::string Emit(Block& block, const Pieces&... pieces) {
    const std::string name = Str("n", ++nodes_);
    *block.text += Str(name, " = ", pieces..., "\n");
    return name;
  }

  std::string Literal(Block& block, const std::string& value) {
    return block.pivot.empty() ? Emit(block, value)
                               : Emit(block, "Const(^", block.pivot, ", value=", value, ")");
  }

  std::string Floats(Block& block, std::vector<int> dims) {
    int count = 1;
    for (const int dim : dims) count *= dim;
    std::vector<double> values(OneIn(2) ? 1 : count);
    for (double& value : values) value = Pick({0.0, 1.0, 1.0, -1.0, 2.0, 0.5, -0.25});
    return Literal(
        block, Str("float32[", absl::StrJoin(dims, ","), "]{", absl::StrJoin(values, ","), "}"));
  }

  // Nothing, or a control input and the comma before it.
  std::string Control(const Block& block) {
    if (block.nesting == 0 && !last_effect_.empty() && OneIn(6)) return ", ^" + last_effect_;
    const std::string name = Any(block).name;
    return OneIn(8) && name.find(':') == std::string::npos ? ", ^" + name : "";
  }

  void Grow(Block& block, int count) {
    for (int i = 0; i < count; ++i) {
      const Matrix x = Any(block);
      Matrix y = Step(block, x);
      if (y.magnitude > kMaxMagnitude)
        y = {Emit(block, "Tanh(", y.name, ")"), y.rows, y.columns, 1};
      // A fed value may be as large as any input.
      y.magnitude = std::max(y.magnitude, 2.0);
      block.values.push_back(y);
    }
  }

  Matrix Step(Block& block, const Matrix& x) {
    const int kind = Below(20);
    if (kind < 4) return Unary(block, x);
    if (kind < 9) return Binary(block, x);
    if (kind < 12) return Product(block, x);
    if (kind < 16) return Rearrange(block, x);
    if (kind < 17 && block.nesting == 0) return Update(block, x);
    if (block.nesting == kMaxNesting) return Unary(block, x);
    if (kind < 18) return Branch(block, x);
    return kind < 19 ? Loop(block, x) : Call(block, x);
  }

  Matrix Unary(Block& block, Matrix x) {
    const bool rounds = OneIn(4);
    const char* op = rounds ? Pick({"Tanh", "Sigmoid", "Softmax"})
                            : Pick({"Identity", "Identity", "Neg", "Relu", "Relu6", "Abs",
                                    "StopGradient", "ZerosLike", x.is_exact ? "Floor" : "Neg"});
    x.name = Emit(block, op, "(", x.name, Control(block), ")");
    x.is_exact &= !rounds;
    return x;
  }

  Matrix Binary(Block& block, Matrix x) {
    Matrix other = Like(block, x);
    if (OneIn(2)) {
      other = {Floats(block, Pick<std::vector<int>>({{}, {x.columns}, {1, x.columns}})), 0, 0, 2,
               true};
    } else if (x.is_exact && other.is_exact && OneIn(4)) {
      const std::string less = Emit(block, "Less(", x.name, ", ", other.name, ")");
      x.name = Emit(block, "SelectV2(", less, ", ", x.name, ", ", other.name, ")");
      x.magnitude = std::max(x.magnitude, other.magnitude);
      return x;
    }
    const std::string op = Pick({"AddV2", "AddV2", "Sub", "Mul", "Mul", "Maximum"});
    if (OneIn(2)) std::swap(x.name, other.name);
    x.name = Emit(block, op, "(", x.name, ", ", other.name, Control(block), ")");
    x.magnitude = op == "Mul" ? x.magnitude * other.magnitude : x.magnitude + other.magnitude;
    x.is_exact &= other.is_exact && op != "Mul";
    return x;
  }

  Matrix Product(Block& block, const Matrix& x) {
    Matrix y{"", x.rows, Pick({2, 4}), 2 * x.magnitude * x.columns + 2};
    const std::string weights = Floats(block, {x.columns, y.columns});
    y.name = Emit(block, "MatMul(", x.name, ", ", weights, Control(block), ")");
    if (OneIn(2)) y.name = Emit(block, "BiasAdd(", y.name, ", ", Floats(block, {y.columns}), ")");
    return y;
  }

  Matrix Rearrange(Block& block, Matrix x) {
    const int kind = Below(5);
    if (kind == 0 && x.rows > 0) {
      x.name = Emit(block, "Transpose(", x.name, ", ", Literal(block, "int32[2]{1, 0}"), ")");
      std::swap(x.rows, x.columns);
    } else if (kind <= 1) {
      const std::string shape = Emit(block, "Shape(", Like(block, x).name, Control(block), ")");
      x.name = OneIn(2) ? Emit(block, "Reshape(", x.name, ", ", shape, ")")
                        : Emit(block, "Fill(", shape, ", ", Floats(block, {}), ")");
    } else if (kind == 2 && x.columns <= 4) {
      const Matrix other = Like(block, x);
      x = {Emit(block, "ConcatV2(", x.name, ", ", other.name, ", ", Literal(block, "int32[]{1}"),
                ")"),
           x.rows, 2 * x.columns, std::max(x.magnitude, other.magnitude),
           x.is_exact && other.is_exact};
    } else if (kind == 3) {
      const int first = Below(x.columns);
      x.columns = 1 + Below(x.columns - first);
      const std::string begin = Literal(block, Str("int32[2]{0, ", first, "}"));
      const std::string size = Literal(block, Str("int32[2]{-1, ", x.columns, "}"));
      x.name = Emit(block, "Slice(", x.name, ", ", begin, ", ", size, ")");
    } else {
      const std::string axis = Literal(block, "int32[1]{1}");
      x = {Emit(block, "Sum(", x.name, ", ", axis, ", keep_dims=true)"), x.rows, 1,
           x.magnitude * x.columns};
    }
    return x;
  }

  // Updates and reads form one chain, so that the result does not depend on the schedule.
  Matrix Update(Block& block, Matrix x) {
    const std::string after = last_effect_.empty() ? "" : ", ^" + last_effect_;
    const std::string before = Emit(block, "ReadVariableOp(v", after, ", dtype=float32)");
    const std::string link = Emit(block, Pick({"Identity(", "Shape(", "NoOp(^"}), before, ")");
    const std::string step = Literal(block, "float32[]{0.25}");
    last_effect_ = Emit(block, "AssignAddVariableOp(v, ", step, ", ^", link, Control(block), ")");
    x.name = Emit(block, "AddV2(", x.name, ", ", before, Control(block), ")");
    x.magnitude += 2;
    return x;
  }

  // Grows a nested block, and gives a value of it with the shape of its first.
  std::string Nested(Block inner, int nesting) {
    inner.nesting = nesting + 1;
    const Matrix first = inner.values[0];
    Grow(inner, 1 + Below(5));
    return Emit(inner, "Tanh(", Like(inner, first).name, ")");
  }

  static Matrix Renamed(Matrix x, std::string name) {
    return {std::move(name), x.rows, x.columns, x.magnitude};
  }

  std::string Predicate(Block& block) {
    return block.nesting == 0 && OneIn(2) ? "flag"
                                          : Literal(block, Pick({"bool[]{0}", "bool[]{1}"}));
  }

  Matrix Branch(Block& block, const Matrix& x) {
    const std::string predicate = Predicate(block);
    const std::string gate = Emit(block, "Switch(", x.name, ", ", predicate, ")");
    std::string results[2];
    for (int side = 0; side < 2; ++side) {
      const std::string pivot = Emit(block, "Identity(", gate, ":", side, ")");
      results[side] = Nested({block.text, {Renamed(x, pivot)}, pivot}, block.nesting);
    }
    return Renamed(x, Emit(block, "Merge(", results[0], ", ", results[1], ")"));
  }

  std::string Trips(Block& block) {
    return block.nesting == 0 ? "trips" : Literal(block, Str("int32[]{", Below(3), "}"));
  }

  Matrix Loop(Block& block, const Matrix& x) {
    const std::string frame = Str("loop", ++nodes_);
    const auto enter = [&](const std::string& name, const char* is_constant) {
      return Emit(block, "Enter(", name, ", frame_name='", frame, "', is_constant=", is_constant,
                  ")");
    };
    const auto merge = [&](const std::string& name, const char* next, const char* type) {
      return Emit(block, "Merge(", enter(name, "false"), ", ", frame, next, ", T=", type, ")");
    };
    const Matrix other = Any(block);
    const std::string count = merge(Literal(block, "int32[]{0}"), "_count", "int32");
    const std::string state = merge(x.name, "_state", "float32");
    const std::string limit = enter(Trips(block), "true");
    const std::string more =
        Emit(block, "LoopCond(", Emit(block, "Less(", count, ", ", limit, ")"), ")");
    const auto gate = [&](const std::string& name) {
      return Emit(block, "Switch(", name, ", ", more, ")");
    };
    const std::string pivot = Emit(block, "Identity(", gate(count), ":1)");
    const std::string state_gate = gate(state);
    std::string invariant;
    if (OneIn(2)) {
      invariant = Emit(block, "Identity(", enter(other.name, "true"), ", ^", pivot, ")");
    } else {
      invariant = Emit(block, "Identity(", gate(merge(other.name, "_same", "float32")), ":1)");
      *block.text += Str(frame, "_same = NextIteration(", invariant, ")\n");
    }
    const std::string current = Emit(block, "Identity(", state_gate, ":1)");
    Block body{block.text, {Renamed(x, current), Renamed(other, invariant)}, pivot};
    const std::string one = Literal(body, "int32[]{1}");
    const std::string next_count = Emit(body, "AddV2(", pivot, ", ", one, ")");
    const std::string next_state = Nested(body, block.nesting);
    *block.text += Str(frame, "_count = NextIteration(", next_count, ")\n", frame,
                       "_state = NextIteration(", next_state, ")\n");
    return Renamed(x, Emit(block, "Exit(", state_gate, ")"));
  }

  // A function of `a` and `b` that gives a matrix like `a`, and for a loop its other variables.
  std::string Define(const Matrix& a, const Matrix& b, int nesting, bool is_loop) {
    const std::string name = Str("F", ++nodes_);
    std::string body = is_loop ? "one = int32[]{1}\nnext = AddV2(i, one)\n" : "";
    const std::string result = Nested({&body, {Renamed(a, "a"), Renamed(b, "b")}}, nesting);
    functions_ +=
        Str("function ", name, "(a: float32, b: float32", is_loop ? ", i: int32, n: int32" : "",
            ") -> (", result, is_loop ? ", b, next, n" : "", ") {\n", body, "}\n");
    return name;
  }

  Matrix Call(Block& block, const Matrix& x) {
    const Matrix other = Any(block);
    const int kind = Below(3);
    const std::string function = Define(x, other, block.nesting, kind == 2);
    const std::string arguments = Str(x.name, ", ", other.name);
    if (kind == 0) {
      return Renamed(x, Emit(block, "PartitionedCall(", arguments, Control(block), ", f=", function,
                             ", Tout=[float32])"));
    }
    if (kind == 1) {
      const std::string otherwise = Define(x, other, block.nesting, false);
      return Renamed(x, Emit(block, "If(", Predicate(block), ", ", arguments, ", then_branch=",
                             function, ", else_branch=", otherwise, ", Tout=[float32])"));
    }
    functions_ += Str("function ", function, "_more(a: float32, b: float32, i: int32, n: int32)",
                      " -> (more) {\nmore = Less(i, n)\n}\n");
    const std::string start = Literal(block, "int32[]{0}");
    return Renamed(x, Emit(block, "While(", arguments, ", ", start, ", ", Trips(block),
                           ", cond=", function, "_more, body=", function, ")"));
  }

  int batch_;
  int nodes_ = 0;
  std::string text_;
  std::string functions_;
  std::string last_effect_;
};

}  // namespace

std::string CompareRandomGraph(uint64_t seed) {
  Generator generator(seed);
  const GrapplerItem plain = generator.Generate();
  const PassContext context = TestContext(generator.OneIn(3) ? Target::kPortable : Target::kNative);
  PassSettings settings = PassSettings::Default();
  // So that no pass counts on another having run.
  if (generator.OneIn(3)) {
    Must(settings.Select("+scoped_allocator"));
    std::erase_if(settings.passes, [&](const std::string&) { return generator.OneIn(3); });
  }
  settings.fail_on_errors = true;

  OptimizeReport report;
  const auto difference = [&]() -> std::string {
    GrapplerItem optimized = plain;
    StatusOr<OptimizeReport> result = Optimize(optimized, settings, context);
    if (!result.ok()) return result.status().ToString();
    report = *std::move(result);
    return SameResults(optimized, plain, kTolerance).message();
  };
  std::string found = difference();
  if (found.empty()) return found;
  const std::string first = found;
  for (settings.max_rewrites = 0; (found = difference()).empty(); ++settings.max_rewrites) {
    if (report.rewrites < settings.max_rewrites) return "a second try did not repeat: " + first;
  }
  const auto feed_text = [](std::string* text, const Feed& feed) {
    *text += Str(feed.name, " = ", feed.value.ToString(32));
  };
  return Str(found, ", after ", report.last_rewrite.rule, " at ", report.last_rewrite.node,
             "\npasses: ", settings.ToString(),
             "\nfeeds: ", absl::StrJoin(plain.feeds, "; ", feed_text),
             "\nfetches: ", absl::StrJoin(plain.fetches, " "), generator.text());
}

}  // namespace grapnel
