#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/dispatch.h"
#include "base/numeric_types.h"
#include "kernels/compute/copy/combine.h"

namespace grapnel {
namespace {

template <Combination kHow, typename T>
T CombineOne(T a, T b) {
  using enum Combination;
  if constexpr (IsHalfWidth(kDTypeOf<T>)) {
    return T(CombineOne<kHow>(static_cast<float>(a), static_cast<float>(b)));
  } else if constexpr (kHow == kMin) {
    return b < a || std::isnan(b) ? b : a;
  } else if constexpr (kHow == kMax) {
    return b > a || std::isnan(b) ? b : a;
  } else if constexpr (kHow == kDivide && std::is_integral_v<T>) {
    if (std::is_signed_v<T> && b == T(-1)) return static_cast<T>(-static_cast<uint64_t>(a));
    return b == 0 ? 0 : a / b;
  } else if constexpr (kHow == kDivide) {
    return a / b;
  } else {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const Wide x = a, y = b;
    return static_cast<T>(kHow == kAdd ? x + y : kHow == kSubtract ? x - y : x * y);
  }
}

template <Combination kHow, typename T>
void CombineLoop(const void* from, void* to, int64_t count) {
  const T* __restrict source = static_cast<const T*>(from);
  T* __restrict target = static_cast<T*>(to);
  for (int64_t i = 0; i < count; ++i) target[i] = CombineOne<kHow>(target[i], source[i]);
}

// Rows are short, so this does without the closure that RunWithAvx2 would copy for each.
template <Combination kHow>
[[gnu::target("avx2"), gnu::flatten]] void CombineFloatsWithAvx2(const void* from, void* to,
                                                                 int64_t count) {
  CombineLoop<kHow, float>(from, to, count);
}

// Signed and unsigned integers share the loops whose results have the same bits.
template <typename T>
struct Wrapping : std::type_identity<T> {};
template <std::signed_integral T>
struct Wrapping<T> : std::make_unsigned<T> {};

template <typename T>
auto LoopFor(Combination combination) -> void (*)(const void*, void*, int64_t) {
  using enum Combination;
  using Bits = typename Wrapping<T>::type;
  if (std::is_same_v<T, float> && HasAvx2()) {
    if (combination == kAdd) return CombineFloatsWithAvx2<kAdd>;
    if (combination == kMin) return CombineFloatsWithAvx2<kMin>;
    if (combination == kMax) return CombineFloatsWithAvx2<kMax>;
  }
  if (combination == kAdd) return CombineLoop<kAdd, Bits>;
  if (combination == kSubtract) return CombineLoop<kSubtract, Bits>;
  if (combination == kMultiply) return CombineLoop<kMultiply, Bits>;
  if (combination == kDivide) return CombineLoop<kDivide, T>;
  if constexpr (IsComplex(kDTypeOf<T>)) {
    return nullptr;
  } else {
    return combination == kMin ? CombineLoop<kMin, T> : CombineLoop<kMax, T>;
  }
}

void AppendStrings(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<std::string*>(to)[i] += static_cast<const std::string*>(from)[i];
  }
}

template <typename Body>
Status DispatchReal(DType dtype, const Body& body) {
  return Dispatch<float, double, Half, Bfloat16, int8_t, int16_t, int32_t, int64_t, uint8_t,
                  uint16_t, uint32_t, uint64_t>(dtype, body);
}

}  // namespace

StatusOr<Combiner> Combiner::For(Combination combination, DType dtype) {
  using enum Combination;
  Loop loop = nullptr;
  const auto find = [&]<typename T>() {
    loop = LoopFor<T>(combination);
    return OkStatus();
  };
  if (combination == kAssign) return Combiner(nullptr, SizeOf(dtype));
  if (dtype == DType::kString) {
    if (combination == kAdd) loop = AppendStrings;
  } else if (dtype == DType::kBool) {
    if (combination == kAdd || combination == kMax) loop = CombineLoop<kMax, uint8_t>;
    if (combination == kMultiply || combination == kMin) loop = CombineLoop<kMin, uint8_t>;
  } else {
    GN_RETURN_IF_ERROR(IsComplex(dtype) ? Dispatch<Complex64, Complex128>(dtype, find)
                                        : DispatchReal(dtype, find));
  }
  if (!loop) return Unimplemented("no kernel for ", dtype, " elements");
  return Combiner(loop, SizeOf(dtype));
}

void Combiner::operator()(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                          int64_t count) const {
  const char* source = from.data() + from_offset * width_;
  char* target = to.mutable_data() + to_offset * width_;
  loop_ ? loop_(source, target, count) : CopyElements(to.dtype(), source, target, count);
}

StatusOr<Tensor> NeutralElement(Combination combination, DType dtype) {
  using enum Combination;
  if (combination == kMultiply) return Convert(Tensor::Scalar<int32_t>(1), dtype);
  GN_ASSIGN_OR_RETURN(Tensor neutral, Tensor::Zeros(dtype, {}));
  if (combination != kMin && combination != kMax) return neutral;
  GN_RETURN_IF_ERROR(DispatchReal(dtype, [&]<typename T>() {
    T& value = *neutral.mutable_data<T>();
    if constexpr (IsHalfWidth(kDTypeOf<T>)) {
      constexpr uint16_t kLargest = std::is_same_v<T, Half> ? 0x7bff : 0x7f7f;
      value.bits = combination == kMin ? kLargest : kLargest | 0x8000;
    } else {
      value =
          combination == kMin ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest();
    }
    return OkStatus();
  }));
  return neutral;
}

}  // namespace grapnel
