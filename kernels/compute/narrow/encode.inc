// Turns float32 rows into words. Every instruction set gives the same bits.

namespace grapnel {
namespace {

// The vector at `index`, with zeros past `count`.
inline Floats LoadOrZeros(const float* values, int64_t index, int64_t count) {
  if (index + kLanes <= count) return Load(values + index);
  return index < count ? LoadFirst(values + index, count - index, 0) : Floats{};
}

// The steps of a Walsh-Hadamard transform that pair lanes of one vector.
template <int kDistance = 1>
[[gnu::always_inline]] inline Floats RotateLanes(Floats x) {
  if constexpr (kDistance == kLanes) {
    return x;
  } else {
    Floats partner = x, sign = x;
    GN_UNROLL for (int i = 0; i < kLanes; ++i) {
      partner[i] = x[i ^ kDistance];
      sign[i] = i & kDistance ? -1.0F : 1.0F;
    }
    return RotateLanes<2 * kDistance>(partner + x * sign);
  }
}

// Raises `peak` to the bits of the largest magnitude, in whose order NaN comes after infinity.
template <int kSize, bool kIsWhole>
[[gnu::always_inline]] inline void RotateBlock(const float* values, int64_t count,
                                               const float* factors, float* rotated, Ints& peak) {
  constexpr int kVectors = kSize / kLanes;
  Floats x[kVectors];
  GN_UNROLL for (int i = 0; i < kVectors; ++i) {
    x[i] = kIsWhole ? Load(values + i * kLanes) : LoadOrZeros(values, i * kLanes, count);
    x[i] *= Load(factors + i * kLanes);
    asm("" : "+v"(x[i]));  // Or some sets would fuse the product with the sum.
    x[i] = RotateLanes(x[i]);
  }
  GN_UNROLL for (int distance = 1; distance < kVectors; distance *= 2) {
    GN_UNROLL for (int i = 0; i < kVectors; ++i) {
      if (i & distance) continue;
      const Floats low = x[i], high = x[i + distance];
      x[i] = low + high;
      x[i + distance] = low - high;
    }
  }
  GN_UNROLL for (int i = 0; i < kVectors; ++i) {
    Store(rotated + i * kLanes, x[i]);
    const Ints magnitude = As<Ints>(x[i]) & 0x7fffffff;
    peak = peak > magnitude ? peak : magnitude;
  }
}

inline Floats LargerBits(Floats a, Floats b) {
  const auto x = As<Ints>(a), y = As<Ints>(b);
  return As<Floats>(x > y ? x : y);
}

// Rounds kDepthUnit products to the nearest integers.
inline void StoreAsInt8(const float* values, float multiplier, char* to) {
#if defined(GN_AVX512_VECTORS)
  const __m512i ints = _mm512_maskz_cvtps_epi32(0xffff, Load(values) * multiplier);
  const __m128i bytes = _mm512_maskz_cvtepi32_epi8(0xffff, ints);
#elif defined(GN_AVX2_VECTORS)
  const auto round = [&](int i) { return _mm256_cvtps_epi32(Load(values + i) * multiplier); };
  const __m256i shorts = _mm256_permute4x64_epi64(_mm256_packs_epi32(round(0), round(8)), 0xd8);
  const __m128i bytes =
      _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
#else
  const auto round = [&](int i) { return _mm_cvtps_epi32(Load(values + i) * multiplier); };
  const __m128i bytes =
      _mm_packs_epi16(_mm_packs_epi32(round(0), round(4)), _mm_packs_epi32(round(8), round(12)));
#endif
  __builtin_memcpy(to, &bytes, sizeof bytes);
}

float EncodeInt8(const float* values, int64_t count, const float* factors, float* rotated,
                 char* words) {
  constexpr float kLargest = 127;
  constexpr float kLeastPeak = 1e-35F;  // Keeps the scale a normal number, and its inverse finite.
  const int64_t depth = (count + kDepthUnit - 1) & -kDepthUnit;
  Ints peaks{};
  int64_t i = 0;
  for (; i + kRotatedBlock <= count; i += kRotatedBlock)
    RotateBlock<kRotatedBlock, true>(values + i, 0, factors + i, rotated + i, peaks);
  for (; i < depth; i += kDepthUnit)
    RotateBlock<kDepthUnit, false>(values + i, count - i, factors + i, rotated + i, peaks);
  float peak = Fold<LargerBits>(As<Floats>(peaks));
  if (!(peak < kInfinity)) {
    __builtin_memset(words, 0, depth);
    return __builtin_nanf("");
  }
  if (peak < kLeastPeak) peak = kLeastPeak;
  const float multiplier = kLargest / peak;
  for (i = 0; i < depth; i += kDepthUnit) StoreAsInt8(rotated + i, multiplier, words + i);
  return peak / kLargest;
}

float EncodeBfloat16(const float* values, int64_t count, const float* /*factors*/,
                     float* /*scratch*/, char* words) {
  using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
  const int64_t depth = (count + kDepthUnit - 1) & -kDepthUnit;
  for (int64_t i = 0; i < depth; i += kLanes) {
    const Floats x = LoadOrZeros(values, i, count);
    const Bits bits = ToBits(x);
    const Bits rounded = IsNan(x) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    const auto halves = __builtin_convertvector(rounded >> 16, Halves);
    __builtin_memcpy(words + 2 * i, &halves, sizeof halves);
  }
  return 1;
}

}  // namespace
}  // namespace grapnel
