// Defines `kLoops` for vectors of GN_FLOAT_LANES floats.
#include "kernels/compute/simd/float_loop_table.h"
#include "kernels/compute/simd/vector_math.inc"

namespace grapnel {
namespace {

// Reads an operand a vector at a time.
struct Cursor {
  explicit Cursor(const float* data) : next(data), advance(kLanes) {}
  // A repeated element is spread over `spare`, where the cursor then stays, so that one loop serves
  // every way of broadcasting.
  Cursor(const Operand& operand, float* spare) : Cursor(static_cast<const float*>(operand.data)) {
    if (operand.step != 0) return;
    Store(spare, Splat(*next));
    next = spare;
    advance = 0;
  }

  Floats Next() {
    const Floats x = Load(next);
    next += advance;
    return x;
  }
  // Spare lanes hold 1, on which no function takes a slow path.
  Floats Last(int64_t count) const { return LoadFirst(next, count, 1); }

  const float* next;
  int64_t advance;
};

template <typename Out, typename Function, typename... Cursors>
[[gnu::flatten]] inline void Map(Function function, Out* out, int64_t count, Cursors... in) {
  for (; count >= kLanes; count -= kLanes, out += kLanes) Store(out, function(in.Next()...));
  if (count > 0) StoreFirst(out, count, function(in.Last(count)...));
}

template <auto Function>
void Unary(const Operand* operands, void* output, int64_t count) {
  Map([](Floats x) { return Function(x); }, static_cast<float*>(output), count,
      Cursor(static_cast<const float*>(operands[0].data)));
}

template <auto Function, typename Out = float>
void Binary(const Operand* operands, void* output, int64_t count) {
  float spare[2][kLanes];
  Map([](Floats x, Floats y) { return Function(x, y); }, static_cast<Out*>(output), count,
      Cursor(operands[0], spare[0]), Cursor(operands[1], spare[1]));
}

void Clip(const Operand* operands, void* output, int64_t count) {
  float spare[3][kLanes];
  Map([](Floats x, Floats low, Floats high) { return AtLeast(AtMost(x, high), low); },
      static_cast<float*>(output), count, Cursor(operands[0], spare[0]),
      Cursor(operands[1], spare[1]), Cursor(operands[2], spare[2]));
}

// GCC converts LoadMask's bytes in pieces for AVX-512.
inline Ints LoadCondition(const bool* from) {
#if defined(GN_AVX512_VECTORS)
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return __builtin_bit_cast(Ints, _mm512_maskz_cvtepi8_epi32(0xffff, bytes)) != 0;
#else
  return LoadMask(from);
#endif
}

void Select(const Operand* operands, void* output, int64_t count) {
  const auto* condition = static_cast<const bool*>(operands[0].data);
  const int64_t step = operands[0].step;
  float spare[2][kLanes];
  Cursor x(operands[1], spare[0]), y(operands[2], spare[1]);
  auto* out = static_cast<float*>(output);
  Ints mask = Ints{} - *condition;
  for (; count >= kLanes; count -= kLanes, out += kLanes, condition += step * kLanes) {
    if (step) mask = LoadCondition(condition);
    const Floats if_true = x.Next(), if_false = y.Next();
    Store(out, mask ? if_true : if_false);
  }
  for (int64_t i = 0; i < count; ++i) out[i] = condition[i * step] ? x.next[i] : y.next[i];
}

// A repeated exponent of 2 or 3, as in variances and GELU, is multiplied out.
void Pow(const Operand* operands, void* output, int64_t count) {
  const auto* x = static_cast<const float*>(operands[0].data);
  const auto* y = static_cast<const float*>(operands[1].data);
  auto* out = static_cast<float*>(output);
  if (operands[0].step == 1 && operands[1].step == 0 && (*y == 2 || *y == 3)) {
    Map([cube = *y == 3](Floats base) { return cube ? base * base * base : base * base; }, out,
        count, Cursor(x));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    out[i] = __builtin_powf(x[i * operands[0].step], y[i * operands[1].step]);
  }
}

inline Floats Neg(Floats x) { return -x; }
inline Floats Square(Floats x) { return x * x; }
inline Floats Reciprocal(Floats x) { return 1 / x; }
inline Floats Rsqrt(Floats x) { return 1 / Sqrt(x); }
inline Floats Ceil(Floats x) { return -Floor(-x); }
inline Floats Relu(Floats x) { return AtLeast(x, Floats{}); }
inline Floats Relu6(Floats x) { return AtMost(Relu(x), Splat(6)); }
inline Floats Elu(Floats x) { return x < 0 ? ExpMinusOne(x) : x; }
inline Floats Selu(Floats x) { return x < 0 ? 1.75809934f * ExpMinusOne(x) : 1.05070099f * x; }
inline Floats Softplus(Floats x) { return Relu(x) + Log1p(Exp(-Abs(x))); }
inline Floats Softsign(Floats x) { return x / (Abs(x) + 1); }
inline Floats Swish(Floats x) { return x * Sigmoid(x); }
inline Floats HardSwish(Floats x) { return x * (Relu6(x + 3) * (1.0f / 6)); }
// The argument of erfc is itself rounded, so squaring it exactly would gain nothing.
inline Floats GeluExact(Floats x) {
  const Floats tail = ErfcOfPositive</*kExactSquare=*/false>(Abs(x) * 0.707106781f) * 0.5f;
  return x * (x > 0 ? 1 - tail : tail);
}
// (1 + tanh(u)) / 2 = sigmoid(2u)
inline Floats GeluApproximate(Floats x) {
  return x * Sigmoid(x * (x * x * (1.59576912f * 0.044715f) + 1.59576912f));
}

inline Floats Minus(Floats x, Floats y) { return x - y; }
inline Floats Divide(Floats x, Floats y) { return x / y; }
inline Floats SquaredDifference(Floats x, Floats y) { return Square(x - y); }
inline Floats LeakyRelu(Floats x, Floats alpha) { return x > 0 ? x : x * alpha; }
inline Floats ReluGrad(Floats dy, Floats x) { return dy * (x > 0 ? Splat(1) : Floats{}); }
inline Floats Relu6Grad(Floats dy, Floats x) { return ReluGrad(dy, x < 6 ? x : Floats{}); }
inline Floats EluGrad(Floats dy, Floats y) { return y < 0 ? dy * (y + 1) : dy; }
inline Floats SeluGrad(Floats dy, Floats y) {
  return dy * (y < 0 ? y + 1.75809934f : Splat(1.05070099f));
}
inline Floats SoftplusGrad(Floats dy, Floats x) { return dy * Sigmoid(x); }
inline Floats SoftsignGrad(Floats dy, Floats x) { return dy / Square(Abs(x) + 1); }
// These two are zero for a zero gradient even at the pole.
inline Floats SqrtGrad(Floats y, Floats dy) { return dy == 0 ? dy : 0.5f * dy / y; }
inline Floats RsqrtGrad(Floats y, Floats dy) { return dy == 0 ? dy : -0.5f * (dy * y) * (y * y); }
inline Floats TanhGrad(Floats y, Floats dy) { return dy * (1 - y * y); }
inline Floats SigmoidGrad(Floats y, Floats dy) { return dy * y * (1 - y); }
inline Ints Less(Floats x, Floats y) { return x < y; }
inline Ints LessEqual(Floats x, Floats y) { return x <= y; }
inline Ints Greater(Floats x, Floats y) { return x > y; }
inline Ints GreaterEqual(Floats x, Floats y) { return x >= y; }

FlatLoop ElementwiseLoop(ScalarFunction function) {
  using enum ScalarFunction;
  // clang-format off
  switch (function) {
    case kAbs: return Unary<Abs>;
    case kAdd: return Binary<Plus>;
    case kCeil: return Unary<Ceil>;
    case kClipByValue: return Clip;
    case kDiv: return Binary<Divide>;
    case kElu: return Unary<Elu>;
    case kEluGrad: return Binary<EluGrad>;
    case kErf: return Unary<Erf>;
    case kErfc: return Unary<Erfc>;
    case kExp: return Unary<Exp>;
    case kFloor: return Unary<Floor>;
    case kGeluApproximate: return Unary<GeluApproximate>;
    case kGeluExact: return Unary<GeluExact>;
    case kGreater: return Binary<Greater, bool>;
    case kGreaterEqual: return Binary<GreaterEqual, bool>;
    case kHardSwish: return Unary<HardSwish>;
    case kLeakyRelu: return Binary<LeakyRelu>;
    case kLess: return Binary<Less, bool>;
    case kLessEqual: return Binary<LessEqual, bool>;
    case kLog: return Unary<Log>;
    case kLog1p: return Unary<Log1p>;
    case kMaximum: return Binary<Max>;
    case kMinimum: return Binary<Min>;
    case kMul: return Binary<Times>;
    case kNeg: return Unary<Neg>;
    case kPow: return Pow;
    case kReciprocal: return Unary<Reciprocal>;
    case kRelu: return Unary<Relu>;
    case kRelu6: return Unary<Relu6>;
    case kRelu6Grad: return Binary<Relu6Grad>;
    case kReluGrad: return Binary<ReluGrad>;
    case kRound: return Unary<Rint>;
    case kRsqrt: return Unary<Rsqrt>;
    case kRsqrtGrad: return Binary<RsqrtGrad>;
    case kSelect: return Select;
    case kSelu: return Unary<Selu>;
    case kSeluGrad: return Binary<SeluGrad>;
    case kSigmoid: return Unary<Sigmoid>;
    case kSigmoidGrad: return Binary<SigmoidGrad>;
    case kSoftplus: return Unary<Softplus>;
    case kSoftplusGrad: return Binary<SoftplusGrad>;
    case kSoftsign: return Unary<Softsign>;
    case kSoftsignGrad: return Binary<SoftsignGrad>;
    case kSqrt: return Unary<Sqrt>;
    case kSqrtGrad: return Binary<SqrtGrad>;
    case kSquare: return Unary<Square>;
    case kSquaredDifference: return Binary<SquaredDifference>;
    case kSub: return Binary<Minus>;
    case kSwish: return Unary<Swish>;
    case kTanh: return Unary<Tanh>;
    case kTanhGrad: return Binary<TanhGrad>;
    default: return nullptr;
  }
  // clang-format on
}

// Combines `term` of each element. Four accumulators hide the latency of `Combine`.
template <auto Combine, typename Term>
[[gnu::flatten]] inline float Reduce(const float* x, int64_t count, float neutral, Term term) {
  Floats a = Splat(neutral), b = a, c = a, d = a;
  for (; count >= 4 * kLanes; count -= 4 * kLanes, x += 4 * kLanes) {
    a = Combine(a, term(Load(x)));
    b = Combine(b, term(Load(x + kLanes)));
    c = Combine(c, term(Load(x + 2 * kLanes)));
    d = Combine(d, term(Load(x + 3 * kLanes)));
  }
  for (; count >= kLanes; count -= kLanes, x += kLanes) a = Combine(a, term(Load(x)));
  if (count > 0) b = Combine(b, FirstLanes(count) ? term(LoadFirst(x, count, 0)) : Splat(neutral));
  return Fold<Combine>(Combine(Combine(a, b), Combine(c, d)));
}

// Short blocks are summed in float and their sums in double, so the error does not grow with
// length.
template <typename Term>
inline float SumOf(const float* x, int64_t count, Term term) {
  constexpr int64_t kBlock = 128 * kLanes;
  double sum = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    sum += Reduce<Plus>(x + first, count - first < kBlock ? count - first : kBlock, 0, term);
  }
  return static_cast<float>(sum);
}

constexpr auto kItself = [](Floats x) { return x; };

float RowSum(const float* x, int64_t count) { return SumOf(x, count, kItself); }
float RowMax(const float* x, int64_t count) { return Reduce<Max>(x, count, -kInfinity, kItself); }
float RowMin(const float* x, int64_t count) { return Reduce<Min>(x, count, kInfinity, kItself); }

// Skips NaN, which reaches a softmax through its sum.
float LargestLogit(const float* x, int64_t count) {
  return Reduce<AtLeast>(x, count, -kInfinity, kItself);
}

void Softmax(const float* x, float* y, int64_t count) {
  Map([largest = LargestLogit(x, count)](Floats logit) { return Exp(logit - largest); }, y, count,
      Cursor(x));
  Map([scale = 1 / RowSum(y, count)](Floats e) { return e * scale; }, y, count, Cursor(y));
}

void LogSoftmax(const float* x, float* y, int64_t count) {
  const float largest = LargestLogit(x, count);
  const float log_sum =
      __builtin_logf(SumOf(x, count, [=](Floats logit) { return Exp(logit - largest); }));
  Map([=](Floats logit) { return (logit - largest) - log_sum; }, y, count, Cursor(x));
}

void LayerNorm(const float* x, const float* scale, const float* offset, float epsilon, float* y,
               int64_t count) {
  const auto size = static_cast<float>(count);
  const float mean = RowSum(x, count) / size;
  const float variance = SumOf(x, count, [=](Floats v) { return Square(v - mean); }) / size;
  const float inverse = 1 / __builtin_sqrtf(variance + epsilon);
  Map([=](Floats v, Floats gain, Floats bias) { return (v - mean) * (inverse * gain) + bias; }, y,
      count, Cursor(x), Cursor(scale), Cursor(offset));
}

void AddRows(const float* x, int64_t rows, int64_t stride, float* y, int64_t count) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, x += 2 * kLanes, y += 2 * kLanes) {
    Floats left = Load(x), right = Load(x + kLanes);
    for (int64_t row = 1; row < rows; ++row) {
      left += Load(x + row * stride);
      right += Load(x + row * stride + kLanes);
    }
    Store(y, left);
    Store(y + kLanes, right);
  }
  for (; count > 0; count -= kLanes, x += kLanes, y += kLanes) {
    const auto load = [&](const float* at) {
      return count >= kLanes ? Load(at) : LoadFirst(at, count, 0);
    };
    Floats sum = load(x);
    for (int64_t row = 1; row < rows; ++row) sum += load(x + row * stride);
    count >= kLanes ? Store(y, sum) : StoreFirst(y, count, sum);
  }
}

constexpr FloatLoopTable kLoops = {
    ElementwiseLoop, {RowSum, RowMax, RowMin, Softmax, LogSoftmax, LayerNorm, AddRows}};

}  // namespace
}  // namespace grapnel
