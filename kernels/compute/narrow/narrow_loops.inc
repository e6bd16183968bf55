// The tables of narrow_loops.h for vectors of GN_FLOAT_LANES words.
#include <emmintrin.h>

#include "kernels/compute/narrow/narrow_loops.h"
#include "kernels/compute/simd/vector.inc"

// Arrays of vectors stay in registers only where the loops over them are unrolled.
#define GN_UNROLL _Pragma("GCC unroll 32")

namespace grapnel {
namespace {

template <typename To, typename From>
[[gnu::always_inline]] inline To As(From x) {
  return __builtin_bit_cast(To, x);
}

template <typename T>
[[gnu::always_inline]] inline T Read(const char* from) {
  T x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

}  // namespace
}  // namespace grapnel

#include "kernels/compute/narrow/encode.inc"
#include "kernels/compute/narrow/products.inc"

namespace grapnel {
namespace {

constexpr int kVectorsPerPanel = kPanelColumns / kLanes;
constexpr int kStripPanels = kStripColumns / kPanelColumns;

template <typename Product>
void Spread(char* words, int64_t plane_stride) {
  for (char* at = words; at < words + plane_stride; at += sizeof(Bits)) {
    const Pair planes = Product::Left(Read<Bits>(at));
    __builtin_memcpy(at, &planes.first, sizeof(Bits));
    if (Product::kPlanes == 2) __builtin_memcpy(at + plane_stride, &planes.second, sizeof(Bits));
  }
}

struct Prefetch {
  const char* next;
  int64_t step;  // For each word of a tile.
};

// The sums of one tile, row by row.
template <typename Product, int kRows, int kVectors>
[[gnu::noinline]] void SumTile(const NarrowStrip& strip, const char* rows, const char* panels,
                               Prefetch& prefetch, Bits* sums) {
  const int64_t row_stride = strip.row_stride, plane_stride = strip.plane_stride;
  const int64_t panel_stride = strip.panel_stride, step = prefetch.step;
  const auto vector_at = [panel_stride](const char* line, int v) {
    return Read<Bits>(line + v / kVectorsPerPanel * panel_stride +
                      v % kVectorsPerPanel * sizeof(Bits));
  };
  Bits sum[kRows][kVectors];
  GN_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Bits start =
        Product::kIsOffset ? vector_at(panels + kOffsetLine * kLineBytes, v) : Bits{};
    GN_UNROLL for (int r = 0; r < kRows; ++r) sum[r][v] = start;
  }
  const char* line = panels + kHeaderLines * kLineBytes;
  const char* word = rows + kLineBytes;
  const char* const end = word + strip.words * 4;
  const char* upcoming = prefetch.next;
  do {
    Pair right[kVectors];
    GN_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = Product::Right(vector_at(line, v));
    GN_UNROLL for (int r = 0; r < kRows; ++r) {
      Pair left = {Bits{} + Read<uint32_t>(word + r * row_stride), Bits{}};
      if (Product::kPlanes == 2)
        left.second += Read<uint32_t>(word + r * row_stride + plane_stride);
      GN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sum[r][v] = Product::Add(sum[r][v], left, right[v]);
      }
    }
    __builtin_prefetch(upcoming, 0, 2);
    // So low a tile waits for memory, and is likely the strip's only one.
    if constexpr (kRows <= kLanes / 4) {
      GN_UNROLL for (int panel = 0; panel < kVectors / kVectorsPerPanel; ++panel)
          __builtin_prefetch(line + (kStripPanels + panel) * panel_stride, 0, 2);
    }
    upcoming += step;
    line += kLineBytes;
    word += 4;
  } while (word != end);
  prefetch.next = upcoming;
  GN_UNROLL for (int r = 0; r < kRows; ++r) {
    GN_UNROLL for (int v = 0; v < kVectors; ++v) sums[r * kVectors + v] = sum[r][v];
  }
}

template <typename Product, int kRows, int kVectors>
[[gnu::always_inline]] inline void SumRows(int64_t count, const NarrowStrip& strip,
                                           const char* rows, const char* panels, Prefetch& prefetch,
                                           Bits* sums) {
  if (count == kRows) return SumTile<Product, kRows, kVectors>(strip, rows, panels, prefetch, sums);
  if constexpr (kRows > 1)
    SumRows<Product, kRows - 1, kVectors>(count, strip, rows, panels, prefetch, sums);
}

// For kVectors vectors of columns from `column` on, of which the last ones may be past the end.
template <typename Product, int kTileRows, int kVectors>
void MultiplyColumns(const NarrowStrip& strip, int64_t column, Prefetch& prefetch) {
  const char* const panels = strip.panels + column / kPanelColumns * strip.panel_stride;
  const int64_t columns = strip.columns - column, c_stride = strip.c_stride;
  Floats scales[kVectors], biases[kVectors];
  GN_UNROLL for (int v = 0; v < kVectors; ++v) {
    scales[v] = Read<Floats>(panels + v / kVectorsPerPanel * strip.panel_stride +
                             kScaleLine * kLineBytes + v % kVectorsPerPanel * sizeof(Floats));
    biases[v] = strip.bias ? LoadOrZeros(strip.bias + column, v * kLanes, columns) : Floats{};
  }
  Bits sums[kTileRows * kVectors];
  for (int64_t first = 0; first < strip.row_count; first += kTileRows) {
    const int64_t count = strip.row_count - first < kTileRows ? strip.row_count - first : kTileRows;
    const char* const rows = strip.rows + first * strip.row_stride;
    SumRows<Product, kTileRows, kVectors>(count, strip, rows, panels, prefetch, sums);
    for (int64_t r = 0; r < count; ++r) {
      const auto row_scale = Read<float>(rows + r * strip.row_stride);
      const int64_t offset = (first + r) * c_stride + column;
      float* const c = strip.c + offset;
      const float* const residual = strip.residual ? strip.residual + offset : nullptr;
      GN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Bits sum = sums[r * kVectors + v];
        Floats x = FromBits(sum);
        if (Product::kIsInt8) x = __builtin_convertvector(As<Ints>(sum), Floats) * row_scale;
        x = x * scales[v] + biases[v];
        // Only the last panel may be cut short.
        if (v < kVectors - kVectorsPerPanel || (v + 1) * kLanes <= columns) {
          Store(c + v * kLanes, residual ? x + Load(residual + v * kLanes) : x);
        } else if (v * kLanes < columns) {
          if (residual) x += LoadFirst(residual + v * kLanes, columns - v * kLanes, 0);
          StoreFirst(c + v * kLanes, columns - v * kLanes, x);
        }
      }
    }
  }
}

// Takes as many columns at a time as are left, in halving numbers of panels.
template <typename Product, int kTileRows, int kPanels>
void MultiplyFrom(const NarrowStrip& strip, int64_t column, Prefetch& prefetch) {
  for (; strip.columns - column > (kPanels - 1) * kPanelColumns; column += kPanels * kPanelColumns)
    MultiplyColumns<Product, kTileRows, kPanels * kVectorsPerPanel>(strip, column, prefetch);
  if constexpr (kPanels > 1) MultiplyFrom<Product, kTileRows, kPanels / 2>(strip, column, prefetch);
}

template <typename Product, int kTileRows, int kPanels>
void MultiplyStrip(const NarrowStrip& strip) {
  const int64_t tiles = (strip.row_count + kTileRows - 1) / kTileRows * (kStripPanels / kPanels);
  const int64_t step = (strip.upcoming_bytes + tiles * strip.words - 1) / (tiles * strip.words);
  Prefetch prefetch = {strip.panels, 0};
  // A word's time fetches one line at most.
  if (step > 0 && step <= kLineBytes)
    prefetch = {strip.panels + kStripPanels * strip.panel_stride, step};
  MultiplyFrom<Product, kTileRows, kPanels>(strip, 0, prefetch);
}

template <typename Product, int kTileRows, int kPanels>
constexpr NarrowLoops LoopsOf(const char* name) {
  const bool is_spread = Product::kPlanes > 1 || Product::kIsOffset;
  return {.name = name,
          .tile_rows = kTileRows,
          .planes = Product::kPlanes,
          .encode = Product::kIsInt8 ? EncodeInt8 : EncodeBfloat16,
          .spread = is_spread ? Spread<Product> : nullptr,
          .multiply = MultiplyStrip<Product, kTileRows, kPanels>};
}

}  // namespace
}  // namespace grapnel
