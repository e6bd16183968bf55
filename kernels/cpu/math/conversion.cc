#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <immintrin.h>

#include <cmath>

#include "base/convert.h"
#include "base/numeric_types.h"
#include "kernels/cpu/math/conversion.h"

namespace grapnel {
namespace {

// Each converts a multiple of this many elements.
constexpr int64_t kGroup = 32;
using Conversion = void (*)(const void* from, void* to, int64_t count);

// Every processor with AVX2 has F16C.
[[gnu::target("avx2,f16c")]] void HalvesToFloats(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count / 8; ++i) {
    const __m128i halves = _mm_loadu_si128(static_cast<const __m128i*>(from) + i);
    _mm256_storeu_ps(static_cast<float*>(to) + 8 * i, _mm256_cvtph_ps(halves));
  }
}

[[gnu::target("avx2,f16c")]] void FloatsToHalves(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count / 8; ++i) {
    __m256 floats = _mm256_loadu_ps(static_cast<const float*>(from) + 8 * i);
    // A NaN loses its payload, as in Half's constructor.
    const __m256 is_nan = _mm256_cmp_ps(floats, floats, _CMP_UNORD_Q);
    floats = _mm256_andnot_ps(
        _mm256_and_ps(is_nan, _mm256_castsi256_ps(_mm256_set1_epi32(0x3fffff))), floats);
    floats = _mm256_or_ps(floats,
                          _mm256_and_ps(is_nan, _mm256_castsi256_ps(_mm256_set1_epi32(0x400000))));
    _mm_storeu_si128(static_cast<__m128i*>(to) + i,
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
}

// `To` is uint16_t for the bits of a bfloat16.
template <typename To, typename From>
To ConvertLane(From value) {
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, uint16_t>) {
    return Bfloat16(value).bits;
  } else if constexpr (std::is_same_v<From, uint16_t>) {
    return std::bit_cast<float>(uint32_t{value} << 16);
  } else if constexpr (std::is_same_v<From, float> && std::is_integral_v<To>) {
    return static_cast<To>(static_cast<int32_t>(std::abs(value) < 0x1p31f ? value : -0x1p31f));
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
void ConvertLanes(const void* from, void* to, int64_t count) {
  RunWithAvx2([=] {
    // The mask tells the compiler that no elements are left over.
    MapBlock(
        static_cast<To*>(to), count & -kGroup, [](From x) { return ConvertLane<To>(x); },
        static_cast<const From*>(from));
  });
}

Conversion FindConversion(DType from, DType to) {
  using enum DType;
  static constexpr struct {
    DType from, to;
    Conversion run;
  } kConversions[] = {
      {kHalf, kFloat, HalvesToFloats},
      {kFloat, kHalf, FloatsToHalves},
      {kBfloat16, kFloat, ConvertLanes<uint16_t, float>},
      {kFloat, kBfloat16, ConvertLanes<float, uint16_t>},
      {kBool, kFloat, ConvertLanes<uint8_t, float>},
      {kBool, kInt32, ConvertLanes<uint8_t, int32_t>},
      {kUint8, kFloat, ConvertLanes<uint8_t, float>},
      {kUint8, kInt32, ConvertLanes<uint8_t, int32_t>},
      {kInt8, kFloat, ConvertLanes<int8_t, float>},
      {kInt8, kInt32, ConvertLanes<int8_t, int32_t>},
      {kFloat, kInt32, ConvertLanes<float, int32_t>},
      {kFloat, kUint8, ConvertLanes<float, uint8_t>},
      {kFloat, kInt8, ConvertLanes<float, uint8_t>},
      {kFloat, kDouble, ConvertLanes<float, double>},
      {kDouble, kFloat, ConvertLanes<double, float>},
      {kInt32, kFloat, ConvertLanes<int32_t, float>},
      {kInt32, kUint8, ConvertLanes<int32_t, uint8_t>},
      {kInt32, kInt8, ConvertLanes<int32_t, uint8_t>},
      {kInt32, kInt64, ConvertLanes<int32_t, int64_t>},
      {kInt64, kInt32, ConvertLanes<int64_t, int32_t>},
  };
  for (const auto& conversion : kConversions) {
    if (conversion.from == from && conversion.to == to) return conversion.run;
  }
  return nullptr;
}

}  // namespace

void ConvertVectorized(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  const Conversion run = count >= kGroup && HasAvx2()
                             ? FindConversion(StorageType(from_type), StorageType(to_type))
                             : nullptr;
  const int64_t done = run ? count & -kGroup : 0;
  if (run) run(from, to, done);
  if (done == count) return;
  ConvertElements(from_type, static_cast<const char*>(from) + done * SizeOf(from_type), to_type,
                  static_cast<char*>(to) + done * SizeOf(to_type), count - done);
}

}  // namespace grapnel
